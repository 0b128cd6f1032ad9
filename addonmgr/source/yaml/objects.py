"""Tells the Kubernetes objects in a document from everything else."""

import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from addonmgr.core.block import BlockKind
from addonmgr.core.model import SETTINGS_FILE, Json, Ref
from addonmgr.source.yaml.documents import Document

_API_VERSION = re.compile(r"([\w-][\w.-]*/)?[\w-]+")
_KIND = re.compile(r"[A-Za-z][A-Za-z0-9-]*")
_SETTINGS_KEYS = {"mode", "patches", "ignore", "handEdits", "recreate", "dependsOn", "paused"}


@dataclass(frozen=True, slots=True)
class Found:
    """An object whose identity is known."""

    body: Json
    line: int


@dataclass(frozen=True, slots=True)
class Unusable:
    message: str
    line: int
    error: bool = False
    kind: BlockKind | None = None
    """DOUBT if it is no manifest at all."""


def objects(document: Document) -> Iterator[Found | Unusable]:
    if lost := {key for key in ("kind", "metadata") if (key,) in document.repeated}:
        key = min(lost)
        message = f"{key} is repeated and the last one wins: put a line with --- between two objects"
        yield Unusable(message, document.line_of(key))
    yield from _objects(document.value, document.line, document)


def identity(body: Json, default_namespace: str) -> Ref:
    metadata = body["metadata"]
    group = body["apiVersion"].rpartition("/")[0]
    return Ref(group, body["kind"], metadata.get("namespace") or default_namespace, metadata["name"])


def lacks_identity(body: Any) -> str:
    """Why no request could name this object, or ""."""
    if (
        not isinstance(body, dict)
        or not isinstance(kind := body.get("kind"), str)
        or not _KIND.fullmatch(kind)
    ):
        return "kind must be one word of ASCII letters and digits, such as Deployment"
    if not isinstance(version := body.get("apiVersion"), str) or not _API_VERSION.fullmatch(version):
        return f"the apiVersion of this {kind} must be like v1 or apps/v1"
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    if metadata.get("name") in (None, ""):
        if metadata.get("generateName"):
            return f"this {kind} has only generateName, so it could not be found again: set metadata.name"
        return f"this {kind} has no name: set metadata.name"
    for field in ("name", "namespace"):
        value = metadata.get(field)
        if value is not None and not isinstance(value, str):
            return f"the {field} of this {kind} is not a string: put it in quotes"
        if value and (value in (".", "..") or "/" in value or "%" in value):
            return f"the {field} {value!r} of this {kind} may not be '.' or '..', nor hold '/' or '%'"
    return ""


def _objects(value: Any, line: int, document: Document) -> Iterator[Found | Unusable]:
    if reason := _no_manifest(value):
        yield Unusable(f"skipped a document that is not a manifest: {reason}", line, kind=BlockKind.DOUBT)
    elif _is_list(value):
        for index, item in enumerate(value.get("items") or ()):
            # The items of a typed list, as the API server returns them, do not repeat their type.
            if isinstance(item, dict) and not item.get("kind") and not item.get("apiVersion"):
                item |= {"apiVersion": value["apiVersion"], "kind": value["kind"].removesuffix("List")}
            at = document.lines.get(("items", index), line) if value is document.value else line
            yield from _objects(item, at, document)
    elif reason := lacks_identity(value):
        yield Unusable(reason, line, error=True)
    else:
        yield Found(value, line)


def _is_list(value: Json) -> bool:
    """To kubectl, whatever has `items` is a list."""
    if not isinstance(value["kind"], str):
        return False
    if value.get("items") is None:
        return value["kind"] == "List" or (value["kind"].endswith("List") and "items" in value)
    return isinstance(value["items"], list)


def _no_manifest(value: Any) -> str:
    if isinstance(value, list):
        return "it is a list; put --- between objects, or wrap them in a List"
    if not isinstance(value, dict):
        return "it is not a mapping"
    if str(value.get("apiVersion")).startswith("kustomize.config.k8s.io/"):
        return f"it is for kustomize; name its folder with `kustomize:` in {SETTINGS_FILE}"
    missing = [key for key in ("apiVersion", "kind") if not value.get(key)]
    if not missing:
        return ""
    reason = f"it has no {' and no '.join(missing)}"
    spellings = {key.lower(): key for key in value if key not in missing and len(key) < 20}
    for key in missing:
        if near := difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=0.75):
            return f"{reason}; should {spellings[near[0]]!r} be {key!r}?"
    if len(missing) == 2 and _SETTINGS_KEYS.intersection(value):
        return f"{reason}; a folder's settings are read only from {SETTINGS_FILE}"
    return reason
