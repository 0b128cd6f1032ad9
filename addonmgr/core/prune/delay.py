"""A manifest that comes back shows that a copy is under way, so the prune delay starts again."""

import math

from addonmgr.core.model import Ref


class PruneDelay:
    """Each manifest does that once for each absent object, so a file that comes and goes stops nothing."""

    def __init__(self, delay: float) -> None:
        self._delay = delay
        self._last: dict[Ref, float] = {}
        self._recent: list[tuple[float, float]] = []
        """When a manifest came back the time before, and when this time. Both ascend."""

    def came_back(self, ref: Ref, now: float) -> None:
        before, self._last[ref] = self._last.get(ref, -math.inf), now
        self._recent = [each for each in self._recent if each[0] < before and now < each[1] + self._delay]
        self._recent.append((before, now))

    def due(self, absent_since: float) -> float:
        """When the delay of an object ends."""
        restarts = (time for before, time in reversed(self._recent) if before <= absent_since)
        return max(absent_since, next(restarts, absent_since)) + self._delay

    def forget(self, ref: Ref) -> None:
        self._last.pop(ref, None)
