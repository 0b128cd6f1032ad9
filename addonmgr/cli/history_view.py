"""A set's history as a table, or as JSON."""

import re
from collections.abc import Collection, Iterator, Sequence

from addonmgr.cli.terminal import Row, print_json, say, table
from addonmgr.core.addon.history import COUNTS
from addonmgr.core.addon.state import ON_FAILURE
from addonmgr.core.model import Json
from addonmgr.core.object.images import image_change
from addonmgr.core.text import count

Entries = Sequence[tuple[str, Json]]
Targets = Collection[tuple[str, str]]

_HEADINGS = ("TIME", "ADDON", "REVISION", "VERSION", "COMMIT", "NODE", "CHANGES", "HEALTH")
_COLOURS = {"healthy": "green", "progressing": "yellow", "failed": "red"}
_TEXTS = (
    "time",
    "node",
    "revision",
    "version",
    "commit",
    "health",
    "healthSince",
    "healthyAt",
    "command",
    "by",
    "reason",
)
_IMAGES = 3


def show_json(server: str, set_name: str, entries: Entries, targets: Targets) -> None:
    history = [
        {
            "addon": addon,
            **{key: entry.get(key) or None for key in _TEXTS},
            **{key: entry[key] for key in COUNTS},
            "images": [{"old": old or None, "new": new or None} for old, new in entry["images"]],
            "canRollBackTo": (addon, entry["revision"]) in targets,
        }
        for addon, entry in entries
    ]
    print_json({"server": server, "set": set_name, "history": history})


def show_table(entries: Entries, targets: Targets) -> None:
    marks = [(addon, entry["revision"]) in targets for addon, entry in entries]
    rows = (_row(*each, is_target=mark) for each, mark in zip(entries, marks, strict=True))
    unused = () if any(entry.get("commit") for _, entry in entries) else ("COMMIT",)
    shown = [at for at, heading in enumerate(_HEADINGS) if heading not in unused]
    rows = (row._replace(cells=[row.cells[at] for at in shown]) for row in rows)
    table([_HEADINGS[at] for at in shown], rows, _COLOURS, ("ADDON", "VERSION", "NODE"))
    if any(marks):
        say("* `addonmgr rollback ADDON --to REVISION` can go back to it")


def _row(addon: str, entry: Json, *, is_target: bool) -> Row:
    changes = " ".join(f"{sign}{entry[key]}" for sign, key in zip("+~-", COUNTS, strict=True) if entry[key])
    revision = (entry["revision"] or "removed") + ("*" if is_target else "")
    cells = (
        entry["time"],
        addon,
        revision,
        entry["version"] or "-",
        re.sub("(?<=^.{7})[0-9a-f]+", "", entry.get("commit", "")) or "-",
        entry["node"],
        changes or "-",
        _health(entry),
    )
    return Row(cells, list(_notes(entry)))


def _health(entry: Json) -> str:
    health = str(entry["health"] or "-")
    return f"healthy, then {health}" if entry["healthyAt"] and health != "healthy" else health


def _notes(entry: Json) -> Iterator[str]:
    if command := entry.get("command"):
        by, reason = entry.get("by", ""), entry.get("reason")
        who = f"automatic {command}" if by == ON_FAILURE else f"{command} by {by}"
        yield f"{who}: {reason}" if reason else who
    images = entry["images"]
    yield from (image_change(old, new) for old, new in images[:_IMAGES])
    if images[_IMAGES:]:
        yield f"and {count(len(images) - _IMAGES, 'more image')}"
