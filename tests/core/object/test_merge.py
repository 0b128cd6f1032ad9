import random

import pytest

from addonmgr.core.object import fields
from addonmgr.core.object.merge import Merge, fewest, narrowed

A, B, X = (f'k:{{"name":"{name}"}}' for name in "abx")
ITEM = {".": {}, "f:name": {}}


def merge(live, new, ours, theirs=None):
    entries = [
        {"manager": "addonmgr", "operation": "Apply", "fieldsV1": {"f:spec": ours}},
        {"manager": "operator", "operation": "Update", "fieldsV1": {"f:spec": theirs or {"f:other": {}}}},
    ]
    obj = {"metadata": {"managedFields": entries}, "spec": live}
    return Merge(obj, {"apiVersion": "v1", "metadata": {}, "spec": new}, fields.inherited(obj))


def named(names):
    return {"l": [{"name": name} for name in names]}


@pytest.mark.parametrize(
    ("live", "new", "ours", "theirs", "expected"),
    [
        ({"a": 1, "b": 1, "c": 1}, {"a": 2}, {"f:a": {}, "f:b": {}}, None, {"a": 2, "c": 1}),
        ({"a": 1}, {}, {"f:a": {}}, {"f:a": {}}, {"a": 1}),
        ({"m": {"a": 1}}, {"m": {}}, {"f:m": {"f:a": {}}}, None, {"m": {}}),
        ({"m": {"a": 1, "b": 1}}, {}, {"f:m": {"f:a": {}}}, {"f:m": {"f:b": {}}}, {"m": {"b": 1}}),
        ({"m": {"a": 1, "b": 1}}, {"m": {"a": 1}}, {"f:z": {}}, {"f:m": {}}, {"m": {"a": 1}}),
        (named("axb"), named("ba"), {"f:l": {A: ITEM, B: ITEM}}, {"f:l": {X: ITEM}}, named("bax")),
        (named("axb"), {}, {"f:l": {A: ITEM, B: ITEM}}, {"f:l": {X: ITEM}}, named("x")),
        (named("abax"), named("aba"), {"f:l": {A: {}, B: ITEM}}, {"f:l": {X: ITEM}}, named("abax")),
        (named("aba"), named("ba"), {"f:l": {A: {}, B: ITEM}}, None, named("ba")),
        (named("ax"), named("a"), {"f:z": {}}, {"f:l": {}}, named("a")),
        ({"l": [1, 2]}, {"l": [3]}, {"f:l": {"v:1": {}}}, {"f:l": {"v:2": {}}}, {"l": [2, 3]}),
    ],
)
def test_the_manifest_is_laid_over_what_others_own(live, new, ours, theirs, expected):
    assert merge(live, new, ours, theirs).result["spec"] == expected


def test_the_suspects_widen_from_the_refused_field():
    made = merge({"m": {"a": 1, "near": 1}, "far": 1}, {"m": {"a": 1}}, {"f:m": {"f:a": {}}})
    rings = [[path[-1] for path in ring] for ring in made.suspects(["spec.m.a"])]
    assert rings == [["f:near"], ["f:near", "f:far"]]
    assert made.without([("f:spec", "f:m", "f:near")])["spec"] == {"m": {"a": 1}, "far": 1}


KEYS = {".": {}, "f:a": {}, "f:b": {}, "f:c": {}}
ABC = dict.fromkeys("abc", 1)


@pytest.mark.parametrize(
    ("live", "theirs", "guilty", "required", "left"),
    [
        (ABC, KEYS, "b", "", {"a": 1, "c": 1}),
        (ABC, KEYS, "b", "ac", {"a": 1, "c": 1}),
        (ABC, KEYS, "bc", "a", {"a": 1}),
        (ABC, KEYS, "abc", "", None),
        (ABC, KEYS, "b", "b", None),
        (ABC, {}, "b", "", None),
        ({"x": ABC}, {"f:x": KEYS}, "ab", "", {"x": {"c": 1}}),
        ({"x": ABC}, {"f:x": KEYS}, "a", "x", {"x": {"b": 1, "c": 1}}),
        (named("ax"), {"f:l": {A: ITEM, X: ITEM}}, "x", "", named("a")),
        ({"l": [{"name": "x", **ABC}]}, {"f:l": {X: ITEM | KEYS}}, "ab", "", {"l": [{"name": "x", "c": 1}]}),
    ],
)
def test_only_the_keys_in_the_way_go(live, theirs, guilty, required, left):
    made = merge({"m": live, "z": 1}, {"z": 2}, {"f:z": {}}, {"f:m": theirs})

    def is_valid(paths):
        spec = made.without(paths)["spec"]
        has = {letter for letter in "abcx" if repr(letter) in repr(spec)}
        return "m" not in spec or (has.isdisjoint(guilty) and has.issuperset(required))

    assert made.without(narrowed(made.kept, made.parts, is_valid))["spec"].get("m") == left


def test_no_more_is_removed_than_is_needed():
    dice = random.Random(1)
    for size in range(1, 60):
        paths = [(str(number),) for number in range(size)]
        guilty = set(dice.sample(paths, dice.randint(1, min(size, 3))))
        assert set(fewest(paths, guilty.issubset)) == guilty
