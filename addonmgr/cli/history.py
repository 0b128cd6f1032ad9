"""`addonmgr history`: what changed, and when."""

from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import addon_named, output_option, set_options
from addonmgr.cli.terminal import fail, say

if TYPE_CHECKING:
    from addonmgr.kube.client import Client

_EXAMPLES = """\b
Exit codes: 0 it was read; 1 it cannot be read; 2 bad usage.

\b
Examples:
  addonmgr history
  addonmgr history dns --name production
  addonmgr history -o json | jq '.history[] | select(.images != [])'
"""


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@output_option
def history(addon: str | None, output: str, **options: Any) -> None:
    """Show each addon's last 20 revisions and commands. It needs no files. ADDON narrows it to one."""
    from addonmgr.cli import history_view as view
    from addonmgr.cli.session import connect, connect_without_files, lacks_files, open_session
    from addonmgr.engine.settings import Purpose
    from addonmgr.kube.errors import KubeError
    from addonmgr.store.documents import Documents
    from addonmgr.store.history import read

    with open_session(Purpose.STATUS, **options) as session:
        # A checkout's path gives another name than the nodes' does.
        if lacks_files(session) or not session.is_named:
            settings, client = connect_without_files(session, json=output == "json")
        else:
            settings, client = session.settings, connect(session, json=output == "json")
    set_name = settings.me.set_name
    try:
        addons = read(Documents(client, set_name))
    except KubeError as error:
        fail(f"the history cannot be read: {error}")
    if addons is None:
        fail(
            f"the Secret kube-system/addonmgr.{set_name}.history is damaged; "
            "the next change starts a new history"
        )
    if not addons:
        say(f"note: set {set_name} has no history; if you mean another set, pass its --name", stderr=True)
    elif addon is not None:
        addon = addon_named(addon, addons, f"the history of set {set_name}")
    rows = [(name, entry) for name in sorted(addons) if addon in (None, name) for entry in addons[name]]
    rows.sort(key=lambda row: row[1]["time"])
    targets = _rollback_targets(client, set_name) if rows else set()
    if output == "json":
        view.show_json(client.server, set_name, rows, targets)
    elif rows:
        view.show_table(rows, targets)


def _rollback_targets(client: "Client", set_name: str) -> set[tuple[str, str]]:
    """By addon and revision."""
    from contextlib import suppress

    from addonmgr.core.addon.rollback import runnable
    from addonmgr.engine.mailbox import Mailbox
    from addonmgr.kube.errors import KubeError
    from addonmgr.store.store import Store

    store = Store(client, set_name, Mailbox())
    with suppress(KubeError):
        store.documents.list_all()
        store.state.load()
    return {
        (name, each.revision)
        for name, addon in store.state.state.addons.items()
        for each in runnable(addon)
        if each.revision not in (addon.wanted, addon.target)
    }
