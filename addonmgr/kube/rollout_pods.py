"""Which pods of a workload have its present template, and how each stands."""

from collections.abc import Callable

from addonmgr.core.addon import pod_reasons
from addonmgr.core.addon.failure import PodState
from addonmgr.core.model import Json, Ref
from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import PODS, Resource

STATEFUL_SET = ("apps", "StatefulSet")
_HASH = "controller-revision-hash"
_REVISION = "deployment.kubernetes.io/revision"


def _path(ref: Ref, kind: str, name: str = "") -> str:
    return Resource("apps", "v1", kind, f"{kind.lower()}s").path(ref.namespace, name)


def pods_of(client: Client, ref: Ref) -> list[PodState] | None:
    """None without the right to read them."""
    try:
        workload = client.get(_path(ref, ref.kind, ref.name))
        query = _selecting(workload)
        owners = _owners(client, ref, workload, query)
        pods = client.items(PODS.path(ref.namespace), query)
        own = ((pod, owners[uid]) for pod in pods if (uid := _controller(pod)) in owners and _is_alive(pod))
        return [
            _state(pod, is_current and _is_new(pod, workload), client.server_time())
            for pod, is_current in own
        ]
    except Refused as refusal:
        if refusal.status not in (403, 404):
            raise
        return None if refusal.status == 403 else []


def _stuck_pods(client: Client, stateful_set: Json) -> list[Json]:
    """The unready ones of an earlier template. An ordered StatefulSet waits for them, and replaces none."""
    spec, status, metadata = (stateful_set[key] for key in ("spec", "status", "metadata"))
    strategy, latest = spec["updateStrategy"], status.get("updateRevision")
    is_rolled = strategy["type"] == "RollingUpdate" and not strategy.get("rollingUpdate", {}).get("partition")
    if not is_rolled or spec["podManagementPolicy"] != "OrderedReady":
        return []

    def is_outdated(revision: str | None) -> bool:
        if status.get("observedGeneration") == metadata["generation"]:
            return bool(revision != latest)
        # The status is still that of the upgrade.
        return bool(revision == latest != status.get("currentRevision"))

    return [
        pod
        for pod in client.items(PODS.path(metadata["namespace"]), _selecting(stateful_set))
        if _controller(pod) == metadata["uid"] and _is_alive(pod) and not pod_reasons.is_ready(pod)
        if is_outdated(pod["metadata"]["labels"].get(_HASH))
    ]


def delete_stuck_pods(client: Client, stateful_set: Json, check: Callable[[], None]) -> list[str]:
    """Returns their names. `check` may stop each delete by raising."""
    deleted = []
    for metadata in (pod["metadata"] for pod in _stuck_pods(client, stateful_set)):
        check()
        try:
            client.delete(PODS.path(metadata["namespace"], metadata["name"]), metadata["uid"])
            deleted.append(metadata["name"])
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
    return deleted


def _selecting(workload: Json) -> dict[str, str]:
    labels = workload["spec"]["selector"].get("matchLabels", {})
    return {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items()), "limit": "200"}


def _owners(client: Client, ref: Ref, workload: Json, query: dict[str, str]) -> dict[str, bool]:
    """By UID, whether each may have new pods."""
    metadata = workload["metadata"]
    if ref.kind != "Deployment":
        return {metadata["uid"]: True}
    return {
        each["metadata"]["uid"]: _annotation(each, _REVISION) == _annotation(workload, _REVISION)
        for each in client.items(_path(ref, "ReplicaSet"), query, accept=METADATA_LIST)
        if _controller(each) == metadata["uid"]
    }


def _is_new(pod: Json, workload: Json) -> bool:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    kind: str = workload["kind"]
    if kind == "DaemonSet":
        generation = _annotation(workload, "deprecated.daemonset.template.generation")
        return bool(labels.get("pod-template-generation") == generation)
    return kind == "Deployment" or labels.get(_HASH) == workload["status"].get("updateRevision")


def _annotation(obj: Json, key: str) -> str:
    return str(obj["metadata"].get("annotations", {}).get(key, ""))


def _controller(obj: Json) -> str:
    return next(
        (each["uid"] for each in obj["metadata"].get("ownerReferences", ()) if each.get("controller")), ""
    )


def _is_alive(pod: Json) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") not in (
        "Succeeded",
        "Failed",
    )


def _state(pod: Json, is_new: bool, now: float) -> PodState:
    trouble = pod_reasons.trouble_of(pod, now)
    return PodState(is_new, pod_reasons.is_ready(pod), trouble.reason if trouble else "")
