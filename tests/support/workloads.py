"""No kubelet runs in a sandbox, so tests play its part for pods, and the controllers do the rest."""

from datetime import UTC, datetime, timedelta

from tests.support.cluster import eventually
from tests.support.objects import obj, pod_template


def ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def stateful_set(name="db", image="app:1", spec=None, **more):
    base = {"selector": {"matchLabels": {"app": name}}, "template": pod_template(name, image)}
    return obj("apps/v1", "StatefulSet", name, spec=base | {"serviceName": name} | (spec or {}), **more)


def pod_status(state, last=None, *, since=0, restarts=0, ready=False):
    container = {
        "name": "main",
        "image": "",
        "imageID": "",
        "ready": ready,
        "restartCount": restarts,
        "state": state,
        "lastState": {"terminated": last} if last else {},
    }
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": ago(since)}
    return {
        "phase": "Running",
        "startTime": ago(since),
        "conditions": [condition],
        "containerStatuses": [container],
    }


def running(since=60, last=None):
    return pod_status({"running": {"startedAt": ago(since)}}, last, since=since, ready=True)


def waiting(reason, last=None, message="", **more):
    return pod_status({"waiting": {"reason": reason, "message": message}}, last, **more)


def ended(code, reason="Error"):
    return {"exitCode": code, "reason": reason, "startedAt": ago(3), "finishedAt": ago(2)}


def unschedulable(message, since=0):
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {"phase": "Pending", "conditions": [condition | {"lastTransitionTime": ago(since)}]}


def set_pod(site, app, status, image=None):
    """Gives the workload's pod this status once it exists, and returns its name."""

    def pods():
        found = site.cluster.list("Pod", site.namespace, labelSelector=f"app={app}")
        return [each for each in found if image in (None, each["spec"]["containers"][0]["image"])]

    name = eventually(pods)[0]["metadata"]["name"]
    site.edit("Pod", name, {"status": status}, manager="kubelet", subresource="status")
    return name
