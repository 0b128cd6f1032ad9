import pytest

from addonmgr.core.addon import hooks
from addonmgr.core.model import Ref

JOB, POD = Ref("batch", "Job", "n", "a"), Ref("", "Pod", "n", "a")
CONFIG_MAP, CLAIM = Ref("", "ConfigMap", "n", "a"), Ref("", "PersistentVolumeClaim", "n", "a")
HOOK = {"annotations": {"helm.sh/hook": "pre-install"}}


def ended(kind, **more):
    return {"conditions": [{"type": kind, "status": "True", **more}]}


@pytest.mark.parametrize(
    ("ref", "status", "result", "is_at_work"),
    [
        (JOB, {"active": 1}, None, False),
        (JOB, {"active": 1, "ready": 1}, None, True),
        (JOB, ended("Complete"), "", False),
        (POD, {"phase": "Running", "containerStatuses": [{"ready": True}]}, None, True),
        (POD, {"phase": "Succeeded"}, "", False),
        (POD, {"phase": "Failed"}, "it has failed: see its log", False),
    ],
)
def test_how_far_a_hook_has_come(ref, status, result, is_at_work):
    obj = {"metadata": {"deletionTimestamp": "now"}, "spec": {}, "status": status}
    assert (hooks.result(ref, obj), hooks.is_at_work(ref, obj)) == (result, is_at_work)


@pytest.mark.parametrize(
    ("ref", "metadata", "overwrites", "deletes"),
    [
        (CONFIG_MAP, HOOK, True, True),
        (CONFIG_MAP, {"annotations": HOOK["annotations"] | {"helm.sh/resource-policy": "keep"}}, True, False),
        (CONFIG_MAP, {"labels": {"addonmgr/set": "ours"}}, True, False),
        (CONFIG_MAP, HOOK | {"labels": {"addonmgr/set": "theirs"}}, False, False),
        (CLAIM, HOOK, True, False),
    ],
)
def test_what_a_hook_may_do_to_an_object_of_its_name(ref, metadata, overwrites, deletes):
    obj = {"kind": ref.kind, "metadata": {"uid": "1", "resourceVersion": "1", **metadata}}
    assert (hooks.may_overwrite(ref, obj, "ours"), hooks.may_delete(ref, obj)) == (overwrites, deletes)
