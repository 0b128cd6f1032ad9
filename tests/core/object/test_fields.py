from addonmgr.core.object import fields
from addonmgr.core.object.merge import Merge

ITEM = 'k:{"name":"x"}'


def entry(manager, tree, operation="Update", **more):
    return {"manager": manager, "operation": operation, "fieldsV1": tree, **more}


def holding(*entries, **content):
    return {"metadata": {"managedFields": list(entries)}, **content}


def owners(entries):
    return {each["manager"]: each["fieldsV1"] for each in entries}


def test_adoption_takes_the_creators_fields_and_nobody_elses():
    others = [
        entry("kubectl-edit", {"f:b": {}}),
        entry("kubectl-rollout", {"f:c": {}}),
        entry("kubectl", {"f:replicas": {}}, subresource="scale"),
    ]
    obj = holding(entry("kubectl-client-side-apply", {"f:a": {".": {}, "f:x": {}}}), *others)
    absorbed = fields.absorbed(obj, "v1", fields.inherited(obj))
    assert owners(absorbed) == {"addonmgr": {"f:a": {".": {}, "f:x": {}}}} | owners(others)


def test_a_kubectl_apply_after_the_adoption_is_a_hand_edit():
    obj = holding(entry("addonmgr", {"f:a": {}}, "Apply"), entry("kubectl-client-side-apply", {"f:b": {}}))
    assert fields.absorbed(obj, "v1", fields.inherited(obj)) is None
    assert owners(fields.absorbed(obj, "v1", fields.hand_edits)) == {"addonmgr": {"f:a": {}, "f:b": {}}}


def test_removing_hand_edits_takes_whole_items_and_spares_shared_parents():
    ours = entry("addonmgr", {"f:m": {"f:ours": {}}}, "Apply")
    added = {"f:m": {".": {}, "f:theirs": {}}, "f:l": {ITEM: {".": {}, "f:name": {}, "f:v": {}}}}
    operator = entry("operator", {"f:l": {'k:{"name":"y"}': {"f:name": {}}}})
    obj = holding(
        ours,
        entry("kubectl-edit", added),
        operator,
        m={"ours": 1, "theirs": 1},
        l=[{"name": "x", "v": 1}, {"name": "y"}],
    )
    left = Merge(obj, {"apiVersion": "v1", "metadata": {}, "m": {"ours": 1}}, fields.hand_edits).result
    assert (left["m"], left["l"]) == ({"ours": 1}, [{"name": "y"}])
    assert set(owners(fields.absorbed(obj, "v1", fields.hand_edits))) == {"addonmgr", "operator"}


def test_the_editor_is_whoever_lost_a_field():
    bystander = entry("operator", {"f:b": {}})
    assert fields.losers(holding(entry("kubectl-edit", {"f:a": {}}), bystander), holding(bystander)) == [
        "kubectl-edit"
    ]
