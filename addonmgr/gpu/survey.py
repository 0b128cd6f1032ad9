"""Reading the cluster, in paged lists whose number does not depend on how many nodes have trouble."""

import math
import socket
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from addonmgr.core.model import Json
from addonmgr.core.timestamps import seconds
from addonmgr.gpu.dra import devices_by_node
from addonmgr.gpu.nodes import Node, read_node
from addonmgr.gpu.workloads import DaemonSet, Eviction, Pod, read_daemon_set, read_pod, role_of
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import EVENTS, LEASES, PODS, Resource
from addonmgr.kube.restarts import is_from_before, recent_restarts

NODES = Resource("", "v1", "Node", "nodes", namespaced=False)
DAEMON_SETS = Resource("apps", "v1", "DaemonSet", "daemonsets")

_STUCK_ON_A_NODE = "spec.nodeName!=,status.phase!=Running,status.phase!=Succeeded"


@dataclass(frozen=True, slots=True)
class Survey:
    nodes: Sequence[Node]
    plugins: Sequence[DaemonSet]
    pods: Sequence[Pod]
    """Of device plugins and driver installers."""
    evictions: Sequence[Eviction]
    now: float = 0.0
    """The server's clock."""
    unchecked: Sequence[str] = ()
    """What this user may not read, and what goes unnoticed without it."""


def survey(client: Client) -> Survey:
    daemon_sets = [
        daemon_set
        for daemon_set in map(read_daemon_set, client.items(DAEMON_SETS.path()))
        if daemon_set.role.plugin_for or daemon_set.role.installs_driver
    ]
    plugins = [daemon_set for daemon_set in daemon_sets if daemon_set.role.plugin_for]
    now, restarts = client.server_time(), recent_restarts(client, socket.gethostname())
    # Side by side, so that the server prepares one list's page while we decode another's.
    with ThreadPoolExecutor(1) as pool:
        pods = pool.submit(lambda: list(_pods_of(client, daemon_sets, restarts)))
        unchecked: list[str] = []
        nodes = list(_nodes(client, restarts, unchecked))
        installers = list(_other_installers(client))
        evictions = list(_evictions(client, plugins))
        return Survey(nodes, plugins, pods.result() + installers, evictions, now, unchecked)


def _nodes(client: Client, restarts: Mapping[str, float], unchecked: list[str]) -> Iterator[Node]:
    def if_allowed(path: str, unnoticed: str) -> Iterator[Json]:
        try:
            yield from client.items(path)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            unchecked.append(
                f"this user may not list {path.rpartition('/')[2]}, so {unnoticed} goes unnoticed"
            )

    paths = _dra_paths(client)
    slices = list(client.items(paths["resourceslices"])) if "resourceslices" in paths else []
    rules = slices and paths.get("devicetaintrules")
    devices = devices_by_node(slices, list(if_allowed(rules, "a rule's taint")) if rules else [])
    leases = if_allowed(LEASES.path("kube-node-lease"), "a node that has fallen silent")
    overdue = {lease["metadata"]["name"] for lease in leases if is_overdue(lease, client.server_time())}
    for node in client.items(NODES.path()):
        name = node["metadata"]["name"]
        yield read_node(node, devices.get(name), name in overdue or restarts.get(name) == math.inf)


def is_overdue(lease: Json, now: float) -> bool:
    """A kubelet renews it four times in its duration. `managedFields` says when, by the server's clock."""
    written = [seconds(entry.get("time")) for entry in lease["metadata"].get("managedFields", ())]
    duration = lease.get("spec", {}).get("leaseDurationSeconds")
    return bool(written and duration) and now > max(written) + duration / 2


def _dra_paths(client: Client) -> dict[str, str]:
    """By plural. The group's kinds do not all have the same versions, and the preferred one comes first."""
    try:
        versions = [
            f"/apis/{each['groupVersion']}" for each in client.get("/apis/resource.k8s.io")["versions"]
        ]
    except Refused as refusal:
        if refusal.status == 404:
            return {}
        raise
    return {
        resource["name"]: f"{version}/{resource['name']}"
        for version in reversed(versions)
        for resource in client.get(version)["resources"]
    }


def _pods_of(
    client: Client, daemon_sets: Sequence[DaemonSet], restarts: Mapping[str, float]
) -> Iterator[Pod]:
    """By selector, because a large cluster's whole list of pods runs to gigabytes."""
    sharing: dict[tuple[str, str], dict[str, DaemonSet]] = {}
    for daemon_set in daemon_sets:
        sharing.setdefault((daemon_set.namespace, daemon_set.selector), {})[daemon_set.uid] = daemon_set
    for (namespace, selector), by_uid in sharing.items():
        for pod in client.items(PODS.path(namespace), {"labelSelector": selector}):
            for owner in pod["metadata"].get("ownerReferences", ()):
                if owner["uid"] in by_uid:
                    yield read_pod(pod, by_uid[owner["uid"]], is_from_before(pod, restarts))


def _other_installers(client: Client) -> Iterator[Pod]:
    """Those that are static pods or Jobs, and so have no selector to be found by."""
    for pod in client.items(PODS.path(), {"fieldSelector": _STUCK_ON_A_NODE}):
        owners = {owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())}
        if "DaemonSet" not in owners and role_of(pod["metadata"]["name"], pod["spec"]).installs_driver:
            yield read_pod(pod, None)


def _evictions(client: Client, plugins: Sequence[DaemonSet]) -> Iterator[Eviction]:
    by_name = {(plugin.namespace, plugin.name): plugin for plugin in plugins}
    for namespace in sorted({plugin.namespace for plugin in plugins}):
        query = {"fieldSelector": "reason=Evicted,involvedObject.kind=Pod"}
        for event in client.items(EVENTS.path(namespace), query):
            # A DaemonSet's pod has its name and one random word.
            owner = event["involvedObject"].get("name", "").rpartition("-")[0]
            if plugin := by_name.get((namespace, owner)):
                yield Eviction(event.get("source", {}).get("host", ""), plugin, event.get("message", ""))
