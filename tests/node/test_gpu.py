"""The shipped manifest with a stand-in plugin, under a real kubelet."""

import json

import pytest
import yaml

from tests.gpu.objects import PLUGIN, SHIPPED
from tests.gpu.stand_ins import STAND_IN_CHART, STAND_IN_IMAGE
from tests.node.machine import ADDONS, soon
from tests.source.samples import write
from tests.support.manual import documented

pytestmark = pytest.mark.timeout(2400)

FOLDER = f"{ADDONS}/nvidia-device-plugin"
PASSES = "localhost/smoke:passes"
DAEMON_SET = f"-n kube-system daemonset {PLUGIN}"
PODS = "-n kube-system pods -l name=nvidia-device-plugin-ds"


def ship(node, limit=None, mode="EnsureExists"):
    """Has the daemon make the DaemonSet anew."""
    manifest = yaml.safe_load(SHIPPED.read_text().replace("mode: EnsureExists", f"mode: {mode}"))
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    container["image"] = STAND_IN_IMAGE
    if limit:
        container["resources"]["limits"] = {"memory": limit}
    node.sh(f"systemctl stop addonmgr; rm -rf {FOLDER}")
    node.sh(f"kubectl delete {DAEMON_SET} --cascade=foreground --ignore-not-found")
    node.write(f"{FOLDER}/daemonset.yaml", yaml.dump(manifest))
    node.sh("systemctl start addonmgr; kubectl label --overwrite node node-1 nvidia.com/gpu.present=true")
    soon(lambda: node.get(DAEMON_SET))


def problems(node):
    (entry,) = node.sh("addonmgr gpu -o json", None).json["nodes"]
    return {problem["cause"]: problem for problem in entry["problems"]}


def paste(node, remedy):
    (command,) = (line for line in remedy.splitlines() if line.strip().startswith("kubectl "))
    node.sh(command)


def limit(node):
    (container,) = node.get(DAEMON_SET)["spec"]["template"]["spec"]["containers"]
    return container["resources"]["limits"]["memory"]


@pytest.fixture
def with_gpus(node):
    manifest = node.path(f"{FOLDER}/daemonset.yaml").read_text()
    if STAND_IN_IMAGE not in manifest or "limits" in manifest:
        ship(node)
    node.sh("addonmgr gpu --wait --min-gpus 2 --timeout 5m")
    return node


def test_under_reconcile_waiting_never_passes_and_the_printed_raise_is_reverted_unless_ignored(node):
    ship(node, "64Mi", "Reconcile")
    # From the first start on, through each moment for which it runs and offers its GPUs.
    waits = [node.start(f"addonmgr {command} --wait --timeout 45s") for command in ("gpu", "sync")]
    remedy = soon(lambda: problems(node).get("oom-killed"))["remedy"]
    for wait in waits:
        node.finish(wait, code=1)

    paste(node, remedy)

    assert "will be reverted" in remedy
    soon(lambda: f"repaired   object='DaemonSet kube-system/{PLUGIN}'" in node.journal())
    assert limit(node) == "64Mi"

    node.write(f"{FOLDER}/addonmgr.yaml", documented("gpu", "Have every change reach the plugin", "yaml"))
    node.sh("systemctl restart addonmgr")
    paste(node, remedy)
    node.sh("addonmgr gpu --wait --timeout 5m; addonmgr sync")
    assert limit(node) == "256Mi"


def test_the_printed_raise_cures_an_oom_kill_and_outlives_a_resync_and_a_restart(node):
    ship(node, "64Mi")
    remedy = soon(lambda: problems(node).get("oom-killed"))["remedy"]

    paste(node, remedy)

    assert "will stick" in remedy
    node.sh("addonmgr gpu --wait --min-gpus 2 --timeout 5m")
    for verb, event in (("reload", "resync"), ("restart", "watching")):
        before = node.journal().count(f"] {event}")
        node.sh(f"systemctl {verb} addonmgr")
        soon(lambda event=event, before=before: node.journal().count(f"] {event}") > before)
        node.sh("addonmgr sync --wait --timeout 2m")
        assert limit(node) == "256Mi"
    assert not problems(node)


def test_an_xid_is_named_and_stays_until_the_printed_restart(with_gpus):
    node, marker = with_gpus, with_gpus.path("/var/lib/kubelet/device-plugins/GPU-1")
    marker.mkdir()
    try:
        problem = soon(lambda: problems(node).get("xid"))
    finally:
        marker.rmdir()
    assert "1 of 2" in problem["message"] and "Xid 79" in problem["message"] and "GPU-1" in problem["remedy"]
    assert node.sh("addonmgr gpu -o json").json["usable"] == 1

    paste(node, problem["remedy"])

    soon(lambda: not problems(node))


def test_a_missing_driver_library_is_named_from_the_log_of_a_run_that_has_ended(with_gpus):
    node, marker = with_gpus, with_gpus.path("/var/lib/kubelet/device-plugins/no-library")
    marker.mkdir()
    try:
        node.sh(f"kubectl delete {PODS}")
        soon(lambda: "CrashLoopBackOff" in node.sh(f"kubectl get {PODS}").out)
        remedy = soon(lambda: problems(node).get("no-driver-library"))["remedy"]
    finally:
        marker.rmdir()

    paste(node, remedy)

    soon(lambda: not problems(node))


def test_the_smoke_test_on_each_node_passes_and_names_a_node_whose_gpus_are_taken(with_gpus):
    node, command = with_gpus, "addonmgr gpu --smoke --each-node -o json --image"
    (row,) = node.sh(f"{command} {PASSES}").json["smoke"]["nodes"]
    assert (row["name"], row["result"]) == ("node-1", "passed")

    holder = node.start(f"exec {command} localhost/smoke:hangs")
    soon(lambda: "Running" in node.sh("kubectl get pods").out)
    (row,) = node.sh(f"{command} {PASSES}", 1).json["smoke"]["nodes"]
    node.sh("kubectl delete pods -l app.kubernetes.io/name=addonmgr-gpu-smoke")

    assert row["result"] == "failed" and "Insufficient nvidia.com/gpu" in row["message"]
    node.finish(holder, code=1)
    soon(lambda: node.get("pods")["items"] == [])


@pytest.mark.parametrize(
    ("flags", "passed", "words"),
    [
        ("--image localhost/smoke:passes", True, "2 containers, each with one GPU, exited 0 on node-1"),
        ("--image localhost/smoke:fails", False, "status 35 on node-1: the driver is too old"),
        ("--image localhost/smoke:hangs --timeout 20s", False, "localhost/smoke:hangs has not exited"),
        ("--image localhost/smoke:broken", False, "localhost/smoke:broken cannot start on node-1"),
        ("--image localhost/Smoke", False, "localhost/Smoke cannot start on node-1: InvalidImageName"),
        ("--image localhost/absent:1 --timeout 20s", False, "localhost/absent:1 has not started"),
    ],
)
def test_the_smoke_test(with_gpus, flags, passed, words):
    smoke = with_gpus.sh(f"addonmgr gpu --smoke --timeout 3m -o json {flags}", int(not passed)).json["smoke"]

    assert smoke["passed"] == passed and words in smoke["message"]
    soon(lambda: with_gpus.get("pods")["items"] == [])


def test_a_runtime_that_the_node_lacks_fails_the_smoke_test_at_once(with_gpus):
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "absent"}}
    with_gpus.sh(f"echo '{json.dumps(runtime | {'handler': 'absent'})}' | kubectl create -f -")

    done = with_gpus.sh(
        "addonmgr gpu --smoke --timeout 3m --image localhost/smoke:passes --runtime-class absent", 1
    )

    assert "cannot start on node-1" in done.out and "absent" in done.out


def test_the_runtime_class_recipe(with_gpus):
    done = with_gpus.follow("gpu", "Where NVIDIA's runtime is a RuntimeClass", ADDONMGR_IMAGE=PASSES)

    assert "Smoke test passed" in done.out
    pods = with_gpus.get(PODS)["items"]
    assert [pod["spec"]["runtimeClassName"] for pod in pods] == ["nvidia"]


def test_after_a_reboot_waiting_ends_only_when_the_plugin_has_started_again(with_gpus):
    node = with_gpus
    node.reboot()

    node.sh("addonmgr gpu --wait --min-gpus 2 --timeout 8m")

    assert "/plugin.py" in node.sh("busybox ps").out
    script = documented("gpu", "Wait for the GPUs").replace("--min-gpus 8", "--min-gpus 2")
    assert "Smoke test passed" in node.sh(f"ADDONMGR_IMAGE={PASSES} {script}").out


def test_status_tells_of_a_new_version_and_its_command_upgrades_the_plugin_and_keeps_a_raise(with_gpus):
    node, newer = with_gpus, STAND_IN_IMAGE.replace("v0.20.0", "v0.20.1")
    node.sh(f"ctr -n k8s.io images tag {STAND_IN_IMAGE} {newer}")

    said = node.follow("gpu", "Upgrade the plugin").out
    assert f"it runs {STAND_IN_IMAGE}, but its file has {newer}" in said
    paste(node, said)

    node.sh("systemctl restart addonmgr; addonmgr sync --wait --timeout 5m")
    node.sh("addonmgr gpu --wait --min-gpus 2 --timeout 5m")
    (pod,) = node.get(PODS)["items"]
    (container,) = pod["spec"]["containers"]
    assert (container["image"], container["resources"]["requests"]["memory"]) == (newer, "256Mi")
    said = node.sh("addonmgr status nvidia-device-plugin").out
    assert "customised" in said and "set image" not in said


def test_after_the_move_to_a_chart_its_plugin_offers_the_gpus(node):
    ship(node)
    write(node.path("/root/chart"), STAND_IN_CHART)
    node.sh("cd /root; helm package chart")

    node.follow("gpu", "Move to NVIDIA's chart, with time-slicing")

    node.sh("addonmgr sync --wait --timeout 5m; addonmgr gpu --wait --min-gpus 2 --timeout 5m")
    assert len(node.get("-n kube-system pods -l app=plugin")["items"]) == 1
    assert not node.get(DAEMON_SET) and not problems(node)
    node.sh(f"rm -r {ADDONS}/gpu-plugin")
    soon(lambda: not node.get("-n kube-system pods -l app=plugin")["items"])
    ship(node)
