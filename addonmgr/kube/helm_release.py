"""Reads the records that Helm keeps of its own releases."""

import base64
import gzip
import json
import zlib

from addonmgr.core.model import Json
from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import SECRETS


def records(client: Client, namespace: str, name: str) -> list[Json]:
    """The metadata of each revision's Secret, oldest first. Empty if Helm has uninstalled the release."""
    found: list[Json] = []
    try:
        query = {"labelSelector": f"owner=helm,name={name}"}
        listed = client.items(SECRETS.path(namespace), query, accept=METADATA_LIST)
        found = sorted((each["metadata"] for each in listed), key=number)
    except Refused as refusal:
        if refusal.status not in (400, 403, 404):
            raise
    return found if found and status(found[-1]) != "uninstalled" else []


def number(record: Json) -> int:
    version = record["labels"].get("version", "")
    return int(version) if version.isdecimal() else 0


def status(record: Json) -> str:
    """Such as deployed, superseded, failed or pending-install."""
    return str(record["labels"].get("status", ""))


def read(client: Client, record: Json) -> Json:
    """With `manifest`, `hooks`, `chart` and `info`. Empty if it is gone or corrupt."""
    secret = client.find(SECRETS.path(record["namespace"], record["name"])) or {}
    try:
        packed = base64.b64decode(base64.b64decode(secret["data"]["release"]))
        return dict(json.loads(gzip.decompress(packed)))
    except (KeyError, TypeError, ValueError, OSError, EOFError, zlib.error):
        return {}
