"""`addonmgr gpu --smoke`, with the test as scheduler and kubelet."""

import json
import os
import signal

import pytest

from tests.gpu.fixtures import fleet, own_cluster
from tests.gpu.fleet import Fleet
from tests.gpu.objects import SUCCEEDED, waiting
from tests.support.cluster import eventually, never

__all__ = ["fleet", "own_cluster"]


def smoke_pod(fleet):
    (pod,) = eventually(lambda: fleet.cluster.list("Pod"))
    return pod


def finish(fleet, process):
    """Its output, once it has ended with no pod left."""
    stdout, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert fleet.cluster.list("Pod") == []
    return stdout


def test_it_passes_when_both_containers_exit_0(fleet):
    fleet.join("gpu-1", gpus=8)
    process = fleet.start("--smoke")
    pod = smoke_pod(fleet)

    fleet.run_pod(pod, "gpu-1", "Succeeded", SUCCEEDED)

    assert "Smoke test passed: 2 containers" in finish(fleet, process)
    assert process.returncode == 0
    assert pod["spec"]["containers"][0]["image"] == "nvcr.io/nvidia/k8s/cuda-sample:vectoradd-cuda12.5.0"


def test_one_failing_container_fails_it_with_its_last_words(fleet):
    fleet.join("gpu-1", gpus=2)
    process = fleet.start("--smoke", "-o", "json")
    failed = {"state": {"terminated": {"exitCode": 35, "message": "driver version is insufficient"}}}

    fleet.run_pod(smoke_pod(fleet), "gpu-1", "Failed", SUCCEEDED, failed)

    message = "container gpu-1 exited with status 35 on gpu-1: driver version is insufficient"
    assert json.loads(finish(fleet, process))["smoke"] == {"passed": False, "message": message}
    assert process.returncode == 1


def test_a_pod_that_stays_pending_gives_the_schedulers_reason(fleet):
    fleet.join("gpu-1", gpus=2)
    environment = os.environ | {"TEST_MAX_GPU_COUNT": "1"}
    process = fleet.start(
        "--smoke", "--timeout=5", "--image=mine", "--namespace=kube-system", env=environment
    )
    pod = smoke_pod(fleet)

    reason = "0/1 nodes are available: 1 Insufficient nvidia.com/gpu."
    fleet.set_status(pod, {"conditions": [{"type": "PodScheduled", "status": "False", "message": reason}]})

    assert f"the pod is Pending: {reason}" in finish(fleet, process)
    assert process.returncode == 1
    assert pod["metadata"]["namespace"] == "kube-system"
    assert [container["image"] for container in pod["spec"]["containers"]] == ["mine"]


def test_an_image_that_can_never_start_fails_it_at_once(fleet):
    fleet.join("gpu-1", gpus=1)
    process = fleet.start("--smoke", "--image=Mine")

    fleet.run_pod(smoke_pod(fleet), "gpu-1", "Pending", waiting("InvalidImageName"))

    assert "the image Mine cannot start on gpu-1: InvalidImageName" in finish(fleet, process)
    assert process.returncode == 1


def test_it_runs_under_the_runtime_class_that_it_is_given(fleet):
    fleet.join("gpu-1", gpus=1)
    assert "--runtime-class" in finish(fleet, fleet.start("--smoke", "--runtime-class=absent"))
    fleet.cluster.create(
        {
            "apiVersion": "node.k8s.io/v1",
            "kind": "RuntimeClass",
            "metadata": {"name": "gpu"},
            "handler": "gpu",
        }
    )
    process = fleet.start("--smoke", "--runtime-class=gpu")
    pod = smoke_pod(fleet)

    fleet.run_pod(pod, "gpu-1", "Succeeded", SUCCEEDED)

    assert "Smoke test passed" in finish(fleet, process)
    assert pod["spec"]["runtimeClassName"] == "gpu"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_removes_the_running_pod(fleet, number):
    fleet.join("gpu-1", gpus=1)
    process = fleet.start("--smoke", preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    fleet.run_pod(smoke_pod(fleet), "gpu-1", "Running")

    process.send_signal(number)
    process.send_signal(number)

    assert "interrupted" in finish(fleet, process)
    assert process.returncode == 128 + number


def test_a_closed_pipe_removes_the_pod(fleet):
    fleet.join("gpu-1", gpus=1)
    with fleet.start("--smoke") as process:
        assert "Pending" in process.stderr.readline()
        process.stderr.close()

        fleet.run_pod(smoke_pod(fleet), "gpu-1", "Running")

        assert process.wait() != 0
    assert fleet.cluster.list("Pod") == []


def test_a_pod_that_someone_deletes_fails_it(fleet):
    fleet.join("gpu-1", gpus=1)
    process = fleet.start("--smoke")

    fleet.cluster.delete("Pod", smoke_pod(fleet)["metadata"]["name"], "default")

    assert "deleted before it finished" in finish(fleet, process)
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("gpus", "arguments", "words"),
    [(None, [], "no ready node has"), (1, ["--namespace", "absent"], "check --namespace")],
)
def test_it_fails_at_once_when_it_cannot_run(fleet, gpus, arguments, words):
    fleet.join("node-1", {}, gpus)
    process = fleet.start("--smoke", *arguments)

    assert words in finish(fleet, process)
    assert process.returncode == 1


def test_a_pod_that_cannot_be_removed_is_left_with_a_command_that_does(fresh_cluster):
    fleet = Fleet(fresh_cluster)
    fleet.join("gpu-1", gpus=1)
    process = fleet.start("--smoke")
    assert "Pending" in process.stderr.readline()

    fresh_cluster.sandbox.stop_apiserver()
    process.terminate()
    stdout, _ = process.communicate()
    fresh_cluster.sandbox.start_apiserver()

    assert "may be left behind" in stdout
    fleet.paste(stdout)
    assert fresh_cluster.list("Pod") == []


def pods_by_node(fleet, number):
    def found():
        pods = {_meant_for(pod): pod for pod in fleet.cluster.list("Pod")}
        return len(pods) == number and pods

    return eventually(found)


def _meant_for(pod):
    (required,) = pod["spec"]["affinity"]["nodeAffinity"].values()
    return required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]


def test_each_node_has_a_row_a_few_are_tested_at_a_time_and_one_failure_fails_it(fleet):
    for name, gpus in (("a", 8), ("b", 1), ("c", 2), ("full", 2)):
        fleet.join(name, gpus=gpus)
    fleet.join("cordoned", gpus=2, unschedulable=True)
    fleet.join("amd", {}, 8, resource="amd.com/cpx_nps4")
    fleet.join("sick", {}, 0, capacity=2)
    fleet.join("cpu", {})
    process = fleet.start("--smoke", "--each-node", "--parallel=3", "-o", "json")
    pods = pods_by_node(fleet, 3)
    never(lambda: len(fleet.cluster.list("Pod")) > 3, 1)
    assert {name: len(pod["spec"]["containers"]) for name, pod in pods.items()} == {"a": 2, "b": 1, "c": 2}

    fleet.run_pod(pods["a"], "a", "Succeeded", SUCCEEDED)
    fleet.run_pod(pods["b"], "b", "Failed", {"state": {"terminated": {"exitCode": 35, "message": "old"}}})
    fleet.run_pod(pods["c"], "c", "Succeeded", SUCCEEDED)
    full = eventually(lambda: [pod for pod in fleet.cluster.list("Pod") if _meant_for(pod) == "full"])[0]
    refusal = {"reason": "Unschedulable", "message": "1 Insufficient nvidia.com/gpu"}
    fleet.set_status(full, {"conditions": [{"type": "PodScheduled", "status": "False", **refusal}]})

    found = json.loads(finish(fleet, process))
    assert [tuple(row.values()) for row in found["smoke"]["nodes"]] == [
        ("b", "failed", "container gpu-0 exited with status 35 on b: old"),
        ("full", "failed", "the pod cannot be scheduled there: 1 Insufficient nvidia.com/gpu"),
        ("sick", "failed", "it has no usable GPU (no-daemonset)"),
        ("amd", "skipped", "other makers' GPUs need --image"),
        ("cordoned", "skipped", "it is cordoned"),
        ("a", "passed", "2 containers, each with one GPU, exited 0 on a"),
        ("c", "passed", "2 containers, each with one GPU, exited 0 on c"),
    ]
    assert (found["failures"], found["ok"], process.returncode) == ([], False, 1)


def test_each_node_passes_only_if_some_node_was_tested(fleet):
    fleet.join("cordoned", gpus=2, unschedulable=True)
    assert fleet.run("--smoke", "--each-node").returncode == 1
    fleet.join("a", gpus=1)
    process = fleet.start("--smoke", "--each-node")

    fleet.run_pod(smoke_pod(fleet), "a", "Succeeded", SUCCEEDED)

    assert finish(fleet, process).splitlines()[-4:] == [
        "NODE      RESULT   DETAIL",
        "cordoned  skipped  it is cordoned",
        "a         passed   1 container, each with one GPU, exited 0 on a",
        "Smoke test passed: 1 node skipped, 1 node passed",
    ]
    assert process.returncode == 0


@pytest.mark.parametrize("way_out", ["signal", "closed pipe"])
def test_each_node_removes_every_pod_and_makes_no_more_on_the_way_out(fleet, way_out):
    for index in range(6):
        fleet.join(f"gpu-{index}", gpus=1)
    mark = fleet.cluster.mark()
    with fleet.start("--smoke", "--each-node") as process:
        pods = pods_by_node(fleet, 4)
        if way_out == "signal":
            process.terminate()
            assert "Smoke test failed: interrupted" in process.stdout.read()
            assert [event["verb"] for event in fleet.cluster.requests(mark)].count("create") == 4
        else:
            process.stderr.close()
            fleet.run_pod(pods["gpu-0"], "gpu-0", "Running")

        assert process.wait() != 0
    assert fleet.cluster.list("Pod") == []
