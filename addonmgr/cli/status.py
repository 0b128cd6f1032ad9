"""`addonmgr status`: how each object stands."""

import sys
from typing import Any

import click

from addonmgr.cli.options import output_option, set_options

_EXAMPLES = """\b
Exit codes: 0 all is well; 1 something is missing, drifted, failed or blocked; 2 bad usage.

\b
Examples:
  addonmgr status
  addonmgr status -o json | jq '.objects[] | select(.state != "synced")'
"""


@click.command(epilog=_EXAMPLES)
@set_options
@output_option
def status(output: str, **options: Any) -> None:
    """Show each object's state and health, problems first. Writes nothing."""
    from addonmgr.cli.session import open_session, walk_once
    from addonmgr.cli.status_view import WRONG, show_json, show_table
    from addonmgr.core.outcome import shown
    from addonmgr.engine.settings import Purpose
    from addonmgr.kube import lease as leases
    from addonmgr.kube.errors import KubeError

    with open_session(Purpose.STATUS, **options) as session:
        client, report = walk_once(session, json=output == "json")
    try:
        lease = leases.read(client, session.settings.me.set_name) if report.complete else None
    except KubeError:
        lease = None
    if output == "json":
        show_json(client.server, session.settings, report, lease)
    else:
        show_table(session.settings, report, lease)
    sys.exit(int(report.has_errors or any(shown(outcome.state) in WRONG for outcome in report.outcomes)))
