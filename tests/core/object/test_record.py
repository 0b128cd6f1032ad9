"""A task decides on one record, and another process may change that before the task stores anything."""

import pytest

from addonmgr.core.model import Mode
from addonmgr.core.object.record import Record, at_rest, merged, noted, synced
from tests.core.values import LIVE, RECORD, V1, V2, want

UPGRADED, MOVED = RECORD._replace(digest=V2), RECORD._replace(file="b.yaml")


@pytest.mark.parametrize("record", [None, Record(), UPGRADED._replace(released=True)])
def test_what_was_written_is_on_record(record):
    assert synced(record, want(), "configmaps", LIVE) == RECORD


def test_an_object_that_is_blocked_keeps_the_digest_that_it_has():
    assert at_rest(RECORD, want(body="v2"), "configmaps", None).digest == V1
    assert at_rest(None, want(), "configmaps", None) is None


def test_only_an_apply_makes_an_object_a_candidate_for_pruning():
    ensured = noted(RECORD, want(mode=Mode.ENSURE_EXISTS), "configmaps")
    assert ensured.mode == noted(ensured, want(), "configmaps").mode == Mode.ENSURE_EXISTS
    assert synced(ensured, want(), "configmaps", LIVE).mode == Mode.RECONCILE


@pytest.mark.parametrize(
    ("mine", "theirs", "expected"),
    [
        (UPGRADED, RECORD, UPGRADED),
        (UPGRADED, None, UPGRADED),
        (UPGRADED, MOVED, UPGRADED),
        (MOVED, UPGRADED, UPGRADED),
        (None, RECORD, None),
        (None, UPGRADED, UPGRADED),
        (MOVED, UPGRADED._replace(stamp="later"), UPGRADED._replace(stamp="")),
    ],
)
def test_of_two_changes_the_one_that_wrote_the_object_wins(mine, theirs, expected):
    assert merged(RECORD, mine, theirs) == expected
