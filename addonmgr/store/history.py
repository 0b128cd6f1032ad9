"""The document that holds a set's history."""

from collections.abc import Sequence
from contextlib import suppress

from addonmgr.core.addon import history
from addonmgr.core.addon.history import HistoryUpdate
from addonmgr.core.model import Json
from addonmgr.kube.errors import KubeError
from addonmgr.store import format1
from addonmgr.store.documents import LABEL, Corrupt, Documents, is_conflict
from addonmgr.store.revisions import PREFIX

NAME = "history"
_TIMEOUT = 3.0
_CONFLICTS = 4
_FROM_FORMAT_1 = "outlines"
"""The addons whose last entry is from format 1, in which a revision was what is now its outline."""


def read(documents: Documents) -> dict[str, list[Json]] | None:
    """Each addon's entries, the oldest first. None if the Secret is damaged."""
    document, _ = _read(documents)
    return document and document["addons"]


def _read(documents: Documents) -> tuple[Json | None, str]:
    try:
        document, version = documents.read(NAME, history.checked)
        return document or {"addons": {}}, version
    except Corrupt as error:
        # If it has changed in between, a write with this version is refused.
        secret = documents.find(NAME)
        return secret and _from_format_1(secret), error.version


def _from_format_1(secret: Json) -> Json | None:
    document = format1.history(secret)
    return document and document | {_FROM_FORMAT_1: sorted(document["addons"])}


def convert(documents: Documents) -> None:
    """To format 2, unless a new entry has done that already."""
    secret = documents.find(NAME)
    if secret and LABEL not in secret["metadata"].get("labels", {}):
        try:
            document = _from_format_1(secret) or {"addons": {}}
            documents.write(NAME, document, secret["metadata"]["resourceVersion"])
        except KubeError as error:
            if not is_conflict(error):
                raise


def add(documents: Documents, changes: Sequence[HistoryUpdate], token: str) -> dict[str, Json]:
    """Returns each addon's last entry.

    The token is stored with the changes, so that a write whose answer was lost is not counted twice.
    """
    for _ in range(_CONFLICTS):
        try:
            return _add(documents, changes, token)
        except KubeError as error:
            if not is_conflict(error):
                raise
    return _add(documents, changes, token)


def _add(documents: Documents, changes: Sequence[HistoryUpdate], token: str) -> dict[str, Json]:
    found, version = _read(documents)
    document = found or {"addons": {}}
    if document.get("token") != token:
        is_renamed = _rename_outlines(documents, document, changes)
        if history.add(document["addons"], changes) or is_renamed:
            history.trim(document["addons"])
            documents.write(NAME, document | {"token": token}, version, timeout=_TIMEOUT)
    return {name: entries[-1] for name, entries in document["addons"].items()}


def _rename_outlines(documents: Documents, document: Json, changes: Sequence[HistoryUpdate]) -> bool:
    """The same files go on in the same entry, under their new revision. True if the document has changed."""
    old = set(document.pop(_FROM_FORMAT_1, ()))
    first_changes = {change.addon: change for change in reversed(changes) if change.addon in old}
    for addon, change in first_changes.items():
        for entry in document["addons"].get(addon, [])[-1:]:
            is_other = entry["revision"] != change.revision
            if is_other and entry["revision"] == _outline(documents, change.revision):
                entry["revision"] = change.revision
    if rest := sorted(old - first_changes.keys()):
        document[_FROM_FORMAT_1] = rest
    return bool(first_changes)


def _outline(documents: Documents, revision: str) -> str | None:
    for name in list(documents.listed):
        if name.startswith(f"{PREFIX}{revision}-") and "." not in name:
            with suppress(Corrupt):
                return documents.read(name, lambda stored: str(stored["outline"]))[0]
    return None
