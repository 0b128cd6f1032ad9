import json
from dataclasses import replace
from itertools import pairwise

import pytest

from addonmgr.core.object.crd_copy import why_not_over
from addonmgr.core.object.crd_origin import CrdOrigin
from tests.core.values import crd_copy
from tests.support.objects import crd

FILE = "app/addonmgr.yaml"
OWN, OTHER = CrdOrigin(FILE, "demo", "2.0.0"), CrdOrigin("other/addonmgr.yaml", "other", "1.0.0")
TWIN, PLAIN = OWN._replace(file=OTHER.file), CrdOrigin("crd.yaml")


def body(letters):
    """Each letter is a field. A capital one has another type."""
    properties = {each.lower(): {"type": "integer" if each.isupper() else "string"} for each in letters}
    return crd("example.com", properties=properties)


def is_written(live, letters, version, origin, manager="addonmgr"):
    entry = {"manager": manager, "operation": "Apply", "fieldsV1": {"f:spec": {"f:versions": {}}}}
    live = body(live)
    live["metadata"]["managedFields"] = [entry]
    copy = replace(crd_copy(FILE, version=version), content=json.dumps(body(letters)).encode())
    return not why_not_over(copy, live, origin)


CASES = {
    "an upgrade may drop a field": (True, "ab", "a", "2.0.1", OWN),
    "so may an edit of the chart": (True, "ab", "a", "2.0.0", OWN),
    "and the upgrade of what Helm installed": (True, "ab", "a", "2.0.1", OWN, "helm"),
    "but not of what someone has edited": (False, "ab", "a", "2.0.1", OWN, "kubectl"),
    "an edit that adds nothing is undone": (True, "Ab", "ab", "2.0.0", OWN, "kubectl"),
    "a lower version, though it has more": (False, "a", "ab", "1.0.0", OWN),
    "a lower version that is there already": (True, "a", "a", "1.0.0", OWN),
    "no version is known, and nothing is lost": (True, "a", "A", "", OWN),
    "no version is known, and a field is lost": (False, "ab", "a", "", OWN),
    "no origin is known, and nothing is lost": (True, "a", "A", "1.0.0", CrdOrigin()),
    "no origin is known, and a field is lost": (False, "ab", "ac", "9.0.0", CrdOrigin()),
    "an heir with more": (True, "a", "ab", "0.1.0", OTHER),
    "an heir with the same": (True, "a", "a", "0.1.0", OTHER),
    "an heir that only differs": (False, "a", "A", "9.0.0", OTHER),
    "an heir with more and less": (False, "ab", "ac", "9.0.0", OTHER),
    "the heir of a plain manifest": (False, "ab", "a", "9.0.0", PLAIN),
    "a later release of the same chart": (True, "ab", "a", "3.0.0", TWIN),
    "another release at the same version": (False, "ab", "a", "2.0.0", TWIN),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_when_a_copy_is_written(case):
    assert is_written(*case[1:]) is case[0]


def test_versions_are_in_semvers_order():
    order = ["0.9", "1.0.0-2", "1.0.0-rc.2", "1.0.0-rc.10", "1.0.0-rc.10.a", "v1.0.0+9", "1.9.0", "1.10.0+1"]
    for lower, higher in pairwise(order):
        assert is_written("a", "b", higher, OWN._replace(version=lower))
        assert not is_written("a", "ab", lower, OWN._replace(version=higher))


@pytest.mark.parametrize("spec", [None, "x", {"versions": 1}, {"versions": [1, {"schema": []}]}])
def test_a_malformed_copy_is_left_out(spec):
    copy = replace(crd_copy(FILE), content=json.dumps({"metadata": {}, "spec": spec}).encode())
    assert "this copy lacks v1;" in why_not_over(copy, body("a"), CrdOrigin())
