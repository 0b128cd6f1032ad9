import pytest

from addonmgr.core.behind import Arrival, Difference, conflicts, holds_newer, is_ahead, is_rollback, repairs
from addonmgr.core.node import Held, Holdings, Node, Position
from addonmgr.core.timeline import News, Timeline, updated

V123 = updated(Timeline(), News(held=dict.fromkeys(["v1", "v2", "v3"], "dns")), "a")
BACK_TO_V1 = updated(V123, News(rollbacks={"v1": "dns"}), "b")
V3_REFUSED = updated(V123, News(refused={"v3": "dns"}), "a")


def node(revision, position=Position.CURRENT, extends="", addon="dns", present=True, behind=()):
    return Node("b", Holdings(addons={addon: Held(revision, position, extends)}, behind=behind), present)


@pytest.mark.parametrize(
    ("held", "difference", "timeline", "undoes"),
    [
        ("v2", Difference(revision="v1"), V123, False),
        ("v2", Difference(revision=""), V123, False),
        ("unheard of", Difference(revision="v3"), V123, False),
        ("v2", Difference(revision="v3"), V123, True),
        ("v2", Difference(False, "v3"), V123, True),
        ("v3", Difference(revision="not yet entered"), V123, True),
        ("a new mixture", Difference(revision="v3", replaced_by="a"), V123, True),
        ("", Difference(False, "v3"), V123, False),
        ("v1", Difference(revision="v3", replaced_by="a"), BACK_TO_V1, False),
        ("v1", Difference(revision="", replaced_by="a"), BACK_TO_V1, True),
        ("v3", Difference(revision="v1"), BACK_TO_V1, True),
    ],
)
def test_what_would_undo_a_later_revision(held, difference, timeline, undoes):
    assert conflicts(held, [difference], timeline) == [difference] * undoes


WATCHED_RETURN, FOUND = Arrival("v1", watched=True, returned=True), Arrival("v1", returned=True)
OURS, THEIRS = Difference(True, "v2", "a", None, "a"), Difference(True, "v2", "b", None, "b")


@pytest.mark.parametrize(
    ("arrival", "undone", "release", "newer_is_held", "expected"),
    [
        (WATCHED_RETURN, THEIRS._replace(ran=True), None, True, True),
        (WATCHED_RETURN, THEIRS, None, False, False),
        (WATCHED_RETURN._replace(returned=False), THEIRS._replace(ran=True), None, False, False),
        (Arrival("a new mixture", watched=True), OURS._replace(ran=True), None, True, True),
        (Arrival("a new mixture", watched=True), THEIRS._replace(ran=True), None, False, False),
        (FOUND, OURS, None, False, True),
        (FOUND, OURS, None, True, False),
        (FOUND, OURS._replace(replaced_by="b"), None, False, False),
        (FOUND, THEIRS, None, False, False),
        (FOUND, THEIRS._replace(release=2), 3, True, True),
        (FOUND, THEIRS._replace(release=3), 3, False, False),
    ],
)
def test_a_rollback_is_told_from_old_files(arrival, undone, release, newer_is_held, expected):
    assert is_rollback(arrival, [undone], V123, "a", release, newer_is_held=newer_is_held) is expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (node("v1"), False),
        (node("v2"), True),
        (node("v3"), True),
        (node("v2", addon="renamed"), True),
        (node("other", addon="cni"), None),
    ],
)
def test_who_holds_what_v1_would_undo(other, expected):
    assert holds_newer(other, "dns", "v1", [OURS], V123) is expected


@pytest.mark.parametrize(
    ("ours", "other", "timeline", "expected"),
    [
        ("v2", node("v3", Position.AHEAD), V123, True),
        ("", node("v3", Position.AHEAD), V123, True),
        ("v2", node("v3", Position.AHEAD), V3_REFUSED, False),
        ("v3", node("v3", Position.AHEAD), V123, False),
        ("v2", node("v3"), V123, False),
        ("v3", node("v2", Position.AHEAD, "v1"), V123, False),
        ("v3", node("v2", Position.AHEAD, "v3"), V123, True),
        ("v1", node("v2", Position.AHEAD, "v1"), BACK_TO_V1, False),
    ],
)
def test_who_holds_a_revision_that_has_yet_to_be_applied(ours, other, timeline, expected):
    assert is_ahead(other, "dns", ours, timeline, is_applied=True) is expected


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (node("v2"), True),
        (node("v2", behind=("cni",)), True),
        (node("v2", addon="renamed"), True),
        (node("v2", present=False), False),
        (node("v1", behind=("dns",)), False),
        (node("v1", addon="renamed", behind=("renamed",)), False),
    ],
)
def test_who_repairs_an_addon(other, expected):
    assert repairs(other, "dns") is expected
