"""Which cause is named, and what its remedy says."""

from dataclasses import replace

import pytest

from addonmgr.gpu.nodes import read_node
from addonmgr.gpu.report import Criteria, assess
from addonmgr.gpu.survey import Survey
from addonmgr.gpu.workloads import read_daemon_set, read_pod, role_of
from addonmgr.kube.kubectl import Kubectl
from tests.gpu.objects import (
    OOM_KILLED,
    RUNNING,
    SUCCEEDED,
    node,
    pod_status,
    running_since,
    shipped_plugin,
    waiting,
)

MODE = "addonmanager.kubernetes.io/mode"
NOW = 1_800_000_000
LIMITED = {"limits": {"memory": "32Mi"}}
INSTALLER = {"name": "nvidia-driver-installer", "image": "cos-nvidia-installer:fixed"}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "message": "1 Too many pods"}


def plugin(labels=None, resources=None, **pod_spec):
    manifest = shipped_plugin()
    manifest["metadata"] |= {"uid": "1"} | ({} if labels is None else {"labels": labels})
    manifest["spec"]["template"]["spec"] |= pod_spec
    if resources is not None:
        manifest["spec"]["template"]["spec"]["containers"][0]["resources"] = resources
    return read_daemon_set(manifest)


def pod(daemon_set, *status, **more):
    spec = daemon_set.pod_spec | {"nodeName": "gpu-1"}
    metadata = {"name": "plugin-x", "namespace": "kube-system"}
    return read_pod(
        {"metadata": metadata, "spec": spec, "status": pod_status(spec, *status, **more)}, daemon_set
    )


def report_on(the_node, plugins, pods=(), **criteria):
    survey = Survey([read_node(the_node)], plugins, pods, [], NOW)
    return assess(survey, Criteria(**criteria), Kubectl()).nodes[0]


def findings(*args, **criteria):
    return report_on(*args, **criteria).findings


@pytest.mark.parametrize(
    ("phase", "report", "status", "cause", "words"),
    [
        ("Running", OOM_KILLED, {}, "oom-killed", "the node ran out of memory"),
        ("Running", SUCCEEDED, {}, "stopped", "has stopped"),
        ("Running", waiting("RunContainerError"), {}, "stopped", "RunContainerError"),
        ("Running", running_since(NOW - 3), {}, "starting", "just started"),
        ("Running", RUNNING | {"ready": False}, {}, "starting", "not Ready"),
        (
            "Failed",
            {},
            {"reason": "Evicted", "message": "low on resource: memory"},
            "evicted",
            "set resources",
        ),
        (
            "Failed",
            {},
            {"reason": "Evicted", "message": "low on resource: ephemeral-storage"},
            "evicted",
            "disk",
        ),
        ("Running", waiting("CrashLoopBackOff", exitCode=1), {}, "crash-loop", "--previous"),
        ("Running", {"state": {"terminated": {"exitCode": 2}}}, {}, "crash-loop", "exit status 2"),
        ("Pending", waiting("ErrImagePull"), {}, "image-pull", "k8s-device-plugin:v0.20.0"),
        ("Pending", waiting("ImagePullBackOff"), {}, "image-pull", "mirror"),
        ("Pending", waiting("ContainerCreating"), {}, "pending", "ContainerCreating"),
        ("Pending", {}, {"conditions": [UNSCHEDULABLE]}, "pending", "Too many pods"),
        ("Running", RUNNING, {}, "nothing-advertised", "container runtime"),
    ],
)
def test_a_pods_trouble_has_one_cause(phase, report, status, cause, words):
    (found,) = findings(node(), [plugin()], [pod(plugin(), phase, report, **status)])

    assert found.cause == cause
    assert words in found.message + found.remedy


@pytest.mark.parametrize(
    ("settings", "report", "causes"),
    [
        ({"gpus": 1}, RUNNING, []),
        ({"gpus": 1, "capacity": 2}, RUNNING, ["unhealthy-gpus"]),
        ({"gpus": 0, "capacity": 2}, SUCCEEDED, ["stopped"]),
        ({"gpus": 1}, OOM_KILLED | RUNNING, ["oom-killed"]),
        ({"gpus": 1, "ready": False}, OOM_KILLED, ["node-not-ready"]),
        ({"unschedulable": True}, OOM_KILLED, []),
        ({"labels": {}}, waiting("CrashLoopBackOff", exitCode=1), []),
        ({"labels": {}}, OOM_KILLED, ["oom-killed"]),
        ({"labels": {}, "gpus": 0, "capacity": 2}, RUNNING, ["nothing-advertised"]),
        ({"labels": {"cloud.google.com/gke-gpu-dra-driver": "true"}}, RUNNING, ["no-dra-devices"]),
    ],
)
def test_what_is_worth_saying_depends_on_the_node(settings, report, causes):
    found = findings(node(**settings), [plugin()], [pod(plugin(), "Running", report)])

    assert [finding.cause for finding in found] == causes


@pytest.mark.parametrize(
    ("resource", "reports", "state"),
    [
        ("nvidia.com/gpu", [], "ready"),
        ("nvidia.com/gpu", [running_since(NOW - 10)], "ready"),
        ("nvidia.com/gpu", [running_since(NOW - 9)], "waiting"),
        ("nvidia.com/gpu", [SUCCEEDED], "waiting"),
        ("nvidia.com/mig-1g.10gb", [OOM_KILLED], "waiting"),
        ("nvidia.com/gpu", [OOM_KILLED, RUNNING], "ready"),
        ("amd.com/gpu", [OOM_KILLED], "ready"),
    ],
)
def test_waiting_needs_a_plugin_of_the_gpus_maker_to_be_running(resource, reports, state):
    scene = node(gpus=1, resource=resource), [plugin()], [pod(plugin(), "Running", each) for each in reports]

    assert report_on(*scene, confirmed=True).state == state
    assert report_on(*scene).state == "ready"


@pytest.mark.parametrize(
    ("pod_spec", "words"),
    [
        ({}, "systemReserved"),
        ({"priorityClassName": ""}, "system-node-critical"),
    ],
)
def test_a_kill_without_a_limit_is_not_mended_by_a_request(pod_spec, words):
    (found,) = findings(node(), [plugin(**pod_spec)], [pod(plugin(**pod_spec), "Running", OOM_KILLED)])

    assert words in found.remedy and "set resources" not in found.remedy


def test_a_limit_on_the_whole_pod_is_not_taken_for_a_full_node():
    limited = replace(plugin(), pod_spec=plugin().pod_spec | {"resources": LIMITED})

    (found,) = findings(node(), [limited], [pod(limited, "Running", OOM_KILLED)])

    assert "whole pod" in found.remedy and "node ran out" not in found.message


def test_a_plugin_that_installs_the_driver_first_is_waiting_for_that():
    gke = plugin(initContainers=[INSTALLER])

    (found,) = findings(node(), [gke], [pod(gke, "Pending", waiting("PodInitializing"), init=RUNNING)])

    assert found.cause == "driver-installing"


def test_a_node_that_something_else_serves_is_not_told_to_add_a_label():
    (found,) = findings(node(labels={"cloud.google.com/gke-accelerator": "nvidia-l4"}), [plugin()])

    assert found.message.endswith("gke-accelerator=nvidia-l4 rules it out")


def test_the_daemon_set_nearest_to_landing_is_explained():
    far = plugin(nodeSelector={"a": "1", "b": "2"})

    (found,) = findings(node(), [far, plugin(nodeSelector={"c": "3"})])

    assert found.message.endswith("lacks the label c=3")


@pytest.mark.parametrize(
    ("resources", "flags"),
    [
        ({}, "--requests=memory=256Mi"),
        ({"requests": {"memory": "1Gi"}}, "--requests=memory=2048Mi"),
        ({"limits": {"memory": "200Mi"}}, "--requests=memory=400Mi --limits=memory=400Mi"),
    ],
)
def test_memory_is_doubled_and_no_limit_is_introduced(resources, flags):
    daemon_set = plugin(resources=resources)
    killed, evicted = pod(daemon_set, "Running", OOM_KILLED), pod(daemon_set, "Failed", reason="Evicted")

    (found,) = findings(node(), [daemon_set], [killed if "limits" in resources else evicted])

    assert f"-c nvidia-device-plugin-ctr {flags}\n" in found.remedy


def test_a_limit_that_only_the_pod_has_is_raised():
    limited = pod(plugin(resources={"limits": {"memory": "300Mi"}}), "Running", OOM_KILLED)

    (found,) = findings(node(), [plugin()], [replace(limited, daemon_set=plugin())])

    assert "--limits=memory=600Mi" in found.remedy


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ({MODE: "EnsureExists"}, "will stick"),
        ({MODE: "reconcile"}, "will be reverted"),
        ({"kubernetes.io/cluster-service": "true"}, "/spec/template/spec/containers/0/resources"),
        ({MODE: "Reconcil"}, "'Reconcil' is not a mode"),
        ({}, "whatever installed it"),
    ],
)
def test_it_says_whether_a_raise_lasts(labels, words):
    limited = plugin(labels, LIMITED)

    (found,) = findings(node(), [limited], [pod(limited, "Running", OOM_KILLED)])

    assert words in found.remedy


@pytest.mark.parametrize(
    ("name", "image", "plugin_for", "installs_driver"),
    [
        ("nvidia-device-plugin-daemonset", "mirror.example/plugin:1", "nvidia", False),
        ("gpus", "nvcr.io/nvidia/k8s-device-plugin:v0.20.0", "nvidia", False),
        ("nvidia-gpu-device-plugin-small-cos", "gke.gcr.io/plugin", "nvidia", False),
        ("amdgpu-device-plugin-daemonset", "rocm/k8s-device-plugin", "amd", False),
        ("gpu-feature-discovery", "nvcr.io/nvidia/k8s-device-plugin:v0.20.0", "", False),
        ("nvidia-device-plugin-mps-control-daemon", "nvcr.io/nvidia/k8s-device-plugin:v0.20.0", "", False),
        ("aws-efa-k8s-device-plugin", "eks/aws-efa-k8s-device-plugin", "", False),
        ("sriov-device-plugin", "nvcr.io/nvidia/mellanox/sriov-network-device-plugin", "", False),
        ("nvidia-driver-installer", "pause", "", True),
        ("drivers", "nvcr.io/nvidia/driver:550", "", True),
        ("csi-driver-installer", "csi", "", False),
        ("nvidia-dra-driver-gpu-kubelet-plugin", "nvcr.io/nvidia/k8s-dra-driver-gpu", "", False),
    ],
)
def test_plugins_and_installers_are_told_from_their_neighbours(name, image, plugin_for, installs_driver):
    role = role_of(name, {"containers": [{"name": "main", "image": image}]})

    assert (role.plugin_for, role.installs_driver) == (plugin_for, installs_driver)


def test_a_command_quotes_the_users_words():
    command = Kubectl("/my configs/k", "$(prod)")("get", "nodes")

    assert command == "kubectl '--kubeconfig=/my configs/k' '--context=$(prod)' get nodes"
