"""`addonmgr sync`: converge once."""

import sys
from typing import Any

import click

from addonmgr.cli.options import (
    DURATION,
    addon_named,
    as_addon_name,
    delivery_options,
    option,
    output_option,
    sandbox_option,
    set_options,
)

_EXAMPLES = """\b
Exit codes: 0 converged; 1 something failed, or pruning was held; 2 bad usage.

\b
Examples:
  addonmgr sync --addon-path ./addons
  addonmgr sync --wait --timeout 10m
  addonmgr sync dns --wait
  addonmgr sync --addon-path ./addons --name production --profile prod --release 412
  addonmgr sync --sandbox --addon-path ./addons -o json
"""


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@delivery_options
@sandbox_option
@output_option
@option("--wait", is_flag=True, help="Also wait until every object is healthy.")
@option(
    "--timeout",
    type=DURATION,
    default="5m",
    show_default=True,
    help="How long to wait for a chart's hooks, and with --wait for health.",
)
@option(
    "--prune-legacy",
    is_flag=True,
    help="Also delete what kube-addon-manager would have pruned, and what a takeover from Helm has left.",
)
@click.option(
    "--refresh",
    is_flag=True,
    help="Render charts again for the cluster as it is now, with no hook and no new value.",
)
@click.option(
    "--regenerate", is_flag=True, help="Have ADDON's chart generate new passwords and certificates."
)
def sync(
    addon: str | None, output: str, timeout: float, refresh: bool, regenerate: bool, **options: Any
) -> None:
    """Apply and prune once, and say what changed. ADDON narrows it to one addon."""
    from addonmgr.cli.profile_guards import refuse_a_second_set, refuse_old_files
    from addonmgr.cli.report_json import show_json
    from addonmgr.cli.session import connect, open_session, walk
    from addonmgr.cli.sync_view import show_text
    from addonmgr.engine.settings import Purpose, Renewal

    if regenerate and addon is None:
        raise click.UsageError(
            "--regenerate replaces passwords, so name the addon: `sync ADDON --regenerate`"
        )
    renewal = Renewal.REGENERATE if regenerate else Renewal.REFRESH if refresh else None
    only = "" if addon is None else as_addon_name(addon)
    with open_session(Purpose.SYNC, only=only, renewal=renewal, **options) as session:
        wait = session.settings.wait
        client = connect(session, json=output == "json")
        refuse_a_second_set(session, client, timeout)
        refuse_old_files(session, client)
        report = walk(session.settings, client, timeout)
    if only and report.complete:
        addon_named(only, report.known, str(session.settings.addon_path))
    unhealthy = report.unready if wait else []
    converged = report.has_converged and not unhealthy
    if output == "json":
        show_json(client.server, session.settings, report, converged=converged)
    else:
        if session.settings.release is not None and report.has_lower_release:
            # One warning says so.
            report.outcomes = [each for each in report.outcomes if not each.is_behind]
        show_text(report, unhealthy, waited=wait)
    sys.exit(0 if converged else 1)
