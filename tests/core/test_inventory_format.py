"""The stored format, and the merging of concurrent changes to it."""

import base64
import gzip
import json
import random
import re
from pathlib import Path

import pytest

from addonmgr.core import shard
from addonmgr.core.identity import Identity, set_name_for
from addonmgr.core.model import Ref
from addonmgr.core.object.record import HISTORY, NODES, Record, forgotten, merged, noted, replacing, withdrawn
from tests.core.values import ME, RECORD, REF, want

FULL = Record(
    "d/é.yaml",
    "jobs",
    "EnsureExists",
    True,
    "u",
    "d",
    "f",
    "s",
    ("/a",),
    ("a", "b"),
    (("old", "b"),),
    (),
    False,
    "r",
    True,
    True,
)
RECORDS = {REF: Record(), Ref("batch", "Job", "kube-system", "once"): FULL}


def test_format_1_as_it_was_released_still_opens():
    """Never regenerate this sample: clusters hold its like."""
    secret = json.loads(Path(__file__).with_name("inventory-format-1.json").read_text())
    assert shard.decode(secret) == ("home", RECORDS)
    assert secret["metadata"]["name"] == shard.name_of("ours", 3) == "addonmgr.ours.3"
    assert [shard.index_of(ref) for ref in RECORDS] == [7, 15]


def test_a_shard_survives_the_round_trip():
    assert shard.decode(shard.encode("ours", 3, "home", RECORDS)) == ("home", RECORDS)


@pytest.mark.parametrize("data", [None, {}, {"format": "eA=="}, {"format": "MQ==", "inventory": "H4sIAAAA"}])
def test_damage_is_told_from_a_newer_format(data):
    with pytest.raises(shard.Corrupt):
        shard.decode({"metadata": {"name": "x"}, "data": data})


def test_twenty_thousand_objects_fit_with_room_to_spare():
    dice = random.Random(1)

    def noise(length=10):
        return dice.randbytes(length).hex()

    refs = [REF._replace(name=f"{noise(4)}-{number}") for number in range(20_000)]
    first = {
        ref: RECORD._replace(
            uid=noise(18),
            digest=noise(),
            fields=noise(),
            replaced=tuple((noise(), "node") for _ in range(HISTORY)),
        )
        for ref in refs
        if shard.index_of(ref) == 0
    }
    assert len(first) < 1.2 * len(refs) / shard.SHARDS
    assert len(base64.b64decode(shard.encode("ours", 0, "default", first)["data"]["inventory"])) < 2**20 / 2


@pytest.mark.parametrize(
    "path", ["/", "/etc/kubernetes/addons", "/Ünï/çode", "/x" * 90, "/" + "a" * 30 + "-/b", "/\udcff"]
)
def test_a_sets_name_is_a_short_dns_label(path):
    assert re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", set_name_for(path))
    assert set_name_for(path) != set_name_for(path + "_")


def test_the_default_sets_name_never_changes():
    assert set_name_for("/etc/kubernetes/addons") == "etc-kubernetes-addons-bcf5312e"


def test_history_is_bounded_and_a_refusal_takes_its_entry_back():
    record = RECORD
    for number in range(HISTORY * 2):
        record = replacing(record, str(number), ME)._replace(digest=str(number))
    assert [digest for digest, _ in record.replaced] == [str(n) for n in range(HISTORY - 1, HISTORY * 2 - 1)]
    assert withdrawn(replacing(RECORD, "next", ME), ME) == RECORD


def test_only_the_latest_nodes_are_remembered():
    record = None
    for number in range(100):
        record = noted(record, want(), "configmaps", Identity("ours", f"pod-{number}"))
    assert record.nodes == tuple(f"pod-{number}" for number in range(100 - NODES, 100))


def test_a_pruned_object_leaves_only_its_history():
    assert forgotten(RECORD, ME, removed=True) == Record(replaced=((RECORD.digest, "a"),), gone=True)
    assert forgotten(RECORD, ME, removed=False) is None


def test_concurrent_changes_both_survive_and_the_first_replacer_counts():
    mine = replacing(RECORD, "mine", ME)._replace(nodes=("a", "c"))
    theirs = replacing(RECORD, "theirs", Identity("ours", "b"))._replace(digest="theirs", nodes=("a", "b"))
    both = merged(RECORD, mine, theirs)
    assert (both.digest, set(both.nodes), dict(both.replaced)) == (
        "theirs",
        {"a", "b", "c"},
        {RECORD.digest: "b"},
    )


def test_forgetting_yields_to_another_process_that_has_synced_the_object():
    theirs = RECORD._replace(uid="new")
    assert merged(RECORD, None, theirs) == theirs
    assert merged(RECORD, None, RECORD) is None


def content_of(secret):
    return json.loads(gzip.decompress(base64.b64decode(secret["data"]["inventory"])))


def test_later_facts_stay_out_of_the_fields_that_the_first_release_checks():
    record = RECORD._replace(addon="dns", revision="r", by="a", release=0, warnings=("w",), sensitive=True)
    secret = shard.encode("ours", 3, "home", {REF: record})
    assert shard.decode(secret)[1] == {REF: record}
    plain = content_of(shard.encode("ours", 3, "home", {REF: RECORD}))
    assert content_of(secret)["objects"][0][:5] == plain["objects"][0][:5]


def test_what_a_later_release_stored_is_written_back():
    secret = shard.encode("ours", 3, "home", {REF: RECORD})
    content = content_of(secret) | {"later": 1}
    row = content["objects"][0]
    row[4]["first"], row[5]["second"] = [1], {"a": 2}
    row.append("third")
    packed = base64.b64encode(gzip.compress(json.dumps(content).encode())).decode()
    namespace, records, unknown = shard.read(
        secret | {"data": secret["data"] | {"inventory": packed, "k": "eA=="}}
    )
    again = shard.encode("ours", 3, namespace, {REF: records[REF]._replace(uid="new")}, unknown)
    row[4]["uid"] = "new"
    assert content_of(again) == content and again["data"]["k"] == "eA=="
