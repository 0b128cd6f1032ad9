import pytest

from addonmgr.core.addon import retention
from addonmgr.core.addon.retention import KEEP_FOR, NODES, REMOVED_ADDONS, tidied
from addonmgr.core.addon.state import AddonState, Copy, NodeState, Release, SetState, StoredRevision
from tests.core.values import RECORD, REF

REVISIONS = (StoredRevision("r", "id", render_keys=("key",)),)
LEAVING, KEPT = ({REF: RECORD._replace(addon="web", released=released)} for released in (False, True))


def state(wanted=""):
    addon = AddonState(2, wanted, revisions=REVISIONS)
    return SetState(addons={"web": addon}, releases={"web": Release("web", "key")}, dropped=frozenset({REF}))


@pytest.mark.parametrize(
    ("wanted", "left", "seconds", "has_revision", "has_release"),
    [
        ("r", {}, 2 * KEEP_FOR, True, True),
        ("", LEAVING, 2 * KEEP_FOR, True, True),
        ("", KEPT, 2 * KEEP_FOR, True, False),
        ("", {}, KEEP_FOR - 1, True, False),
        ("", {}, KEEP_FOR + 1, False, False),
    ],
)
def test_what_stays_of_an_addon(wanted, left, seconds, has_revision, has_release):
    later = tidied(tidied(state(wanted), left, 100), left, 100 + seconds)
    assert (bool(later.revision_ids), bool(later.releases)) == (has_revision, has_release)
    assert later.dropped == left.keys() and tidied(later, left, 100 + seconds) is later


def test_the_addons_that_went_first_are_forgotten_unless_a_node_has_their_files():
    addons = {str(n): AddonState(1, gone_at=n + 2) for n in range(REMOVED_ADDONS + 2)}
    addons["held"] = AddonState(1, gone_at=1, copies={"a": Copy("files")})
    assert addons.keys() - tidied(SetState(addons=addons), {}, 9).addons.keys() == {"0", "1"}


def test_nodes_that_keep_changing_their_name_push_out_no_daemon():
    nodes = {"daemon": NodeState(has_lease=True, max_prune=0)}
    full = SetState(addons={"dns": AddonState(copies={"daemon": Copy(), "0": Copy()})}, nodes=nodes)
    for number in range(2 * NODES):
        full = retention.with_node(full, str(number), NodeState())
    assert len(full.nodes) == NODES and list(full.addon("dns").copies) == ["daemon"]
