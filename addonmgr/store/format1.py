"""Reads what commits 1b87480 and 5aed544 stored. `migration.py` makes format 2 of it."""

import base64
import gzip
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from addonmgr.core.addon.history import checked
from addonmgr.core.model import Json, Ref
from addonmgr.core.object.record import Record
from addonmgr.kube.client import METADATA, METADATA_LIST
from addonmgr.kube.errors import Permanent, Refused
from addonmgr.kube.resource import LEASES
from addonmgr.store.documents import LABEL, NAMESPACE, Corrupt, Documents, damage_in, unpack

KEY = "key"
_TIMELINE = "revisions"
_PRUNED = "(pruned objects)"
"""Stands for the addon of an object that 1b87480 pruned, which it did not record."""


class Timeline(NamedTuple):
    """The order in which the cluster first heard of each revision."""

    places: Mapping[str, int] = {}
    addons: Mapping[str, str] = {}
    """Of each revision."""
    held: frozenset[str] = frozenset()
    """The revisions that some node's directory has held."""
    release: int | None = None
    unrecorded: Mapping[str, str] = {}
    """By addon, the revision that was applied while Secrets were refused."""

    def place(self, revision: str) -> int:
        return self.places.get(revision, 0)

    def before(self, revision: str, addon: str) -> list[str]:
        own = (each for each, name in self.addons.items() if name == addon)
        return [each for each in own if self.place(each) < self.place(revision)]


class NodeLease(NamedTuple):
    """What a daemon said of its directory."""

    revisions: Mapping[str, str] = {}
    """By addon."""
    current: Collection[str] = ()
    """The addons of which it held what the cluster ran."""
    behind: Collection[str] = ()
    objects: frozenset[str] = frozenset()
    """Their fingerprints."""
    dropped: frozenset[str] = frozenset()
    """Likewise, of those that it had once held."""


class StoredChart(NamedTuple):
    current: Json | None
    """The last rendering that was applied whole."""
    next: Json | None
    installing: bool
    taken_over: bool
    texts: dict[str, bytes]
    """What helm printed, gzipped, by the id of each rendering that is whole."""

    @property
    def renderings(self) -> list[Json]:
        return [each for each in (self.current, self.next) if each]

    @property
    def latest(self) -> Json:
        return self.renderings[-1]


def _rows(stored: Json) -> Iterator[tuple[Ref, Json]]:
    for row in stored["objects"]:
        fields = row[4] | (row[5] if row[5:] else {})
        file = fields.get("file", "")
        yield Ref(*row[:4]), {"addon": file.partition("/")[0] or file or _PRUNED} | fields


def records(documents: Documents, shards: Collection[str]) -> dict[Ref, Json]:
    """With those of pruned objects."""
    found: dict[Ref, Json] = {}
    for name in filter(documents.version, shards):
        with suppress(Corrupt):
            found |= documents.read(name, lambda stored: dict(_rows(stored)))[0] or {}
    return found


def shard(stored: Json) -> Json:
    """As format 2 has it."""
    live = ((ref, fields) for ref, fields in _rows(stored) if not fields.get("gone"))
    objects = [[*ref, {key: fields[key] for key in Record._fields if key in fields}] for ref, fields in live]
    return {"namespace": stored["namespace"], "objects": objects}


def key(documents: Documents) -> tuple[bytes, bool]:
    """And whether the set has used a vars file."""
    data = (documents.find(KEY) or {}).get("data", {})
    return base64.b64decode(data.get("key", "")), "vars-file" in data


def create_key(documents: Documents, timeout: float) -> None:
    """An empty one. Old daemons take it for a shard without records, so it does not stop them."""
    data = {"format": b"1", "inventory": gzip.compress(b'{"namespace":"","objects":[]}')}
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": _full_name(documents, KEY), "labels": {LABEL: documents.set_name}},
        "data": {name: base64.b64encode(value).decode() for name, value in data.items()},
    }
    created = documents.client.create(documents.path, secret, accept=METADATA, timeout=timeout, fenced=False)
    documents.note(KEY, created["metadata"])


def history(secret: Json) -> Json | None:
    with suppress(Corrupt), damage_in(secret):
        return checked(_unpacked(secret["data"]["history.json.gz"]))
    return None


def backups(documents: Documents) -> list[str]:
    """They have no label."""
    found = documents.client.items(documents.path, {"labelSelector": f"!{LABEL}"}, accept=METADATA_LIST)
    prefix = _full_name(documents, "saved-")
    return [documents.name_of(e["metadata"]) for e in found if e["metadata"]["name"].startswith(prefix)]


def backup(documents: Documents, name: str) -> tuple[Json, str] | None:
    """The object, and the Secret's version."""
    if secret := documents.find(name):
        with suppress(Corrupt), damage_in(secret):
            return _unpacked(secret["data"]["object"]), secret["metadata"]["resourceVersion"]
    return None


def leases(documents: Documents) -> tuple[Timeline, dict[str, NodeLease]]:
    """The node that wrote last is last. Daemons without the right to Leases wrote none of this."""
    timeline, nodes = Timeline(), {}
    try:
        found = list(documents.client.items(LEASES.path(NAMESPACE), documents.selector))
    except Refused as refusal:
        if refusal.status != 403:
            raise
        found = []
    for lease in sorted(found, key=lambda each: int(each["metadata"]["resourceVersion"])):
        with suppress(Corrupt), damage_in(lease):
            content = _unpacked(lease["metadata"]["annotations"]["addonmgr/content"])
            if documents.name_of(lease["metadata"]) == _TIMELINE:
                timeline = _timeline(content)
            else:
                nodes[lease["spec"]["holderIdentity"]] = _holdings(content)
    return timeline, nodes


def _timeline(stored: Json) -> Timeline:
    entries = stored["revisions"]
    return Timeline(
        places={revision: place for revision, place, *_ in entries},
        addons={revision: addon for revision, _, addon, *_ in entries},
        held=frozenset(revision for revision, _, _, holders, *_ in entries if holders),
        release=stored["release"],
        unrecorded={addon: revision for addon, (revision, *_) in stored["unrecorded"].items()},
    )


def _holdings(stored: Json) -> NodeLease:
    return NodeLease(
        revisions={addon: revision for addon, (revision, *_) in stored["addons"].items()},
        current={addon for addon, (_, position, *_) in stored["addons"].items() if position == "current"},
        behind=set(stored["behind"]),
        objects=frozenset(stored["objects"].split()),
        dropped=frozenset(stored["dropped"].split()),
    )


def delete_timeline(documents: Documents) -> None:
    documents.client.delete(LEASES.path(NAMESPACE, _full_name(documents, _TIMELINE)))


def chart_secrets(documents: Documents) -> dict[str, Json]:
    selector = {"labelSelector": f"addonmgr/chart-of={documents.set_name}"}
    found = documents.client.items(documents.path, selector)
    return {documents.name_of(each["metadata"]): each for each in found}


def charts(documents: Documents) -> dict[str, StoredChart]:
    """By the digest of each release's `namespace/name`."""
    secrets = chart_secrets(documents)
    found = {name.removeprefix("chart-"): _chart(name, secrets) for name in secrets if "." not in name}
    return {release: chart for release, chart in found.items() if chart.renderings}


def _chart(name: str, secrets: Mapping[str, Json]) -> StoredChart:
    try:
        with damage_in(secrets[name]):
            stored = _unpacked(secrets[name]["data"]["gzip"])
            chart = StoredChart(
                stored["current"], stored["next"], stored["installing"], stored["taken_over"], {}
            )
    except Corrupt as error:
        raise Permanent(f"{error}; delete it to render its chart afresh") from None
    for rendering in chart.renderings:
        with suppress(Corrupt), damage_in(secrets[name]):
            parts = (secrets[f"{name}.{rendering['id']}-{index}"] for index in range(rendering["parts"]))
            text = b"".join(base64.b64decode(part["data"]["gzip"]) for part in parts)
            gzip.decompress(text)
            chart.texts[rendering["id"]] = text
    return chart


def _full_name(documents: Documents, name: str) -> str:
    return f"addonmgr.{documents.set_name}.{name}"


def _unpacked(text: str) -> Any:
    return unpack(base64.b64decode(text))
