"""`addonmgr diff`: what a sync would do, to a cluster or to what another directory gives."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from click.core import ParameterSource

from addonmgr.cli.options import addon_named, delivery_options, kube_version_option, option, set_options
from addonmgr.cli.terminal import fail, print_json, say, show_problems

if TYPE_CHECKING:
    from addonmgr.cli.diff_view import Section
    from addonmgr.core.model import Problem
    from addonmgr.engine.report.run import Report
    from addonmgr.engine.settings import Settings
    from addonmgr.kube.client import Client

_EXAMPLES = """\b
Exit codes: 0 no changes; 1 changes, or hooks to run; 2 an error, or pruning would be held.

\b
Examples:
  addonmgr diff
  addonmgr diff dns
  addonmgr diff --stat --addon-path ./next-release --name production
  addonmgr diff --addon-path ./addons --base origin/main -o markdown
"""
_FOR_A_CLUSTER = ("refresh", "prune_legacy", "change_profile", "authoritative")


class _Form(NamedTuple):
    output: str
    stat: bool
    full: bool

    def show(self, sections: "Sequence[Section]", problems: "Sequence[Problem]", base: str) -> None:
        """All but JSON."""
        from addonmgr.cli import diff_view as view
        from addonmgr.cli.markdown import comment

        if self.output == "markdown":
            click.echo(comment(sections, problems, base, diffs=not self.stat), nl=False)
        elif self.stat:
            view.show_stat(sections, full=self.full)
        else:
            for section in sections:
                if section.profiles:
                    say(f"## {section.title}", "cyan")
                view.show_diffs(
                    section.changes.outcomes, fold=sys.stdout.isatty() and not self.full, base=base
                )


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@delivery_options
@click.option(
    "--base", metavar="REF_OR_DIR", help="Compare with a git revision or a directory, and with no cluster."
)
@kube_version_option
@option(
    "-o",
    "--output",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    help="The format of the result. markdown is a comment for a pull request.",
)
@option("--stat", is_flag=True, help="Only sum up: versions, images, deletions, restarts, hooks, RBAC, CRDs.")
@option("--full", is_flag=True, help="Shorten nothing: neither a list of --stat, nor a CRD on a terminal.")
@option("--prune-legacy", is_flag=True, help="Also show what `sync --prune-legacy` would delete.")
@click.option("--refresh", is_flag=True, help="Also show what `sync --refresh` would change.")
def diff(
    addon: str | None,
    base: str | None,
    kube_version: str | None,
    output: str,
    stat: bool,
    full: bool,
    **options: Any,
) -> None:
    """Show what sync would create, change and prune. It writes nothing. ADDON narrows it to one addon.

    On a machine that is not one of the set's nodes, it shows what these files would do once rolled out.
    """
    form, source = _Form(output, stat, full), click.get_current_context().get_parameter_source
    if base is None:
        if source("kube_version") is ParameterSource.COMMANDLINE:
            raise click.UsageError("--kube-version goes with --base, as a cluster tells its own")
        sys.exit(_against_the_cluster(addon, form, **options))
    if not base:
        raise click.BadParameter("it is empty", param_hint="--base")
    for name in (each for each in _FOR_A_CLUSTER if source(each) is ParameterSource.COMMANDLINE):
        raise click.UsageError(f"--{name.replace('_', '-')} needs a cluster, so it cannot go with --base")
    try:
        sys.exit(_against_a_base(base, addon, kube_version, form, options))
    except KeyboardInterrupt:
        fail("interrupted", 130)
    except Exception:
        # Python's own exit code would pass for "there are changes".
        sys.excepthook(*sys.exc_info())
        sys.exit(2)


def _against_a_base(base: str, addon: str | None, version: str | None, form: _Form, options: Any) -> int:
    from addonmgr.cli.diff_base import against

    found = against(base, addon, version, options)
    if form.output == "json":
        print_json(found.document(base))
    else:
        form.show(sections := found.sections(), found.problems, base)
        for section in sections if form.output == "text" and not form.stat else ():
            for topic in ("hook", "encrypted", "settings"):
                for line in section.changes.summary().get(topic, ()):
                    say(f"note: {section.title}: {topic}: {line}", stderr=True)
        show_problems(found.problems)
    return 2 if any(each.error for each in found.problems) else int(found.has_changes)


def _against_the_cluster(addon: str | None, form: _Form, *, refresh: bool, **options: Any) -> int:
    from addonmgr.cli import diff_view as view
    from addonmgr.cli.profile_guards import refuse_a_second_set
    from addonmgr.cli.report_json import document
    from addonmgr.cli.session import connect, open_session, walk
    from addonmgr.cli.sync_view import troubles
    from addonmgr.core.text import count
    from addonmgr.engine.settings import Purpose, Renewal

    with open_session(Purpose.DIFF, renewal=Renewal.REFRESH if refresh else None, **options) as session:
        client = connect(session, json=form.output == "json", error_code=2)
        refuse_a_second_set(session, client)
        report = walk(session.settings, client)
    settings = session.settings
    if any(each.is_behind for each in report.outcomes) and report.is_outsider:
        report = _once_rolled_out(settings, client, report)
    if addon is not None and report.complete:
        report = report.only(
            addon_named(addon, [each.name for each in report.addons], str(settings.addon_path))
        )
    changes, left_out = report.changes(), [each for each in report.outcomes if each.is_behind]
    if form.output == "json":
        result = view.with_diffs(document(client.server, settings, report, report.outcomes), report.outcomes)
        summary = {each.name: each.summary() for each in changes}
        print_json({"changed": report.has_changes, "leftOut": len(left_out), "summary": summary} | result)
    else:
        base = "cluster" if form.output == "text" else f"set {settings.me.set_name}"
        form.show(list(map(view.Section, changes)), problems := troubles(report), base)
        show_problems(problems)
    for name in _refused_upgrades(report):
        say(
            f"note: {name} changes whole, so while the server refuses a part, none of its changes is made",
            stderr=True,
        )
    if left_out:
        say(
            f"note: this is what `sync` would do on node {settings.me.node}. It leaves out "
            f"{count(len(left_out), 'object')} that other nodes keep this one from changing or "
            "pruning; `addonmgr diff --authoritative` shows these files once rolled out",
            stderr=True,
        )
    return 2 if report.has_errors or report.hold else int(report.has_changes)


def _refused_upgrades(report: "Report") -> list[str]:
    """The running addons that have both changes and objects that the server refuses."""
    from addonmgr.core.object.outcome import State

    refused = {each.addon for each in report.outcomes if each.state is State.FAILED and not each.block}
    changed = {each.addon for each in report.outcomes if each.action and not each.drift}
    return sorted(name for name in refused & changed if report.before.addon(name).running)


def _once_rolled_out(settings: "Settings", client: "Client", report: "Report") -> "Report":
    from dataclasses import replace

    from addonmgr.cli.session import walk
    from addonmgr.core.model import SETTINGS_FILE, Problem

    me = settings.me
    say(
        f"note: {me.node} is not a node of set {me.set_name}, "
        "so this is what these files would do once rolled out",
        stderr=True,
    )
    rolled_out = walk(replace(settings, me=replace(me, authoritative=True)), client)
    if report.has_lower_release:
        message = "its `release` is lower than the cluster's, so no node would apply these files"
        problem = Problem(SETTINGS_FILE, 0, f"{message}; raise it")
        if report.before.is_delivered:
            problem = Problem(
                "", 0, f"a pipeline has delivered release {report.before.release}: pass a higher --release"
            )
        rolled_out.problems.append(problem)
    return rolled_out
