"""Which object's requests are sent next."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from addonmgr.core.model import Ref
from addonmgr.engine.outcomes import Result

REQUEST_PATIENCE = 5.0
"""How long a slow request holds later stages up."""
WAIT_PATIENCE = 15.0
"""How long an object that waits for its CRD, or for its kind to be listed, does."""


class Lane(Enum):
    """Each has its own share of requests, so none queues behind another."""

    REPAIR = auto()
    RETRY = auto()
    STAGED = auto()


class Task(NamedTuple):
    ref: Ref
    lane: Lane
    stage: int
    work: Callable[[], Result]
    queued: float


class Queue:
    def __init__(self, *, daemon: bool) -> None:
        # More requests at once finish sooner, but a repair then shares the CPU with more.
        self._widths = {Lane.REPAIR: 4, Lane.RETRY: 4, Lane.STAGED: 8 if daemon else 16}
        self.running: dict[Ref, Lane] = {}
        self._queued: dict[Ref, Task] = {}
        self._heaps: dict[Lane, list[tuple[int, int, Task]]] = {lane: [] for lane in Lane}
        self._order = itertools.count()
        self._busy: Counter[Lane] = Counter()
        self._staged = 0
        self._holds: defaultdict[tuple[int, float], dict[Ref, float]] = defaultdict(dict)
        self._barrier_ends = math.inf

    @property
    def empty(self) -> bool:
        return not self._queued and not self.running

    @property
    def in_bulk(self) -> bool:
        """Some first attempt is queued or under way."""
        return bool(self._staged or self._busy[Lane.STAGED])

    @property
    def due(self) -> float:
        return self._barrier_ends

    def put(self, task: Task) -> None:
        """In place of any that is queued for the same object."""
        self.cancel(task.ref)
        self._queued[task.ref] = task
        self._staged += task.lane is Lane.STAGED
        stage = task.stage if task.lane is Lane.STAGED else 0
        heap = self._heaps[task.lane]
        heapq.heappush(heap, (stage, next(self._order), task))
        # Replaced tasks leave as they reach the top, which during an outage none does.
        if len(heap) > 2 * len(self._queued):
            heap[:] = sorted(entry for entry in heap if self._queued.get(entry[2].ref) is entry[2])

    def expect(self, ref: Ref, stage: int, now: float) -> None:
        """A task is to come, so later stages wait for a while."""
        self._unqueue(ref)
        self._holds[stage, WAIT_PATIENCE].setdefault(ref, now + WAIT_PATIENCE)

    def cancel(self, ref: Ref) -> None:
        self._unqueue(ref)
        if ref not in self.running:
            for held in self._holds.values():
                held.pop(ref, None)

    def clear(self) -> None:
        self._queued.clear()
        self._holds.clear()
        self._staged = 0

    def take(self, now: float, *, staged: bool) -> Iterator[Task]:
        """The tasks to start now. Without `staged`, more may be coming that have to go first."""
        self._barrier_ends = math.inf
        for lane, heap in self._heaps.items():
            while heap and self._busy[lane] < self._widths[lane]:
                stage, _, task = heap[0]
                if self._queued.get(task.ref) is task:
                    if lane is Lane.STAGED and (not staged or self._is_barred(stage, now)):
                        break
                    self._start(task, now)
                    yield task
                heapq.heappop(heap)

    def finish(self, ref: Ref) -> None:
        self._busy[self.running.pop(ref)] -= 1
        self.cancel(ref)

    def _start(self, task: Task, now: float) -> None:
        self._unqueue(task.ref)
        self.running[task.ref] = task.lane
        self._busy[task.lane] += 1
        if task.lane is Lane.STAGED:
            self._holds[task.stage, REQUEST_PATIENCE][task.ref] = now + REQUEST_PATIENCE

    def _unqueue(self, ref: Ref) -> None:
        if task := self._queued.pop(ref, None):
            self._staged -= task.lane is Lane.STAGED

    def _is_barred(self, stage: int, now: float) -> bool:
        earlier = (held for (held_stage, _), held in self._holds.items() if held and held_stage < stage)
        ends = max((next(reversed(held.values())) for held in earlier), default=0.0)
        if ends > now:
            self._barrier_ends = ends
        return ends > now
