"""Nodes and kubelets' reports, as the API holds them."""

from datetime import UTC, datetime
from pathlib import Path

import yaml

SHIPPED = Path(__file__).parents[2] / "addons/nvidia-device-plugin/daemonset.yaml"
PLUGIN = "nvidia-device-plugin-daemonset"
HAS_GPU = {"nvidia.com/gpu.present": "true"}

RUNNING = {"ready": True, "state": {"running": {}}}
SUCCEEDED = {"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}


def running_since(seconds):
    started = datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return {"ready": True, "state": {"running": {"startedAt": started}}}


def waiting(reason, /, **last_run):
    return {"state": {"waiting": {"reason": reason}}} | (
        {"lastState": {"terminated": last_run}} if last_run else {}
    )


OOM_KILLED = waiting("CrashLoopBackOff", exitCode=137, reason="OOMKilled")


def shipped_plugin():
    return yaml.safe_load(SHIPPED.read_text())


def node(
    name="gpu-1", labels=HAS_GPU, gpus=None, *, resource="nvidia.com/gpu", ready=True, capacity=None, **spec
):
    def amounts(count):
        return {"cpu": "8"} | ({} if count is None else {resource: str(count)})

    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/os": "linux", **labels}},
        "spec": spec,
        "status": {
            "capacity": amounts(capacity or gpus),
            "allocatable": amounts(gpus),
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }


def pod_status(spec, phase, *reports, init=None, **status):
    """One report for each container; the last stands for any further ones."""

    def statuses(containers, given):
        return [
            {"name": c["name"], "image": c["image"], "imageID": "", "ready": False, "restartCount": 0}
            | given[min(index, len(given) - 1)]
            for index, c in enumerate(containers if given else ())
        ]

    return {
        "phase": phase,
        "containerStatuses": statuses(spec["containers"], reports),
        "initContainerStatuses": statuses(spec.get("initContainers", ()), [init] if init else []),
        **status,
    }
