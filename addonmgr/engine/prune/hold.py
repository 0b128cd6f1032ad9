"""Why the directory allows no pruning at all just now."""

import math

from addonmgr.engine.reader import Reader, Reading
from addonmgr.engine.settings import Settings

WALK_LIFE = 5.0
"""How long a full walk of the directory vouches for a manifest's absence."""
_SAY_AFTER = 2.0
"""A file that is being written is reported after this long."""


class DirectoryHold:
    def __init__(self, settings: Settings, reader: Reader) -> None:
        self.reason = ""
        self.lifted = 0.0
        self.paused = reader.paused
        self._settings = settings
        self._reader = reader
        self._reading = Reading([], "", "", (0.0, 0.0))
        self._walk_asked = 0.0
        self.say_busy_at = math.inf

    def read(self, reading: Reading, now: float, *, is_empty: bool) -> None:
        self._reading = reading
        self.say_busy_at = min(self.say_busy_at, now + _SAY_AFTER) if reading.busy else math.inf
        if not reading.busy:
            reason, path = reading.hold, self._settings.addon_path
            if not reason and is_empty and not self._settings.allow_empty:
                reason = f"the directory {path} holds no addons; pass --allow-empty to prune anyway"
            if self.reason and not reason:
                self.lifted = now
            self.reason = reason

    def at(self, now: float) -> str:
        return self.reason or (f"{self._reading.busy} is being written" if now >= self.say_busy_at else "")

    @property
    def is_read(self) -> bool:
        return not self._reading.busy and self._walk_asked <= self._reading.walked[0]

    def has_read(self, since: float, now: float) -> bool:
        """Whether every change to the directory up to this time has been taken in."""
        return self.vouches(since, now) and not self._reading.busy

    def vouches(self, since: float, now: float) -> bool:
        """Whether a fresh walk began after this time. If not, one is asked for: events can be lost."""
        began, ended = self._reading.walked
        if began >= since and now <= ended + WALK_LIFE:
            return True
        if self._walk_asked != now or began >= now:
            self._walk_asked = now
            self._reader.walk()
        return False
