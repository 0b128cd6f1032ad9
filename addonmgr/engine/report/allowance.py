"""A token bucket for each key, so that what flaps causes few writes."""

import math
from collections.abc import Hashable

BURST = 5


class Allowance:
    def __init__(self, refill: float) -> None:
        """A key earns one more write in `refill` seconds."""
        self._refill = refill
        self._paid_until: dict[Hashable, float] = {}

    def due(self, key: Hashable) -> float:
        return self._paid_until.get(key, -math.inf) - (BURST - 1) * self._refill

    def spend(self, key: Hashable, now: float) -> None:
        self._paid_until[key] = max(self._paid_until.get(key, now), now) + self._refill

    def forget(self, key: Hashable) -> None:
        self._paid_until.pop(key, None)
