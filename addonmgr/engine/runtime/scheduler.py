"""The clock and the threads. The engine is given them, so that a simulation can bring its own."""

import random
from collections.abc import Callable, Collection
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Scheduler(Protocol):
    dice: random.Random

    def now(self) -> float:
        """Monotonic seconds."""

    def post(self, call: Callable[[], object] = ...) -> None:
        """Has the deciding thread call this."""

    def deliver(self, until: float) -> None:
        """On the deciding thread: waits for a post or for this time, then calls what was posted."""

    def spawn(self, work: Callable[[], object]) -> None:
        """Has another thread call this."""

    def parallel(self, work: Callable[[Item], object], items: Collection[Item]) -> None:
        """Returns when all is done. An error stops what has not begun, and is raised at the end."""
