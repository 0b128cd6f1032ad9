"""Work that is not about one object, such as discovery."""

import math
from collections.abc import Callable
from functools import partial
from typing import Generic, TypeVar

from addonmgr.core.pacing import backoff
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.errors import KubeError

Value = TypeVar("Value")

_LONGEST_DELAY = 1.6


class Background(Generic[Value]):
    """Runs one at a time, however often it is asked for, and again until it succeeds."""

    def __init__(
        self,
        scheduler: Scheduler,
        work: Callable[[], Value],
        done: Callable[[Value], object] = lambda _: None,
    ) -> None:
        self.error: KubeError | None = None
        self.running = False
        self.started = -math.inf
        self._scheduler = scheduler
        self._work = work
        self._done = done
        self._asked = math.inf
        self._not_before = 0.0
        self._failures = 0

    @property
    def due(self) -> float:
        return math.inf if self.running else max(self._asked, self._not_before)

    @property
    def pending(self) -> bool:
        return self.running or self._asked != math.inf

    def ask(self, when: float = 0.0) -> None:
        self._asked = min(self._asked, when)

    def step(self, now: float) -> None:
        if self.due <= now:
            self.running, self.started, self._asked = True, now, math.inf
            self._scheduler.spawn(self._run)

    def _run(self) -> None:
        try:
            self._scheduler.post(partial(self._succeeded, self._work()))
        except KubeError as error:
            self._scheduler.post(partial(self._failed, error))

    def _succeeded(self, value: Value) -> None:
        self.running, self.error, self._failures = False, None, 0
        self._done(value)

    def _failed(self, error: KubeError) -> None:
        self.running, self.error = False, error
        self._failures += 1
        delay = backoff(self._failures, _LONGEST_DELAY, dice=self._scheduler.dice)
        self._not_before = self._scheduler.now() + max(delay, error.retry_after)
        self.ask()
