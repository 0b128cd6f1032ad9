import pytest

from addonmgr.core.object.drift import changed_fields, declared_part
from addonmgr.core.object.ignored import take_live_values
from addonmgr.core.object.redact import hide_values, scrub
from tests.support.objects import secret

A, B = {"name": "a", "v": 1}, {"name": "b"}


@pytest.mark.parametrize(
    ("live", "manifest", "matches"),
    [
        ({"a": 1, "added": 2}, {"a": 1}, True),
        ({"a": 2}, {"a": 1}, False),
        ({}, {"a": 1}, False),
        ({}, {"a": False, "b": {}, "c": []}, True),
        ([{"name": "sidecar"}, A | {"default": 1}, B], [A, B], True),
        ([B, A], [A, B], False),
        ([A], [A, B], False),
        (["x", "y"], ["x"], False),
        ([{"port": 1, "protocol": "TCP"}], [{"port": 1}], True),
    ],
)
def test_whether_an_object_matches_its_manifest(live, manifest, matches):
    assert (declared_part(live, manifest) == manifest) is matches


@pytest.mark.parametrize(
    ("body", "live", "pointer", "sent"),
    [
        ({"a": 1, "b": 1}, {"a": 2, "b": 2}, "/a", {"a": 2, "b": 1}),
        ({"a": 1}, {}, "/a", {}),
        ({"m": {"a": 1}}, {}, "/m/a", {"m": {}}),
        ({}, {"m": {"a/b": 2, "c": 3}}, "/m/a~1b", {"m": {"a/b": 2}}),
        ({}, {}, "/m/a", {}),
        ({"l": [A]}, {"l": [{"name": "sidecar", "v": 7}, A | {"v": 2}]}, "/l/0/v", {"l": [A | {"v": 2}]}),
        ({"l": [A]}, {"l": [B]}, "/l/0/v", {"l": [A]}),
        ({"l": ["x", "y"]}, {"l": ["p", "q"]}, "/l/1", {"l": ["x", "q"]}),
        ({"l": [A]}, {"l": [A]}, "/l/5/v", {"l": [A]}),
    ],
)
def test_an_ignored_field_is_sent_as_it_is_in_the_cluster(body, live, pointer, sent):
    take_live_values(body, live, [pointer])
    assert body == sent


def test_what_the_server_sets_is_no_change():
    before = {"metadata": {"resourceVersion": "1"}, "status": {}, "spec": {"a": 1}}
    after = {"metadata": {"annotations": {"deployment.kubernetes.io/revision": "2"}}, "spec": {"a": 1}}
    assert changed_fields(before, after) == ()
    assert changed_fields(before, after | {"spec": {"a": 2}}) == ("/spec/a",)


def test_version_labels_come_after_the_fields_that_tell_more():
    before, after = ({"metadata": {"labels": {"helm.sh/chart": v}}, "spec": {"image": v}} for v in "12")
    assert changed_fields(before, after) == ("/spec/image", "/metadata/labels/helm.sh~1chart")


def test_a_secret_shows_which_keys_change_and_no_value():
    before, after = hide_values(
        secret(data={"same": "1", "old": "1", "c": "1"}), secret(data={"same": "1", "c": "2"})
    )
    assert before["data"] == dict.fromkeys(("same", "old", "c"), "(hidden)")
    assert after["data"] == {"same": "(hidden)", "c": "(hidden, changed)"}


def test_a_refusal_that_quotes_a_value_is_scrubbed():
    quoted = 'denied: "hunter\\n2!" (aHVudGVyCjIh), pin a in data'
    assert (
        scrub(quoted, secret(data={"p": "hunter\n2!", "pin": "a"}))
        == 'denied: "(hidden)" ((hidden)), pin (hidden) in data'
    )
