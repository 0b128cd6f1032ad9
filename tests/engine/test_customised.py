"""What `status` says of an EnsureExists object's images."""

import json

import pytest

from addonmgr.core.model import Manifest, Mode, Ref
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.apply.customised import customised

LIVE = {"spec": {"containers": [{"name": "a", "image": "old:1"}]}}


def compared(containers, fields=("/spec/containers/0/image",), **more):
    content = json.dumps({"spec": {"containers": containers}}).encode()
    manifest = Manifest("v1", "Pod", "p", "default", "p.yaml", 1, Mode.ENSURE_EXISTS, content, **more)
    return customised(Outcome(Ref("", "Pod", "default", "p"), State.SYNCED), manifest, LIVE, fields)


def test_an_image_that_may_hold_a_secret_is_not_shown():
    outcome = compared([{"name": "a", "image": "hunter2:2"}], sensitive=True)

    assert "another image" in outcome.message
    assert "hunter2" not in repr(outcome) and "old:1" not in repr(outcome)


def test_an_image_that_a_webhook_rewrites_is_no_other_image():
    assert not compared([{"name": "a", "image": "new:1"}], fields=("/spec/containers/0/args",)).other_images


@pytest.mark.parametrize(
    "containers",
    [None, "a", ["a"], [{"name": "a"}], [{"name": "a", "image": 2}], [{"name": "b", "image": "b"}]],
)
def test_a_container_that_is_malformed_or_new_gets_no_command(containers):
    outcome = compared(containers, fields=("/spec/containers",))

    assert not outcome.other_images and outcome.message.endswith("make it Reconcile")
