"""The real `Scheduler`: threads, and a queue through which they reach the one that decides."""

import random
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import NoReturn

from addonmgr.engine.runtime.scheduler import Item

_BATCH = 256
_SPARE_THREADS = 16
_PARALLEL = 4


class Mailbox:
    now = staticmethod(time.monotonic)

    def __init__(self) -> None:
        self.dice = random.Random()
        self._posted: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._spare: list[SimpleQueue[Callable[[], object]]] = []
        """The inbox of each thread that has nothing to do."""

    def post(self, call: Callable[[], object] = lambda: None) -> None:
        """Safe in a signal handler."""
        self._posted.put(call)

    def deliver(self, until: float) -> None:
        with suppress(Empty):
            self._posted.get(timeout=min(max(until - self.now(), 0), 60))()
            for _ in range(_BATCH):
                self._posted.get_nowait()()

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

    def parallel(self, work: Callable[[Item], object], items: Collection[Item]) -> None:
        """An executor would not do: the process waits for its threads at exit, and a request can hang."""
        todo = iter(list(items))
        errors: list[Exception] = []

        def serve() -> None:
            try:
                for item in todo:
                    if not errors:
                        work(item)
            except Exception as error:
                errors.append(error)

        helpers = [threading.Thread(target=serve, daemon=True) for _ in range(min(len(items), _PARALLEL) - 1)]
        for helper in helpers:
            helper.start()
        serve()
        for helper in helpers:
            helper.join()
        if errors:
            raise errors[0]


def _raise(error: Exception) -> NoReturn:
    raise error
