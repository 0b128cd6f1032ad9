"""`onFailure: rollback`, and the health that it rests on. The tests play the kubelet."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.e2e.test_charts import WORD, install, set_word
from tests.e2e.test_hooks import end_job, hook
from tests.e2e.test_rollback import claim, release
from tests.support import nodes
from tests.support.cluster import eventually, never
from tests.support.objects import container_of, deployment, level, obj
from tests.support.workloads import ended, running, set_pod, stateful_set, waiting


def image(site, kind="Deployment", name="web"):
    return container_of(site.get(kind, name))["image"]


def good(site, workload, app="web"):
    site.settings("dns", onFailure="rollback", failAfter="2s")
    release(site, workload)
    set_pod(site, app, running())
    site.sync("--wait")


def test_new_pods_that_cannot_pull_are_rolled_back_once(site):
    good(site, deployment())
    daemon = site.daemon()
    site.write("dns/a.yaml", deployment(image="app:typo"), level(2))
    set_pod(site, "web", waiting("ContainerCreating"), "app:typo")
    never(lambda: image(site) == "app:1", 4)
    set_pod(site, "web", waiting("ImagePullBackOff"), "app:typo")
    eventually(lambda: image(site) == "app:1" and not site.levels())
    assert "ImagePullBackOff" in site.sync("--wait", code=1).text
    assert len(daemon.logged("updated")) == 2


@pytest.mark.parametrize("order", ["OrderedReady", "Parallel"])
def test_sync_wait_rolls_a_stateful_set_back_and_says_to_what(site, order):
    good(site, stateful_set(spec={"podManagementPolicy": order}), "db")
    first = nodes.stored_state(site)["addons"]["dns"]["wanted"]
    site.write("dns/a.yaml", stateful_set(image="app:2", spec={"podManagementPolicy": order}))
    with ThreadPoolExecutor() as pool:
        syncing = pool.submit(site.command, "sync", "--wait", code=1)
        set_pod(site, "db", waiting("CrashLoopBackOff", ended(137, "OOMKilled")), "app:2")
        set_pod(site, "db", running(), "app:1")
        error = syncing.result().err
    assert "rolled back automatically" in error and f"to {first}" in error and "OOMKilled" in error


def test_it_holds_back_while_the_old_pods_fail_too(site):
    good(site, deployment())
    daemon = site.daemon()
    site.write("dns/a.yaml", deployment(image="app:2"))
    set_pod(site, "web", waiting("ContainerCreating"), "app:2")
    set_pod(site, "web", waiting("CrashLoopBackOff", ended(1)), "app:1")
    set_pod(site, "web", waiting("CrashLoopBackOff", ended(1)), "app:2")
    daemon.wait_for(None, "old pods of Deployment")
    assert image(site) == "app:2" and "old pods of" in site.command("status", code=None).text
    set_pod(site, "web", running(), "app:1")
    eventually(lambda: image(site) == "app:1")


def test_a_refused_object_and_a_missed_deadline_are_evidence(site):
    good(site, deployment(spec={"progressDeadlineSeconds": 3}))
    site.write("dns/a.yaml", deployment(image="app:2", spec={"progressDeadlineSeconds": 3}))
    assert "passed its deadline" in site.sync("--wait", code=1).text
    assert image(site) == "app:1"
    site.write("dns/a.yaml", deployment(spec={"replicas": -1}))
    assert "rolled back automatically" in site.sync(code=1).text


@pytest.mark.usefixtures("programs")
@pytest.mark.parametrize("past_hooks", [False, True])
def test_a_failed_hook_after_one_that_ran_to_its_end(site, past_hooks):
    hooks = {
        "1.yaml": hook("migrate", "pre-upgrade", kind="Job"),
        "2.yaml": hook("check", "post-upgrade", kind="Job"),
    }
    install(site, {"main.yaml": WORD, **hooks})
    site.sync("--wait")
    daemon = site.daemon()
    set_word(site, "two", onFailure="rollback", rollbackPastHooks=past_hooks)
    end_job(site, "migrate")
    end_job(site, "check", "Failed")
    if past_hooks:
        eventually(lambda: site.data() == {"word": "default"})
    else:
        daemon.wait_for(None, "Job migrate has run to its end", "rollbackPastHooks")
        assert site.data() == {"word": "two"}


def test_a_dependency_that_came_up_once_holds_nothing_back(site):
    site.write("base/a.yaml", deployment())
    site.sync()
    set_pod(site, "web", running())
    site.settings("dns", dependsOn=["base"])
    release(site, level(1))
    set_pod(site, "web", waiting("CrashLoopBackOff", ended(1)))
    eventually(lambda: not site.get("Deployment", "web")["status"].get("readyReplicas"))
    assert release(site, level(2), level(2, "second")).actions == {"settings": "updated", "second": "created"}


@pytest.mark.parametrize(("binding", "code"), [("WaitForFirstConsumer", 0), ("Immediate", 1)])
def test_a_claim_that_waits_for_its_first_pod_is_healthy(site, binding, code):
    more = {"provisioner": "example.test/disk", "volumeBindingMode": binding}
    storage_class = obj("storage.k8s.io/v1", "StorageClass", site.namespace, **more)
    site.write("dns/a.yaml", storage_class, claim(spec={"storageClassName": site.namespace}))
    site.sync("--wait", "--timeout", "2s" if code else "1m", code=code)
    site.edit(
        "PersistentVolumeClaim",
        "data",
        {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "n"}}},
    )
    assert site.status().objects["data"]["health"] == "progressing"
