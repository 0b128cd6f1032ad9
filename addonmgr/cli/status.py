"""`addonmgr status`: how each addon stands."""

import sys
from typing import Any

import click

from addonmgr.cli.options import option, output_option, set_options

_EXAMPLES = """\b
Exit codes: 0 all is well, or still rolling out; 1 something is missing, drifted,
blocked or has failed; 2 bad usage.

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
    """Show each addon's state, health and version, or ADDON's objects. Writes nothing."""
    from contextlib import suppress

    from addonmgr.cli import status_view as view
    from addonmgr.cli.session import addon_named, open_session, walk_once
    from addonmgr.core.addon.history import since
    from addonmgr.engine.settings import Purpose
    from addonmgr.kube.errors import KubeError
    from addonmgr.store import history, leader
    from addonmgr.store.documents import Documents

    with open_session(Purpose.STATUS, **options) as session:
        client, report = walk_once(session, json=output == "json")
    settings, lease = session.settings, None
    if report.complete:
        if addon is not None:
            names = [each.name for each in report.addons]
            report = report.only(addon_named(addon, names, str(settings.addon_path)))
        with suppress(KubeError):
            lease = leader.read(client, settings.me.set_name)
        with suppress(KubeError):
            entries = history.read(Documents(client, settings.me.set_name)) or {}
            report.addons = [
                each._replace(since=since(entries.get(each.name, []), each.revision))
                for each in report.addons
            ]
    if output == "json":
        view.show_json(client.server, settings, report, lease)
    elif addon is not None:
        view.show_objects(settings, report, lease, client.server_time())
    elif every_object:
        view.show_objects(settings, report, lease)
    else:
        view.show_addons(settings, report, lease, client.server_time())
    sys.exit(int(view.is_wrong(report)))
