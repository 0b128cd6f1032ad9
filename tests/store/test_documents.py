"""Documents on a real server, and those that one Secret cannot hold."""

import base64
import random

import pytest

from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.store.documents import PART_SIZE, Corrupt, Documents, NewerFormat, is_conflict


@pytest.fixture
def opened(cluster, namespace):
    """Each call is another process."""
    return lambda: Documents(Client(Kubeconfig((str(cluster.kubeconfig),))), namespace)


@pytest.fixture
def names(cluster, namespace):
    selector = f"addonmgr/inventory={namespace}"
    return lambda: sorted(
        each["metadata"]["name"] for each in cluster.list("Secret", "kube-system", labelSelector=selector)
    )


def document(secrets, seed=0):
    """It needs this many."""
    return {
        "noise": base64.b64encode(random.Random(seed).randbytes(int(PART_SIZE * (secrets - 0.5)))).decode()
    }


@pytest.mark.parametrize(("before", "after"), [(1, 1), (1, 3), (3, 2), (2, 1)])
def test_a_document_leaves_no_part_behind(opened, names, before, after):
    version = opened().write("it", document(before), "")
    other = opened()
    assert other.read("it", dict) == (document(before), version) and len(names()) == before

    version = other.write("it", document(after, seed=1), version)
    assert opened().read("it", dict) == (document(after, seed=1), version) and len(names()) == after
    other.delete("it")
    assert names() == [] and opened().read("it", dict) == (None, "")


@pytest.mark.parametrize("secrets", [1, 2])
def test_a_write_that_comes_second_changes_nothing(opened, secrets):
    first = opened().write("it", {}, "")
    second = opened().write("it", document(secrets), first)
    for version in ("", first):
        with pytest.raises(Refused) as refusal:
            opened().write("it", document(secrets, seed=1), version)
        assert is_conflict(refusal.value)
    assert opened().read("it", dict) == (document(secrets), second)


def test_a_reader_starts_again_if_the_parts_are_replaced_under_it(opened, monkeypatch):
    writer, reader = opened(), opened()
    versions, find = [writer.write("it", document(2), "")], reader.find

    def find_late(name, *more):
        if name != "it" and len(versions) == 1:
            versions.append(writer.write("it", document(2, seed=1), versions[0]))
        return find(name, *more)

    monkeypatch.setattr(reader, "find", find_late)
    assert reader.read("it", dict) == (document(2, seed=1), versions[1])


@pytest.mark.parametrize(
    ("request_", "use"),
    [
        ("find", lambda documents, _: documents.read("it", dict)),
        ("items", lambda documents, _: documents.list_all()),
        ("replace", lambda documents, version: documents.write("it", {"by": "us"}, version)),
    ],
)
@pytest.mark.parametrize("is_deleted", [False, True])
def test_an_answer_does_not_undo_an_event_that_overtook_it(opened, monkeypatch, request_, use, is_deleted):
    ours, theirs = opened(), opened()
    version, send = ours.write("it", {}, ""), getattr(ours.client, request_)

    def answer_late(*args, **options):
        answer = send(*args, **options)
        answer = list(answer) if request_ == "items" else answer
        theirs.write("it", {"by": "them"}, theirs.read("it", dict)[1])
        if is_deleted:
            theirs.delete("it")
        ours.note("it", (theirs.find("it") or {}).get("metadata"))
        return answer

    monkeypatch.setattr(ours.client, request_, answer_late)
    use(ours, version)
    assert ours.version("it") == theirs.read("it", dict)[1]


def test_a_lost_part_is_damage_and_can_be_mended(cluster, opened, names):
    version = opened().write("it", document(3), "")
    cluster.delete("Secret", names()[-1], "kube-system")
    other = opened()
    with pytest.raises(Corrupt) as damage:
        other.read("it", dict)
    assert damage.value.version == version
    other.write("it", document(3), version)
    assert opened().read("it", dict)[0] == document(3) and len(names()) == 3


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (None, Corrupt),
        ({"format": "eA=="}, Corrupt),
        ({"inventory": "H4sIAAAA"}, Corrupt),
        ({"format": "Mw==", "inventory": None}, NewerFormat),
    ],
)
def test_damage_is_told_from_a_newer_format(cluster, opened, names, data, error):
    opened().write("it", {}, "")
    cluster.patch("Secret", names()[0], "kube-system", {"data": data})
    with pytest.raises(error):
        opened().read("it", dict)
