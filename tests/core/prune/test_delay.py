import pytest

from addonmgr.core.prune.delay import PruneDelay


@pytest.mark.parametrize(
    ("returns", "absent_since", "due"),
    [
        ([], 0, 10),
        ([("a", 1)], 2, 12),
        ([("a", 8), ("b", 16), ("c", 24)], 0, 34),
        ([("a", 2), ("a", 4), ("a", 6)], 0, 12),
        ([("a", 2), ("a", 4), ("a", 6)], 3, 14),
        ([("a", 2), ("b", 3), ("a", 4)], 0, 13),
        ([("a", 2), ("b", 3), ("a", 108), ("b", 116)], 100, 126),
    ],
)
def test_each_manifest_that_comes_back_restarts_a_delay_once(returns, absent_since, due):
    seen = PruneDelay(10)
    for name, time in returns:
        seen.came_back(name, time)
    assert seen.due(absent_since) == due
