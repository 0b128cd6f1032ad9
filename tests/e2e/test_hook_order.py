"""When a chart's hooks run, what waits for them, and what they wait for."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.e2e.test_charts import WORD, both_helms, install, set_word
from tests.e2e.test_generated import helm
from tests.e2e.test_hooks import created, end_job, hook
from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.objects import crd, deployment
from tests.support.proxy import PASS

pytestmark = pytest.mark.usefixtures("programs")

NEXT = "apiVersion: v2\nname: demo\nversion: 2.0.0\n"
MIGRATE = hook("NAME", "pre-upgrade", kind="Job").replace("NAME", "migrate-{{ .Values.word }}")


def pod_of(site, job):
    (pod,) = eventually(lambda: site.cluster.list("Pod", site.namespace, labelSelector=f"job-name={job}"))
    return pod["metadata"]["name"]


def set_status(site, pod, **status):
    site.edit("Pod", pod, {"status": status}, subresource="status")


def test_an_account_that_is_a_hook_and_a_template_is_there_for_the_job(site):
    job = yaml.safe_load(hook("setup", "pre-install,pre-upgrade", kind="Job"))
    job["spec"]["template"]["spec"]["serviceAccountName"] = "app"
    templates = {
        "1.yaml": hook("app", "pre-install,pre-upgrade", -1, "hook-succeeded", "ServiceAccount"),
        "2.yaml": manifest("app", kind="ServiceAccount"),
        "3.yaml": yaml.safe_dump(job),
    }
    install(site, templates | {"main.yaml": WORD})
    uids = set()
    for word in ("one", "two"):
        set_word(site, word)
        with ThreadPoolExecutor() as pool:
            syncing = pool.submit(site.sync)
            end_job(site, "setup")
            syncing.result()
        uids.add(site.uid("ServiceAccount", "app"))
    assert site.data() == {"word": "two"} and len(uids) == 1 and all(uids)


@both_helms
def test_a_takeover_runs_the_hook_in_which_helms_install_timed_out(site, programs):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("setup", "pre-install", kind="Job")})
    assert helm(
        site, programs, "install", "demo", site.path / "app/chart", "--timeout=1s", check=False
    ).returncode
    helms = site.uid("Job", "setup")
    site.daemon()
    eventually(lambda: site.uid("Job", "setup") not in (helms, None))
    assert not site.data()
    end_job(site, "setup")
    eventually(site.data)


@pytest.mark.parametrize("installer", ["helm", "kubectl", "plain files", "EnsureExists"])
def test_another_version_runs_its_migration_however_the_release_came_to_be(site, programs, installer):
    labelled = manifest("settings", "  labels: {helm.sh/chart: 'demo-{{ .Chart.Version }}'}")
    templates = {"main.yaml": labelled, "hook.yaml": hook("migrate", "pre-upgrade")}
    rendered = labelled.replace("{{ .Chart.Version }}", "1.0.0")
    if installer == "plain files":
        site.write("app/all.yaml", rendered)
        site.sync()
        site.remove("app/all.yaml")
    install(site, templates)
    if installer == "helm":
        helm(site, programs, "install", "demo", site.path / "app/chart")
    elif installer == "kubectl":
        site.kubectl("apply", "-f", "-", documents=[yaml.safe_load(rendered)])
    elif installer == "EnsureExists":
        site.settings("app", helm={"chart": "chart"}, mode="EnsureExists")
        site.sync()
    site.write("app/chart/Chart.yaml", NEXT)
    if installer == "EnsureExists":
        assert not site.sync().actions
        site.settings("app", helm={"chart": "chart"})
    mark = site.cluster.mark()
    site.sync()
    assert list(dict.fromkeys(created(site, mark))) == ["migrate", "settings"]
    assert not site.sync().actions


def test_a_migration_of_another_name_waits_for_the_one_at_work(site):
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE})
    daemon = site.daemon()
    set_word(site, "two")
    pod = pod_of(site, "migrate-two")
    container = {"name": "first", "image": "i", "imageID": "", "ready": False, "restartCount": 0}
    set_status(site, pod, initContainerStatuses=[container | {"state": {"running": {}}}])
    set_word(site, "three")
    daemon.wait_for("waiting", "migrate-two", "still at work")
    daemon.stop()
    site.daemon()
    never(lambda: site.get("Job", "migrate-three") or not site.get("Job", "migrate-two"), 2)
    set_status(site, pod, phase="Succeeded")
    end_job(site, "migrate-three")
    eventually(lambda: site.data() == {"word": "three"})


def test_a_migration_that_starts_after_its_folder_went_holds_up_the_next_install(site):
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE, "setup.yaml": hook("setup", "pre-install")})
    site.write("other.yaml", manifest("other"))
    site.sync()
    set_word(site, "two")
    site.sync("--timeout", "2s", code=1)
    site.delete("ConfigMap", "setup")
    (site.path / "app").rename(away := site.path.with_name("away"))
    assert site.sync().actions == {"settings": "pruned"}
    set_status(site, pod_of(site, "migrate-two"), phase="Running")
    away.rename(site.path / "app")
    assert "still at work" in site.sync("--timeout", "3s", code=1).text and not site.get("ConfigMap", "setup")


def test_a_folder_that_comes_back_during_its_migration_goes_on_with_the_upgrade(site):
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE, "setup.yaml": hook("setup", "pre-install")})
    site.sync()
    set_word(site, "two")
    site.sync("--timeout", "2s", code=1)
    set_status(site, pod := pod_of(site, "migrate-two"), phase="Running")
    (site.path / "app").rename(away := site.path.with_name("away"))
    assert not site.sync("--allow-empty").actions
    away.rename(site.path / "app")
    set_status(site, pod, phase="Succeeded")
    assert site.sync().actions == {"settings": "updated"}


@pytest.mark.parametrize("event", ["pre-upgrade", "post-upgrade"])
def test_a_deleted_folder_is_pruned_once_its_migration_has_ended(site, event):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("migrate", event, kind="Job")})
    site.write("other.yaml", manifest("other"))
    daemon = site.daemon()
    eventually(site.data)
    set_word(site, "two")
    set_status(site, pod := pod_of(site, "migrate"), phase="Running")
    shutil.rmtree(site.path / "app")
    daemon.wait_for("kept", "migrate", "still at work")
    assert "still at work" in site.sync().text and site.data()
    set_status(site, pod, phase="Succeeded")
    eventually(lambda: not site.data())


@pytest.mark.parametrize("then", ["removed", "upgraded"])
def test_a_migration_is_at_work_though_discovery_leaves_jobs_out(site, proxy, then):
    """As a server that is starting may."""
    (user,) = yaml.safe_load(site.kubeconfig.read_text())["users"]
    proxy.headers = {"Authorization": f"Bearer {user['user']['token']}"}
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE})
    site.write("other.yaml", manifest("other"))
    site.sync()
    set_word(site, "two")
    site.sync("--timeout", "2s", code=1)
    set_status(site, pod_of(site, "migrate-two"), phase="Running")
    proxy.fault = lambda _, path: (200, {"items": []}, {}) if path == "/apis" else PASS
    if then == "removed":
        shutil.rmtree(site.path / "app")
        done = site.sync()
    else:
        site.write("app/chart/templates/hook.yaml", hook("next", "pre-upgrade"))
        done = site.sync("--timeout", "3s", code=1)
    assert "still at work" in done.text and not done.actions
    assert site.data() == {"word": "default"}


def test_another_version_over_a_claim_that_has_stayed_says_that_no_migration_runs(site):
    spec = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
    claim = manifest("data", spec, "PersistentVolumeClaim")
    install(site, {"a.yaml": WORD, "b.yaml": claim, "c.yaml": hook("migrate", "pre-upgrade")})
    site.sync()
    (site.path / "app").rename(away := site.path.with_name("away"))
    site.sync("--allow-empty")
    away.rename(site.path / "app")
    site.write("app/chart/Chart.yaml", NEXT)
    assert "its upgrade hooks do not run" in site.sync().text and site.data()


def test_remove_prunes_nothing_under_a_migration(site):
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE})
    site.sync()
    set_word(site, "two")
    site.sync("--timeout", "2s", code=1)
    set_status(site, pod_of(site, "migrate-two"), phase="Running")
    done = site.command("remove", "app", "--yes", "--timeout", "2s", code=1)
    assert "migrate-two has not finished" in done.text and site.data()


def test_no_hook_runs_against_a_helm_release_of_another_name(site, programs):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("setup", "pre-install", policy="hook-succeeded")})
    helm(site, programs, "install", "web", site.path / "app/chart")
    mark = site.cluster.mark()
    assert "releaseName: web" in site.sync(code=1).text and not created(site, mark)


def test_a_migration_that_never_started_is_not_left_to_start_later(site):
    install(site, {"main.yaml": WORD, "hook.yaml": MIGRATE})
    site.daemon()
    set_word(site, "typo")
    pod_of(site, "migrate-typo")
    set_word(site, "two")
    pod_of(site, "migrate-two")
    assert not site.get("Job", "migrate-typo")


def test_hooks_that_share_a_name_or_a_generate_name_all_run(site):
    unnamed = hook("NAME", "pre-install").replace("name: NAME", "generateName: step-")
    twins = {f"{weight}.yaml": hook("twin", "pre-install", weight) for weight in (1, 2)}
    install(site, {"main.yaml": WORD, "a.yaml": unnamed, "b.yaml": unnamed} | twins)
    mark = site.cluster.mark()
    site.sync()
    assert created(site, mark) == ["step-hook", "step-hook2", "twin", "twin", "settings"]


def test_a_job_that_went_unseen_has_not_passed(site):
    job = hook("migrate", "pre-upgrade", kind="Job", ttlSecondsAfterFinished=0)
    install(site, {"main.yaml": WORD, "hook.yaml": job})
    daemon = site.daemon()
    set_word(site, "two")
    daemon.wait_for("waiting", "migrate")
    daemon.stop()
    end_job(site, "migrate", "Failed")
    eventually(lambda: not site.get("Job", "migrate"))
    site.daemon().wait_for("failed", "before it was seen to finish", "addonmgr retry app")
    assert site.data() == {"word": "default"}


def test_the_daemon_retries_an_install_hook_and_no_upgrade_hook(site):
    install(site, {"main.yaml": WORD, "hook.yaml": hook("setup", "pre-install,pre-upgrade", kind="Job")})
    daemon = site.daemon(until="waiting")
    end_job(site, "setup", "Failed")
    daemon.wait_for("failed", "a daemon tries it again")
    end_job(site, "setup")
    eventually(site.data)
    set_word(site, "two")
    end_job(site, "setup", "Failed")
    daemon.wait_for("failed", "pre-upgrade")
    failed = site.uid("Job", "setup")
    never(lambda: site.uid("Job", "setup") != failed, 8)


@pytest.mark.parametrize("waits_for_crds", [False, True])
def test_a_workload_beside_the_chart_waits_and_what_the_hook_needs_does_not(site, group, waits_for_crds):
    job = yaml.safe_load(hook("setup", "pre-install", kind="Job"))
    job["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"configMapRef": {"name": "needed"}}]
    sees = {"crds/a.yaml": yaml.safe_dump(crd(group)), "b.yaml": "# {{ len .Capabilities.APIVersions }}"}
    install(site, {"main.yaml": WORD, "hook.yaml": yaml.safe_dump(job)} | (sees if waits_for_crds else {}))
    site.write("app/web.yaml", deployment("web"))
    site.write("app/more.yaml", f"{manifest('needed')}---\n{manifest('login', kind='Secret')}")
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.sync)
        pod_of(site, "setup")
        assert site.get("ConfigMap", "needed") and site.get("Secret", "login")
        never(lambda: site.get("Deployment", "web"), 1)
        end_job(site, "setup")
        assert syncing.result().actions["web"] == "created"
