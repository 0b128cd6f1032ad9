"""What takes the place of an encrypted file where there is no key: the same file with made-up values."""

import json
import re
from itertools import cycle, islice

from addonmgr.core.model import digest
from addonmgr.source.yaml.documents import documents
from addonmgr.source.yaml.encrypted import CIPHERTEXT, sops_format

_SYLLABLES = [f"al{third}{fourth}" for third in "dhlp" for fourth in "hijklmnopqrstuvw"]
"""Each is valid in a name, and as the base64 of three letters, so a chart can do with it what it likes."""
STAND_IN = re.compile("(?:al[dhlp][h-w]){5,}")

_VALUE = re.compile(rb"""(["']?)ENC\[AES256_GCM,data:(?P<data>[\w+/=]*),[^\]]*,type:(?P<type>\w+)\]\1""")
_METADATA = {
    "yaml": rb"(?m)^sops:.*\n(?:[ \t].*\n?)*",
    "dotenv": rb"(?m)^sops_.*\n?",
    "ini": rb"(?m)^\[sops\].*\n(?:[^\[].*\n?)*",
}
_NODE_PORTS = range(30100, 32768)
_SHORTEST, _LONGEST = 20, 256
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


def ciphertexts(data: bytes) -> list[bytes]:
    """With the file's MAC, so they change whenever any value does."""
    return [each["data"] for each in _VALUE.finditer(data)]


def encrypted_keys(data: bytes) -> set[str]:
    return {key.decode() for key in _KEY.findall(data)} - {"mac", "sops_mac"}


def _hides_an_object(data: bytes) -> bool:
    objects = (each.value for each in documents(data) if isinstance(each.value, dict))
    heads = (
        [e["apiVersion"], e["kind"], e.get("metadata")] for e in objects if {"apiVersion", "kind"} <= {*e}
    )
    return any(CIPHERTEXT.decode() in str(head) for head in heads)


def _stand_in(value: re.Match[bytes]) -> bytes:
    """It goes by the length of the value, which is that of its ciphertext and so is no secret."""
    length, mark = len(value["data"].rstrip(b"=")) * 3 // 4, digest(value["data"])
    if value["type"] == b"bool":
        return b"true" if length == len("true") else b"false"
    if value["type"] in (b"int", b"float"):
        is_node_port = length == len(str(_NODE_PORTS[0]))
        return b"%d" % (
            _NODE_PORTS[int(mark, 16) % len(_NODE_PORTS)] if is_node_port else 10 ** min(length - 1, 8)
        )
    # It changes with its ciphertext, so a diff shows where a new value goes.
    numbers = islice(cycle(bytes.fromhex(mark)), min(max(length + 3, _SHORTEST), _LONGEST) // 4)
    return value[1] + "".join(_SYLLABLES[each % len(_SYLLABLES)] for each in numbers).encode() + value[1]


def named(text: str) -> str:
    """For people."""
    return STAND_IN.sub(lambda each: f"(stand-in {digest(each[0].encode())[:6]})", text)
