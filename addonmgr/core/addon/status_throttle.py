"""When a change of an addon's status is written to the cluster."""

import math
from collections.abc import Iterator
from enum import Enum, auto

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.token_bucket import TokenBuckets

BURST = 5
REFILL = 120.0


class _ChangeKind(Enum):
    """Each has its own bucket, so that a long rollout cannot use up the write that tells of its end."""

    READINESS = auto()
    FAILURE = auto()
    REASON = auto()
    PROGRESS = auto()


class StatusThrottle:
    """A new revision, or a command, starts with full buckets. None stands for an addon that has gone."""

    def __init__(self) -> None:
        self._buckets = TokenBuckets(BURST, REFILL)
        self._written: dict[str, AddonStatus] = {}
        self._waiting: dict[str, tuple[AddonStatus | None, _ChangeKind]] = {}

    @property
    def due(self) -> float:
        dues = (self._buckets.due((name, kind)) for name, (_, kind) in self._waiting.items())
        return min(dues, default=math.inf)

    def offer(self, name: str, status: AddonStatus | None) -> None:
        """It takes the place of one that still waits."""
        written = self._written.get(name)
        if not (status and written and _asked(status) == _asked(written)):
            for kind in _ChangeKind:
                self._buckets.forget((name, kind))
        if status and status.shows_as(written):
            self._waiting.pop(name, None)
        else:
            self._waiting[name] = status, _kind_of_change(written, status)

    def take(self, now: float) -> Iterator[tuple[str, AddonStatus | None]]:
        """What is to be written now."""
        for name, (status, kind) in list(self._waiting.items()):
            if self._buckets.due((name, kind)) <= now:
                del self._waiting[name]
                self._written.pop(name, None)
                if status:
                    self._written[name] = status
                    self._buckets.spend((name, kind), now)
                yield name, status


def _asked(status: AddonStatus) -> tuple[object, ...]:
    return status.revision, status.wanted and status.wanted.revision, status.rollback, status.pause


def _kind_of_change(old: AddonStatus | None, new: AddonStatus | None) -> _ChangeKind:
    if not (old and new) or (old.is_healthy, old.is_ready) != (new.is_healthy, new.is_ready):
        return _ChangeKind.READINESS
    if (old.health, old.wanted) != (new.health, new.wanted):
        return _ChangeKind.FAILURE
    return _ChangeKind.REASON if new.culprit and new.culprit.remedy else _ChangeKind.PROGRESS
