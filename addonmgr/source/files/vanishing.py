"""Tells a settings file that is gone from one that is only being saved, or that goes ahead of its folder."""

import math
import time
from collections.abc import Collection


class Vanishing:
    """Without its settings, a folder's EnsureExists objects could count as Reconcile and be overwritten."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._until: dict[str, float] = {}

    @property
    def due(self) -> float:
        """When the next one counts as gone."""
        return min(self._until.values(), default=math.inf)

    def may_return(self, key: str, *, is_there: bool) -> bool:
        if is_there:
            self._until[key] = math.inf
        elif key in self._until:
            now = time.monotonic()
            self._until[key] = min(self._until[key], now + self._patience)
            if self._until[key] > now:
                return True
            del self._until[key]
        return False

    def walked(self, asked_about: Collection[str]) -> None:
        """The rest have gone with their folders, which may be made again."""
        for key in self._until.keys() - set(asked_about):
            self.may_return(key, is_there=False)
