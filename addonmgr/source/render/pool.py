"""Loads the sources that need a program: side by side, and only when they change."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from addonmgr.source.interface import Failed, Parsed, Source, failure, pending

QUIET_AFTER_NEW_FILES = 2.0
QUIET_AFTER_LOST_FILES = 5.0
"""Seconds without a change before the daemon renders inputs that may be half copied."""
RETRY_AFTER = 5.0
_FIRST_WAIT = 3.0
_REMEMBERED = 100
AT_ONCE = 4


def pause_after(seconds: float) -> float:
    """Before a failed run is tried again. A program that hangs each time must not keep a core busy."""
    return RETRY_AFTER * max(1.0, 2 * seconds)


@dataclass(slots=True)
class _Job:
    source: Source
    start_at: float
    names: frozenset[str] = frozenset()
    """The input files of the last rendering that worked."""
    thread: threading.Thread | None = None
    result: Parsed | None = None
    is_current: bool = False
    retry_at: float = math.inf


class RenderPool:
    def __init__(self) -> None:
        self.wake: Callable[[], None] | None = None
        """A watcher sets this. A scan then waits for no program, and this is called when one has finished."""
        self.load: Callable[[Source], Parsed] = lambda source: source.load()
        self.unfinished: set[str] = set()
        """The folders of the sources for which the last `resolve` gave an old result, or none."""
        self.unfinished_keys: set[str] = set()
        """Those sources' own keys."""
        self._jobs: dict[str, _Job] = {}
        self._left: dict[str, frozenset[str]] = {}
        """The input files of sources that have gone, which may be on their way back."""
        self._lock = threading.Lock()
        self._slots = threading.Semaphore(AT_ONCE)
        self._has_news = False
        self._is_first = True

    @property
    def due(self) -> float:
        """The monotonic time at which `resolve` has something to do."""
        with self._lock:
            waiting = (job.start_at for job in self._jobs.values() if not job.thread)
            return 0.0 if self._has_news else min(waiting, default=math.inf)

    def retry(self) -> None:
        """Gives another try to what failed for lack of a program, a key or time."""
        with self._lock:
            for job in self._jobs.values():
                if job.retry_at <= time.monotonic():
                    job.start_at, job.retry_at = 0.0, math.inf

    def reload(self, keys: Collection[str]) -> None:
        """At the next `resolve`, although these have not changed."""
        with self._lock:
            for key in self._jobs.keys() & keys:
                self._jobs[key].start_at = 0.0

    def resolve(self, sources: Mapping[str, Source]) -> dict[str, Parsed]:
        """What each source holds. Until it is loaded, that is what it held before."""
        now, patient = time.monotonic(), bool(self.wake) and not self._is_first
        with self._lock:
            if left := {key: job.names for key, job in self._jobs.items() if key not in sources}:
                self._left = dict([*self._left.items(), *left.items()][-_REMEMBERED:])
            self._jobs = {key: self._job(key, source, now, patient) for key, source in sources.items()}
            for job in self._jobs.values():
                if job.start_at <= now and not job.thread:
                    job.start_at = math.inf
                    job.thread = threading.Thread(target=self._load, args=(job, job.source), daemon=True)
                    job.thread.start()
            threads = [job.thread for job in self._jobs.values() if job.thread]
        # A daemon's first view of the directory is whole, unless a program is slow.
        for thread in () if patient else threads:
            thread.join(max(0.0, now + _FIRST_WAIT - time.monotonic()) if self.wake else None)
        with self._lock:
            self._is_first = self._has_news = False
            self.unfinished = {job.source.origin.folder for job in self._jobs.values() if not job.is_current}
            self.unfinished_keys = {key for key, job in self._jobs.items() if not job.is_current}
            return {key: job.result or pending(job.source.origin) for key, job in self._jobs.items()}

    def _job(self, key: str, source: Source, now: float, patient: bool) -> _Job:
        job = self._jobs.get(key)
        if job and (job.source is source or job.source == source):
            return job
        job = job or _Job(source, now, self._left.pop(key, frozenset()))
        job.source, job.start_at, job.is_current, job.retry_at = source, now, False, math.inf
        if patient and source.names != job.names:
            job.start_at += QUIET_AFTER_LOST_FILES if job.names - source.names else QUIET_AFTER_NEW_FILES
        return job

    def _load(self, job: _Job, source: Source) -> None:
        failed, started = None, time.monotonic()
        try:
            with self._slots:
                result = self.load(source)
        except Failed as error:
            failed = error
        except Exception as error:  # Nobody else would hear of it, and the addon would wait for ever.
            failed = Failed(f"addonmgr has a bug: rendering this raised {type(error).__name__}")
        with self._lock:
            job.thread, self._has_news = None, True
            if job.source is source:
                job.is_current = True
                job.result = failure(source.origin, failed) if failed else result
                job.names = job.names if failed else source.names
                pause = pause_after(time.monotonic() - started)
                job.retry_at = time.monotonic() + pause if failed and failed.retry else math.inf
        if self.wake:
            self.wake()
