"""Turns file events into scans, at the moment when a file is complete."""

import math
import os
import stat
import threading
import time
from collections.abc import Callable
from enum import Enum, auto

from addonmgr.core.model import SourceFile
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.files.reading import WRITER_PATIENCE
from addonmgr.source.files.vanishing import Vanishing
from addonmgr.source.files.watches import FileEvent, Inotify

SETTLE = 0.02
"""How long to wait for what usually follows, such as the rest of a new folder."""
POLL_INTERVAL = 2.0
"""Between walks, when there are not enough watches."""
SETTINGS_PATIENCE = 2.0
"""How long a folder is left as it was after its settings vanish or turn blank."""
STRAY_INTERVAL = 2.0
"""Between looks at a file that is no manifest and keeps changing, such as a log."""
_FIRST_WRITE = 0.005
_FIRST_RETRY = 0.002


class _State(Enum):
    READY = auto()
    CREATED = auto()
    WRITING = auto()


class Watcher:
    """Watchdog's threads only record and call `wake`. One other thread calls everything here."""

    def __init__(self, directory: DirectoryScanner, wake: Callable[[], None]) -> None:
        self._directory = directory
        self._wake = wake
        self._lock = threading.Lock()
        self._pending: dict[str, tuple[float, _State]] = {}
        self._walk_due = math.inf
        self._last_event = 0.0
        self._watches = Inotify(self._record)
        directory.look = self._watches.add
        directory.vanishing = Vanishing(SETTINGS_PATIENCE)
        directory.renderings.wake = wake

    @property
    def due(self) -> float:
        """The monotonic time at which to call `poll` again."""
        rendering = self._directory.renderings.due
        with self._lock:
            return min([self._walk_due, rendering, *(due for due, _ in self._pending.values())])

    @property
    def busy(self) -> set[str]:
        """The files that are being written now."""
        return self._unfinished() | (self._directory.writing - self._directory.strays)

    @property
    def problem(self) -> str:
        """Why changes are found only by polling, or ""."""
        if not self._watches.failure:
            return ""
        return (
            f"cannot watch {self._directory.root} ({self._watches.failure}), so it is read every "
            f"{POLL_INTERVAL:g} s: raise the sysctls fs.inotify.max_user_watches and max_user_instances"
        )

    def poll(self, now: float) -> dict[str, SourceFile | None]:
        """Scans whatever is due, and returns what differs."""
        return self._scan(now, walk=False) if self.due <= now else {}

    def rescan(self, now: float) -> dict[str, SourceFile | None]:
        """Walks the whole directory, and returns what differs."""
        return self._scan(now, walk=True)

    def close(self) -> None:
        self._watches.close()

    def _record(self, path: str, change: FileEvent) -> None:
        with self._lock:
            self._last_event = now = time.monotonic()
            before = self._pending.get(path)
            if change is FileEvent.LOST:
                # The event that would have ended a wait may be among the lost.
                self._pending.clear()
                self._walk_due = now
            elif path in self._directory.strays and change is not FileEvent.REMOVED:
                if before and before[1] is _State.READY:
                    return
                self._pending[path] = now + STRAY_INTERVAL, _State.READY
            elif change is FileEvent.WRITTEN:
                self._pending[path] = now + WRITER_PATIENCE, _State.WRITING
                if before and before[1] is _State.WRITING:
                    return
            elif change is FileEvent.CREATED:
                self._pending[path] = now + _FIRST_WRITE, _State.CREATED
            elif change is FileEvent.COMPLETE:
                self._pending[path] = now, _State.READY
            elif change is FileEvent.REMOVED or not before:
                self._pending[path] = now + SETTLE, _State.READY
        self._wake()

    def _unfinished(self) -> set[str]:
        with self._lock:
            return {path for path, (_, state) in self._pending.items() if state is not _State.READY}

    def _scan(self, now: float, *, walk: bool) -> dict[str, SourceFile | None]:
        directory = self._directory
        changed = self._take_due(now)
        with self._lock:
            if walk := walk or self._walk_due <= now:
                self._walk_due = math.inf
        if not walk and not changed and directory.renderings.due > now:
            return {}
        walks = directory.walks
        delta = directory.scan(None if walk else changed, self._unfinished())
        if walked := directory.walks != walks:
            self._watches.drop_unused()
        with self._lock:
            if walked:
                self._forget_vanished_writers(now)
            self._walk_due = min(self._walk_due, directory.vanishing.due)
            if not directory.settled:
                self._walk_due = min(self._walk_due, now + SETTLE)
            if self._watches.failure:
                self._walk_due = min(self._walk_due, now + POLL_INTERVAL)
            # The kernel reports a close just before it counts the writer as gone, so try again soon.
            retry = now + min(max(now - self._last_event, _FIRST_RETRY), POLL_INTERVAL)
            for path in directory.writing:
                due = now + STRAY_INTERVAL if path in directory.strays else retry
                self._pending.setdefault(path, (due, _State.READY))
        return delta

    def _take_due(self, now: float) -> list[str]:
        changed = []
        with self._lock:
            for path, (due, state) in list(self._pending.items()):
                if due > now:
                    continue
                if state is _State.CREATED and _awaits_first_write(path):
                    self._pending[path] = now + WRITER_PATIENCE, _State.WRITING
                else:
                    del self._pending[path]
                    changed.append(path)
        return changed

    def _forget_vanished_writers(self, now: float) -> None:
        """A file whose folder has moved is closed under another path."""
        for path, (_, state) in self._pending.items():
            if state is _State.WRITING and not os.path.lexists(path):
                self._pending[path] = now, _State.READY


def _awaits_first_write(path: str) -> bool:
    """As opposed to a link, which is complete when it appears and is never closed."""
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == 0 and status.st_nlink == 1
