"""How other threads hand things to the one that decides."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, NoReturn, TypeVar

from addonmgr.core.pacing import backoff
from addonmgr.kube.errors import KubeError

Value = TypeVar("Value")

_BATCH = 256
_SPARE_THREADS = 16
_LONGEST_DELAY = 1.6


class Mailbox:
    def __init__(self) -> None:
        self._letters: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._spare: list[SimpleQueue[Callable[[], object]]] = []
        """The inbox of each thread that has nothing to do."""

    def post(self, letter: Callable[[], object] = lambda: None) -> None:
        """Has the deciding thread call this. Safe in a signal handler."""
        self._letters.put(letter)

    def spawn(self, work: Callable[[], object]) -> None:
        """At once, on a thread that never delays the exit. A bug is raised in the deciding thread."""
        try:
            inbox = self._spare.pop()
        except IndexError:
            threading.Thread(target=self._serve, args=(inbox := SimpleQueue(),), daemon=True).start()
        inbox.put(work)

    def _serve(self, inbox: SimpleQueue[Callable[[], object]]) -> None:
        while True:
            try:
                inbox.get()()
            except Exception as error:
                self.post(partial(_raise, error))
            if len(self._spare) >= _SPARE_THREADS:
                return
            self._spare.append(inbox)

    def deliver(self, until: float) -> None:
        """Waits for a letter or this monotonic time, then calls those that have come."""
        with suppress(Empty):
            self._letters.get(timeout=min(max(until - time.monotonic(), 0), 60))()
            for _ in range(_BATCH):
                self._letters.get_nowait()()


def _raise(error: Exception) -> NoReturn:
    raise error


class Chore(Generic[Value]):
    """Background work that runs one at a time, however often it is asked for, and until it succeeds."""

    def __init__(
        self, mailbox: Mailbox, work: Callable[[], Value], done: Callable[[Value], object] = lambda _: None
    ) -> None:
        self.error: KubeError | None = None
        self.running = False
        self._mailbox = mailbox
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
            self.running, self._asked = True, math.inf
            self._mailbox.spawn(self._run)

    def _run(self) -> None:
        try:
            self._mailbox.post(partial(self._succeeded, self._work()))
        except KubeError as error:
            self._mailbox.post(partial(self._failed, error))

    def _succeeded(self, value: Value) -> None:
        self.running, self.error, self._failures = False, None, 0
        self._done(value)

    def _failed(self, error: KubeError) -> None:
        self.running, self.error = False, error
        self._failures += 1
        self._not_before = time.monotonic() + max(backoff(self._failures, _LONGEST_DELAY), error.retry_after)
        self.ask()
