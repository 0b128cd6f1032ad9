"""The stored formats, and concurrent changes. Never regenerate a sample: clusters hold its like."""

import gzip
import json
import random
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from addonmgr.core.identity import set_name_for
from addonmgr.core.object.record import Record, merged
from addonmgr.store import codec, format1
from addonmgr.store.documents import PART_SIZE, Documents
from addonmgr.store.inventory import SHARDS, shard_of
from tests.store.values import ADDON, CONFIG_MAP, JOB, RECORD, RECORDS, STATE


@dataclass
class Sample:
    """In place of a client."""

    secrets: list

    def find(self, path, accept):
        (secret,) = (each for each in self.secrets if path.endswith(f"/secrets/{each['metadata']['name']}"))
        return secret | {"metadata": secret["metadata"] | {"resourceVersion": "1"}}


def sample(name):
    return json.loads(Path(__file__).with_name(name).read_text())


def test_format_1_as_it_was_released_still_opens():
    documents = Documents(Sample([sample("inventory-format-1.json")]), "ours")
    found, _ = documents.read("3", lambda stored: codec.decode_records(format1.shard(stored)))
    assert found[0] == "home" and found[1].keys() == {CONFIG_MAP}, "the other one was pruned"
    assert found[1][CONFIG_MAP]._replace(addon="") == Record()
    assert format1.records(documents, SHARDS)[JOB] == {
        "addon": "d",
        "file": "d/é.yaml",
        "plural": "jobs",
        "mode": "EnsureExists",
        "admission": True,
        "uid": "u",
        "digest": "d",
        "fields": "f",
        "stamp": "s",
        "ignored": ["/a"],
        "nodes": ["a", "b"],
        "replaced": [["old", "b"]],
        "refused": "r",
        "released": True,
        "gone": True,
    }


@pytest.mark.parametrize(
    ("name", "decode", "value"),
    [
        ("state", codec.decode_state, STATE),
        ("revision-r2-b", codec.decode_addon, ADDON),
        ("15", codec.decode_records, ("home", RECORDS)),
    ],
)
def test_format_2_as_it_was_released_still_opens(name, decode, value):
    assert Documents(Sample(sample("format-2.json")), "ours").read(name, decode)[0] == value


def test_an_object_never_moves_to_another_shard():
    assert [shard_of(CONFIG_MAP), shard_of(JOB)] == [7, 15]


def test_a_shard_of_twenty_thousand_objects_needs_no_parts():
    dice = random.Random(1)

    def noise(length=10):
        return dice.randbytes(length).hex()

    refs = [JOB._replace(name=f"{noise(4)}-{number}") for number in range(20_000)]
    first = {
        ref: RECORD._replace(uid=noise(18), digest=noise(), fields=noise(), stamp=noise())
        for ref in refs
        if shard_of(ref) == 0
    }
    assert len(first) < 1.2 * len(refs) / len(SHARDS)
    assert len(gzip.compress(json.dumps(codec.encode_records("default", first)).encode(), 1)) < PART_SIZE / 4


@pytest.mark.parametrize(
    "path", ["/", "/etc/kubernetes/addons", "/Ünï/çode", "/x" * 90, "/" + "a" * 30 + "-/b", "/\udcff"]
)
def test_a_sets_name_is_a_short_dns_label(path):
    assert re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?", set_name_for(path))
    assert set_name_for(path) != set_name_for(path + "_")


def test_the_default_sets_name_never_changes():
    assert set_name_for("/etc/kubernetes/addons") == "etc-kubernetes-addons-bcf5312e"


def test_of_concurrent_changes_the_one_that_has_synced_the_object_counts():
    noted, synced = RECORD._replace(file="moved.yaml"), RECORD._replace(digest="new")
    assert merged(RECORD, noted, synced) == merged(RECORD, synced, noted) == synced


def test_forgetting_yields_to_another_process_that_has_synced_the_object():
    theirs = RECORD._replace(uid="new")
    assert merged(RECORD, None, theirs) == theirs
    assert merged(RECORD, None, RECORD) is None
