"""Reads the directories on a thread of its own, so that parsing never delays a repair."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from addonmgr.core.model import Problem, SourceFile
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.offline import directories
from addonmgr.engine.settings import Settings

if TYPE_CHECKING:
    from addonmgr.source.watcher import Watcher

Changes = dict[str, SourceFile | None]


class Reading(NamedTuple):
    problems: list[Problem]
    hold: str
    """Why pruning must be held."""
    busy: bool
    """A file is being written, or may be about to be."""
    walked: tuple[float, float]
    """When the last full walk began and ended."""


class Reader:
    def __init__(
        self, settings: Settings, mailbox: Mailbox, deliver: Callable[[Changes, Reading], None]
    ) -> None:
        self._mailbox = mailbox
        self._deliver = deliver
        self._watching = settings.daemon
        self._directories = directories(settings.addon_path, settings.admission_path)
        self._wake = threading.Event()
        self._walk = True
        self._closed = False
        mailbox.spawn(self._run)

    def walk(self) -> None:
        self._walk = True
        self._wake.set()

    def paused(self, file: str) -> bool:
        return any(directory.paused(file) for directory in self._directories)

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self) -> None:
        watchers: list[Watcher] = []
        if self._watching:
            from addonmgr.source import watcher

            watchers = [watcher.Watcher(directory, self._wake.set) for directory in self._directories]
        walked = (0.0, 0.0)
        while not self._closed:
            self._wake.clear()
            if self._walk:
                self._walk = False
                now = time.monotonic()
                scans = [w.rescan(now) for w in watchers] or [d.scan() for d in self._directories]
                walked = (now, time.monotonic())
            else:
                scans = [w.poll(time.monotonic()) for w in watchers]
            changes = {path: file for scan in scans for path, file in scan.items()}
            self._mailbox.post(partial(self._deliver, changes, self._reading(watchers, walked)))
            due = min((w.due for w in watchers), default=math.inf)
            self._wake.wait(None if due == math.inf else due - time.monotonic())
        for each in watchers:
            each.close()

    def _reading(self, watchers: "list[Watcher]", walked: tuple[float, float]) -> Reading:
        problems = [problem for directory in self._directories for problem in directory.problems()]
        problems += [Problem("", 0, w.problem, error=False) for w in watchers if w.problem]
        hold = next(filter(None, (directory.hold() for directory in self._directories)), "")
        busy = any(w.busy for w in watchers) or any(d.undecided for d in self._directories if watchers)
        return Reading(problems, hold, busy, walked)
