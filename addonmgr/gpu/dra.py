"""The GPUs that a DRA driver publishes, and the taints on them."""

from collections.abc import Iterable, Sequence

from addonmgr.core.model import Json
from addonmgr.gpu.nodes import Device, Taint

DRA_DRIVER = "gpu.nvidia.com"


def devices_by_node(slices: Iterable[Json], taint_rules: Sequence[Json]) -> dict[str, list[Device]]:
    """While a driver rewrites a pool, only the slices of its newest generation count."""
    specs = [s["spec"] for s in slices if s["spec"].get("driver") == DRA_DRIVER and s["spec"].get("nodeName")]
    specs.sort(key=lambda spec: spec["pool"].get("generation", 0))
    newest = {spec["pool"]["name"]: spec["pool"].get("generation") for spec in specs}
    devices: dict[str, list[Device]] = {}
    for spec in specs:
        if spec["pool"].get("generation") == newest[pool := spec["pool"]["name"]]:
            found = (_read_device(device, pool, taint_rules) for device in spec.get("devices") or ())
            devices.setdefault(spec["nodeName"], []).extend(found)
    return devices


def _read_device(device: Json, pool: str, taint_rules: Sequence[Json]) -> Device:
    # v1beta1 has them one level down.
    taints = list(device.get("basic", device).get("taints") or ())
    facts = {"driver": DRA_DRIVER, "deviceClassName": DRA_DRIVER, "pool": pool, "device": device["name"]}
    for rule in taint_rules:
        # An empty selector matches every device, and a missing one none.
        selector = rule["spec"].get("deviceSelector")
        if selector is not None and all(facts.get(key) == value for key, value in selector.items()):
            taints.append(rule["spec"]["taint"])
    return Device(
        device["name"],
        tuple(
            Taint(taint["key"], taint.get("value", ""), taint["effect"])
            for taint in taints
            if taint["effect"] in ("NoSchedule", "NoExecute")
        ),
    )
