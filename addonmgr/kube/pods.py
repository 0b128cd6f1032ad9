"""Reads the pods of several workloads with few requests. This runs on a worker thread."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from addonmgr.core.addon import pod_reasons
from addonmgr.core.addon.pod_reasons import Trouble
from addonmgr.core.lookup import mapping_at
from addonmgr.core.model import JOB, Json, Ref
from addonmgr.core.object.catalog import Desired
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import EVENTS, PODS
from addonmgr.kube.restarts import is_from_before

POD = ("", "Pod")
WORKLOADS = {JOB, POD, *(("apps", kind) for kind in ("Deployment", "DaemonSet", "StatefulSet", "ReplicaSet"))}
_NAMING_LABELS = ("app.kubernetes.io/name", "k8s-app", "app", "name")
_PER_REQUEST = 100
_REFUSED_IN_EVENTS = ("DaemonSet", "StatefulSet", "Job")
"""The other kinds say in their status that their pods are refused."""


class Workload(NamedTuple):
    ref: Ref
    labels: Mapping[str, str]
    """All its pods have these."""
    uid: str = ""
    lacks_pods: bool = False
    says_ready: bool = False


def labels_of(ref: Ref, want: Desired | None) -> dict[str, str]:
    if ref.group_kind == JOB:
        return {"job-name": ref.name}
    path = ("metadata", "labels") if ref.group_kind == POD else ("spec", "selector", "matchLabels")
    labels = mapping_at(want and want.manifest.body(), *path)
    return {key: str(value) for key, value in labels.items()}


def batches(workloads: Iterable[Workload]) -> list[list[Workload]]:
    """Those that one selector can cover, as in `app in (a, b)`."""
    groups: defaultdict[tuple[str, str], list[Workload]] = defaultdict(list)
    for each in workloads:
        groups[each.ref.namespace, _naming_label(each)].append(each)
    return [
        group[start : start + _PER_REQUEST]
        for group in groups.values()
        for start in range(0, len(group), _PER_REQUEST)
    ]


def _naming_label(workload: Workload) -> str:
    labels = sorted(key for key, value in workload.labels.items() if value)
    return next((key for key in (*_NAMING_LABELS, *labels) if key in labels), "")


def troubles(
    client: Client,
    batches: Collection[list[Workload]],
    restarts: Mapping[str, float],
    parallel: Callable[..., None],
) -> dict[Ref, Trouble | KubeError]:
    """A workload whose pods or Events could not be read gets the error."""
    found: dict[Ref, Trouble] = {}
    errors: dict[Ref, KubeError] = {}
    short: defaultdict[str, list[Workload]] = defaultdict(list)

    def read_pods(batch: list[Workload]) -> None:
        running = _read_pods(client, batch, restarts, found)
        for each in batch:
            may_be_refused = each.lacks_pods and each.ref.kind in _REFUSED_IN_EVENTS
            if may_be_refused and not (each.ref in found or (each.ref.kind == "Job" and each.ref in running)):
                short[each.ref.namespace].append(each)

    def read_events(workloads: list[Workload]) -> None:
        found.update(_refusals(client, workloads))

    def attempt(read: Callable[[list[Workload]], None], workloads: list[Workload]) -> None:
        try:
            read(workloads)
        except KubeError as error:
            errors.update({each.ref: error for each in workloads})

    parallel(partial(attempt, read_pods), batches)
    parallel(partial(attempt, read_events), list(short.values()))
    return {**found, **errors}


def _read_pods(
    client: Client, batch: list[Workload], restarts: Mapping[str, float], found: dict[Ref, Trouble]
) -> set[Ref]:
    """Adds the oldest trouble of each workload. Returns those that have a pod which has not ended."""
    key, now, running = _naming_label(batch[0]), client.server_time(), set()
    by_value: defaultdict[str | None, list[Workload]] = defaultdict(list)
    for each in batch:
        by_value[each.labels.get(key)].append(each)
    selector = f"{key} in ({','.join(map(str, by_value))})" if key else ""
    rejections: dict[Ref, Trouble] = {}
    # Small pages, as a DaemonSet may have thousands of pods.
    for pod in client.items(PODS.path(batch[0].ref.namespace), {"labelSelector": selector, "limit": "200"}):
        metadata, phase = pod["metadata"], pod["status"].get("phase")
        if "deletionTimestamp" in metadata or phase == "Succeeded":
            continue
        is_down = phase != "Failed" and "ownerReferences" in metadata and not pod_reasons.is_ready(pod)
        for workload in (each for each in by_value[metadata.get("labels", {}).get(key)] if _owns(each, pod)):
            ref, trouble = workload.ref, None
            if phase != "Failed":
                running.add(ref)
            elif rejection := pod_reasons.rejection(pod):
                rejections[ref] = rejection
            if phase != "Failed" or ref.group_kind in (JOB, POD):
                is_outdated = is_from_before(pod, restarts)
                trouble = pod_reasons.outdated(pod, now) if is_outdated else pod_reasons.trouble_of(pod, now)
            if is_down and workload.says_ready and not (trouble and trouble.outlasts_ready):
                trouble = pod_reasons.unready(pod, now)
            if trouble and (ref not in found or trouble.since < found[ref].since):
                found[ref] = trouble
    found |= {ref: each for ref, each in rejections.items() if ref not in running}
    return running


def _owns(workload: Workload, pod: Json) -> bool:
    ref, metadata = workload.ref, pod["metadata"]
    if ref.group_kind == POD:
        return bool(metadata["name"] == ref.name)
    owners = [
        ("Deployment", each["name"].rpartition("-")[0])
        if each["kind"] == "ReplicaSet" and ref.kind == "Deployment"
        else (each["kind"], each["name"])
        for each in metadata.get("ownerReferences", ())
    ]
    is_selected = workload.labels.items() <= metadata.get("labels", {}).items()
    return is_selected and ((ref.kind, ref.name) in owners if owners else bool(workload.labels))


def _refusals(client: Client, workloads: list[Workload]) -> dict[Ref, Trouble]:
    by_uid = {each.uid: each.ref for each in workloads}
    events = client.items(EVENTS.path(workloads[0].ref.namespace), {"fieldSelector": "reason=FailedCreate"})
    found: dict[Ref, Trouble] = {}
    for event in sorted(events, key=lambda event: event.get("lastTimestamp") or ""):
        if ref := by_uid.get(event["involvedObject"].get("uid")):
            # The latest words, and the earliest time.
            latest = pod_reasons.refusal(event)
            found[ref] = latest._replace(since=min(latest.since, found.get(ref, latest).since))
    return found
