"""The Deployment controller and the kubelet, as far as a rollout shows them. An image's name is its fate."""

from datetime import UTC, datetime
from functools import partial

from tests.simulation.server import copy
from tests.support.objects import container_of, obj
from tests.support.workloads import pod_status, waiting

ROLLOUT_TAKES = 1.0
POD_TAKES = 20.0
"""Each pod of the image `slow` crashes for this long, and then comes up."""
DEADLINE = 100.0
_REVISION = "deployment.kubernetes.io/revision"
_TROUBLE = {
    "crash": waiting("CrashLoopBackOff", {"exitCode": 1, "reason": "Error"}),
    "pull": waiting("ImagePullBackOff"),
    "oom": waiting("CrashLoopBackOff", {"exitCode": 137, "reason": "OOMKilled"}),
    "unready": pod_status({"running": {}}),
}


def is_rolled_out(deployment):
    status, replicas = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = {status.get(key) for key in ("replicas", "updatedReplicas", "readyReplicas")}
    return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == {replicas}


def _dated(value, stamp):
    if isinstance(value, dict):
        return {key: stamp if key.endswith("Time") else _dated(each, stamp) for key, each in value.items()}
    return [_dated(each, stamp) for each in value] if isinstance(value, list) else value


class Deployments:
    """One new pod at a time, and an old one goes only when that is ready."""

    def __init__(self, server, process, clock):
        self._server, self._process, self._clock = server, process, clock
        self._broken = set()
        self._pods = {}
        """By Deployment, the image of each pod and when it was made."""
        self._progressed = {}
        server.observers.append(self._observe)

    def set_broken(self, image, is_broken=True):
        """Its pods crash, whatever its name."""
        self._broken = self._broken | {image} if is_broken else self._broken - {image}
        for name in list(self._pods):
            self._reconcile(name)

    def _observe(self, _who, plural, old, new):
        if plural == "deployments" and (old and old["spec"]) != (new and new["spec"]):
            name = (old or new)["metadata"]["name"]
            self._progressed[name] = self._clock()
            self._process.after(ROLLOUT_TAKES, partial(self._reconcile, name))

    def _trouble(self, image, made):
        is_starting = image.startswith("slow") and self._clock() < made + POD_TAKES - 0.1
        return _TROUBLE.get("crash" if is_starting or image in self._broken else image.partition(":")[0])

    def _reconcile(self, name):
        deployment = self._server.objects["deployments"].get(("default", name))
        if not deployment:
            self._pods.pop(name, None)
            self._put_all("pods", name, [])
            return
        image, replicas = container_of(deployment)["image"], deployment["spec"]["replicas"]
        pods = self._pods.get(name, [])
        new, old = [pod for pod in pods if pod[0] == image], [pod for pod in pods if pod[0] != image]
        while len(new) < replicas and not any(self._trouble(*pod) for pod in new):
            new.append((image, self._clock()))
            self._progressed[name] = self._clock()
            for delay in (POD_TAKES, DEADLINE + 1):
                self._process.after(delay, partial(self._reconcile, name))
        ready = sum(not self._trouble(*pod) for pod in new)
        old = sorted(old, key=lambda pod: bool(self._trouble(*pod)))[: replicas - ready]
        self._pods[name] = pods = new + old
        self._put_all("replicasets", name, [self._replica_set(deployment, e) for e in sorted(dict(pods))])
        self._put_all("pods", name, [self._pod(name, number, *pod) for number, pod in enumerate(pods)])
        is_done = not old and len(new) == replicas
        is_late = not is_done and self._clock() > self._progressed[name] + DEADLINE
        reason = "NewReplicaSetAvailable" if is_done else "ReplicaSetUpdated"
        reason = "ProgressDeadlineExceeded" if is_late else reason
        ready += sum(not self._trouble(*pod) for pod in old)
        updated = copy(deployment)
        updated["metadata"].setdefault("annotations", {})[_REVISION] = image
        updated["status"] = {
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": len(pods),
            "updatedReplicas": len(new),
            "readyReplicas": ready,
            "availableReplicas": ready,
            "conditions": [{"type": "Progressing", "status": str(not is_late), "reason": reason}],
        }
        if updated != deployment:
            self._server.store(None, "deployments", deployment, updated)

    def _owned(self, kind, name, app, owner, **more):
        made = obj("v1", kind, name, namespace="default", labels={"app": app}, **more)
        made["metadata"] |= {"uid": name, "ownerReferences": [{"uid": owner, "controller": True}]}
        return made

    def _replica_set(self, deployment, image):
        name, uid = deployment["metadata"]["name"], deployment["metadata"]["uid"]
        return self._owned("ReplicaSet", f"{name}-{image}", name, uid, annotations={_REVISION: image})

    def _pod(self, app, number, image, made):
        status = self._trouble(image, made) or pod_status({"running": {}}, ready=True)
        stamp = datetime.fromtimestamp(int(made), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        spec, owner = {"containers": [{"name": "main", "image": image}]}, f"{app}-{image}"
        pod = self._owned("Pod", f"{owner}-{number}", app, owner, spec=spec, status=_dated(status, stamp))
        pod["metadata"]["creationTimestamp"] = stamp
        return pod

    def _put_all(self, plural, app, objects):
        for old in self._server.list(plural, "", {"labelSelector": f"app={app}"}):
            self._server.store(None, plural, old, None)
        for each in objects:
            self._server.store(None, plural, None, each)
