"""`remove`, and a chart's delete hooks."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.test_charts import WORD, install, set_word, stored
from tests.e2e.test_hooks import end_job, hook
from tests.e2e.test_rollback import claim, do
from tests.source.samples import manifest
from tests.support import nodes
from tests.support.cluster import eventually, never
from tests.support.helm import put_chart
from tests.support.objects import crd, level, namespace_object, widget
from tests.support.site import ADDONMGR

charts = pytest.mark.usefixtures("programs")


@pytest.fixture(autouse=True)
def another_addon(site):
    site.write("other.yaml", level(1, "other"))


def answering(site, answer, *args):
    command = [ADDONMGR, "remove", *args, "--kubeconfig", site.kubeconfig, "--name", site.name]
    return subprocess.run(command, input=answer, capture_output=True, text=True, timeout=100)


def test_it_lists_asks_and_prunes_the_ensured_objects_too(site):
    site.cluster.create(level(0, "theirs", namespace=site.namespace))
    ensured = level(1, mode="EnsureExists"), level(1, "theirs", mode="EnsureExists")
    site.write("dns/a.yaml", *ensured, claim(), level(1, "kept", annotations={"addonmgr/prune": "false"}))
    daemon = site.daemon()
    assert "still on node a" in do(site, "remove", "dns", "--yes", code=1).err
    shutil.rmtree(site.path / "dns")
    daemon.wait_for("kept", "EnsureExists")

    for answer in ("n\n", ""):
        declined = answering(site, answer, "dns")
        assert declined.returncode == 1 and f"delete  ConfigMap {site.namespace}/settings" in declined.stdout
        assert "keep    PersistentVolumeClaim" in declined.stdout and "settings" in site.levels()
    assert answering(site, "y\n", "dns").returncode == 0
    assert site.levels() == {"other": 1, "theirs": 0, "kept": 1} and site.get("PersistentVolumeClaim", "data")
    assert len(stored(site)) == 1
    assert "no longer has its revisions" in do(site, "rollback", "dns", code=1).err


def test_files_that_come_back_while_it_asks_end_it(site):
    site.write("dns/a.yaml", level(1, mode="EnsureExists"))
    site.sync()
    shutil.rmtree(site.path / "dns")
    site.sync()
    command = [ADDONMGR, "remove", "dns", "--kubeconfig", site.kubeconfig, "--name", site.name]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as asking:
        next(line for line in asking.stdout if line.startswith("drop"))
        site.write("dns/a.yaml", level(2), level(2, "unlisted"))
        site.sync()
        assert "has changed since" in asking.communicate("y\n", timeout=100)[1]
    assert site.levels() == {"other": 1, "settings": 2, "unlisted": 2}


def test_a_paused_object_keeps_it_from_being_done(site):
    site.write("dns/a.yaml", level(1))
    site.sync()
    site.edit("ConfigMap", "settings", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    shutil.rmtree(site.path / "dns")
    assert "is paused" in do(site, "remove", "dns", "--yes", code=1).err
    assert len(stored(site)) == 2


@charts
def test_the_hook_of_the_revision_that_runs_counts(site):
    frozen = manifest("frozen", "immutable: true\ndata: {word: {{ .Values.word }} }")
    guard = '{{ if eq .Values.word "default" }}\n' + hook("before", "pre-delete") + "{{ end }}"
    install(site, {"main.yaml": WORD, "frozen.yaml": frozen, "pre.yaml": guard})
    site.sync()
    set_word(site, "two")
    site.sync(code=1)
    shutil.rmtree(site.path / "app")
    assert "pre-delete" in site.sync().text and site.data()
    do(site, "remove", "app", "--yes")
    assert site.get("ConfigMap", "before") and not site.data()


def test_crds_and_namespaces_go_only_if_asked_for_and_with_a_count(site, group):
    home, shared = f"{site.namespace}-own", f"{site.namespace}-shared"
    site.write("dns/a.yaml", crd(group), widget(group), *map(namespace_object, (home, shared)))
    site.write("tenant.yaml", level(1, namespace=shared))
    site.sync()
    site.kubectl("create", "-f", "-", documents=[widget(group, "one"), widget(group, "two")])
    site.cluster.create(level(1, "theirs", namespace=home))
    shutil.rmtree(site.path / "dns")
    assert do(site, "remove", "dns", "--dry-run", "-o", "json").actions == {"gadget": "pruned"}
    plan = do(site, "remove", "dns", "--dry-run").out
    assert f"{group}: it has no manifest, but it is deleted only with --crds" in plan
    assert f"{home}: it has no manifest, but it is deleted only with --namespace" in plan

    said = site.command("diff", code=1).err
    assert "`addonmgr remove dns --crds`" in said and "`addonmgr remove dns --namespace`" in said

    done = do(site, "remove", "dns", "--crds", "--namespace", "--yes")
    assert f"widgets.{group}: it takes 2 objects of other people" in done.out
    assert f"{home}: it takes 1 object of other people" in done.out
    eventually(lambda: not site.cluster.get("CustomResourceDefinition", f"widgets.{group}"))
    eventually(lambda: not site.cluster.get("Namespace", home), 60)
    assert "deletionTimestamp" not in site.cluster.get("Namespace", shared)["metadata"]


@charts
def test_a_charts_namespace_is_named_while_it_can_still_be_deleted(site):
    home = f"{site.namespace}-own"
    put_chart(site, {"a.yaml": manifest("a")}, namespace=home)
    site.sync()
    shutil.rmtree(site.path / "app")
    done = do(site, "remove", "app", "--yes")
    assert (
        f"{home}: it has no manifest, but it is deleted only with --namespace" in done.out
        and "warning" not in done.err
    )
    assert "any password that its chart generated is lost" in done.out
    assert "--namespace deletes none" in do(site, "remove", "app", "--namespace", "--yes").err


@charts
def test_a_chart_with_a_pre_delete_hook_waits_for_remove(site):
    hooks = {
        "pre.yaml": hook("clean-up", "pre-delete", kind="Job"),
        "post.yaml": hook("after", "post-delete"),
    }
    install(site, {"main.yaml": WORD, **hooks})
    daemon = site.daemon()
    (site.path / "app").rename(site.path / "renamed")
    eventually(lambda: "renamed" in nodes.stored_state(site)["addons"])
    assert "pre-delete" not in site.sync().text
    shutil.rmtree(site.path / "renamed")
    daemon.wait_for("kept", "Job clean-up", "addonmgr remove renamed")
    assert "Job clean-up" in site.command("diff").err

    with ThreadPoolExecutor() as pool:
        removing = pool.submit(do, site, "remove", "renamed", "--yes", code=1)
        end_job(site, "clean-up", "Failed")
        assert "--no-hooks" in removing.result().err
        never(lambda: not site.data(), 1)
        removing = pool.submit(do, site, "remove", "renamed", "--yes")
        end_job(site, "clean-up")
        assert "(post-delete)" in removing.result().out
    assert not site.get("ConfigMap", "settings") and site.get("ConfigMap", "after")

    install(site, {"main.yaml": WORD, **hooks}, "renamed")
    eventually(site.data)


@charts
def test_no_hooks_only_prunes(site):
    install(site, {"main.yaml": WORD, "pre.yaml": hook("before", "pre-delete")})
    site.sync()
    shutil.rmtree(site.path / "app")
    assert site.sync().objects["settings"]["state"] == "kept"
    do(site, "remove", "app", "--no-hooks", "--yes")
    assert not site.get("ConfigMap", "settings") and not site.get("ConfigMap", "before")


@charts
def test_a_post_delete_hook_that_is_skipped_is_named_and_can_be_run_later(site):
    install(site, {"main.yaml": WORD, "post.yaml": hook("after", "post-delete")})
    site.sync()
    shutil.rmtree(site.path / "app")
    assert "post-delete hook (ConfigMap after) is not run" in site.command("diff", code=1).err
    site.daemon().wait_for("warning", "post-delete hook (ConfigMap after)")
    assert not site.get("ConfigMap", "after")
    do(site, "remove", "app", "--yes")
    assert site.get("ConfigMap", "after")


@charts
def test_it_refuses_while_another_addon_runs_the_release(site):
    templates = {"main.yaml": WORD, "pre.yaml": hook("before", "pre-delete")}
    install(site, templates)
    site.write("big/a.yaml", level(1, "big"))
    site.sync()
    shutil.move(site.path / "app", site.path / "big/app")
    site.sync()
    assert "addon big runs its release" in do(site, "remove", "app", "--yes", code=1).err
    assert site.data() and not site.get("ConfigMap", "before")


@charts
def test_after_a_pipelines_removal_it_tells_only_of_the_revisions(site):
    put_chart(site, {"a.yaml": manifest(site.namespace)}, namespace="default")
    site.sync("--release", 1, "--node-name", "runner-1")
    shutil.rmtree(site.path / "app")
    site.sync("--release", 2, "--node-name", "runner-2")
    done = do(site, "remove", "app", "--yes")
    assert [line.split()[0] for line in done.text.splitlines()] == ["server", "drop", "app"]
