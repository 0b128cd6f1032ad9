"""What takes the place of an encrypted file where there is no key: the same file with made-up values."""

import base64
import json
import re

from addonmgr.core.model import digest
from addonmgr.source.yaml.documents import documents
from addonmgr.source.yaml.encrypted import CIPHERTEXT, sops_format

MARK = "standin"

_VALUE = re.compile(rb"""(["']?)ENC\[AES256_GCM,data:(?P<data>[\w+/=]*),[^\]]*,type:(?P<type>\w+)\]\1""")
_METADATA = {
    "yaml": rb"(?m)^sops:.*\n(?:[ \t].*\n?)*",
    "dotenv": rb"(?m)^sops_.*\n?",
    "ini": rb"(?m)^\[sops\].*\n(?:[^\[].*\n?)*",
}
_KEY = re.compile(rb"""([\w-]+)["']? *[:=] *["']?ENC\[""")


def with_stand_ins(data: bytes, file: str) -> bytes:
    """A manifest whose kind or name is encrypted stays as it is, as nothing can stand in for those."""
    if not (kind := sops_format(data, file)) or (kind in ("yaml", "json") and _hides_an_object(data)):
        return data
    text = _VALUE.sub(_stand_in, data)
    if kind in _METADATA:
        return re.sub(_METADATA[kind], b"", text)
    value = next(documents(text)).value
    del value["sops"]
    return (value["data"] if kind == "binary" else json.dumps(value, indent=1, ensure_ascii=False)).encode()


def encrypted_keys(data: bytes) -> set[str]:
    return {key.decode() for key in _KEY.findall(data)} - {"mac", "sops_mac"}


def _hides_an_object(data: bytes) -> bool:
    objects = (each.value for each in documents(data) if isinstance(each.value, dict))
    heads = (
        [e["apiVersion"], e["kind"], e.get("metadata")] for e in objects if {"apiVersion", "kind"} <= {*e}
    )
    return any(CIPHERTEXT.decode() in str(head) for head in heads)


def _stand_in(value: re.Match[bytes]) -> bytes:
    """A text is valid as a name and as base64, and changes with its ciphertext, so a diff shows its uses."""
    if value["type"] == b"bool":
        # A ciphertext is as long as its word. A switch that was guessed could render other objects.
        return b"true" if len(base64.b64decode(value["data"] + b"==")) == len("true") else b"false"
    if value["type"] in (b"int", b"float"):
        return b"1"
    return value[1] + f"{MARK}{digest(value['data'])[:9]}".encode() + value[1]
