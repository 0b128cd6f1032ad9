"""Reads the directories on a thread of its own, so that parsing never delays a repair."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Set
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from addonmgr.core.addon.profiles import Selection
from addonmgr.core.model import Problem, SourceFile
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.source.directory import directories
from addonmgr.source.git import commit_of

if TYPE_CHECKING:
    from addonmgr.source.watcher import Watcher

Changes = dict[str, SourceFile | None]


class Reading(NamedTuple):
    problems: list[Problem]
    hold: str
    """Why pruning must be held."""
    busy: str
    """A file that is being written, or a folder whose settings are."""
    walked: tuple[float, float]
    """When the last full walk began and ended."""
    release: int | None = None
    inputs: Mapping[str, dict[str, str]] = {}
    """By addon, the digest of each input file. An unchanged addon keeps the very same dict."""
    unsettled: Set[str] = frozenset()
    """The addons whose files may not correspond to `inputs` yet."""
    selection: Selection = Selection()
    named_profiles: tuple[str, ...] | None = None
    """Those of the root's settings, if they are known."""
    commit: str = ""


class Reader:
    def __init__(
        self, settings: Settings, scheduler: Scheduler, deliver: Callable[[Changes, Reading], None]
    ) -> None:
        self.selection = Selection(settings.profiles or ())
        """For the next walk."""
        self._settings, self._scheduler = settings, scheduler
        self._commit = ""
        self._deliver = deliver
        self._directories = directories(settings.addon_path, settings.admission_path, settings.vars_file)[
            : None if settings.has_files else 0
        ]
        self._watchers: list[Watcher] = []
        self._wake = threading.Event()
        self._walk = True
        self._walked = 0.0, 0.0
        self._closed = False

    def start(self, *, watching: bool) -> None:
        self._scheduler.spawn(partial(self._run, watching))

    def walk(self) -> None:
        self._walk = True
        self._wake.set()

    def paused(self, file: str) -> bool:
        return any(directory.paused(file) for directory in self._directories)

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self, watching: bool) -> None:
        if watching:
            from addonmgr.source import watcher

            self._watchers = [watcher.Watcher(directory, self._wake.set) for directory in self._directories]
        while not self._closed:
            self._wake.clear()
            self.read()
            due = min((w.due for w in self._watchers), default=math.inf)
            self._wake.wait(None if due == math.inf else due - self._scheduler.now())
        for each in self._watchers:
            each.close()

    def read(self) -> None:
        watchers, now = self._watchers, self._scheduler.now()
        if self._walk:
            self._walk = False
            selection = self.selection
            for directory in self._directories:
                directory.select(selection)
            scans = [w.rescan(now) for w in watchers] or [d.scan() for d in self._directories]
            self._walked = now, self._scheduler.now()
        else:
            scans = [w.poll(now) for w in watchers]
        changes = {path: file for scan in scans for path, file in scan.items()}
        if changes and not self._settings.preview:
            self._commit = commit_of(self._settings.addon_path)
        self._scheduler.post(partial(self._deliver, changes, self._reading()))

    def _reading(self) -> Reading:
        if not self._directories:
            return Reading([], "", "", self._walked, selection=self.selection)
        watchers, addons = self._watchers, self._directories[0]
        problems = [problem for directory in self._directories for problem in directory.problems()]
        problems += [Problem("", 0, w.problem, error=False) for w in watchers if w.problem]
        hold = next(filter(None, (directory.hold() for directory in self._directories)), "")
        busy = [os.path.basename(path) for w in watchers for path in w.busy]
        busy += [f"{folder or '.'}/" for d in self._directories if watchers for folder in d.undecided]
        inputs = {addon: own for d in self._directories for addon, own in d.inputs.items()}
        unsettled = {addon for d in self._directories for addon in d.unsettled}
        release = addons.release if self._settings.release is None else self._settings.release
        about = addons.selection, addons.named_profiles, self._commit
        return Reading(
            problems, hold, min(busy, default=""), self._walked, release, inputs, unsettled, *about
        )
