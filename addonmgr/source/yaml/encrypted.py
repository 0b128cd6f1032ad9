"""Recognises what SOPS encrypted, by its content."""

import re

from addonmgr.source.yaml.documents import Unreadable, documents

CIPHERTEXT = b"ENC[AES256_GCM,data:"


def sops_format(data: bytes, file: str) -> str:
    """The name by which sops knows this file's format, or "" if it is not encrypted."""
    if CIPHERTEXT not in data:
        return ""
    if re.search(rb"(?m)^sops_mac=ENC\[", data):
        return "dotenv"
    if re.search(rb"(?m)^\[sops\]\r?$", data):
        return "ini"
    try:
        found = (d.value for d in documents(data) if isinstance(d.value, dict))
        top = next((value for value in found if isinstance(value.get("sops"), dict)), None)
    except Unreadable:
        return ""
    if not top:
        return ""
    if not data.lstrip().startswith(b"{"):
        return "yaml"
    # sops wraps a file of any other format in JSON.
    return "binary" if top.keys() == {"data", "sops"} and not file.endswith(".json") else "json"
