"""The inventory's stored format: Secrets that each hold a share of the records."""

import base64
import gzip
import json
import zlib
from collections.abc import Mapping

from addonmgr.core.model import Json, Ref
from addonmgr.core.record import Record

FORMAT = 1
SHARDS = 16
"""Part of the format. 20,000 objects fill a tenth of what this many Secrets can hold."""
TOMBSTONES = 200
"""How many pruned objects a shard remembers."""
INVENTORY_NAMESPACE = "kube-system"
INVENTORY_LABEL = "addonmgr/inventory"

_DEFAULTS = Record()


class Corrupt(Exception):
    pass


class NewerFormat(Exception):
    pass


def index_of(ref: Ref) -> int:
    return zlib.crc32("/".join(ref).encode(errors="replace")) % SHARDS


def name_of(set_name: str, index: int) -> str:
    return f"addonmgr.{set_name}.{index}"


def encode(set_name: str, index: int, namespace: str, records: Mapping[Ref, Record]) -> Json:
    """`namespace` is where the set puts objects that name none. Every shard repeats it."""
    rows = [
        [
            *ref,
            {
                key: value
                for key, value, usual in zip(Record._fields, record, _DEFAULTS, strict=True)
                if value != usual
            },
        ]
        for ref, record in records.items()
    ]
    content = json.dumps({"namespace": namespace, "objects": rows}, separators=(",", ":"))
    data = {"format": str(FORMAT).encode(), "inventory": gzip.compress(content.encode(), 3, mtime=0)}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name_of(set_name, index), "labels": {INVENTORY_LABEL: set_name}},
        "data": {key: base64.b64encode(value).decode() for key, value in data.items()},
    }


def decode(secret: Json) -> tuple[str, dict[Ref, Record]]:
    name = f"{INVENTORY_NAMESPACE}/{secret['metadata']['name']}"
    try:
        version = int(base64.b64decode(secret["data"]["format"]))
        if version > FORMAT:
            raise NewerFormat(
                f"the inventory in Secret {name} has format {version}, and this addonmgr knows {FORMAT}; "
                "nothing is applied or pruned until you upgrade addonmgr"
            )
        content = json.loads(gzip.decompress(base64.b64decode(secret["data"]["inventory"])))
        return str(content["namespace"]), {Ref(*row[:4]): _record(row[4]) for row in content["objects"]}
    except (ValueError, LookupError, TypeError, OSError, EOFError, zlib.error):
        raise Corrupt(f"the inventory in Secret {name} is corrupt") from None


def _record(stored: Json) -> Record:
    for key in ("ignored", "nodes", "scales"):
        if key in stored:
            stored[key] = tuple(stored[key])
    if "replaced" in stored:
        stored["replaced"] = tuple((digest, node) for digest, node in stored["replaced"])
    return Record(**stored)
