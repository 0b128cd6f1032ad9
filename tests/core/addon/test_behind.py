"""Node a is judged. The wanted revision is the third, and it added one object."""

from dataclasses import replace

import pytest

from addonmgr.core.addon.behind import Proposal, ThisNode, files_go_back, why_behind
from addonmgr.core.addon.file_version import file_version
from addonmgr.core.addon.state import AddonState, Copy, Position, SetState, fingerprint
from addonmgr.core.block import BlockKind
from addonmgr.core.model import digest
from tests.core.values import REF

ADDED = REF._replace(name="added")
DNS = AddonState(
    serial=3,
    wanted="r3",
    inputs={"a": "a3", "b": "b1"},
    order={"a": ("a1", "a2", "a3", "a4"), "removed": ("x1", "")},
    replaced=("r2",),
    added={fingerprint(ADDED): 3},
)
OLD, NEW = {"a": "a2", "b": "b1"}, {"a": "a3", "b": "b2"}
CURRENT, STALE = Copy("third", held=3), Copy("second", held=2)
TAKEN, BEHIND, WAITS = None, BlockKind.BEHIND, BlockKind.OTHER_NODES


@pytest.mark.parametrize(
    ("inputs", "goes_back"),
    [
        (DNS.inputs, False),
        (NEW, False),
        (NEW | {"a": "a4"}, False),
        (NEW | {"a": "never seen"}, False),
        (NEW | {"removed": "never seen"}, False),
        ({"b": "b1"}, False),
        (OLD, True),
        (OLD | {"b": "b2"}, True),
        (NEW | {"removed": "x1"}, True),
    ],
)
def test_files_go_back_if_one_is_older_or_was_removed(inputs, goes_back):
    assert files_go_back(DNS, inputs) is goes_back


@pytest.mark.parametrize(
    ("text", "goes_back"),
    [
        (b"# note\nword: one", True),
        (b"word: one  # note\r\n\r\n", True),
        (b"word: two # note", False),
        (b"word: three", False),
    ],
)
def test_an_old_file_with_other_comments_is_still_old(text, goes_back):
    one, two, ours = (file_version(each, digest(each)) for each in (b"word: one\n", b"word: two\n", text))
    assert files_go_back(AddonState(inputs={"a": two}, order={"a": (one, two)}), {"a": ours}) is goes_back


def verdict(a, inputs, *, b=CURRENT, by="b", seen=None, marks=(), lacks=(), stored_release=None, **me):
    addon = replace(DNS, by=by, release=stored_release, copies={"a": a, "b": b})
    state = SetState(release=stored_release, addons={"dns": addon, "cni": AddonState(1, replaced=("moved",))})
    copy = Copy("mine", held=a.held, **{seen: True} if seen else {})
    block = why_behind(state, Proposal("dns", copy, inputs, marks, lacks), ThisNode("a", **me))
    return block and block.kind


CASES = {
    "1: a current node goes forward": (verdict(CURRENT, NEW), TAKEN),
    "1: it removes": (verdict(CURRENT, NEW, lacks=[ADDED]), TAKEN),
    "1: its daemon sees it go back": (verdict(CURRENT, OLD, seen="watched", present="b"), TAKEN),
    "1: old files are found": (verdict(CURRENT, OLD), BEHIND),
    "1: where it brought the revision": (verdict(CURRENT, OLD, by="a"), TAKEN),
    "1: which a present node holds": (verdict(CURRENT, OLD, by="a", present="b"), BEHIND),
    "1: which one may hold": (verdict(CURRENT, OLD, by="a", unheard="b"), WAITS),
    "1: which it missed": (verdict(CURRENT, OLD, by="a", b=STALE, present="b"), TAKEN),
    "1: which has gone back too": (verdict(CURRENT, OLD, by="a", b=Copy("mine", held=3), present="b"), TAKEN),
    "1: which has fallen silent": (verdict(CURRENT._replace(position=Position.BEHIND), OLD, by="a"), BEHIND),
    "2: a stale node goes forward": (verdict(STALE, NEW, present="b"), TAKEN),
    "2: it has an older file": (verdict(STALE, OLD, seen="watched"), BEHIND),
    "2: it gives an earlier revision": (verdict(STALE, NEW, marks={"r2"}), BEHIND),
    "2: it has what another addon replaced": (verdict(CURRENT, NEW, marks={"moved"}), BEHIND),
    "2: it removes what it held": (verdict(STALE, NEW, lacks=[REF]), TAKEN),
    "2: it lacks what it never held": (verdict(STALE, NEW, lacks=[ADDED]), BEHIND),
    "2: it never held anything": (verdict(Copy(), NEW, lacks=[REF]), BEHIND),
    "2: it finds unknown files": (verdict(STALE, NEW, seen="suspect", present="b"), BEHIND),
    "2: and no other node is present": (verdict(STALE, NEW, seen="suspect"), TAKEN),
    "2: and no other node is current": (verdict(STALE, NEW, seen="suspect", b=STALE, present="b"), TAKEN),
    "2: it lacks a file": (verdict(STALE, {"b": "b2"}, present="b"), BEHIND),
    "2: which no present node has": (verdict(STALE, {"b": "b2"}), TAKEN),
    "4: authoritative": (verdict(Copy(), OLD, lacks=[ADDED], stored_release=2, authoritative=True), TAKEN),
    "4: a higher release": (verdict(Copy(), OLD, lacks=[ADDED], stored_release=2, release=3), TAKEN),
    "4: the same release": (verdict(STALE, OLD, stored_release=2, release=2), BEHIND),
    "4: a lower release": (verdict(CURRENT, NEW, stored_release=2, release=1), BEHIND),
    "4: no release": (verdict(CURRENT, NEW, stored_release=2), BEHIND),
}


@pytest.mark.parametrize(("found", "expected"), CASES.values(), ids=CASES)
def test_whose_files_are_taken(found, expected):
    assert found is expected
