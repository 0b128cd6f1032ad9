"""Runs a chart's slow steps one at a time, off the deciding thread."""

import math
from collections.abc import Callable
from functools import partial

from addonmgr.core.pacing import backoff
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.errors import Fenced, KubeError, Refused

_LONGEST_DELAY = 30.0

Work = Callable[[], object]


class Worker:
    """After a failure, the stored state is loaded again and the next step is chosen anew."""

    def __init__(self, scheduler: Scheduler, load: Work) -> None:
        self.running = False
        self.must_load = True
        self.error: KubeError | None = None
        self.started = self.finished = self.took = 0.0
        self._scheduler = scheduler
        self._load = load
        self._failures = 0
        self._not_before = 0.0

    @property
    def due(self) -> float:
        return self._not_before if self.must_load and not self.running else math.inf

    @property
    def has_work(self) -> bool:
        return (self.running or self.must_load) and not (self.error and self.error.permanent)

    def is_free(self, now: float) -> bool:
        """Starts a load if one is due."""
        if self.due <= now:
            self.must_load = False
            self.start(self._load)
        return not (self.running or self.must_load)

    def start(self, work: Work | None) -> None:
        if work:
            self.running, self.started = True, self._scheduler.now()
            self._scheduler.spawn(partial(self._run, work))
        else:
            self.error, self._failures = None, 0

    def _run(self, work: Work) -> None:
        failure = None
        try:
            work()
        except KubeError as error:
            failure = error
        except Exception as bug:
            # The text is left out, as it may quote a Secret.
            failure = KubeError(
                f"addonmgr has a bug ({type(bug).__name__}) with this chart; please report it"
            )
            failure.permanent = True
        self._scheduler.post(partial(self._finish, work, failure))

    def _finish(self, work: Work, error: KubeError | None) -> None:
        self.running, now = False, self._scheduler.now()
        if error:
            self.must_load, self._failures = True, self._failures + 1
            self._not_before = now + backoff(self._failures, _LONGEST_DELAY, dice=self._scheduler.dice)
            # Another process got there first.
            if not (isinstance(error, Fenced) or (isinstance(error, Refused) and error.raced)):
                self.error = error
        elif work is not self._load:
            self.finished, self.took = now, now - self.started
            self.error, self._failures = None, 0
