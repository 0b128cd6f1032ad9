import json

import pytest

from addonmgr.core.model import Ref
from addonmgr.core.release import (
    INSTALL,
    UPGRADE,
    Attempt,
    Release,
    Rendering,
    events_for,
    from_json,
    to_json,
)

JOB = Ref("batch", "Job", "ns", "migrate")
ALL = (*INSTALL, *UPGRADE)


def rendering(*events, inputs="a"):
    return Rendering("id-" + inputs, inputs, 1, (JOB,), "revision", "node", events)


@pytest.mark.parametrize(
    ("release", "hooked", "exists", "upgrades", "expected"),
    [
        (Release(), ALL, False, True, INSTALL),
        (Release(), ALL, False, False, INSTALL),
        (Release(), ALL, True, True, ()),
        (Release(), ("post-install", "pre-upgrade"), False, True, ("post-install",)),
        (Release(rendering()), ALL, True, True, UPGRADE),
        (Release(rendering()), ALL, True, False, ()),
        (Release(next=rendering("pre-install"), installing=True), ALL, False, True, INSTALL),
        (Release(next=rendering(), installing=True), ALL, True, True, ("pre-upgrade", "post-install")),
        (Release(next=rendering()), ALL, True, True, UPGRADE),
        (Release(rendering("post-install")), ALL, True, True, ("pre-upgrade", "post-install")),
    ],
)
def test_which_hooks_a_new_rendering_runs(release, hooked, exists, upgrades, expected):
    assert events_for(release, hooked, exists=exists, upgrades=upgrades) == expected


def test_post_hooks_wait_until_their_rendering_is_current():
    old, new = rendering("post-install"), rendering("post-upgrade", inputs="b")
    assert Release(old, new).due_event(new) == Release(old, new).due_event(old) == ""
    assert Release(new).due_event(new) == "post-upgrade"
    assert Release(next=(first := rendering(*INSTALL))).due_event(first) == "pre-install"


def test_the_stored_form_keeps_what_a_later_release_adds():
    release = Release(
        rendering(), rendering(*UPGRADE)._replace(passed=(JOB,), attempt=Attempt(JOB, "t", "u"))
    )
    assert from_json(json.loads(json.dumps(to_json(release)))) == release
    stored = json.loads(json.dumps(to_json(release))) | {"new": 1}
    stored["next"]["newer"] = 2
    again = to_json(from_json(stored))
    assert (again["new"], again["next"]["newer"]) == (1, 2)
