import itertools
import math
import random

from addonmgr.core.pacing import CALM, FREE_REPAIRS, LONGEST_DELAY, Pacing
from tests.core.values import REF


def test_failures_back_off_with_jitter_up_to_a_bound():
    pacing, now, delays = Pacing(random.Random(1)), 0.0, []
    for _ in range(2000):
        pacing.failed(REF, now)
        assert pacing.must_wait(REF, now) and pacing.take_due(now) == []
        delays.append(pacing.next_due - now)
        now = pacing.next_due
        assert pacing.take_due(now) == [REF] and not pacing.must_wait(REF, now)
    assert all(earlier < later for earlier, later in itertools.pairwise(delays[:6]))
    assert max(delays) <= LONGEST_DELAY * 1.25 and len(set(delays[10:20])) == 10


def test_a_refusal_waits_for_a_change_or_the_resync():
    pacing = Pacing()
    pacing.refused(REF)
    pacing.retry(1, refused=False)
    assert not pacing.retrying and pacing.next_due == math.inf
    pacing.retry(1, refused=True)
    assert pacing.take_due(1) == [REF]


def test_only_repairs_in_quick_succession_are_a_fight():
    pacing = Pacing()
    for number in range(20):
        pacing.take_due(number * (CALM + 1))
        pacing.repaired(REF, number * (CALM + 1), ("person",))
    assert pacing.fights() == {}
    pacing.take_due(1000)
    for _ in range(FREE_REPAIRS + 1):
        assert not pacing.must_wait(REF, 1000)
        pacing.repaired(REF, 1000, ("rival",))
    assert pacing.must_wait(REF, 1000) and pacing.fights() == {REF: ("rival",)}
    pacing.take_due(1001 + CALM)
    assert pacing.fights() == {}
