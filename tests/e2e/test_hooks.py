"""A chart's hooks. No kubelet runs here, so the tests end the hooks' pods themselves."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.e2e.test_charts import WORD, install, set_word
from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.objects import namespace_object

pytestmark = pytest.mark.usefixtures("programs")


def hook(name, events, weight=0, policy=None, kind="ConfigMap", **spec):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-weight": str(weight)}
    annotations |= {"helm.sh/hook-delete-policy": policy} if policy else {}
    body = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}}
    if kind == "Job":
        pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "example.test/hook"}]}
        body |= {"apiVersion": "batch/v1", "spec": {"backoffLimit": 0, "template": {"spec": pod}, **spec}}
    return yaml.safe_dump(body)


def end_job(site, name, phase="Succeeded"):
    def running():
        pods = site.cluster.list("Pod", site.namespace, labelSelector=f"job-name={name}")
        return [pod for pod in pods if pod["status"]["phase"] == "Pending"]

    eventually(running)
    site.edit("Pod", running()[0]["metadata"]["name"], {"status": {"phase": phase}}, subresource="status")


def created(site, mark):
    """What addonmgr has created or applied in the site's namespace, in order."""
    writes = site.cluster.writes(mark, dry_runs=False)
    ours = [each for each in writes if each["objectRef"].get("namespace") == site.namespace]
    return [
        each["objectRef"]["name"]
        for each in ours
        if each["verb"] != "delete" and each["objectRef"]["resource"] != "events"
    ]


def test_hooks_run_by_weight_once_and_with_their_delete_policies(site):
    templates = {
        "main.yaml": WORD,
        "1.yaml": hook("second", "pre-install", 5, "hook-succeeded", "Job", ttlSecondsAfterFinished=0),
        "2.yaml": hook("first", "pre-install,pre-upgrade", -1, "hook-succeeded"),
        "3.yaml": hook("after", "post-install"),
        "4.yaml": hook("upgraded", "post-upgrade"),
        "5.yaml": hook("never", "test,pre-delete,post-delete,pre-rollback"),
    }
    install(site, templates)
    mark = site.cluster.mark()
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.sync)
        eventually(lambda: site.get("Job", "second"))
        assert site.get("ConfigMap", "first") and not site.data()
        end_job(site, "second")
        assert syncing.result().actions.keys() == {"first", "second", "settings", "after"}
    assert created(site, mark) == ["first", "second", "settings", "after"]
    assert not site.get("ConfigMap", "first") and "labels" not in site.get("ConfigMap", "after")["metadata"]

    other, mark = site.other_node("b"), site.cluster.mark()
    shutil.copytree(site.path / "app", other.path / "app")
    other.sync()
    site.daemon()
    assert created(site, mark) == []
    set_word(site, "two")
    eventually(lambda: site.get("ConfigMap", "upgraded"))
    assert created(site, mark) == ["first", "settings", "upgraded"]


def test_a_failed_hook_stops_the_upgrade_until_sync_tries_it_again(site):
    password = manifest("login", "stringData: {password: {{ randAlphaNum 20 }} }", kind="Secret")
    migrate = hook("migrate", "pre-upgrade", kind="Job")
    dropped = '{{ if eq .Values.word "default" }}\n' + manifest("dropped") + "{{ end }}"
    install(site, {"main.yaml": WORD, "hook.yaml": migrate, "login.yaml": password, "dropped.yaml": dropped})
    daemon = site.daemon()
    set_word(site, "two")
    end_job(site, "migrate", "Failed")
    daemon.wait_for("failed", "Job", "BackoffLimitExceeded", "addonmgr retry app")
    daemon.stop()

    failed_run, daemon = site.uid("Job", "migrate"), site.daemon()
    daemon.wait_for("failed", "BackoffLimitExceeded")
    status = site.status(code=1)
    assert (status.json["addons"][0]["state"], status.objects["settings"]["state"]) == ("failed", "blocked")
    assert site.uid("Job", "migrate") == failed_run and site.data() == {"word": "default"}
    assert site.get("ConfigMap", "dropped")

    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.sync)
        end_job(site, "migrate")
        syncing.result()
    assert site.data() == {"word": "two"}
    eventually(lambda: not site.get("ConfigMap", "dropped"))
    site.status()


def test_values_that_are_taken_back_after_a_failed_hook_generate_nothing_anew(site):
    password = manifest("login", "stringData: {password: {{ randAlphaNum 20 }} }", kind="Secret")
    install(site, {"login.yaml": password, "main.yaml": WORD, "hook.yaml": hook("Not_A_Name", "pre-upgrade")})
    site.sync()
    set_word(site, "two")
    assert "would run: ConfigMap Not_A_Name (pre-upgrade)" in site.command("diff", code=1).text
    assert "pre-upgrade hook failed" in site.sync(code=1).text
    site.settings("app", helm={"chart": "chart"})
    assert site.sync().actions == {}


def test_a_hook_is_a_change_for_diff_though_no_object_changes(site):
    install(site, {"main.yaml": manifest("settings"), "hook.yaml": hook("migrate", "pre-upgrade")})
    site.write("other.yaml", manifest("other"))
    site.sync()
    set_word(site, "two")
    assert site.command("diff", "-o", "json", code=1).json["changed"]
    site.command("diff", "other.yaml")
    assert site.sync().actions == {"migrate": "created"}
    site.command("diff")


def test_a_hook_that_hangs_is_named_and_is_not_started_again(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("slow", "pre-install", kind="Job")})
    assert "has not finished" in site.sync("--timeout", "5s", code=1).objects["slow"]["message"]
    uid = site.uid("Job", "slow")
    site.daemon()
    end_job(site, "slow")
    eventually(site.data)
    assert site.uid("Job", "slow") == uid


def test_no_upgrade_hook_runs_in_a_pause_or_under_ensure_exists(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("up", "pre-upgrade")})
    site.sync()
    set_word(site, "two", paused=True)
    assert site.sync().actions == {}
    set_word(site, "three", mode="EnsureExists")
    site.sync()
    assert not site.get("ConfigMap", "up") and site.data() == {"word": "default"}


def test_a_hook_deletes_nothing_that_is_no_hook(site):
    site.cluster.create(yaml.safe_load(manifest("taken", f"  namespace: {site.namespace}")))
    uid = site.uid("ConfigMap", "taken")
    install(site, {"main.yaml": WORD, "hook.yaml": hook("taken", "pre-install", policy="hook-failed")})
    assert "is no hook" in site.sync(code=1).text and site.uid("ConfigMap", "taken") == uid


def test_a_hook_that_is_deleted_before_it_finishes_has_not_passed(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("slow", "pre-install", kind="Job")})
    site.sync("--timeout", "1s", code=1)
    eventually(lambda: site.get("Job", "slow"))
    site.delete("Job", "slow")
    daemon = site.daemon()
    daemon.wait_for("failed", "deleted before it was seen to finish")
    daemon.stop()
    assert "has not finished" in site.sync("--timeout", "5s", code=1).text and not site.data()


def test_an_object_that_becomes_a_hook_is_not_pruned(site):
    site.write("app/all.yaml", hook("keys", "pre-install") + "---\n" + manifest("settings"))
    site.sync()
    uid = site.uid("ConfigMap", "keys")
    site.remove("app/all.yaml")
    install(site, {"main.yaml": WORD, "hook.yaml": hook("keys", "pre-install,pre-upgrade")})
    assert site.sync().actions == {"settings": "updated"} and site.uid("ConfigMap", "keys") == uid
    set_word(site, "two")
    assert site.sync().actions == {"keys": "updated", "settings": "updated"}
    assert site.uid("ConfigMap", "keys") == uid and site.sync().actions == {}
    assert "labels" not in site.get("ConfigMap", "keys")["metadata"]


def test_a_hook_needs_no_mode_and_its_error_stops_the_install(site):
    site.settings(mode=None)
    labelled = manifest("settings", "  labels: {addonmanager.kubernetes.io/mode: Reconcile}")
    bad = manifest("first", "  annotations: {helm.sh/hook: pre-install}\n  labels: {a: 1}")
    install(site, {"main.yaml": labelled, "hook.yaml": bad, "up.yaml": hook("up", "post-upgrade")})
    assert site.sync(code=1).objects["first"]["state"] == "failed"
    site.write("app/chart/templates/hook.yaml", hook("first", "pre-install"))
    assert site.sync().actions == {"first": "created", "settings": "created"}


def test_the_log_tells_once_of_each_wait_and_a_withheld_hook_runs_once_it_is_freed(site):
    hooks = {"1.yaml": hook("first", "pre-upgrade", -1), "2.yaml": hook("migrate", "pre-upgrade", kind="Job")}
    install(site, {"main.yaml": WORD} | hooks)
    daemon = site.daemon()
    set_word(site, "two", patches=[{"target": {"name": "typo"}, "patch": {}}])
    daemon.wait_for("problem", "patches[0]")
    for times, word in enumerate(("two", "three"), 1):
        set_word(site, word)
        daemon.wait_for("waiting", "migrate", times=times)
        end_job(site, "migrate")
        eventually(lambda word=word: site.data() == {"word": word})
    assert len(daemon.logged("waiting")) == 2 and len(daemon.logged("created", "hook")) == 4


def test_a_second_change_lets_a_running_hook_finish(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("migrate", "pre-upgrade", kind="Job")})
    site.daemon()
    set_word(site, "two")
    (pod,) = eventually(lambda: site.cluster.list("Pod", site.namespace))
    running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    site.edit("Pod", pod["metadata"]["name"], {"status": running}, subresource="status")
    eventually(lambda: site.get("Job", "migrate")["status"].get("ready"))
    first = site.uid("Job", "migrate")
    set_word(site, "three")
    never(lambda: site.uid("Job", "migrate") != first, 3)

    site.edit(
        "Pod",
        pod["metadata"]["name"],
        {"status": {"phase": "Succeeded", "conditions": []}},
        subresource="status",
    )
    end_job(site, "migrate")
    eventually(lambda: site.data() == {"word": "three"})


def test_a_chart_that_waits_for_its_namespace_says_so_and_holds_up_nobody(site):
    name = f"{site.namespace}-ending"
    ending = namespace_object(name)
    ending["metadata"]["finalizers"] = ["example.com/hold"]
    site.cluster.create(ending)
    site.cluster.delete("Namespace", name)
    install(
        site, {"n.yaml": manifest(name, kind="Namespace"), "a.yaml": WORD, "h.yaml": hook("h", "pre-install")}
    )
    site.write("other.yaml", manifest("other"))
    daemon = site.daemon()
    daemon.wait_for("blocked", "has to be applied first")
    site.remove("other.yaml")
    daemon.wait_for("pruned", "other")
    site.cluster.patch("Namespace", name, None, {"metadata": {"finalizers": None}})


def test_a_release_in_another_namespace_is_a_new_install(site):
    role = manifest(site.namespace, kind="ClusterRole", api_version="rbac.authorization.k8s.io/v1")
    install(site, {"main.yaml": WORD, "role.yaml": role, "hook.yaml": hook("first", "pre-install")})
    site.sync()
    site.settings("app", helm={"chart": "chart"}, namespace=f"{site.namespace}-new")
    site.sync()
    assert site.cluster.get("ConfigMap", "first", f"{site.namespace}-new")


def test_a_hook_that_cannot_start_shows_the_servers_warning(site):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    site.cluster.patch("Namespace", site.namespace, None, {"metadata": {"labels": labels}})
    install(site, {"main.yaml": WORD, "hook.yaml": hook("migrate", "pre-install", kind="Job")})
    site.daemon().wait_for("waiting", "has not finished", "PodSecurity")
