"""Which of the queued tasks starts next."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from addonmgr.core.pacing import Key

Value = TypeVar("Value")

SLOW = 5.0
"""A task that runs this long holds nothing up any more, and its group moves to the slow lane."""
WAIT_PATIENCE = 15.0
"""How long a task that is only expected holds later stages up."""


class Lane(Enum):
    """Each has its own share of requests, so none queues behind another."""

    REPAIR = auto()
    RETRY = auto()
    STAGED = auto()
    """First attempts, stage by stage."""
    PRUNE = auto()
    """Stage by stage too."""
    SLOW = auto()


class Task(NamedTuple, Generic[Key, Value]):
    key: Key
    lane: Lane
    stage: int
    work: Callable[[], Value]
    queued: float
    group: str = ""


class Lanes(Generic[Key, Value]):
    def __init__(self, width: int) -> None:
        self.due = math.inf
        """When a task may start although none has finished."""
        self._widths = dict.fromkeys(Lane, width) | {Lane.REPAIR: 4, Lane.RETRY: 4}
        self._tasks: dict[Key, Task[Key, Value]] = {}
        """Those that are queued or running."""
        self._heaps: dict[Lane, list[tuple[int, int, Task[Key, Value]]]] = {lane: [] for lane in Lane}
        self._running: dict[Lane, dict[Key, float]] = {lane: {} for lane in Lane}
        self._expected: defaultdict[int, dict[Key, float]] = defaultdict(dict)
        self._counts: Counter[tuple[str, Lane]] = Counter()
        self._slow_groups: set[str] = set()
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._tasks)

    def is_slow(self, key: Key) -> bool:
        return key in self._tasks and self._tasks[key].group in self._slow_groups

    def is_used(self, lane: Lane) -> bool:
        return any(used is lane for _, used in self._counts)

    def has_first_attempts(self, group: str) -> bool:
        return (group, Lane.STAGED) in self._counts

    def put(self, task: Task[Key, Value]) -> None:
        self.cancel(task.key)
        self._tasks[task.key] = task
        self._counts[task.group, task.lane] += 1
        self._push(task.lane, task)

    def expect(self, key: Key, stage: int, now: float) -> None:
        self._remove(key)
        self._expected[stage].setdefault(key, now + WAIT_PATIENCE)

    def cancel(self, key: Key) -> None:
        """A task that is running goes on."""
        if key in self._tasks and not self._is_running(key):
            self._remove(key)
        for expected in self._expected.values():
            expected.pop(key, None)

    def finish(self, key: Key) -> None:
        for running in self._running.values():
            running.pop(key, None)
        self._remove(key)

    def clear(self) -> None:
        self._expected.clear()
        for key in list(self._tasks):
            self.cancel(key)

    def take(self, now: float, *, paused: bool, staged: bool) -> Iterator[Task[Key, Value]]:
        """Without `staged`, more tasks may be coming that have to go first."""
        self.due = math.inf
        for lane, heap in () if paused else self._heaps.items():
            running = self._running[lane]
            if lane is not Lane.SLOW:
                self._set_slow_tasks_aside(running, now)
            while heap:
                task = heap[0][2]
                if self._tasks.get(task.key) is not task:
                    pass
                elif lane is not Lane.SLOW and task.group in self._slow_groups:
                    self._push(Lane.SLOW, task)
                elif len(running) >= self._widths[lane] or self._is_barred(lane, task.stage, now, staged):
                    break
                else:
                    running[task.key] = now
                    yield task
                heapq.heappop(heap)
            if running and lane is not Lane.SLOW:
                self.due = min(self.due, next(iter(running.values())) + SLOW)

    def _set_slow_tasks_aside(self, running: dict[Key, float], now: float) -> None:
        for key in [key for key, started in running.items() if started + SLOW <= now]:
            self._running[Lane.SLOW][key] = running.pop(key)
            self._slow_groups.add(self._tasks[key].group)

    def _is_barred(self, lane: Lane, stage: int, now: float, staged: bool) -> bool:
        if lane not in (Lane.STAGED, Lane.PRUNE):
            return False
        if not staged or any(self._tasks[key].stage < stage for key in self._running[lane]):
            return True
        earlier = (keys for other, keys in self._expected.items() if keys and other < stage)
        ends = max((next(reversed(keys.values())) for keys in earlier), default=0.0)
        if ends > now:
            self.due = min(self.due, ends)
        return ends > now

    def __contains__(self, key: Key) -> bool:
        return key in self._tasks

    def _is_running(self, key: Key) -> bool:
        return any(key in running for running in self._running.values())

    def _push(self, lane: Lane, task: Task[Key, Value]) -> None:
        heap = self._heaps[lane]
        heapq.heappush(
            heap, (0 if lane in (Lane.REPAIR, Lane.RETRY) else task.stage, next(self._order), task)
        )
        # Replaced tasks leave as they reach the top, which during an outage none does.
        if len(heap) > 2 * len(self._tasks):
            heap[:] = sorted(entry for entry in heap if self._tasks.get(entry[2].key) is entry[2])

    def _remove(self, key: Key) -> None:
        if task := self._tasks.pop(key, None):
            self._counts[task.group, task.lane] -= 1
            if not self._counts[task.group, task.lane]:
                del self._counts[task.group, task.lane]
                if not any((task.group, lane) in self._counts for lane in Lane):
                    self._slow_groups.discard(task.group)
