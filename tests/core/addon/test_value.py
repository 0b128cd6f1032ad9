from dataclasses import replace

import pytest

from addonmgr.core.addon.value import Addon, hashes, stamped_digest
from addonmgr.core.model import Hook, Policy, Rendering
from tests.core.values import manifest

A, B = manifest("a"), manifest("b")
CHART = Rendering("release", "key", b"text", "chart")
RENDERED = manifest("c", file="chart")
HOOK = Hook(manifest("migrate", file="chart"), frozenset({"pre-install"}), 0, frozenset())


def addon(objects=(A, B, RENDERED), hooks=(HOOK,), chart=CHART, key=b"key"):
    charts = (chart,) if chart else ()
    return Addon("web", *hashes(objects, hooks, charts, key), "", tuple(objects), tuple(hooks), charts)


def plain(*objects, key=b"key"):
    return addon(objects, (), None, key)


SAME = {
    "order": addon([RENDERED, B, A]),
    "a second copy": addon([A, A, B, RENDERED]),
    "a file's name and line": addon([replace(A, file="z.yaml", line=9), B, RENDERED]),
    "the chart's folder": addon([A, B, replace(RENDERED, file="z")], chart=CHART._replace(file="z", line=9)),
    "how helm formats": addon(chart=CHART._replace(text=b"other")),
}
SETTINGS = {
    "a patch or a mirror": addon([A, B, manifest("c", file="chart", body="patched")]),
    "a patch of a hook": addon(hooks=[replace(HOOK, manifest=manifest("migrate", file="chart", body="2"))]),
    "exclude": addon([A, B]),
    "exclude of a hook": addon(hooks=[]),
    "an object's policy": addon([replace(A, policy=Policy(recreate=True)), B, RENDERED]),
    "admission": addon([replace(A, admission=True), B, RENDERED]),
    "the chart's policy": addon(chart=CHART._replace(policy=Policy(paused=True))),
    "the chart's mode": addon(chart=CHART._replace(upgrades=False)),
}
INPUTS = {
    "an object less": addon([A, RENDERED]),
    "content": addon([A, manifest("b", body="v2"), RENDERED]),
    "namespace": addon([A, manifest("b", namespace="elsewhere"), RENDERED]),
    "the render key": addon(chart=CHART._replace(key="other")),
}


@pytest.mark.parametrize("name", [*SAME, *SETTINGS, *INPUTS])
def test_the_revision_covers_all_that_is_asked_for_and_the_outline_outlasts_settings(name):
    other = (SAME | SETTINGS | INPUTS)[name]
    assert (other.revision == addon().revision) is (name in SAME)
    assert (other.outline == addon().outline) is (name not in INPUTS)


def test_plain_manifests_have_the_same_revision_in_every_cluster():
    assert plain(A, B).revision == plain(A, B, key=b"other").revision == plain(A, B).outline


@pytest.mark.parametrize(
    "made",
    [
        lambda secret, key: plain(manifest("login", kind="Secret", body=secret, sensitive=True), key=key),
        lambda secret, key: addon(
            [manifest(file="chart", body=secret)], chart=CHART._replace(key=secret), key=key
        ),
    ],
    ids=["a Secret", "a chart"],
)
def test_a_guess_at_a_secret_cannot_be_tested_without_the_key(made):
    def both(*arguments):
        return {made(*arguments).revision, made(*arguments).outline}

    assert both("x", b"key").isdisjoint(both("y", b"key") | both("x", b"guessed"))
    assert both("x", b"") == both("y", b"")


@pytest.mark.parametrize(
    ("other", "only_removes"),
    [
        (INPUTS["an object less"], True),
        (SETTINGS["exclude of a hook"], True),
        (plain(A), True),
        (INPUTS["content"], False),
        (INPUTS["the render key"], False),
        (SETTINGS["an object's policy"], False),
        (SETTINGS["a patch of a hook"], False),
    ],
)
def test_what_only_removes(other, only_removes):
    assert addon().covers(other) is only_removes


def test_a_stamp_is_in_the_revision_but_not_in_the_outline():
    declared = replace(A, policy=Policy(restarts_on_change=True))
    one, two = (replace(declared, digest=stamped_digest(A.digest, stamp)) for stamp in "12")
    assert plain(one).revision != plain(two).revision and plain(one).outline == plain(A).outline
    assert plain(one).has(declared) and plain(one).has(one) and not plain(one).has(two)


def test_a_stored_revision_keeps_its_hash():
    """It covers the text of `Policy`, so a new or renamed field would give running addons a new revision."""
    assert addon([replace(A, policy=Policy(recreate=True)), B, RENDERED]).revision == "3d343bf26c"
