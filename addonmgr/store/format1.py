"""Reads what commits 1b87480 and 5aed544 stored. `migration.py` makes format 2 of it."""

import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from addonmgr.core.addon.history import checked
from addonmgr.core.model import Json, Ref
from addonmgr.core.object.record import Record
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import LEASES
from addonmgr.store.documents import NAMESPACE, Corrupt, Documents, damage_in, unpack

KEY = "key"
TIMELINE = "revisions"


class Chart(NamedTuple):
    state: Json
    texts: dict[str, bytes]
    """What helm printed, gzipped, by the id of each rendering that is whole."""


def rows(stored: Json) -> Iterator[tuple[Ref, Json]]:
    """A shard's records, with those of pruned objects."""
    for row in stored["objects"]:
        fields = row[4] | (row[5] if row[5:] else {})
        file = fields.get("file", "")
        yield Ref(*row[:4]), {"addon": file.partition("/")[0] or file} | fields


def shard(stored: Json) -> Json:
    """As format 2 has it."""
    live = ((ref, fields) for ref, fields in rows(stored) if not fields.get("gone"))
    objects = [[*ref, {key: fields[key] for key in Record._fields if key in fields}] for ref, fields in live]
    return {"namespace": stored["namespace"], "objects": objects}


def key(documents: Documents) -> tuple[bytes, bool]:
    """And whether the set has used a vars file."""
    data = (documents.find(KEY) or {}).get("data", {})
    return base64.b64decode(data.get("key", "")), "vars-file" in data


def history(documents: Documents, name: str) -> Json | None:
    if secret := documents.find(name):
        with suppress(Corrupt), damage_in(secret):
            return checked(_unpacked(secret["data"]["history.json.gz"]))
    return None


def backup(documents: Documents, name: str) -> tuple[Json, str] | None:
    secret = documents.find(name)
    if not secret or "object" not in secret["data"]:
        return None
    return _unpacked(secret["data"]["object"]), secret["metadata"]["resourceVersion"]


def leases(documents: Documents) -> tuple[Json, dict[str, Json]]:
    """The order of revisions, and what each node holds. Daemons without the right wrote neither."""
    timeline: Json = {"revisions": [], "release": None, "unrecorded": {}}
    nodes: dict[str, Json] = {}
    try:
        found = list(documents.client.items(LEASES.path(NAMESPACE), documents.selector))
    except Refused as refusal:
        if refusal.status != 403:
            raise
        found = []
    for lease in found:
        with suppress(Corrupt), damage_in(lease):
            content = _unpacked(lease["metadata"]["annotations"]["addonmgr/content"])
            if documents.name_of(lease["metadata"]) == TIMELINE:
                timeline = content
            else:
                nodes[lease["spec"]["holderIdentity"]] = content
    return timeline, nodes


def chart_secrets(documents: Documents) -> dict[str, Json]:
    selector = {"labelSelector": f"addonmgr/chart-of={documents.set_name}"}
    return {
        documents.name_of(each["metadata"]): each for each in documents.client.items(documents.path, selector)
    }


def charts(documents: Documents) -> dict[str, Chart]:
    """By the digest of each release's `namespace/name`."""
    secrets, found = chart_secrets(documents), {}
    for name, secret in secrets.items():
        if "." in name:
            continue
        try:
            with damage_in(secret):
                chart = Chart(_unpacked(secret["data"]["gzip"]), {})
        except Corrupt as error:
            refusal = KubeError(f"{error}; delete it to render its chart afresh")
            refusal.permanent = True
            raise refusal from None
        for rendering in filter(None, (chart.state["current"], chart.state["next"])):
            parts = [secrets.get(f"{name}.{rendering['id']}-{index}") for index in range(rendering["parts"])]
            if all(parts):
                texts = (base64.b64decode(part["data"]["gzip"]) for part in parts if part)
                chart.texts[rendering["id"]] = b"".join(texts)
        found[name.removeprefix("chart-")] = chart
    return found


def _unpacked(text: str) -> Any:
    return unpack(base64.b64decode(text))
