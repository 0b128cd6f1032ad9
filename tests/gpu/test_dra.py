"""Which DRA devices count, and which taints are on them."""

import pytest

from addonmgr.gpu.dra import devices_by_node

TAINT = {"key": "xid", "effect": "NoSchedule"}


def piece(name, devices, generation=1, driver="gpu.nvidia.com"):
    pool = {"name": name, "generation": generation}
    listed = [{"name": "gpu-0"} | device for device in devices]
    return {"spec": {"driver": driver, "nodeName": name, "pool": pool, "devices": listed}}


def test_only_the_newest_nvidia_slices_are_counted():
    slices = [
        piece("a", [{}] * 2, 2),
        piece("a", [{}], 2),
        piece("a", [{}] * 8),
        piece("b", []),
        piece("c", [{}], driver="dra.net"),
    ]

    assert {name: len(each) for name, each in devices_by_node(slices, []).items()} == {"a": 3, "b": 0}


@pytest.mark.parametrize(
    ("device", "rule", "taints"),
    [
        ({"taints": [TAINT]}, {}, ["xid:NoSchedule"]),
        ({"basic": {"taints": [TAINT | {"effect": "NoExecute", "value": "79"}]}}, {}, ["xid=79:NoExecute"]),
        ({"taints": [TAINT | {"effect": "None"}]}, {}, []),
        ({}, {"deviceSelector": {}}, ["xid:NoSchedule"]),
        ({}, {"deviceSelector": {"driver": "gpu.nvidia.com", "pool": "a"}}, ["xid:NoSchedule"]),
        ({}, {"deviceSelector": {"pool": "a", "device": "gpu-1"}}, []),
        ({}, {"deviceSelector": {"driver": "dra.net"}}, []),
    ],
)
def test_a_taint_comes_from_the_slice_or_from_a_rule_that_selects_the_device(device, rule, taints):
    (found,) = devices_by_node([piece("a", [device])], [{"spec": rule | {"taint": TAINT}}])["a"]

    assert list(map(str, found.taints)) == taints
