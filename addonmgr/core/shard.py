"""The inventory's stored format: Secrets that each hold a share of the records."""

import base64
import gzip
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from addonmgr.core.model import Json, Ref
from addonmgr.core.object.record import Record

FORMAT = 1
SHARDS = 16
"""Part of the format. 20,000 objects fill a tenth of what this many Secrets can hold."""
TOMBSTONES = 200
"""How many pruned objects a shard remembers."""
INVENTORY_NAMESPACE = "kube-system"
INVENTORY_LABEL = "addonmgr/inventory"

_DEFAULTS = Record()._asdict()
_FIRST_FIELDS = Record._fields[: Record._fields.index("addon")]
"""The first release takes any other field among these for corruption, but ignores a row's further items."""
_LATER_FIELDS = Record._fields[len(_FIRST_FIELDS) : -1]
_LISTS = ("ignored", "nodes", "scales", "warnings")


class Corrupt(Exception):
    pass


class NewerFormat(Exception):
    pass


def index_of(ref: Ref) -> int:
    return zlib.crc32("/".join(ref).encode(errors="replace")) % SHARDS


class Content(NamedTuple):
    namespace: str
    """Where the set puts objects that name none. Every shard repeats it."""
    records: dict[Ref, Record]
    unknown: tuple[Json, Json]
    """What a later release has added to the Secret's data, and to the JSON in it."""


def name_of(set_name: str, index: int | str) -> str:
    return f"addonmgr.{set_name}.{index}"


def encode(
    set_name: str,
    index: int | str,
    namespace: str,
    records: Mapping[Ref, Record],
    unknown: tuple[Json, Json] = ({}, {}),
) -> Json:
    rows = [_row(ref, record) for ref, record in records.items()]
    content = json.dumps(unknown[1] | {"namespace": namespace, "objects": rows}, separators=(",", ":"))
    data = {"format": str(FORMAT).encode(), "inventory": gzip.compress(content.encode(), 3, mtime=0)}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name_of(set_name, index), "labels": {INVENTORY_LABEL: set_name}},
        "data": unknown[0] | {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def read(secret: Json) -> Content:
    name = f"{INVENTORY_NAMESPACE}/{secret['metadata']['name']}"
    try:
        data = dict(secret["data"])
        version = int(base64.b64decode(data.pop("format")))
        if version > FORMAT:
            raise NewerFormat(
                f"the inventory in Secret {name} has format {version}, and this addonmgr knows {FORMAT}; "
                "nothing is applied or pruned until you upgrade addonmgr"
            )
        content = json.loads(gzip.decompress(base64.b64decode(data.pop("inventory"))))
        records = {Ref(*row[:4]): _record(*row[4:]) for row in content.pop("objects")}
        return Content(str(content.pop("namespace")), records, (data, content))
    except (ValueError, LookupError, TypeError, AttributeError, OSError, EOFError, zlib.error):
        raise Corrupt(f"the inventory in Secret {name} is corrupt") from None


def decode(secret: Json) -> tuple[str, dict[Ref, Record]]:
    return read(secret)[:2]


def _row(ref: Ref, record: Record) -> list[Any]:
    first, later, *rest = json.loads(record.unknown) if record.unknown else ({}, {})
    first |= {
        key: value for key, value in zip(_FIRST_FIELDS, record, strict=False) if value != _DEFAULTS[key]
    }
    later |= {key: value for key in _LATER_FIELDS if (value := getattr(record, key)) != _DEFAULTS[key]}
    return [*ref, first, later, *rest]


def _record(first: Json, later: Json | None = None, *rest: Any) -> Record:
    later = later or {}
    known = {key: first.pop(key) for key in _FIRST_FIELDS if key in first}
    known |= {key: later.pop(key) for key in _LATER_FIELDS if key in later}
    for key in _LISTS:
        if key in known:
            known[key] = tuple(known[key])
    if "replaced" in known:
        known["replaced"] = tuple((digest, node) for digest, node in known["replaced"])
    return Record(**known, unknown=json.dumps([first, later, *rest]) if first or later or rest else "")
