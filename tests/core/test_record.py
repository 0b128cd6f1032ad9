"""A task decides on one record, and by the time that it stores something another node may have changed it."""

import pytest

from addonmgr.core.object.record import Record, at_rest, intended, removing, synced
from tests.core.values import LIVE, ME, RECORD, V1, V2, want

BEING_UPGRADED = RECORD._replace(replaced=((V1, "b"),))
UPGRADED = BEING_UPGRADED._replace(digest=V2, by="b")
PRUNED = Record(replaced=((V1, "b"),), gone=True)


@pytest.mark.parametrize("record", [BEING_UPGRADED, UPGRADED, PRUNED])
def test_a_repair_erases_no_mark_of_another_node(record):
    assert intended(record, want(), "configmaps", ME) == record
    assert at_rest(record, want(), "configmaps", LIVE, ME) == record


def test_a_rollback_does():
    assert intended(UPGRADED, want()._replace(overrides=V2), "configmaps", ME).replaced == ((V2, "a"),)


def test_a_prune_marks_only_the_manifest_that_it_was_planned_for():
    assert removing(RECORD, RECORD, ME).replaced == ((V1, "a"),)
    assert removing(UPGRADED, RECORD, ME) == UPGRADED


@pytest.mark.parametrize("record", [PRUNED, Record()])
def test_what_was_written_is_on_record(record):
    written = synced(record, want(), LIVE, ME)
    assert (written.gone, written.file, written.nodes, written.uid) == (False, "a.yaml", ("a",), LIVE.uid)
