"""The work queue: the one place that remembers what has to be looked at again.

A key is added, then popped and planned. Planning concludes it, parks it, or gives it a task.
"""

import heapq
import itertools
import math
from collections import OrderedDict, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic

from addonmgr.core.pacing import Key, Pacing
from addonmgr.engine.runtime.lanes import Lane, Lanes, Task, Value
from addonmgr.engine.runtime.scheduler import Scheduler

_PLANS_PER_STEP = 200
"""So that a repair gets its turn in the middle of a large change."""


@dataclass(slots=True)
class Run:
    """What happened while a task ran."""

    added: bool = False
    overtaken: bool = False
    """An urgent event came, which may be newer than what the task saw."""
    outdated: bool = False
    """The task's input changed, so its failure does not count."""


class Queue(Generic[Key, Value]):
    def __init__(self, scheduler: Scheduler, width: int) -> None:
        self.backoff: Pacing[Key] = Pacing(scheduler.dice)
        self.running: dict[Key, Run] = {}
        self.now = scheduler.now
        self._lanes: Lanes[Key, Value] = Lanes(width)
        self._dirty: dict[Key, None] = {}
        self._urgent: dict[Key, None] = {}
        self._untried: OrderedDict[Key, float] = OrderedDict()
        """The keys that have yet to have a first attempt, each with when it was added."""
        self._parked: defaultdict[Hashable, set[Key]] = defaultdict(set)
        self._delayed: dict[Key, float] = {}
        self._alarms: list[tuple[float, int, Key]] = []
        self._order = itertools.count()

    @property
    def is_pruning(self) -> bool:
        return self._lanes.is_used(Lane.PRUNE)

    @property
    def untried(self) -> Collection[Key]:
        return self._untried

    def __contains__(self, key: Key) -> bool:
        """It is about to be planned or run, so what is known of it may be out of date."""
        waiting: list[Collection[Key]] = [self._dirty, self._urgent, self.running, *self._parked.values()]
        return key in self._lanes or any(key in each for each in waiting)

    def has_tried(self, until: float) -> bool:
        """Whether each key that was added by this time has had its first attempt, slow groups aside."""
        waiting = (since for key, since in self._untried.items() if not self._lanes.is_slow(key))
        return not self._dirty and not any(since <= until for since in itertools.islice(waiting, 1))

    @property
    def idle(self) -> bool:
        return not (self._dirty or self._urgent or self._lanes)

    @property
    def due(self) -> float:
        if self._dirty or self._urgent:
            return 0.0
        return min(self.backoff.next_due, self._alarms[0][0] if self._alarms else math.inf, self._lanes.due)

    def add(self, keys: Iterable[Key], *, urgent: bool = False) -> None:
        """A key is queued once however often it is added. One that is running is queued when it ends."""
        now = self.now()
        for key in keys:
            if run := self.running.get(key):
                run.added, run.overtaken = True, run.overtaken or urgent
            elif urgent:
                self._urgent[key] = None
            else:
                self._dirty[key] = None
                self._untried.setdefault(key, now)

    def add_after(self, key: Key, when: float) -> None:
        """In place of an earlier call for this key."""
        if self._delayed.get(key) != when:
            self._delayed[key] = when
            heapq.heappush(self._alarms, (when, next(self._order), key))

    def reset(self, keys: Collection[Key]) -> None:
        """Adds keys whose input has changed, so that their tasks and their past failures no longer count."""
        for key in keys:
            self.backoff.forget(key)
            self._lanes.cancel(key)
            if run := self.running.get(key):
                run.outdated = True
        self.add(keys)

    def pop(self, now: float) -> Iterator[Key]:
        """The keys to plan now."""
        self.add(self.backoff.take_due(now), urgent=True)
        while self._alarms and self._alarms[0][0] <= now:
            when, _, key = heapq.heappop(self._alarms)
            if self._delayed.get(key) == when:
                del self._delayed[key]
                self.add([key], urgent=True)
        batch = [
            key for keys in (self._urgent, self._dirty) for key in itertools.islice(keys, _PLANS_PER_STEP)
        ]
        for key in dict.fromkeys(batch):
            self._urgent.pop(key, None)
            self._dirty.pop(key, None)
            for parked in self._parked.values():
                parked.discard(key)
            yield key

    def cancel(self, key: Key) -> None:
        """The key has no task for now."""
        self._lanes.cancel(key)
        if key not in self._dirty and key not in self.running:
            self._untried.pop(key, None)

    def park(self, key: Key, condition: Hashable) -> None:
        """Sets the key aside until it is unparked, or added again."""
        self.cancel(key)
        self._parked[condition].add(key)

    def expect(self, key: Key, stage: int, condition: Hashable = None) -> None:
        """A task is to come, so later stages wait for a while. With a condition, the key is parked too."""
        if condition:
            self._parked[condition].add(key)
        else:
            self._untried.pop(key, None)
        self._lanes.expect(key, stage, self.now())

    def parked(self, condition: Hashable) -> Collection[Key]:
        return self._parked.get(condition, ())

    def unpark(self, condition: Hashable) -> set[Key]:
        return self._parked.pop(condition, set())

    def put(self, task: Task[Key, Value]) -> None:
        """In place of any that is queued for the same key."""
        self._lanes.put(task)
        if task.lane is Lane.STAGED:
            self._untried.setdefault(task.key, task.queued)
        elif task.key not in self._dirty:
            self._untried.pop(task.key, None)

    def has_first_attempts(self, group: str) -> bool:
        return self._lanes.has_first_attempts(group)

    def start(self, now: float, *, paused: bool = False) -> Iterator[Task[Key, Value]]:
        """The tasks to start now."""
        for task in self._lanes.take(now, paused=paused, staged=not self._dirty):
            if task.key in self._urgent or task.key in self._dirty:
                self._urgent.pop(task.key, None)
                self._dirty.pop(task.key, None)
                self.running[task.key] = Run(added=True)
            else:
                self.running[task.key] = Run()
            yield task

    def finish(self, key: Key) -> Run:
        run = self.running.pop(key)
        self._lanes.finish(key)
        self._untried.pop(key, None)
        if run.added:
            self.add([key], urgent=not run.outdated)
        return run

    def clear(self) -> None:
        """Forgets all but the tasks that are running."""
        for remembered in (
            self._dirty,
            self._urgent,
            self._untried,
            self._parked,
            self._delayed,
            self._alarms,
        ):
            remembered.clear()
        self.backoff.clear()
        self._lanes.clear()
