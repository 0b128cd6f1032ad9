"""A pipeline delivers with a kubeconfig alone, as docs/recipes.md says, from a new host each time."""

import os
import shutil
import subprocess
from itertools import count
from urllib.request import urlopen

import pytest

from tests.support.cluster import eventually
from tests.support.git import commit, git
from tests.support.manual import documented
from tests.support.nodes import stored_state
from tests.support.objects import level

MANY = {f"old-{number}": 1 for number in range(12)}


@pytest.fixture
def pipeline(site, tmp_path):
    """Runs the recipe on a new clone, at this commit."""
    site.path = tmp_path / "repository/addons"
    site.settings(profiles={"prod": None})
    hosts = count()

    def run(number, at):
        runner = tmp_path / f"runner-{next(hosts)}"
        git(tmp_path, "clone", "-q", "repository", runner)
        git(runner, "checkout", "-q", at)
        env = os.environ | site.variables | {"BUILD": str(number), "SET": site.name}
        env["ADDONMGR_NODE_NAME"] = runner.name
        del env["ADDON_PATH"], env["ADDONMGR_NAME"]
        recipe = documented("recipes", "Deliver from a pipeline")
        done = subprocess.run(["bash", "-ec", recipe], cwd=runner, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_deletions_and_reverts_get_through_and_a_late_pipeline_undoes_nothing(site, pipeline):
    missing, empty = site.other_node("cp-1"), site.other_node("cp-2")
    shutil.rmtree(missing.path)
    empty.remove("addonmgr.yaml")
    daemons = [each.daemon("--listen", "127.0.0.1:0", until="listening") for each in (missing, empty)]
    site.write("dns/a.yaml", level(1))
    site.write("old/a.yaml", *(level(1, name) for name in MANY))
    first = commit(site.path.parent)
    site.write("dns/a.yaml", level(2))
    site.write("brief/a.yaml", level(2, "brief"))
    second = commit(site.path.parent)
    site.write("dns/a.yaml", level(3))
    site.remove("brief/a.yaml", "old/a.yaml")
    third = commit(site.path.parent)

    pipeline(1, first)
    assert "too late" not in pipeline(3, third)
    assert site.levels() == {"settings": 3}
    said = pipeline(2, second)
    assert "release 2 has come too late: the cluster has 3" in said and "--authoritative" not in said
    assert "too late" not in pipeline(3, third)
    assert site.levels() == {"settings": 3}
    pipeline(4, first)
    assert site.levels() == {"settings": 1} | MANY

    history = missing.command("history", "dns", "-o", "json").json["history"]
    assert [each["commit"] for each in history] == [first, third, first]
    assert f"  {third[:7]}  runner-1" in missing.command("history").out
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    eventually(lambda: site.levels()["settings"] == 1)
    assert [each["behind"] for each in missing.status().json["nodes"]] == [False, False]
    for daemon in daemons:
        address = f"http://127.0.0.1:{daemon.logged('listening')[0]['port']}"
        metrics = urlopen(f"{address}/metrics").read().decode().splitlines()
        assert {"addonmgr_stale 0.0", "addonmgr_errors 0.0"} <= set(metrics)
        assert urlopen(f"{address}/readyz").status == 200 and not daemon.logged("problem", "stale")


def test_a_pipeline_that_fails_halfway_still_puts_earlier_ones_behind(site):
    early, late = site.other_node("runner-1"), site.other_node("runner-2")
    for each, number in ((early, 1), (late, 2)):
        each.settings(profiles={"a": None, "b": None})
        each.write("dns/a.yaml", level(number))
    late.write("broken/a.yaml", "kind: [")

    late.sync("--release", 2, "--profile", "b", code=1)
    early.sync("--release", 1, "--profile", "b")
    for release in (["--release", 1], []):
        assert "has release 2" in early.sync(*release, "--profile", "a", "--change-profile", code=1).text
    assert site.levels() == {"settings": 2} and stored_state(site)["profiles"] == ["b"]


def test_a_fix_by_hand_keeps_the_pipelines_number(site):
    late, laptop = site.other_node("runner"), site.other_node("laptop")
    for each, number in ((late, 1), (site, 2), (laptop, 3)):
        each.write("dns/a.yaml", level(number))
    site.sync("--release", 2)
    assert laptop.sync("--authoritative").json["release"] == 2
    late.sync("--release", 1)
    assert site.levels() == {"settings": 3}

    laptop.settings(release=3)
    laptop.sync()
    laptop.settings()
    assert laptop.sync("--authoritative").json["release"] is None


def test_a_run_that_has_nothing_to_deliver_takes_no_release(site):
    site.write("dns/a.yaml", level(1))
    site.sync("--release", 1)
    site.command("sync", "dsn", "--release", 8, code=2)
    shutil.rmtree(site.path)
    assert site.sync("--release", 9, code=1).json["release"] == 1


def test_a_daemon_that_had_files_neither_holds_a_deletion_up_nor_misses_them(site):
    runner = site.other_node("runner")
    for each in (site, runner):
        each.write("dns/a.yaml", level(1))
    site.write("old/a.yaml", *(level(1, name) for name in MANY))
    daemon = site.daemon("--listen", "127.0.0.1:0")
    runner.sync("--release", 1)
    assert site.levels() == {"settings": 1}

    shutil.rmtree(site.path)
    address = f"http://127.0.0.1:{daemon.logged('listening')[0]['port']}/metrics"
    quiet = {f"addonmgr_{name} 0.0" for name in ("stale", "errors", "pruning_held")}
    eventually(lambda: quiet <= set(urlopen(address).read().decode().splitlines()))
    eventually(lambda: not runner.status().json["nodes"][0]["behind"])


def test_the_history_has_the_commit_that_a_daemon_has_pulled(site, tmp_path):
    origin = site.other_node("origin")
    origin.write("dns/a.yaml", level(1))
    first = commit(origin.path)
    shutil.rmtree(site.path)
    git(tmp_path, "clone", "-q", origin.path, site.path)
    site.daemon()

    def commits():
        return [each["commit"] for each in site.command("history", "-o", "json").json["history"]]

    origin.write("dns/a.yaml", level(2))
    second = commit(origin.path)
    git(site.path, "pull", "-q")
    eventually(lambda: commits() == [first, second])
    site.write("dns/a.yaml", level(3))
    eventually(lambda: commits() == [first, second, f"{second}-dirty"])
