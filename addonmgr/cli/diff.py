"""`addonmgr diff`: what a sync would do."""

import sys
from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import option, output_option, set_options
from addonmgr.cli.terminal import say

if TYPE_CHECKING:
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
"""


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@output_option
@option("--stat", is_flag=True, help="Only count each addon's changes, and name what would be deleted.")
@option("--full", is_flag=True, help="On a terminal, show a long CRD that is created or pruned.")
@option("--prune-legacy", is_flag=True, help="Also show what `sync --prune-legacy` would delete.")
@click.option("--refresh", is_flag=True, help="Also show what `sync --refresh` would change.")
def diff(addon: str | None, output: str, stat: bool, full: bool, refresh: bool, **options: Any) -> None:
    """Show what sync would create, change and prune, in all addons or in ADDON. Writes nothing.

    On a machine that is not one of the set's nodes, it shows what these files would do once rolled out.
    """
    from addonmgr.cli import diff_view as view
    from addonmgr.cli.session import addon_named, open_session, walk_once
    from addonmgr.cli.sync_view import show_troubles
    from addonmgr.core.text import count
    from addonmgr.engine.settings import Purpose, Renewal

    with open_session(Purpose.DIFF, renewal=Renewal.REFRESH if refresh else None, **options) as session:
        client, report = walk_once(session, json=output == "json", error_code=2)
    settings = session.settings
    if view.left_out(report) and report.is_outsider:
        report = _once_rolled_out(settings, client, report)
    if addon is not None and report.complete:
        report = report.only(
            addon_named(addon, [each.name for each in report.addons], str(settings.addon_path))
        )
    if output == "json":
        view.show_json(client.server, settings, report)
    elif stat:
        view.show_stat(report)
    else:
        view.show_diffs(report, fold=sys.stdout.isatty() and not full)
    if output != "json":
        show_troubles(report)
    for name in view.refused_upgrades(report):
        say(
            f"note: {name} changes whole, so while the server refuses a part, none of its changes is made",
            stderr=True,
        )
    if left_out := view.left_out(report):
        say(
            f"note: this is what `sync` would do on node {settings.me.node}. It leaves out "
            f"{count(len(left_out), 'object')} that other nodes keep this one from changing or "
            "pruning; `addonmgr diff --authoritative` shows these files once rolled out",
            stderr=True,
        )
    sys.exit(2 if report.has_errors or report.hold else int(report.has_changes))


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
        message = "its `release` is lower than the cluster's, so no node would apply these files; raise it"
        rolled_out.problems.append(Problem(SETTINGS_FILE, 0, message))
    return rolled_out
