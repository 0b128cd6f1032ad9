"""`addonmgr gpu` against the real API server and DaemonSet controller."""

import json
import os
import time

import pytest

from addonmgr.sandbox import configuration
from addonmgr.sandbox.plane import Sandbox
from tests.gpu import plugin_logs
from tests.gpu.fixtures import fleet, kubelet, own_cluster
from tests.gpu.fleet import Fleet
from tests.gpu.objects import (
    HAS_GPU,
    OOM_KILLED,
    PLUGIN,
    RUNNING,
    SUCCEEDED,
    running_since,
    shipped_plugin,
    waiting,
)
from tests.support.cluster import Cluster, eventually

__all__ = ["fleet", "kubelet", "own_cluster"]


def test_a_healthy_cluster_passes_and_nothing_is_written(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("gpu-1", gpus=4)
    fleet.join("cpu-1", {})
    fleet.join("cordoned", gpus=2, unschedulable=True)
    fleet.run_plugin("gpu-1", "Running", RUNNING)
    mark = fleet.cluster.mark()

    done = fleet.run("-o", "json")

    assert done.returncode == 0
    assert json.loads(done.stdout)["nodes"] == [
        {"name": "gpu-1", "state": "ready", "gpus": 4, "problems": []},
        {"name": "cpu-1", "state": "no-gpu", "gpus": 0, "problems": []},
        {"name": "cordoned", "state": "skipped", "gpus": 2, "problems": []},
    ]
    assert {event["verb"] for event in fleet.cluster.requests(mark)} == {"get", "list"}
    assert fleet.run("--min-gpus", "4").returncode == 0
    assert fleet.run("--min-gpus", "5").returncode == 1
    assert fleet.run("--all-nodes").returncode == 1
    assert fleet.run("--gpu-label", "kubernetes.io/os=linux").returncode == 1


def test_each_trouble_of_a_plugins_pod_is_named(fleet):
    troubles = {
        "oom-killed": ("Running", OOM_KILLED),
        "crash-loop": ("Running", waiting("CrashLoopBackOff", exitCode=1)),
        "image-pull": ("Pending", waiting("ImagePullBackOff")),
        "nothing-advertised": ("Running", RUNNING),
    }
    fleet.cluster.create(shipped_plugin())
    for name, status in troubles.items():
        fleet.join(name)
        fleet.run_plugin(name, *status)
    fleet.join("pending")
    fleet.pod_for("pending")

    assert fleet.causes() == {name: [name] for name in [*troubles, "pending"]}
    assert fleet.run().returncode == 1


def test_the_table_puts_problems_first_and_folds_like_nodes(fleet):
    fleet.join("a-fine", gpus=8)
    for index in range(5):
        fleet.join(f"z-{index}")

    lines = fleet.run().stdout.splitlines()

    assert " ".join(lines[2].split()) == "waiting z-0, z-1, z-2 and 2 more 0 no-daemonset"
    assert lines[3].split() == ["ready", "a-fine", "8"]
    assert lines[5] == "z-0 and 4 more: the device plugin's DaemonSet is missing from the cluster"
    assert sum("addonmgr init" in line for line in lines) == 1
    assert lines[-2:] == ["8 GPUs usable. Nodes: 5 waiting, 1 ready.", "Failed: 5 nodes waiting."]


def test_the_schedulers_words_stay_text(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("gpu-1")
    condition = {"type": "PodScheduled", "status": "False", "message": "[/red] :smile: \x1b[2J"}
    fleet.set_status(fleet.pod_for("gpu-1"), {"conditions": [condition]})

    assert r"[/red] :smile: \x1b[2J" in fleet.run().stdout


def test_the_printed_command_gives_the_plugin_the_label_it_lacks(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("own", {"pool": "gpu"})
    fleet.join("opted-out", HAS_GPU | {"addonmgr/skip-nvidia-device-plugin": "true"})

    for name, entry in fleet.nodes("--gpu-label", "pool").items():
        (problem,) = entry["problems"]
        assert (
            "lacks the label nvidia.com/gpu.present=true" if name == "own" else "rules it out"
        ) in problem["message"]
        fleet.paste(problem["remedy"])

    assert fleet.pod_for("own") and fleet.pod_for("opted-out")


def test_a_taint_that_is_not_tolerated_is_named(fleet):
    plugin = shipped_plugin()
    plugin["spec"]["template"]["spec"]["tolerations"] = [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    fleet.cluster.create(plugin)
    keys = ("nvidia.com/gpu", "dedicated")
    fleet.join("gpu-1", taints=[{"key": key, "value": "ml", "effect": "NoSchedule"} for key in keys])

    (problem,) = fleet.nodes()["gpu-1"]["problems"]

    assert problem["message"].endswith("does not tolerate the taint dedicated=ml:NoSchedule")


def test_a_daemon_set_whose_pods_are_refused_is_pointed_to(fleet):
    plugin = shipped_plugin()
    plugin["spec"]["template"]["spec"]["serviceAccountName"] = "missing"
    fleet.cluster.create(plugin)
    fleet.join("gpu-1")

    assert fleet.causes() == {"gpu-1": ["no-pod"]}


def test_an_eviction_is_reported_after_its_pod_has_been_replaced(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("gpu-1", gpus=1)
    name = fleet.pod_for("gpu-1")["metadata"]["name"]
    account = {"reason": "Evicted", "message": "The node was low on resource: memory."}
    fleet.run_plugin("gpu-1", "Failed", **account)
    about = {"involvedObject": {"kind": "Pod", "namespace": "kube-system", "name": name}}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": name, "namespace": "kube-system"}}
    fleet.cluster.create(event | about | account | {"source": {"component": "kubelet", "host": "gpu-1"}})
    eventually(lambda: fleet.pod_for("gpu-1")["metadata"]["name"] != name)
    fleet.run_plugin("gpu-1", "Running", RUNNING)

    (problem,) = fleet.nodes()["gpu-1"]["problems"]

    assert problem["cause"] == "evicted"
    assert "set resources" in problem["remedy"]


def test_two_plugins_on_a_ready_node_are_a_warning(fleet):
    twin = shipped_plugin()
    twin["metadata"]["name"] = "twin"
    fleet.cluster.create(shipped_plugin())
    fleet.cluster.create(twin)
    fleet.join("gpu-1", gpus=1)
    for name in (PLUGIN, "twin"):
        fleet.run_plugin("gpu-1", "Running", RUNNING, daemon_set=name)

    done = fleet.run()

    assert done.returncode == 0
    assert f"kube-system/{PLUGIN}, kube-system/twin" in done.stdout


def test_an_installer_that_is_no_daemon_set_is_found_until_it_has_finished(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("gpu-1")
    fleet.run_plugin("gpu-1", "Running", RUNNING)
    spec = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "cos-nvidia-installer"}]}
    pod = fleet.cluster.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "once"}, "spec": spec}
    )

    fleet.run_pod(pod, "gpu-1", "Pending", waiting("ErrImagePull"))
    assert fleet.causes() == {"gpu-1": ["driver-installing"]}

    fleet.run_pod(pod, "gpu-1", "Succeeded", SUCCEEDED)
    assert fleet.causes() == {"gpu-1": ["nothing-advertised"]}


def test_a_resource_slice_makes_a_node_dra(fleet):
    if "resource.k8s.io/v1\n" not in fleet.cluster.kubectl("api-versions"):
        pytest.skip("this version of Kubernetes serves no ResourceSlices")
    fleet.join("sliced")
    spec = {
        "driver": "gpu.nvidia.com",
        "nodeName": "sliced",
        "pool": {"name": "sliced", "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}],
    }
    metadata = {"name": "sliced"}
    fleet.cluster.create(
        {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}
    )

    assert fleet.nodes() == {"sliced": {"name": "sliced", "state": "dra", "gpus": 2, "problems": []}}
    assert fleet.run("--min-gpus", "2").returncode == 0


def test_a_device_that_its_driver_or_a_rule_taints_is_not_usable(kubernetes_version, monkeypatch):
    if (minor := int(kubernetes_version.split(".")[1])) < 34:
        pytest.skip("this version of Kubernetes serves no ResourceSlices")
    gates = "DRADeviceTaints=true" + ",DRADeviceTaintRules=true" * (minor > 34)
    flags, more = configuration.apiserver, [f"--feature-gates={gates}", "--runtime-config=api/all=true"]
    monkeypatch.setattr(configuration, "apiserver", lambda *args: [*flags(*args), *more])
    xid = {"key": "gpu.nvidia.com/xid", "value": "79", "effect": "NoSchedule"}
    with Sandbox(kubernetes_version, controllers=False) as sandbox:
        fleet = Fleet(cluster := Cluster(sandbox))
        fleet.join("sliced")
        spec = {
            "driver": "gpu.nvidia.com",
            "nodeName": "sliced",
            "pool": {"name": "sliced", "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": "gpu-0"}, {"name": "gpu-1", "taints": [xid]}],
        }
        metadata = {"name": "sliced"}
        cluster.create(
            {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}
        )

        entry = fleet.nodes()["sliced"]
        (problem,) = entry["problems"]
        assert (entry["state"], entry["gpus"], problem["cause"]) == ("dra", 1, "device-taint")
        assert "gpu.nvidia.com/xid=79:NoSchedule" in problem["message"] and "gpu-1" in problem["remedy"]
        fleet.paste(problem["remedy"])

        path = cluster.path("DeviceTaintRule")
        spec = {"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "repair", "effect": "NoExecute"}}
        cluster.request("POST", path, {"metadata": metadata, "spec": spec})

        done = fleet.run()
        assert done.returncode == 1 and "repair:NoExecute" in done.stdout and "0 GPUs usable" in done.stdout


def test_the_plugins_log_names_the_cause_and_nothing_is_restarted(fleet, kubelet):
    crashed = waiting("CrashLoopBackOff", exitCode=1)
    troubles = {
        "crashes": ({}, crashed, plugin_logs.NO_LIBRARY),
        "idles": ({}, RUNNING, plugin_logs.NO_LIBRARY),
        "half": ({"gpus": 1, "capacity": 2}, RUNNING, plugin_logs.XID + plugin_logs.SKIPPED * 5000),
        "none": ({"gpus": 0, "capacity": 1}, RUNNING, plugin_logs.XID),
        "other": ({"gpus": 1, "capacity": 2}, RUNNING, plugin_logs.SKIPPED + "\udcff"),
        "unread": ({}, crashed, None),
        "fine": ({"gpus": 2}, RUNNING, plugin_logs.XID),
    }
    fleet.cluster.create(shipped_plugin())
    for name, (settings, report, log) in troubles.items():
        fleet.join(name, **settings)
        fleet.serve_logs(name, kubelet)
        fleet.run_plugin(name, "Running", report)
        kubelet.logs[fleet.pod_for(name)["metadata"]["name"]] = log
    mark = fleet.cluster.mark()

    nodes = fleet.nodes("--wait", "--timeout", "2s")

    assert {name: [p["cause"] for p in entry["problems"]] for name, entry in nodes.items()} == {
        "crashes": ["no-driver-library"],
        "idles": ["no-driver-library"],
        "half": ["xid"],
        "none": ["xid"],
        "other": ["unhealthy-gpus"],
        "unread": ["crash-loop"],
        "fine": [],
    }
    assert "That log was not read" in nodes["unread"]["problems"][0]["remedy"]
    assert len(kubelet.asked) == 6
    assert {event["verb"] for event in fleet.cluster.requests(mark)} == {"get", "list"}

    fleet.paste(nodes["half"]["problems"][0]["remedy"] + " --wait=false")
    pods = [pod for pod in fleet.cluster.list("Pod") if "deletionTimestamp" in pod["metadata"]]
    assert [pod["spec"]["nodeName"] for pod in pods] == ["half"]


def test_more_nodes_cost_only_more_pages(fleet):
    def requests():
        mark = fleet.cluster.mark()
        return len(fleet.nodes()), len(fleet.cluster.requests(mark))

    plugin = shipped_plugin()
    plugin["spec"]["template"]["spec"]["nodeSelector"] = {"matches": "none"}
    fleet.cluster.create(plugin)
    _, for_none = requests()
    for index in range(501):
        fleet.join(f"gpu-{index}")

    assert requests() == (501, for_none + 1)


def test_wait_outlasts_an_empty_cluster_an_outage_and_a_waiting_node(fresh_cluster):
    fleet = Fleet(fresh_cluster)
    with fleet.start("--wait", "--timeout", "2m", "-o", "json") as process:
        assert "fewer than 1 GPU" in process.stderr.readline()
        fresh_cluster.sandbox.stop_apiserver()
        assert "no answer from" in process.stderr.readline()
        assert "use --wait" in fleet.run().stderr
        fresh_cluster.sandbox.start_apiserver()
        fleet.join("gpu-1")
        assert any("1 node waiting" in line for line in process.stderr)

        fleet.advertise("gpu-1", 1)

        assert json.load(process.stdout)["usable"] == 1
    assert process.returncode == 0


def test_wait_does_not_pass_on_gpus_that_no_running_plugin_stands_behind(fleet):
    statuses = {
        "fine": running_since(time.time() - 600),
        "crash-loop": waiting("CrashLoopBackOff", exitCode=1),
        "stopped": SUCCEEDED,
        "starting": running_since(time.time()),
        "terminating": RUNNING,
        "silent": RUNNING,
        "rebooted": running_since(time.time() - 600),
    }
    plugin = shipped_plugin()
    plugin["spec"]["minReadySeconds"] = 300
    fleet.cluster.create(plugin)
    for name, status in statuses.items():
        fleet.join(name, gpus=2)
        fleet.run_plugin(name, "Running", status)
    fleet.cluster.delete("Pod", fleet.pod_for("terminating")["metadata"]["name"], "kube-system")
    for name, duration in (("silent", 1), ("fine", 600)):
        metadata, spec = {"name": name, "namespace": "kube-node-lease"}, {"leaseDurationSeconds": duration}
        fleet.cluster.create(
            {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
        )
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "reboot"}, "reason": "Rebooted"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    fleet.cluster.create(
        event | {"involvedObject": {"kind": "Node", "name": "rebooted"}, "lastTimestamp": now}
    )

    nodes = fleet.nodes("--wait", "--timeout", "2s")

    assert [name for name, entry in nodes.items() if entry["state"] != "waiting"] == ["fine"]
    causes = {name: [problem["cause"] for problem in entry["problems"]] for name, entry in nodes.items()}
    assert "stopped" in causes.pop("terminating")
    assert causes == {"fine": [], "silent": ["stale-status"], "rebooted": ["stale-status"]} | {
        name: [name] for name in ("crash-loop", "stopped", "starting")
    }
    assert fleet.run().returncode == 0


def test_it_tells_unhealthy_gpus_from_a_stopped_plugin_and_knows_intel_and_kops(fleet):
    fleet.cluster.create(shipped_plugin())
    fleet.join("half", gpus=1, capacity=2)
    fleet.run_plugin("half", "Running", RUNNING)
    fleet.join("none", gpus=0, capacity=2)
    fleet.run_plugin("none", "Running", SUCCEEDED)
    fleet.join("intel", {}, 3, resource="gpu.intel.com/i915")
    fleet.join("kops", {"kops.k8s.io/gpu": "1"})

    nodes = fleet.nodes()

    said = {name: " ".join(each["message"] for each in entry["problems"]) for name, entry in nodes.items()}
    assert nodes["half"]["state"] == "ready" and "1 of 2" in said["half"]
    assert said["none"].endswith("has stopped")
    assert (nodes["intel"]["state"], nodes["intel"]["gpus"]) == ("ready", 3)
    assert nodes["kops"]["state"] == "waiting" and said["kops"].endswith("kops.k8s.io/gpu=1 rules it out")


def test_wait_gives_up_with_the_causes(fleet):
    assert fleet.run().returncode == 0
    assert fleet.run("--wait", "--min-gpus", "0").returncode == 0
    fleet.join("gpu-1")

    done = fleet.run(env=os.environ | {"ADDONMGR_WAIT": "1", "ADDONMGR_TIMEOUT": "1s"})

    assert done.returncode == 1
    assert "DaemonSet is missing" in done.stdout
    assert "Gave up after 1 s" in done.stdout


def test_a_user_who_may_not_list_is_told_what_is_needed(fleet, tmp_path):
    guest = fleet.cluster.kubeconfig_for(tmp_path / "guest", user=fleet.cluster.certificate("bob", "guests"))

    done = fleet.run("--kubeconfig", guest)

    assert done.returncode == 1
    assert "must be able to list nodes" in done.stderr

    needed = "--resource=nodes,pods,events,daemonsets" + ",resourceslices" * (
        "resourceslices" in fleet.cluster.kubectl("api-resources")
    )
    fleet.cluster.kubectl("create", "clusterrole", "guests", "--verb=get,list", needed)
    fleet.cluster.kubectl("create", "clusterrolebinding", "guests", "--clusterrole=guests", "--group=guests")
    eventually(lambda: fleet.run("--kubeconfig", guest).returncode == 0)
    assert fleet.run("--kubeconfig", guest).stderr.startswith("warning: this user may not list leases")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--gpu-label", "=x"],
        ["--gpu-label", "a=1,b=2"],
        ["--min-gpus", "-1"],
        ["--timeout", "soon"],
        ["--gpus", "0"],
        ["--each-node"],
        ["--parallel", "0"],
        ["--runtime-class", "Not one"],
        ["--namespace", "../nodes"],
    ],
)
def test_bad_usage_names_the_option(fleet, arguments):
    done = fleet.run(*arguments)

    assert done.returncode == 2
    assert arguments[0] in done.stderr
