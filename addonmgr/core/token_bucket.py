"""A rate limit for each key, so that what flaps causes few writes."""

import math
from collections.abc import Hashable


class TokenBuckets:
    def __init__(self, burst: int, refill: float) -> None:
        """A key starts with `burst` tokens, and earns one more in `refill` seconds."""
        self._burst = burst
        self._refill = refill
        self._full_at: dict[Hashable, float] = {}

    def due(self, key: Hashable) -> float:
        """From when it has a token."""
        return self._full_at.get(key, -math.inf) - (self._burst - 1) * self._refill

    def spend(self, key: Hashable, now: float, tokens: int = 1) -> None:
        self._full_at[key] = max(self._full_at.get(key, now), now) + tokens * self._refill

    def forget(self, key: Hashable) -> None:
        self._full_at.pop(key, None)
