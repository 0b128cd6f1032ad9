"""Two daemons, and a move, a removal, a pause or a comment that only one of them gets."""

import shutil

import pytest

from tests.e2e.test_charts import PASSWORD, WORD, install, password
from tests.e2e.test_revisions import MIGRATE
from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.nodes import positions, publishing, start, stored_state
from tests.support.objects import level

pytestmark = pytest.mark.usefixtures("programs")

WAITS = "still holds objects"


def plain(node):
    node.write("app/a.yaml", level(1, "a"))
    node.write("app/b.yaml", level(1, "b"))


def leader_and_follower(site, fill=plain):
    nodes = site, site.other_node("b")
    for node in nodes:
        node.write("other.yaml", level(1, "other"))
        fill(node)
    start(nodes)
    return nodes


def move(node):
    (node.path / "web").mkdir()
    (node.path / "app/b.yaml").rename(node.path / "web/b.yaml")
    eventually(lambda: stored_state(node)["addons"].get("web", {}).get("wanted"))


def test_a_node_that_has_missed_a_move_does_not_take_it_back(site):
    a, b = leader_and_follower(site)
    move(a)
    eventually(lambda: positions(a) == {"a": [], "b": ["app", "web"]})
    a.write("web/b.yaml", level(2, "b"))
    eventually(lambda: a.levels()["b"] == 2)
    move(b)
    never(lambda: a.levels()["b"] != 2, 1)


def test_a_leader_that_has_missed_a_move_does_not_prune_the_object(site):
    a, b = leader_and_follower(site)
    move(b)
    a.remove("app/b.yaml")
    never(lambda: "b" not in a.levels(), 4)


def test_a_follower_cannot_prune_what_the_leader_holds_by_moving_it_first(site):
    a, b = leader_and_follower(site)
    move(b)
    eventually(lambda: "a" in stored_state(a)["addons"]["web"]["copies"])
    shutil.rmtree(b.path / "web")
    b.log.wait_for("problem", WAITS)
    said = a.command("status", code=None).text
    assert a.levels()["b"] == 1 and "node b: may not yet remove objects of web" in said


@pytest.mark.parametrize("change", ["edit", "pause", "rename"])
def test_a_leader_that_is_behind_and_loses_its_folder_prunes_nothing(site, change):
    a, b = leader_and_follower(site)
    with publishing(b):
        if change == "edit":
            b.write("app/a.yaml", level(2, "a"))
        elif change == "pause":
            b.settings("app", paused=True)
        else:
            (b.path / "app").rename(b.path / "new")
    shutil.rmtree(a.path / "app")
    never(lambda: a.levels().keys() != {"a", "b", "other"}, 4)
    plain(a)
    never(lambda: a.levels()["a"] != (2 if change == "edit" else 1), 1)


@pytest.mark.parametrize("index", [0, 1], ids=["leader", "follower"])
def test_a_pause_holds_beside_an_error_whoever_leads(site, index):
    a, b = nodes = leader_and_follower(site)
    with publishing(node := nodes[index]):
        node.write("app/b.yaml", "kind: [")
    node.settings("app", paused=True)
    a.log.wait_for("paused", "ConfigMap")
    a.edit("ConfigMap", "a", {"data": {"level": "9"}})
    never(lambda: a.levels()["a"] != 9, 1)
    assert not node.log.logged("problem", "is stale")
    a.log.stop()
    b.log.wait_for("watching")
    assert a.levels()["a"] == 9
    a.daemon(until="following")
    node.remove("app/addonmgr.yaml")
    eventually(lambda: a.levels()["a"] == 1)


def test_stale_values_that_gain_a_comment_stay_behind_whatever_the_chart_generates(site):
    rolling = manifest("settings", "data: {word: {{ .Values.word }}, roll: x{{ randAlphaNum 5 }} }")
    a, b = leader_and_follower(site, lambda node: install(node, {"a.yaml": rolling}))
    a.write("app/chart/values.yaml", "word: two\n")
    eventually(lambda: a.data()["word"] == "two")
    with publishing(b):
        b.write("app/chart/values.yaml", "# a comment\nword: default  # another\n")
    never(lambda: a.data()["word"] != "two", 3)


def test_a_follower_that_loses_a_template_generates_nothing_anew(site):
    templates = {"a.yaml": PASSWORD, "b.yaml": WORD, "c.yaml": manifest("c"), "hook.yaml": MIGRATE}
    a, b = leader_and_follower(site, lambda node: install(node, templates))
    first = password(a)
    b.remove("app/chart/templates/c.yaml")
    b.log.wait_for("problem", WAITS)
    assert password(a) == first and a.get("ConfigMap", "c")
    a.remove("app/chart/templates/c.yaml")
    eventually(lambda: not a.get("ConfigMap", "c"), 30)


def test_an_object_whose_removal_waits_is_repaired_after_many_edits(site):
    a, b = leader_and_follower(site)
    b.remove("app/b.yaml")
    for number in range(2, 10):
        b.write("app/a.yaml", level(number, "a"))
        eventually(lambda: a.levels()["a"] == number)  # noqa: B023
    a.delete("ConfigMap", "b")
    eventually(lambda: a.levels().get("b") == 1)
