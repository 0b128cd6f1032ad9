import pytest

from addonmgr.core.addon.removal import LARGE, Absence, awaited_node, is_large
from addonmgr.core.addon.state import AddonState, Copy, fingerprint
from tests.core.values import REF

HOLDS, LACKS, HAS_NONE = Copy(lacks=()), Copy(lacks=(fingerprint(REF),)), Copy(lacks=None)
SMALL = Absence(is_large=False, unseen=False)


@pytest.mark.parametrize(
    ("addons", "expected"), [("", False), ("a" * LARGE, False), ("a" * (LARGE + 1), True), ("ab", True)]
)
def test_a_removal_is_large_by_its_objects_or_its_addons(addons, expected):
    assert is_large({REF._replace(name=str(n)): addon for n, addon in enumerate(addons)}) is expected


@pytest.mark.parametrize(
    ("removal", "theirs", "present", "waits"),
    [
        (SMALL, HOLDS, "b", False),
        (SMALL._replace(leaders="b"), HOLDS, "b", True),
        (SMALL._replace(leaders="b"), LACKS, "b", False),
        (SMALL._replace(leaders="c"), HOLDS, "bc", False),
        (SMALL._replace(was_behind=True), HOLDS, "b", True),
        (SMALL._replace(was_behind=True), HOLDS, "", False),
        (SMALL._replace(unseen=True), HOLDS, "b", True),
        (SMALL._replace(unseen=True), HOLDS, "", False),
        (SMALL._replace(is_large=True), HOLDS, "b", True),
        (SMALL._replace(is_large=True), LACKS, "b", False),
        (SMALL._replace(is_large=True), HAS_NONE, "b", False),
        (SMALL._replace(is_large=True), HOLDS, "c", False),
    ],
)
def test_when_a_removal_waits_for_node_b(removal, theirs, present, waits):
    assert bool(awaited_node(AddonState(copies={"b": theirs}), "dns", REF, removal, present)) is waits
