"""`addonmgr status`: how each addon stands."""

import sys
from typing import Any

import click

from addonmgr.cli.options import addon_named, option, output_option, set_options

_EXAMPLES = """\b
Exit codes: 0 all is well, or still rolling out; 1 something is missing, drifted,
blocked, rolled back, unknown or has failed; 2 bad usage.

\b
Examples:
  addonmgr status
  addonmgr status dns
  addonmgr status -o json | jq '.addons[] | select(.health != "healthy")'
"""


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@output_option
@option("--all", "every_object", is_flag=True, help="List every object, and not each addon.")
def status(addon: str | None, output: str, every_object: bool, **options: Any) -> None:
    """Show each addon's state, health and version. It writes nothing. With ADDON, it lists the objects.

    Without the files, it shows what the cluster runs.
    """
    from addonmgr.cli import status_view as view
    from addonmgr.cli.session import open_session
    from addonmgr.cli.status_sources import StatusSource, look
    from addonmgr.engine.settings import Purpose

    with open_session(Purpose.STATUS, **options) as session:
        found = look(session, json=output == "json")
    settings, report = found.settings, found.report
    if addon is not None and (report.complete or report.addons):
        where = (
            str(settings.addon_path)
            if found.source is StatusSource.DIRECTORY
            else f"set {settings.me.set_name}"
        )
        found = found._replace(report=report.only(addon_named(addon, [e.name for e in report.addons], where)))
    if output == "json":
        view.show_json(found)
    elif (addon is not None or every_object) and report.complete:
        view.show_objects(found, with_rows=addon is not None)
    else:
        view.show_addons(found)
    sys.exit(int(view.is_wrong(found.report)))
