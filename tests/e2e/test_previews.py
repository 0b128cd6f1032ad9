"""diff, status and validate."""

import os
import pty
import subprocess

import pytest

from tests.support.objects import config_map, crd, deployment, namespace_object, obj, widget
from tests.support.site import ADDONMGR, addonmgr


def test_diff_shows_creations_changes_and_prunes_and_writes_nothing(site, group):
    site.write("a.yaml", config_map(data={"conf": "one\ntwo\nthree\n"}), deployment(), config_map("old"))
    site.sync()
    assert site.command("diff").out == ""

    inner = f"{site.namespace}-inner"
    site.write("a.yaml", config_map(data={"conf": "one\n2\nthree\n"}), deployment(image="app:2"))
    site.write(
        "b.yaml",
        namespace_object(inner),
        crd(group),
        widget(group, namespace=inner),
        config_map(namespace=inner),
    )
    mark = site.cluster.mark()
    out = site.command("diff", code=1).out
    assert site.cluster.writes(mark, dry_runs=False) == []
    assert "-    two\n+    2\n" in out and "-      - image: app:1\n+      - image: app:2\n" in out
    assert (out.count("would be created"), out.count("would be updated"), out.count("would be pruned")) == (
        4,
        2,
        1,
    )
    assert not any(
        noise in out for noise in ("managedFields", "resourceVersion", "generation", "uid:", "\x1b")
    )


def test_diff_exits_2_on_an_error(site):
    site.write("a.yaml", config_map(namespace="no-such-namespace"))
    assert "no-such-namespace" in site.command("diff", code=2).err


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_colour_unless_it_says_no(site, env, coloured):
    site.write("a.yaml", config_map())
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        subprocess.run([ADDONMGR, "diff", *site.args], stdout=theirs, env=os.environ | env, check=False)
        os.close(theirs)
        assert (b"\x1b[32m+" in terminal.read(4096)) is coloured


def test_status_has_every_state_with_its_cause(site):
    ensured = {"mode": "EnsureExists", "container": {"resources": {"requests": {"cpu": "0.5"}}}}
    site.write("a/a.yaml", config_map("synced"), config_map("drifted"), config_map("paused"))
    site.write("a/e.yaml", deployment("customised", **ensured), deployment("stock", **ensured))
    site.write("a/k.yaml", config_map("kept", mode="EnsureExists"), config_map("doomed"))
    site.sync()
    site.edit("ConfigMap", "drifted", {"data": {"level": "9"}})
    site.edit("ConfigMap", "paused", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    site.kubectl("set", "resources", "deployment/customised", "--limits=memory=1Gi")
    site.write("a/e.yaml", deployment("customised", "app:2", **ensured), deployment("stock", **ensured))
    site.remove("a/k.yaml")
    site.write("z/z.yaml", config_map("missing"), config_map("failed", unknown=1))
    site.write("y/y.yaml", config_map("blocked"))
    site.settings("y", dependsOn=["z"])

    mark = site.cluster.mark()
    found = site.status(code=1).objects
    states = {name: each["state"] for name, each in found.items()}
    assert (states.pop("stock"), states.pop("doomed")) == ("synced", "drifted")
    assert list(states) == list(states.values()) and len(states) == 8
    assert {"kind", "namespace", "name", "file", "mode", "state", "health", "message"} <= found[
        "synced"
    ].keys()
    container = "/spec/template/spec/containers/0"
    assert found["customised"]["fields"] == [f"{container}/image", f"{container}/resources/limits/memory"]
    assert (found["synced"]["health"], found["stock"]["health"]) == ("healthy", "progressing")
    assert "/data/level by kubectl-edit" in found["drifted"]["message"]

    lines = site.command("status", code=1).out.splitlines()
    assert lines[1].startswith("leader: none") and lines[3].startswith("z ") and "failed" in lines[3]
    assert site.cluster.writes(mark, dry_runs=False) == []


def test_status_exits_0_for_what_is_only_customised_paused_or_kept(site):
    site.write("a.yaml", config_map(mode="EnsureExists"))
    site.sync()
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    assert site.status().objects["settings"]["state"] == "customised"
    site.remove("a.yaml")
    assert "pruning is held" in site.command("status").out


def test_validate_needs_no_cluster_and_gives_file_and_line(tmp_path, site):
    role = obj("rbac.authorization.k8s.io/v1", "ClusterRole", "r", rules=[])
    site.write("good.yaml", config_map(), role)
    site.write("values.yaml", "replicas: 1\n")

    def validate(code):
        return addonmgr(
            "validate", "--addon-path", "addons", "--admission-path", site.admission, cwd=tmp_path, code=code
        )

    assert validate(0).out.startswith("addons/values.yaml:1: warning: ")

    site.write("bad.yaml", "a: 1\nb: [\n")
    site.write("mode.yaml", config_map("m", mode="Sometimes"))
    site.write("twice/role.yaml", role | {"rules": [{"verbs": ["get"]}]})
    site.settings("twice", namespace="other")
    site.settings("typo", namspace="x")
    places = [line.partition(":")[0] for line in validate(1).out.splitlines()]
    assert places == [f"addons/{name}.yaml" for name in ("bad", "good", "mode", "typo/addonmgr", "values")]


def test_help_completion_and_version():
    assert addonmgr("--version").out.startswith("addonmgr, version ")
    assert "_ADDONMGR_COMPLETE" in addonmgr("completion", "bash").out
    words = {"_ADDONMGR_COMPLETE": "bash_complete", "COMP_WORDS": "addonmgr sync --wa", "COMP_CWORD": "2"}
    assert addonmgr(env=words).out == "plain,--wait\n"
    for command in ("run", "sync", "diff", "status", "validate", "gpu", "init"):
        assert f"  addonmgr {command}" in addonmgr(command, "--help").out.partition("Example")[2]


def test_help_imports_nothing_heavy():
    imported = addonmgr("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "click" in imported
    assert not any(
        f" {name}\n" in imported for name in ("kubernetes", "rich", "yaml", "pydantic", "structlog")
    )


def test_status_of_a_paused_crd_whose_kind_is_not_served(site, group):
    unserved = crd(group)
    unserved["spec"]["versions"][0]["served"] = False
    site.write("a.yaml", unserved)
    site.sync()
    site.settings(paused=True)
    assert site.status().objects[f"widgets.{group}"]["state"] == "paused"
