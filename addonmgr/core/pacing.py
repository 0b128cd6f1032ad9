"""When each key may next be tried: backoff after failures, and in a fight with another writer."""

import heapq
import itertools
import math
import random
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)

FIRST_DELAY = 0.1
LONGEST_DELAY = 5.0
"""Short, so that everything converges within 10 s of a fault's end."""
FREE_REPAIRS = 5
CALM = 5.0
"""A repair that lasts this long ends a fight."""
LONGEST_TRUCE = 60.0
_DICE = random.Random()


def backoff(count: int, longest: float, first: float = FIRST_DELAY, dice: random.Random = _DICE) -> float:
    """The delay after this many failures in a row. It doubles up to about `longest`."""
    return min(longest, first * 2.0 ** min(count - 1, 20)) * dice.uniform(0.75, 1.25)


@dataclass(slots=True)
class _Failures:
    count: int = 0
    due: float = 0.0
    is_final: bool = False


@dataclass(slots=True)
class _Repairs:
    count: int = 0
    due: float = 0.0
    editors: tuple[str, ...] = ()


class Pacing(Generic[Key]):
    def __init__(self, dice: random.Random = _DICE) -> None:
        self._dice = dice
        self._failures: dict[Key, _Failures] = {}
        self._repairs: dict[Key, _Repairs] = {}
        self._alarms: list[tuple[float, int, Key]] = []
        self._order = itertools.count()

    def failed(self, key: Key, now: float, at_least: float = 0.0) -> None:
        failures = self._failures.setdefault(key, _Failures())
        failures.count += 1
        failures.is_final = False
        failures.due = self._alarm(key, now + max(at_least, self._delay(failures)))

    def refused(self, key: Key) -> None:
        """Trying again is pointless until something changes."""
        failures = self._failures.setdefault(key, _Failures())
        failures.count += 1
        failures.due, failures.is_final = math.inf, True

    def succeeded(self, key: Key) -> None:
        self._failures.pop(key, None)

    def forget(self, key: Key) -> None:
        """Its manifest changed, so its past says nothing."""
        self._failures.pop(key, None)
        self._repairs.pop(key, None)

    def clear(self) -> None:
        for remembered in (self._failures, self._repairs, self._alarms):
            remembered.clear()

    def nudge(self, key: Key, now: float) -> None:
        """It changed in the cluster, which may have cleared the way."""
        if failures := self._failures.get(key):
            # The change may be one that the refused attempt made itself.
            wait = self._delay(failures) if failures.due == math.inf else 0
            failures.due = self._alarm(key, now + wait)

    def retry(self, now: float, *, refused: bool) -> None:
        """Every failure is due now. Those that were refused for good are too, if asked."""
        for key, failures in self._failures.items():
            if refused or failures.due != math.inf:
                failures.due = self._alarm(key, now)

    def repaired(self, key: Key, now: float, editors: tuple[str, ...]) -> None:
        repairs = self._repairs.setdefault(key, _Repairs())
        repairs.count += 1
        repairs.editors = editors or repairs.editors
        excess = repairs.count - FREE_REPAIRS
        truce = backoff(excess, LONGEST_TRUCE, 0.5, self._dice) if excess > 0 else 0
        repairs.due = self._alarm(key, now + truce)
        self._alarm(key, repairs.due + CALM)

    def fights(self) -> dict[Key, tuple[str, ...]]:
        """The objects whose repairs are being slowed down, with the managers that undo them."""
        return {
            key: repairs.editors for key, repairs in self._repairs.items() if repairs.count > FREE_REPAIRS
        }

    def is_refused(self, key: Key) -> bool:
        return key in self._failures and self._failures[key].is_final

    def attempts(self, key: Key) -> int:
        return self._failures[key].count if key in self._failures else 0

    def must_wait(self, key: Key, now: float) -> bool:
        return any(key in paced and paced[key].due > now for paced in (self._failures, self._repairs))

    @property
    def retrying(self) -> bool:
        return any(failures.due != math.inf for failures in self._failures.values())

    @property
    def next_due(self) -> float:
        return self._alarms[0][0] if self._alarms else math.inf

    def take_due(self, now: float) -> list[Key]:
        due = []
        while self.next_due <= now:
            time, _, key = heapq.heappop(self._alarms)
            failures, repairs = self._failures.get(key), self._repairs.get(key)
            if repairs and time == repairs.due + CALM:
                del self._repairs[key]
            elif (failures and failures.due == time) or (repairs and repairs.due == time):
                due.append(key)
        return due

    def _delay(self, failures: _Failures) -> float:
        return backoff(failures.count, LONGEST_DELAY, dice=self._dice)

    def _alarm(self, key: Key, time: float) -> float:
        heapq.heappush(self._alarms, (time, next(self._order), key))
        return time
