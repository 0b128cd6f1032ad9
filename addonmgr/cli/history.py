"""`addonmgr history`: what changed, and when."""

from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import output_option, set_options
from addonmgr.cli.terminal import fail, print_json, say, table

if TYPE_CHECKING:
    from addonmgr.core.model import Json

_EXAMPLES = """\b
Exit codes: 0 it was read; 1 it cannot be read; 2 bad usage.

\b
Examples:
  addonmgr history
  addonmgr history dns --name production
  addonmgr history -o json | jq '.history[] | select(.images != [])'
"""
_HEADINGS = (
    "TIME",
    "ADDON",
    "REVISION",
    "VERSION",
    "NODE",
    "CREATED",
    "CHANGED",
    "PRUNED",
    "HEALTH",
    "IMAGES",
)
_COLOURS = {"healthy": "green", "progressing": "yellow", "failed": "red"}


@click.command(epilog=_EXAMPLES)
@click.argument("addon", required=False)
@set_options
@output_option
def history(addon: str | None, output: str, **options: Any) -> None:
    """Show the last 20 revisions of each addon, or of ADDON, the newest last. It needs no files."""
    from addonmgr.cli.session import addon_named, connect, open_session
    from addonmgr.core.addon.history import COUNTS
    from addonmgr.engine.settings import Purpose
    from addonmgr.kube.errors import KubeError
    from addonmgr.store.documents import Documents
    from addonmgr.store.history import read

    with open_session(Purpose.STATUS, **options) as session:
        client, set_name = connect(session, json=output == "json"), session.settings.me.set_name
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
    if output == "json":
        print_json({"server": client.server, "set": set_name, "history": [_document(*row) for row in rows]})
    elif rows:
        cells = (
            (
                entry["time"],
                name,
                entry["revision"] or "removed",
                entry["version"] or "-",
                entry["node"],
                *(str(entry[key]) for key in COUNTS),
                _health(entry),
                ", ".join(_image(old, new) for old, new in entry["images"]),
            )
            for name, entry in rows
        )
        table(_HEADINGS, cells, _COLOURS)


def _document(addon: str, entry: "Json") -> "Json":
    texts = ("time", "node", "revision", "version", "health", "healthSince", "healthyAt")
    return {
        "addon": addon,
        **{key: entry[key] or None for key in texts},
        **{key: entry[key] for key in ("created", "changed", "pruned")},
        "images": [{"old": old or None, "new": new or None} for old, new in entry["images"]],
    }


def _health(entry: "Json") -> str:
    health = str(entry["health"] or "-")
    return f"healthy, then {health}" if entry["healthyAt"] and health != "healthy" else health


def _image(old: str, new: str) -> str:
    """A digest is left to the JSON, unless it is all that changed."""
    short_old, short_new = old.partition("@")[0], new.partition("@")[0]
    if short_old != short_new:
        old, new = short_old, short_new
    return f"{old} -> {new}" if old and new else f"+{new}" if new else f"-{old}"
