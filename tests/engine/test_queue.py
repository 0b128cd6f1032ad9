import math
import random
import weakref
from types import SimpleNamespace

import pytest

from addonmgr.engine.runtime.lanes import SLOW, WAIT_PATIENCE, Lane, Task
from addonmgr.engine.runtime.queue import Queue, Run


@pytest.fixture
def queue():
    return Queue(SimpleNamespace(dice=random.Random(0), now=lambda: 0.0), width=3)


def put(queue, keys, lane=Lane.STAGED, stage=0, group=""):
    for key in keys:
        queue.put(Task(key, lane, stage, lambda: None, 0.0, group))


def started(queue, now=0.0, **how):
    return "".join(task.key for task in queue.start(now, **how))


def popped(queue, now=0.0):
    return "".join(queue.pop(now))


def test_replaced_tasks_are_freed_although_none_is_taken(queue):
    held = weakref.WeakSet()
    for number in range(1000):
        held.add(work := lambda: None)
        queue.put(Task(str(number % 3), Lane.STAGED, 0, work, number))
    assert len(held) <= 6
    assert [task.queued for task in queue.start(0)] == [997, 998, 999]


def test_a_key_is_queued_once_and_urgent_ones_come_first(queue):
    queue.add("abab")
    queue.add("cb", urgent=True)
    assert (queue.due, popped(queue), popped(queue), queue.due) == (0, "cba", "", math.inf)


@pytest.mark.parametrize(
    ("meanwhile", "run"),
    [
        (lambda queue: None, Run()),
        (lambda queue: queue.add("aa"), Run(added=True)),
        (lambda queue: queue.add("a", urgent=True), Run(added=True, overtaken=True)),
        (lambda queue: queue.reset("a"), Run(added=True, outdated=True)),
    ],
)
def test_a_key_that_is_added_while_it_runs_is_queued_afterwards(queue, meanwhile, run):
    put(queue, "a")
    assert started(queue) == "a"
    meanwhile(queue)
    assert popped(queue) == ""
    assert queue.finish("a") == run
    assert popped(queue) == "a" * run.added and queue.idle


def test_the_last_delay_counts(queue):
    queue.add_after("a", 5)
    queue.add_after("a", 9)
    assert (popped(queue, 8), queue.due, popped(queue, 9), popped(queue, 20)) == ("", 9, "a", "")


def test_a_failure_is_retried_and_a_new_input_forgets_it(queue):
    queue.backoff.failed("a", 0)
    queue.backoff.refused("b")
    assert (popped(queue), popped(queue, 100)) == ("", "a")
    queue.reset("b")
    assert not queue.backoff.must_wait("b", 0) and popped(queue) == "b"


def test_a_parked_key_returns_when_it_is_unparked_or_added(queue):
    for key in "ab":
        queue.park(key, "why")
    queue.add("a")
    assert popped(queue) == "a" and queue.unpark("why") == {"b"} and not queue.parked("why")


def test_a_stage_starts_when_the_earlier_ones_have_ended(queue):
    put(queue, "x", stage=2)
    put(queue, "ab", stage=1)
    assert started(queue, paused=True) == "" and started(queue) == "ab"
    queue.finish("a")
    assert started(queue) == "" and not queue.has_tried(0)
    queue.finish("b")
    assert started(queue) == "x"
    queue.finish("x")
    assert queue.has_tried(0)


def test_an_expected_task_holds_later_stages_up_for_a_while(queue):
    queue.expect("a", 1)
    put(queue, "x", stage=2)
    assert (started(queue), queue.due, started(queue, WAIT_PATIENCE)) == ("", WAIT_PATIENCE, "x")


def test_a_full_lane_holds_up_no_other(queue):
    put(queue, "abcde")
    put(queue, "r", Lane.REPAIR)
    put(queue, "t", Lane.RETRY)
    put(queue, "p", Lane.PRUNE)
    assert sorted(started(queue)) == sorted("abcrtp")


def test_a_slow_group_makes_way_for_the_others(queue):
    put(queue, "abcdefg", group="hangs")
    put(queue, "x", stage=1, group="other")
    assert (started(queue), queue.due, started(queue, SLOW)) == ("abc", SLOW, "x")
    queue.finish("x")
    assert queue.has_tried(SLOW) and queue.has_first_attempts("hangs")
    queue.finish("a")
    assert started(queue, SLOW) == "d"


def test_clearing_leaves_only_what_runs(queue):
    put(queue, "abcd")
    started(queue)
    queue.add("e")
    queue.add_after("f", 1)
    queue.clear()
    for key in "abc":
        queue.finish(key)
    assert queue.idle and popped(queue, 9) + started(queue, 9) == ""
