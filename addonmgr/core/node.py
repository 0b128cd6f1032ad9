"""What a daemon tells the other nodes of its set about its directory."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from addonmgr.core.model import Json, Ref
from addonmgr.core.revision import short_hash

PRESENT_FOR = 300
"""Seconds after a daemon's last sign of life, by the API server's clock."""


class Position(StrEnum):
    """Of a node's revision, against what the cluster runs."""

    CURRENT = "current"
    AHEAD = "ahead"
    BEHIND = "behind"


class Held(NamedTuple):
    revision: str
    position: Position
    extends: str = ""
    """If it is ahead: the latest applied revision, of which it undoes nothing."""


@dataclass(frozen=True)
class Holdings:
    release: int | None = None
    addons: Mapping[str, Held] = field(default_factory=dict)
    behind: tuple[str, ...] = ()
    """The addons that it is behind on, or lacks."""
    objects: str = ""
    """The fingerprints of what its directory holds, with a space between them."""
    dropped: str = ""
    """Likewise, of what it once held and the inventory still records."""

    @cached_property
    def _objects(self) -> frozenset[str]:
        return frozenset(self.objects.split())

    @cached_property
    def _dropped(self) -> frozenset[str]:
        return frozenset(self.dropped.split())

    def holds(self, ref: Ref) -> bool:
        return fingerprint(ref) in self._objects

    def defines(self, ref: Ref) -> bool:
        """In a file that it can read. A broken file's objects are both held and dropped."""
        return self.holds(ref) and fingerprint(ref) not in self._dropped

    def has_held(self, ref: Ref) -> bool:
        return self.holds(ref) or fingerprint(ref) in self._dropped


class Node(NamedTuple):
    name: str
    holdings: Holdings
    present: bool = True
    doubted: bool = False
    """It is not present, but we have only just reached the API server ourselves, so it may be."""


def fingerprint(ref: Ref) -> str:
    return short_hash("/".join(ref))


def to_json(holdings: Holdings) -> Json:
    return {name: getattr(holdings, name) for name in ("release", "addons", "behind", "objects", "dropped")}


def from_json(stored: Json) -> Holdings:
    addons = {name: Held(held[0], Position(held[1]), held[2]) for name, held in stored["addons"].items()}
    return Holdings(stored["release"], addons, tuple(stored["behind"]), stored["objects"], stored["dropped"])
