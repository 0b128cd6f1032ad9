"""Telling a pod's status from before its node's restart, which the API goes on serving for a while."""

import math
import time
from collections.abc import Mapping
from pathlib import Path

from addonmgr.core.model import Json
from addonmgr.core.timestamps import seconds
from addonmgr.kube.client import Client
from addonmgr.kube.resource import EVENTS, Resource

_NODES = Resource("", "v1", "Node", "nodes", namespaced=False)
_MACHINE_ID = Path("/etc/machine-id")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
_UPTIME = Path("/proc/uptime")
_MARGIN = 5.0
"""A container may start this long before its kubelet has told of the reboot."""
_CAUGHT_UP = 300.0
"""By then a kubelet has reported on all its pods."""


def recent_restarts(client: Client, this_node: str) -> dict[str, float]:
    """When each node restarted. Infinite if its kubelet has yet to say so."""
    own = _own_restart(client, this_node.lower())
    restarts: dict[str, float] = {}
    query = {"fieldSelector": "involvedObject.kind=Node,reason=Rebooted"}
    for event in client.items(EVENTS.path("default"), query):
        name, when = event["involvedObject"]["name"], seconds(event.get("lastTimestamp"))
        if when > max(restarts.get(name, 0), client.server_time() - _CAUGHT_UP):
            restarts[name] = when
    return restarts | own


def _own_restart(client: Client, name: str) -> dict[str, float]:
    """A kubelet that has waited for the API server sends its Events well after its node's status."""
    try:
        machine, boot = _MACHINE_ID.read_text().strip(), _BOOT_ID.read_text().strip()
        uptime = float(_UPTIME.read_text().split()[0])
    except OSError:
        return {}
    booted = time.time() - uptime
    known = (client.find(_NODES.path(name=name)) or {}).get("status", {}).get("nodeInfo", {})
    if not machine or known.get("machineID") != machine:
        return {}
    if known.get("bootID") not in (None, "", boot):
        return {name: math.inf}
    return {name: booted} if uptime < _CAUGHT_UP else {}


def is_from_before(pod: Json, restarts: Mapping[str, float]) -> bool:
    """Whether it shows a container as running that its node's restart has ended."""
    restart = restarts.get(pod["spec"].get("nodeName", ""), 0.0)
    runs = (each.get("state", {}).get("running") for each in pod["status"].get("containerStatuses", ()))
    return any(run and seconds(run.get("startedAt")) < restart - _MARGIN for run in runs)
