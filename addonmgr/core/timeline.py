"""The order in which the cluster first heard of each revision. All nodes of a set share one."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from addonmgr.core.model import Json, Ref

REVISIONS = 5000
"""How many are remembered. Past that, the addon that has the most loses its oldest."""
HOLDERS = 16
UNRECORDED = 200
"""How many objects of an addon are noted while the inventory cannot be written."""


class Entry(NamedTuple):
    place: int
    addon: str
    holders: tuple[str, ...] = ()
    """The nodes that have held it."""
    rollback: bool = False
    """A node went back to it on purpose, so it may undo whatever is earlier."""
    refused: bool = False
    unknown: tuple[Any, ...] = ()
    """What a later release has added."""


class Unrecorded(NamedTuple):
    """A revision that a node applied while the inventory could not be written."""

    revision: str
    node: str
    objects: Mapping[Ref, tuple[str, str, str]]
    """The file, plural and mode of each."""


@dataclass(frozen=True)
class Timeline:
    entries: Mapping[str, Entry] = field(default_factory=dict)
    """By revision, the oldest first."""
    next: int = 1
    release: int | None = None
    unrecorded: Mapping[str, Unrecorded] = field(default_factory=dict)
    """By addon."""
    unknown: Json = field(default_factory=dict)

    def place_of(self, revision: str) -> float:
        """A record without a revision is older than all, and a revision not yet entered is later than all."""
        entry = self.entries.get(revision)
        return entry.place if entry else self.next if revision else 0


@dataclass
class News:
    """What one node has to enter. The first four map a revision to its addon."""

    applied: dict[str, str] = field(default_factory=dict)
    """Found in the inventory."""
    held: dict[str, str] = field(default_factory=dict)
    """Found in the directory."""
    rollbacks: dict[str, str] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    release: dict[bool, int | None] = field(default_factory=dict)
    """Under True a number that replaces any other, and under False one that replaces a lower one."""
    unrecorded: dict[str, Unrecorded | None] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def copy(self) -> "News":
        return News(**{name: part.copy() for name, part in vars(self).items()})

    def discard(self, sent: "News") -> None:
        """What has come since stays."""
        for name, part in vars(self).items():
            for key, value in getattr(sent, name).items():
                if key in part and part[key] == value:
                    del part[key]


def is_lower(release: int | None, than: int | None) -> bool:
    return than is not None and (release is None or release < than)


def updated(timeline: Timeline, news: News, node: str) -> Timeline:
    entries, place = dict(timeline.entries), timeline.next
    earlier = {revision: addon for revision, addon in news.applied.items() if revision not in news.held}
    for revision, addon in (*earlier.items(), *news.held.items()):
        if revision not in entries:
            entries[revision], place = Entry(place, addon), place + 1
        if revision in news.held and node not in (entry := entries[revision]).holders:
            entries[revision] = entry._replace(holders=(*entry.holders, node)[-HOLDERS:])
    for revision, addon in news.rollbacks.items():
        entry = entries.pop(revision, Entry(place, addon))
        entries[revision], place = entry._replace(place=place, rollback=True), place + 1
    for revision in news.refused.keys() & entries.keys():
        entries[revision] = entries[revision]._replace(refused=True)
    release = news.release.get(True, timeline.release)
    if is_lower(release, news.release.get(False)):
        release = news.release[False]
    unrecorded = {addon: each for addon, each in {**timeline.unrecorded, **news.unrecorded}.items() if each}
    return replace(timeline, entries=_trimmed(entries), next=place, release=release, unrecorded=unrecorded)


def _trimmed(entries: dict[str, Entry]) -> dict[str, Entry]:
    counts = Counter(entry.addon for entry in entries.values()) if len(entries) > REVISIONS else Counter()
    while len(entries) > REVISIONS:
        # Of addons with equally many, that of the oldest revision.
        most = max(counts.values())
        oldest = next(revision for revision, entry in entries.items() if counts[entry.addon] == most)
        counts[entries.pop(oldest).addon] -= 1
    return entries


def to_json(timeline: Timeline) -> Json:
    return timeline.unknown | {
        "revisions": [
            [revision, *entry[:-1], *entry.unknown] for revision, entry in timeline.entries.items()
        ],
        "next": timeline.next,
        "release": timeline.release,
        "unrecorded": {
            addon: [revision, node, [[*ref, *facts] for ref, facts in objects.items()]]
            for addon, (revision, node, objects) in timeline.unrecorded.items()
        },
    }


def from_json(stored: Json) -> Timeline:
    entries = {
        revision: Entry(int(place), addon, tuple(holders), rollback, refused, tuple(unknown))
        for revision, place, addon, holders, rollback, refused, *unknown in stored.pop("revisions")
    }
    unrecorded = {
        addon: Unrecorded(revision, node, {Ref(*row[:4]): (row[4], row[5], row[6]) for row in rows})
        for addon, (revision, node, rows, *_) in stored.pop("unrecorded").items()
    }
    return Timeline(entries, int(stored.pop("next")), stored.pop("release"), unrecorded, stored)
