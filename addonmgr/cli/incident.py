"""The commands for an incident. They work on what the cluster has stored, and read no directory."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import (
    DURATION,
    Duration,
    addon_named,
    as_addon_name,
    group,
    option,
    output_option,
    set_options,
)
from addonmgr.cli.terminal import fail, say

if TYPE_CHECKING:
    from addonmgr.engine.report.run import Report
    from addonmgr.engine.settings import Settings
    from addonmgr.kube.client import Client

_CODES = "\b\nExit codes: 0 done; 1 it was declined, or something failed; 2 bad usage.\n\n\b\nExamples:\n"
_LONGEST_REASON = 500
_LONGEST_PAUSE = 365 * 24 * 3600


def _check_reason(_ctx: click.Context, _param: click.Parameter, reason: str) -> str:
    if len(reason) > _LONGEST_REASON:
        raise click.BadParameter(f"it is longer than {_LONGEST_REASON} characters")
    return reason


def _without_files(command: Any) -> Any:
    """The options about a directory are accepted, so that one set of arguments serves every command."""
    for param in command.__click_params__:
        if param.name in ("admission_path", "vars_file", "allow_empty", "authoritative"):
            param.hidden = True
    return command


_common = group(
    _without_files,
    click.argument("addon"),
    set_options,
    output_option,
    click.option("--reason", default="", callback=_check_reason, help="Why, for `status` and `history`."),
)
_timeout = option(
    "--timeout", type=DURATION, default="5m", show_default=True, help="How long to wait for hooks and health."
)
_applying = group(
    click.option("--dry-run", is_flag=True, help="Show the diff, and write nothing."),
    option("--wait", is_flag=True, help="Also wait until the addon is healthy."),
    _timeout,
)


@click.command(
    epilog=_CODES + "  addonmgr rollback dns --dry-run\n  addonmgr rollback dns --to 1.11.3 --wait"
)
@_common
@click.option("--to", metavar="REVISION", help="A revision or a version from `addonmgr history`.")
@click.option("--no-hooks", is_flag=True, help="Skip the chart's rollback hooks.")
@_applying
def rollback(to: str | None, no_hooks: bool, **options: Any) -> None:
    """Undo ADDON's upgrade. Its last good revision runs, else the one before, until its manifests change."""
    if to == "":
        raise click.BadParameter("it is empty", param_hint="--to")
    _carry_out("rollback", {"to": to or "", "runs_hooks": not no_hooks}, **options)


@click.command(epilog=_CODES + "  addonmgr retry dns --wait")
@_common
@_applying
def retry(**options: Any) -> None:
    """Try ADDON's files again, after a rollback or a failed hook."""
    _carry_out("retry", {}, **options)


@click.command(epilog=_CODES + "  addonmgr pause dns --for 2h --reason 'hot-fix for the resolver'")
@_common
@click.option("--for", "duration", type=Duration(minimum=1), help="Resume after this long.")
def pause(duration: float | None, **options: Any) -> None:
    """Stop all writes to ADDON, on every node. A rollback still works."""
    if duration and duration > _LONGEST_PAUSE:
        raise click.BadParameter("it is more than a year; for no end, leave it out", param_hint="--for")
    _carry_out("pause", {"duration": duration or 0.0}, **options)


@click.command(epilog=_CODES + "  addonmgr resume dns --dry-run\n  addonmgr resume dns")
@_common
@_applying
def resume(**options: Any) -> None:
    """End ADDON's pause, and so undo what was edited meanwhile."""
    _carry_out("resume", {}, **options)


@click.command(
    epilog=_CODES + "  addonmgr remove kyverno\n  addonmgr remove kyverno --crds --namespace --yes"
)
@_common
@click.option("--crds", is_flag=True, help="Also delete its CRDs, and so all objects of those kinds.")
@click.option("--namespace", "namespaces", is_flag=True, help="Also delete its namespaces, and all in them.")
@click.option("--no-hooks", is_flag=True, help="Skip the chart's delete hooks.")
@click.option("--dry-run", is_flag=True, help="Only list what would go.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@_timeout
def remove(
    crds: bool, namespaces: bool, no_hooks: bool, dry_run: bool, yes: bool, timeout: float, **options: Any
) -> None:
    """Uninstall ADDON, whose files are gone. That also drops its stored revisions."""
    from addonmgr.cli import incident_view as view
    from addonmgr.cli.session import walk
    from addonmgr.engine.removal import Removal

    is_json = options["output"] == "json"
    with _opened("remove", {"runs_hooks": not no_hooks}, dry_run=dry_run, max_prune_default=0, **options) as (
        settings,
        client,
    ):
        removal = Removal(
            settings, client, lambda each: walk(each, client, timeout), crds, namespaces, timeout
        )
        report = _known(settings, removal.plan())
        if report.complete and not (dry_run and is_json):
            view.show_plan(settings, report, removal.hooks, stderr=is_json)
        if report.complete and not dry_run:
            if not yes:
                _confirm(settings.only)
            report = removal.run(report)
    is_done = not (report.has_errors or report.hold)
    if is_json:
        view.show_json(client.server, settings, report, is_done, dry_run=dry_run, hooks=removal.hooks)
    elif not (dry_run and report.complete):
        view.show_text(settings, report, [], is_done)
    sys.exit(int(not is_done))


def _confirm(addon: str) -> None:
    try:
        if click.confirm(f"Remove {click.format_filename(addon)}?", err=True):
            return
    except click.Abort:
        say("", stderr=True)
    fail("nothing was removed; answer y, or pass --yes")


def _carry_out(
    verb: str, details: dict[str, Any], *, dry_run: bool = False, timeout: float = 60.0, **options: Any
) -> None:
    from dataclasses import replace

    from addonmgr.cli import incident_view as view
    from addonmgr.cli.session import walk
    from addonmgr.engine.settings import Purpose

    with _opened(verb, details, dry_run=dry_run, **options) as (settings, client):
        settings = replace(settings, purpose=Purpose.DIFF, wait=False) if dry_run else settings
        report = _known(settings, walk(settings, client, timeout))
    # Another kind of pause may have kept a part of it from being done.
    unready = [each for each in report.unready if settings.wait or (each.is_put_off and verb != "pause")]
    is_done = report.has_converged and not unready
    if options["output"] == "json":
        view.show_json(client.server, settings, report, is_done, dry_run=dry_run)
    else:
        view.show_text(settings, report, unready, is_done)
    sys.exit(int(not is_done))


def _known(settings: "Settings", report: "Report") -> "Report":

    if report.before.generation:
        names = [name for name, each in report.before.addons.items() if each.serial]
        addon_named(settings.only, names, f"set {settings.me.set_name}")
    return report


@contextmanager
def _opened(
    verb: str,
    details: dict[str, Any],
    *,
    addon: str,
    reason: str,
    output: str,
    dry_run: bool,
    max_prune_default: int | None = None,
    **options: Any,
) -> Iterator[tuple["Settings", "Client"]]:
    from dataclasses import replace

    from addonmgr.cli.session import connect_without_files, open_session
    from addonmgr.core.addon.state import Verb
    from addonmgr.engine.settings import Purpose, Request
    from addonmgr.kube.errors import KubeError
    from addonmgr.kube.whoami import username

    if options["max_prune"] is None:
        options["max_prune"] = max_prune_default
    with open_session(Purpose.SYNC, only=as_addon_name(addon), **options) as session:
        settings, client = connect_without_files(session, json=output == "json", needs_revisions=True)
    try:
        # Many people share one kubeconfig, so its user alone does not tell who it was.
        here = f"{_login()}@{settings.me.node}"
        by = f"{user} ({here})" if (user := not dry_run and username(client)) else here
        request = Request(Verb(verb), by, reason, **details)
        yield replace(settings, request=request, me=replace(settings.me, node=here)), client
    except KubeError as error:
        fail(error)
    except KeyboardInterrupt:
        fail("interrupted; it is safe to run this again", 130)


def _login() -> str:
    import getpass

    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        return str(os.getuid())
