import weakref

from addonmgr.core.model import Ref
from addonmgr.engine.runtime.queue import Lane, Queue, Task


def test_replaced_tasks_are_freed_although_none_is_taken():
    queue, held = Queue(daemon=True), weakref.WeakSet()
    for number in range(1000):
        held.add(work := lambda: None)
        queue.put(Task(Ref("", "ConfigMap", "a", str(number % 3)), Lane.STAGED, 0, work, number))
    assert len(held) <= 6
    assert [task.queued for task in queue.take(0, staged=True)] == [997, 998, 999]
