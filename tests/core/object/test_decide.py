import pytest

from addonmgr.core.model import Mode, Policy
from addonmgr.core.object.decide import Act, Step, decide
from addonmgr.core.object.outcome import State
from tests.core.values import LIVE, ME, RECORD, V2, want

ENSURED = want(mode=Mode.ENSURE_EXISTS)

CASES = {
    "in sync": (want(), RECORD, LIVE, State.SYNCED),
    "new": (want(), None, None, Step.CREATE),
    "deleted": (want(), RECORD, None, Step.CREATE),
    "someone else's": (want(), None, LIVE, Step.APPLY),
    "made again by someone else": (want(), RECORD, LIVE._replace(uid="other"), Step.APPLY),
    "manifest changed": (want(body="v2"), RECORD, LIVE, Step.APPLY),
    "our fields edited": (want(), RECORD, LIVE._replace(fields="fewer"), Step.APPLY),
    "something else moved": (want(), RECORD, LIVE._replace(stamp="later"), Step.VERIFY),
    "perhaps an ignored field edited": (
        want(ignored=("/a",)),
        RECORD._replace(ignored=("/a",)),
        LIVE._replace(fields="fewer"),
        Step.VERIFY,
    ),
    "no longer ignored": (want(), RECORD._replace(ignored=("/a",)), LIVE, Step.VERIFY),
    "hand edit kept": (want(), RECORD, LIVE._replace(hand_edited=True), State.SYNCED),
    "hand edit reverted": (
        want(policy=Policy(revert_hand_edits=True)),
        RECORD,
        LIVE._replace(hand_edited=True),
        Step.APPLY,
    ),
    "terminating": (want(body="v2"), RECORD, LIVE._replace(terminating=True), State.WAITING),
    "paused object": (want(body="v2"), RECORD, LIVE._replace(paused=True), State.PAUSED),
    "paused folder": (want(policy=Policy(paused=True)), None, None, State.PAUSED),
    "ensured, missing": (ENSURED, None, None, Step.CREATE),
    "ensured, someone else's": (ENSURED, None, LIVE._replace(set_name="", fields=""), State.SYNCED),
    "ensured, another set's": (ENSURED, None, LIVE._replace(set_name="theirs"), State.SYNCED),
    "ensured, was reconciled": (ENSURED, RECORD, LIVE, Step.RELABEL),
    "ensured, relabelled by hand": (ENSURED, RECORD._replace(fields=""), LIVE, State.SYNCED),
    "job has run": (want(runs_once=True), RECORD, None, State.SYNCED),
    "job changed": (want(runs_once=True, body="v2"), RECORD, None, Step.CREATE),
    "job never seen": (want(runs_once=True), RECORD._replace(uid=""), None, Step.CREATE),
    "recreated in vain": (want(body="v2"), RECORD._replace(refused=V2), LIVE, State.FAILED),
}


def verdict(decision):
    return decision.step if isinstance(decision, Act) else decision.state


@pytest.mark.parametrize(("desired", "record", "live", "expected"), CASES.values(), ids=CASES)
def test_decide(desired, record, live, expected):
    assert verdict(decide(desired, record, live, ME)) is expected


def test_a_dependency_blocks_a_new_manifest_and_no_repair():
    assert verdict(decide(want(body="v2"), RECORD, LIVE, ME, "not ready")) is State.BLOCKED
    assert verdict(decide(want(), RECORD, None, ME, "not ready")) is Step.CREATE
