"""Whether an object does its job yet, by the rules of kstatus."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from addonmgr.core.model import CLAIM, CRD, JOB, POD, GroupKind, Json
from addonmgr.core.text import count


class Condition(StrEnum):
    HEALTHY = "healthy"
    PROGRESSING = "progressing"
    FAILED = "failed"


class Health(NamedTuple):
    condition: Condition
    message: str = ""
    """For a healthy object, a note."""
    lacks_pods: bool = False
    """Its controller may have tried in vain to create a pod."""


HEALTHY = Health(Condition.HEALTHY)

_COUNTS_OF_PODS = ("replicas", "currentNumberScheduled")
"""The fields of a status that count the pods that exist, in whatever state."""
_NO_STATUS_GROUPS = {
    f"{name}.k8s.io"
    for name in ("rbac.authorization", "scheduling", "node", "coordination", "networking", "discovery")
}
_NO_STATUS_KINDS = {
    *(("", kind) for kind in ("ConfigMap", "Secret", "ServiceAccount", "LimitRange", "ResourceQuota")),
    *(("", kind) for kind in ("Namespace", "Service", "Endpoints")),
    *(("storage.k8s.io", kind) for kind in ("StorageClass", "CSIDriver")),
    *(("admissionregistration.k8s.io", f"{verb}WebhookConfiguration") for verb in ("Mutating", "Validating")),
    ("autoscaling", "HorizontalPodAutoscaler"),
    ("batch", "CronJob"),
}


def has_status(kind: GroupKind) -> bool:
    """One whose status says nothing of health is healthy once it exists, which saves reading it."""
    return kind[0] not in _NO_STATUS_GROUPS and kind not in _NO_STATUS_KINDS


def health(kind: GroupKind, obj: Json) -> Health:
    status = obj.get("status")
    status = status if isinstance(status, dict) else {}
    generation = obj["metadata"].get("generation")
    if "deletionTimestamp" in obj["metadata"]:
        return _progressing("it is being deleted")
    # A controller that has never seen the object has written no observedGeneration at all.
    observed = status.get("observedGeneration", 0 if kind in _OBSERVED else generation)
    if generation and (str(observed) != str(generation) or _has_old_verdict(kind, status, generation)):
        return _progressing(f"its controller has not seen generation {generation} yet")
    if reconciling := _condition(status, "Reconciling", "True"):
        return _progressing(_words(reconciling))
    if stalled := _condition(status, "Stalled", "True"):
        return Health(Condition.FAILED, _words(stalled))
    return _BY_KIND.get(kind, _ready_condition)(obj.get("spec") or {}, status)


def _has_old_verdict(kind: GroupKind, status: Json, generation: int) -> bool:
    """Many controllers put the generation in each condition, and not in the status."""
    verdicts = _condition(status, "Ready", "True", "False", "Unknown"), _condition(status, "Stalled", "True")
    seen = (each.get("observedGeneration") for each in verdicts if each and kind not in _BY_KIND)
    return any(each and str(each) != str(generation) for each in seen)


def _progressing(message: str, *, lacks_pods: bool = False) -> Health:
    return Health(Condition.PROGRESSING, message, lacks_pods)


def _condition(status: Json, name: str, *values: str) -> Json | None:
    conditions = status.get("conditions")
    for condition in conditions if isinstance(conditions, list) else ():
        if (
            isinstance(condition, dict)
            and condition.get("type") == name
            and condition.get("status") in values
        ):
            return condition
    return None


def _words(condition: Json) -> str:
    details = (str(condition[key]) for key in ("reason", "message") if condition.get(key))
    return ": ".join((f"{condition['type']} is {condition['status']}", *details))


def _short_of(wanted: int, status: Json, **counts: str) -> Health | None:
    for field, adjective in counts.items():
        if status.get(field, 0) < wanted:
            return _progressing(
                f"{status.get(field, 0)} of {wanted} pods are {adjective}",
                lacks_pods=field in _COUNTS_OF_PODS,
            )
    return None


def _refusal(status: Json) -> str:
    failure = _condition(status, "ReplicaFailure", "True")
    return f"its pods are refused by admission: {_words(failure)}" if failure else ""


def _replicas(spec: Json, status: Json, **counts: str) -> Health | None:
    wanted = spec.get("replicas", 1)
    if refusal := _refusal(status):
        return _progressing(refusal)
    if short := _short_of(wanted, status, replicas="created", **counts):
        return short
    extra = status.get("replicas", 0) - wanted
    if extra <= 0:
        return None
    return _progressing(f"{count(extra, 'old pod')} {'has' if extra == 1 else 'have'} yet to stop")


def _deployment(spec: Json, status: Json) -> Health:
    stuck = _condition(status, "Progressing", "False")
    if stuck and stuck.get("reason") == "ProgressDeadlineExceeded":
        return Health(Condition.FAILED, "; ".join(filter(None, (_words(stuck), _refusal(status)))))
    if short := _replicas(
        spec, status, updatedReplicas="updated", availableReplicas="available", readyReplicas="ready"
    ):
        return short
    rolling = _condition(status, "Progressing", "True", "Unknown")
    if rolling and rolling.get("reason") != "NewReplicaSetAvailable":
        return _progressing(_words(rolling))
    unavailable = _condition(status, "Available", "False")
    return _progressing(_words(unavailable)) if unavailable else HEALTHY


def _stateful_set(spec: Json, status: Json) -> Health:
    strategy = spec.get("updateStrategy", {})
    if _is_on_delete(spec):
        short = _replicas(spec, status, readyReplicas="ready")
        return short or _on_delete(spec.get("replicas", 1), status.get("updatedReplicas", 0))
    due = spec.get("replicas", 1) - strategy.get("rollingUpdate", {}).get("partition", 0)
    available = {"availableReplicas": "available"} if spec.get("minReadySeconds") else {}
    short = _replicas(spec, status, readyReplicas="ready", **available)
    return short or _short_of(due, status, updatedReplicas="updated") or HEALTHY


def _daemon_set(spec: Json, status: Json) -> Health:
    wanted, is_rolled = status.get("desiredNumberScheduled", 0), not _is_on_delete(spec)
    short = _short_of(
        wanted,
        status,
        currentNumberScheduled="scheduled",
        **{"updatedNumberScheduled": "updated"} if is_rolled else {},
        numberAvailable="available",
        numberReady="ready",
    )
    return short or _on_delete(wanted, status.get("updatedNumberScheduled", 0))


def _is_on_delete(spec: Json) -> bool:
    return bool(spec.get("updateStrategy", {}).get("type") == "OnDelete")


def _on_delete(wanted: int, updated: int) -> Health:
    note = f"{wanted - updated} of {wanted} pods are old, and with OnDelete stay so until you delete them"
    return Health(Condition.HEALTHY, note) if updated < wanted else HEALTHY


def _replica_set(spec: Json, status: Json) -> Health:
    return _replicas(spec, status, availableReplicas="available", readyReplicas="ready") or HEALTHY


def _job(_spec: Json, status: Json) -> Health:
    """kstatus is content with a Job that has started. What depends on a Job needs it finished."""
    if failed := _condition(status, "Failed", "True"):
        return Health(Condition.FAILED, _words(failed))
    return (
        HEALTHY
        if _condition(status, "Complete", "True")
        else _progressing("it has not completed", lacks_pods=True)
    )


def _pod(_spec: Json, status: Json) -> Health:
    phase = status.get("phase", "Pending")
    if phase == "Succeeded" or _condition(status, "Ready", "True"):
        return HEALTHY
    waits = [
        each.get("state", {}).get("waiting", {}).get("reason") for each in status.get("containerStatuses", ())
    ]
    if phase == "Failed" or "CrashLoopBackOff" in waits:
        return Health(Condition.FAILED, "it has failed" if phase == "Failed" else "it is crash-looping")
    return _progressing(f"it is {next(filter(None, waits), phase)} and not ready")


def _claim(_spec: Json, status: Json) -> Health:
    phase = status.get("phase", "Pending")
    return HEALTHY if phase == "Bound" else _progressing(f"it is {phase}, not Bound")


def unused_claims_class(kind: GroupKind, obj: Json) -> str:
    """For a claim that is Pending, and for which no pod has been given a node."""
    is_pending = kind == CLAIM and obj.get("status", {}).get("phase") == "Pending"
    is_used = "volume.kubernetes.io/selected-node" in obj["metadata"].get("annotations", {})
    return str(obj["spec"].get("storageClassName") or "") if is_pending and not is_used else ""


def _definition(_spec: Json, status: Json) -> Health:
    if clash := _condition(status, "NamesAccepted", "False"):
        return Health(Condition.FAILED, _words(clash))
    return HEALTHY if _condition(status, "Established", "True") else _progressing("it is not established yet")


def _api_service(_spec: Json, status: Json) -> Health:
    if _condition(status, "Available", "True"):
        return HEALTHY
    unavailable = _condition(status, "Available", "False", "Unknown")
    return _progressing(_words(unavailable) if unavailable else "it is not available yet")


def _ready_condition(_spec: Json, status: Json) -> Health:
    unready = _condition(status, "Ready", "False", "Unknown")
    return _progressing(_words(unready)) if unready else HEALTHY


_OBSERVED: dict[GroupKind, Callable[[Json, Json], Health]] = {
    ("apps", "Deployment"): _deployment,
    ("apps", "StatefulSet"): _stateful_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "ReplicaSet"): _replica_set,
    ("", "ReplicationController"): _replica_set,
}
_BY_KIND = _OBSERVED | {
    JOB: _job,
    CRD: _definition,
    POD: _pod,
    CLAIM: _claim,
    ("apiregistration.k8s.io", "APIService"): _api_service,
}
