import threading

import pytest

from addonmgr.engine.mailbox import Mailbox
from tests.support.cluster import eventually


@pytest.mark.parametrize("count", [0, 1, 2, 100])
def test_parallel_does_each_once(count):
    done = []
    Mailbox().parallel(done.append, range(count))
    assert sorted(done) == list(range(count))


def test_parallel_raises_an_error_only_once_the_rest_has_ended():
    all_begun, failed, ended = threading.Barrier(3, timeout=30), threading.Event(), []

    def work(number):
        all_begun.wait()
        if number == 0:
            failed.set()
            raise KeyError
        failed.wait()
        ended.append(number)

    with pytest.raises(KeyError):
        Mailbox().parallel(work, range(3))
    assert sorted(ended) == [1, 2]


def test_a_burst_of_work_runs_at_once_and_leaves_few_threads():
    mailbox, all_begun, threads = Mailbox(), threading.Barrier(51, timeout=30), []
    for _ in range(50):
        mailbox.spawn(lambda: (threads.append(threading.current_thread()), all_begun.wait()))
    all_begun.wait()
    eventually(lambda: sum(thread.is_alive() for thread in threads) < 25)
