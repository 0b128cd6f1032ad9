"""What each addon's revisions changed. It holds no manifest."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from addonmgr.core.addon.state import Command, Verb
from addonmgr.core.model import Json
from addonmgr.core.object.outcome import Action, Outcome
from addonmgr.core.timestamps import timestamp

REVISIONS = 20
COUNTS = ("created", "changed", "pruned")
_IMAGES = 50
_ENTRIES = 10_000
_TEXTS = ("revision", "time", "node", "version", "health", "healthSince", "healthyAt")
_COUNTED_AS = {Action.CREATED: "created", Action.PRUNED: "pruned"}


@dataclass
class HistoryUpdate:
    """What this process has to add about one revision. Times are RFC 3339 in UTC, by the server's clock."""

    addon: str
    revision: str
    """Empty for the addon's removal."""
    time: str
    node: str
    version: str
    commit: str = ""
    counts: Counter[str] = field(default_factory=Counter)
    images: dict[tuple[str, str], None] = field(default_factory=dict)
    health: str = ""
    in_force: bool = True
    """Otherwise it only adds to the revision's entry, if there is one."""
    command: Command | None = None
    """Whoever tells of it first gives it its entry."""

    def count(self, outcome: Outcome) -> None:
        assert outcome.action
        self.counts[_COUNTED_AS.get(outcome.action, "changed")] += 1
        self.images |= dict.fromkeys(outcome.images)


def add(addons: dict[str, list[Json]], changes: Iterable[HistoryUpdate]) -> bool:
    """Changes the entries in place, keeps keys that it does not know, and says if anything is new."""
    is_new = False
    for change in changes:
        entries = addons.get(change.addon, [])
        if change.command and not any(each.get("at") == change.command.at for each in entries):
            entries = [*entries, _for_command(change, change.command, entries)][-REVISIONS:]
            addons[change.addon], is_new = entries, True
        if not (entry := _entry_for(entries, change)):
            # The removal of what it has never heard of is no news.
            if not (change.in_force and (change.revision or change.counts or entries)):
                continue
            entry = _new_entry(change)
            addons[change.addon] = [*entries, entry][-REVISIONS:]
            is_new = True
        if change.counts and not any(entry[key] for key in COUNTS):
            # A daemon can see a revision in force before the `sync` that applied it has said so.
            entry["node"] = change.node
        for key, number in change.counts.items():
            entry[key] += number
        images = (list(pair) for pair in change.images if list(pair) not in entry["images"])
        entry["images"] = [*entry["images"], *images][:_IMAGES]
        # The first objects of an upgrade may be applied a moment before its revision runs.
        is_about_the_next = change.health == "progressing" and not change.in_force and entry["health"]
        if change.health and change.health != entry["health"] and not is_about_the_next:
            entry["health"], entry["healthSince"], is_new = change.health, change.time, True
            if change.health == "healthy":
                entry["healthyAt"] = entry["healthyAt"] or change.time
        is_new |= bool(change.counts)
    return is_new


def _new_entry(change: HistoryUpdate) -> Json:
    entry: Json = dict.fromkeys(_TEXTS, "") | dict.fromkeys(COUNTS, 0) | {"images": []}
    entry |= {"commit": change.commit} if change.commit else {}
    return entry | {key: getattr(change, key) for key in ("revision", "time", "node", "version")}


def _for_command(change: HistoryUpdate, command: Command, entries: list[Json]) -> Json:
    entry = _new_entry(change) | {"time": min(timestamp(command.at), change.time), "at": command.at}
    if entries and entries[-1]["revision"] == change.revision:
        entry |= {key: entries[-1][key] for key in ("health", "healthSince", "healthyAt")}
    return entry | {"command": command.verb.value, "by": command.by, "reason": command.reason}


def _entry_for(entries: list[Json], change: HistoryUpdate) -> Json | None:
    """A return to an earlier revision gets a new entry, but a report that comes late does not."""
    for entry in reversed(entries):
        if entry["revision"] == change.revision:
            return entry
        # A failure is often reported in the very second in which it is rolled back.
        if entry["time"] < change.time or (
            entry["time"] == change.time and entry.get("command") != Verb.ROLLBACK
        ):
            break
    return None


def since(entries: list[Json], revision: str) -> str:
    """When this revision was applied, or its health last changed. Empty unless it is the latest."""
    applied = [
        e for e in entries if e.get("command") not in (Verb.PAUSE, Verb.RESUME) or any(map(e.get, COUNTS))
    ]
    is_latest = applied and applied[-1]["revision"] == revision
    return str(max(applied[-1]["time"], entries[-1]["healthSince"])) if is_latest else ""


def trim(addons: dict[str, list[Json]]) -> None:
    """Past the limit, the oldest entries go. The last one of an addon that still runs goes last."""
    excess = sum(map(len, addons.values())) - _ENTRIES
    oldest_first = (
        (entry is entries[-1] and bool(entry["revision"]), entry["time"], name)
        for name, entries in addons.items()
        for entry in entries
    )
    for _, _, name in sorted(oldest_first)[:excess] if excess > 0 else ():
        del addons[name][0]
        if not addons[name]:
            del addons[name]


def checked(document: Json) -> Json:
    """Raises ValueError, or the like, if it is damaged."""
    if not all(entries and all(map(_is_entry, entries)) for entries in document["addons"].values()):
        raise ValueError("not a history")
    return document


def _is_entry(entry: Json) -> bool:
    return (
        all(isinstance(entry[key], str) for key in _TEXTS)
        and all(isinstance(entry.get(key, ""), str) for key in ("command", "by", "reason", "commit"))
        and all(isinstance(entry[key], int) for key in COUNTS)
        and all(len(pair) == 2 for pair in entry["images"])
    )
