"""Nodes are upgraded one at a time, and sometimes back, so one set passes between two releases."""

import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import eventually, never
from tests.support.objects import deployment, level, secret
from tests.support.site import addonmgr

COMMIT = "1b87480"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    """The variables under which the command is that commit's, with today's dependencies."""
    folder, root = tmp_path_factory.mktemp("first-release"), Path(__file__).parents[2]
    archive = subprocess.run(["git", "-C", root, "archive", COMMIT, "addonmgr"], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks commit {COMMIT}; use a full clone")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder)}
    assert "--max-prune" not in addonmgr("sync", "--help", env=env).out
    return env


def release(node, number):
    """Each one changes some objects, adds one and drops one."""
    node.write("dns/a.yaml", level(number, "dns"), level(number, f"only-{number}"))
    node.write("app/a.yaml", deployment(image=f"app:{number}"), secret(data={"password": f"p{number}"}))
    node.write("ensured.yaml", level(1, "ensured", mode="EnsureExists"))


def has(site, number):
    return site.levels() == {"dns": number, f"only-{number}": number, "ensured": 1}


@pytest.fixture
def nodes(site, first_release):
    old = site.other_node("old")
    old.env = first_release
    return site, old


def test_one_node_syncs_with_each_release_in_turn(site, first_release):
    release(site, 1)
    site.sync(env=first_release)
    uid = site.uid("Deployment", "web")
    for number, env in ((2, {}), (3, first_release), (2, {}), (1, first_release), (4, {})):
        assert site.sync(env=env).actions == {}
        release(site, number)
        done = site.sync(env=env)
        assert has(site, number) and done.json["problems"] == []
    assert site.status(env=first_release).json["problems"] == [] and site.uid("Deployment", "web") == uid


def test_neither_release_undoes_the_others_upgrade(nodes):
    new, old = nodes
    for node in nodes:
        release(node, 1)
        node.sync()
    for number, (first, second) in enumerate([(new, old), (old, new)], 2):
        release(first, number)
        first.sync()
        assert second.sync().actions == {} and has(new, number)
        release(second, number)
        done = second.sync()
        assert done.json["problems"] == [] and {each["state"] for each in done.json["objects"]} == {"synced"}


def test_two_daemons_pass_the_lease_back_and_forth(nodes):
    new, old = nodes
    for node in nodes:
        release(node, 1)
    daemons = {old: old.daemon(), new: new.daemon(until="following")}
    everyone = list(daemons.values())
    for number, (leader, follower) in enumerate([(old, new), (new, old)], 2):
        release(leader, number)
        eventually(lambda: has(new, number))  # noqa: B023
        daemons[leader].stop()
        daemons[follower].wait_for("stale", "dns")
        assert has(new, number)

        # The one that is behind gives way to the other release, and takes over again once it is current.
        daemons[leader] = leader.daemon()
        release(follower, number)
        daemons[follower].wait_for("resolved", "stale for")
        daemons[leader].stop()
        eventually(lambda: new.leader() == follower.node)  # noqa: B023
        new.edit("ConfigMap", "dns", {"data": {"level": "9"}})
        eventually(lambda: has(new, number))  # noqa: B023
        everyone.append(daemons[leader])
        daemons[leader] = leader.daemon(until="following")
        everyone.append(daemons[leader])

    mark = new.cluster.mark()
    never(lambda: new.cluster.writes(mark), 3)
    assert not any(daemon.logged(None, "corrupt") for daemon in everyone)
    deletes = [w["objectRef"] for w in new.cluster.writes() if w["verb"] == "delete"]
    assert [each["name"] for each in deletes if each.get("namespace") == new.namespace] == [
        "only-1",
        "only-2",
    ]
