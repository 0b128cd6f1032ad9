from functools import reduce

import pytest

from addonmgr.core.addon import releases, take
from addonmgr.core.addon.behind import files_go_back
from addonmgr.core.addon.hooks import INSTALL, UPGRADE
from addonmgr.core.addon.state import AddonState, Release, SetState, fingerprint
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Hook, Rendering
from tests.core.values import REF, manifest

ALL = (*INSTALL, *UPGRADE)


def after(words, path="dns/a.yaml"):
    """Each word is a version that is taken. A `?` marks one that is only seen, and `-` is no file."""
    addon = AddonState()
    for word in words.split():
        inputs = {} if word == "-" else {path: word.rstrip("?")}
        addon = (take.seen if word.endswith("?") else take.with_inputs)(addon, inputs)
        addon = AddonState(wanted="any", inputs=addon.inputs, order=addon.order)
    return addon


@pytest.mark.parametrize(
    ("words", "older"),
    [
        ("1", ""),
        ("1 2 3", "12"),
        ("1 2? 3", "12"),
        ("1 2? 3? 2", "1"),
        ("1 2 1?", "1"),
        ("1 2 3 1", "23"),
        ("1 2 -", "12"),
        ("1 2 - 1", "2"),
    ],
)
def test_the_order_of_a_files_versions(words, older):
    assert "".join(each for each in "1234" if files_go_back(after(words), {"dns/a.yaml": each})) == older


@pytest.mark.parametrize(("path", "is_older"), [("dns/addonmgr.yaml", True), ("dns/b.yaml", False)])
def test_to_lack_a_new_file_is_older_only_for_settings(path, is_older):
    assert files_go_back(after("- 1", path), {"dns/a.yaml": "1"}) is is_older


def test_the_order_is_bounded_and_keeps_the_clusters_version():
    addon = after(" ".join(["0", *(f"{n}?" for n in range(1, 100))]))
    assert addon.order["dns/a.yaml"] == ("0", *map(str, range(101 - take.VERSIONS, 100)))
    addon = reduce(take.with_inputs, ({str(n): "1"} for n in range(take.REMOVED_FILES + 50)), AddonState())
    assert len(addon.order) == take.REMOVED_FILES
    assert len(take.replacing(addon, list(map(str, range(take.MARKS + 1)))).replaced) == take.MARKS


def taken(addon, revision, before=frozenset(), after=frozenset()):
    addon = take.with_revision(addon, Addon("dns", revision), revision) if revision else addon
    return take.taken(addon, revision, "a", before=before, after=after, leaving=set())


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("1 2 3 4 5 6 7", "34567"),
        ("1+ 2 3 4 5 6 7", "134567"),
        ("1+ 2+ 3 4 5 6 7 8", "245678"),
        ("1 2? 3? 4?", "14"),
        ("1 2 3 4 5 1 6", "34516"),
        ("1 2? -", "12"),
    ],
)
def test_which_revisions_are_kept(words, kept):
    """A `+` marks one that proves healthy, and a `?` one that never starts. `-` removes the addon."""
    addon = AddonState()
    for word in words.split():
        addon = taken(addon, word.strip("+?-"))
        addon = addon if word[-1] in "?-" else take.started(addon).marking(addon.wanted, is_good="+" in word)
    assert "".join(each.revision for each in addon.revisions) == kept


def test_an_object_remembers_with_which_revision_it_came():
    new = REF._replace(name="new")
    addon = taken(taken(AddonState(), "1", after={REF}), "2", {REF}, {REF, new})
    assert addon.added == {fingerprint(new): 2}
    assert taken(addon, "3", {REF, new}, {new}).added == {fingerprint(REF): 1, fingerprint(new): 2}


def test_a_renamed_addon_keeps_its_state_and_answers_to_its_old_names():
    state = take.renamed(take.renamed(SetState(addons={"a": taken(AddonState(), "1")}), "a", "b"), "b", "c")
    assert list(state.addons) == [state.name_now("a")] == ["c"] and state.addon("c").wanted == "1"


def old(*events, key="old", applied="old"):
    return Release("web", key, applied, events=events)


@pytest.mark.parametrize(
    ("release", "hooked", "exists", "upgrades", "owed"),
    [
        (None, ALL, False, True, INSTALL),
        (None, ALL, False, False, INSTALL),
        (None, ALL, True, True, ()),
        (None, ("post-install", "pre-upgrade"), False, True, ("post-install",)),
        (old(), ALL, True, True, UPGRADE),
        (old(), ALL, True, False, ()),
        (old(), INSTALL, True, True, ()),
        (old("pre-install", applied=""), ALL, False, True, INSTALL),
        (old(applied=""), ALL, True, True, ("pre-upgrade", "post-install")),
        (old("post-install"), ALL, True, True, ("pre-upgrade", "post-install")),
        (old(*UPGRADE, key="between"), ALL, True, True, UPGRADE),
        (old(*UPGRADE, key="failed", applied="new"), ALL, True, True, ()),
        (old("post-upgrade", key="new"), ALL, True, True, ("post-upgrade",)),
    ],
)
def test_which_hooks_a_rendering_owes(release, hooked, exists, upgrades, owed):
    chart = Rendering("web", "new", b"", "a.yaml", upgrades=upgrades)
    addon = Addon("web", "r", hooks=(Hook(manifest(), frozenset(hooked), 0, frozenset()),), charts=(chart,))
    new = releases.with_rendering(release, addon, chart, "run", exists=exists)
    assert (new.key, new.events, new.applied == "new") == ("new", owed, not owed)
