"""diff, status and validate."""

import os
import pty
import subprocess
from contextlib import suppress

import pytest

from tests.support.objects import config_map, crd, deployment, job, namespace_object, obj, widget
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
    for command in ("run", "sync", "diff", "status", "history", "validate", "gpu", "init"):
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


def test_diff_from_outside_the_set_shows_prunes_and_reverts_and_a_node_says_what_it_leaves_out(site):
    stale, ci = site.other_node("b"), site.other_node("ci")
    for each in (site, stale, ci):
        each.write("dns/a.yaml", config_map())
    site.sync()
    stale.sync()
    site.write("dns/a.yaml", config_map(data={"level": "2"}))
    site.write("web/a.yaml", deployment())
    site.sync()

    mark = site.cluster.mark()
    done = ci.command("diff", code=1)
    assert (
        "+  level: '1'" in done.out and "/web would be pruned" in done.out and "once rolled out" in done.err
    )
    assert "warning" not in done.err and "leaves out" not in done.err
    done = stale.command("diff")
    assert done.out == "" and "leaves out 2 objects" in done.err
    assert stale.command("diff", "--authoritative", "-o", "json", code=1).json["leftOut"] == 0
    assert site.cluster.writes(mark, dry_runs=False) == []

    site.settings(release=2)
    site.sync()
    ci.settings(release=1)
    assert "lower than the cluster's" in ci.command("diff", code=2).err


def test_diff_as_counts_as_json_and_for_one_addon(site):
    site.settings("jobs", recreate=True)
    site.write("jobs/a.yaml", job())
    site.write("dns/a.yaml", config_map(), config_map("old"))
    site.write("same.yaml", config_map("same"))
    site.sync()
    site.write("jobs/a.yaml", job(image="app:2"))
    site.write("dns/a.yaml", config_map(data={"level": "2"}), config_map("new"))

    assert site.command("diff", "--stat", code=1).out.splitlines() == [
        "dns   1 created, 1 updated, 1 pruned",
        f"  pruned    ConfigMap {site.namespace}/old",
        f"  created   ConfigMap {site.namespace}/new",
        f"  updated   ConfigMap {site.namespace}/settings",
        "jobs  1 recreated",
        "  version   1 -> 2",
        "  image     app:1 -> 2",
        f"  recreated Job {site.namespace}/once",
        "4 objects in 2 addons would change",
    ]
    done = site.command("diff", "dns", "-o", "json", code=1)
    assert done.actions == {"settings": "updated", "new": "created", "old": "pruned"} and done.json["changed"]
    assert "-  level: '1'\n+  level: '2'\n" in done.objects["settings"]["diff"]
    assert site.command("diff", "same.yaml").out == ""
    assert "there is no addon" in site.command("diff", "other", code=2).err


def test_a_long_new_crd_is_one_line_on_a_terminal_unless_asked_for(site, group):
    site.write("a.yaml", crd(group, properties={f"field{n}": {"type": "string"} for n in range(60)}))

    def on_a_terminal(*args):
        ours, theirs = pty.openpty()
        with subprocess.Popen([ADDONMGR, "diff", *site.args, *args], stdout=theirs):
            os.close(theirs)
            seen = b""
            with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
                while more := terminal.read(4096):
                    seen += more
        return seen.decode()

    (line,) = on_a_terminal().splitlines()
    assert "would be created" in line and "--full" in line
    assert "field59" in on_a_terminal("--full") and "field59" in site.command("diff", code=1).out
