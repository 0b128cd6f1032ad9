"""The document that holds a set's history."""

from collections.abc import Sequence

from addonmgr.core.addon import history
from addonmgr.core.addon.history import Change
from addonmgr.core.model import Json
from addonmgr.kube.errors import KubeError
from addonmgr.store import format1
from addonmgr.store.documents import Corrupt, Documents, is_conflict

NAME = "history"
_TIMEOUT = 3.0
_CONFLICTS = 4


def read(documents: Documents) -> dict[str, list[Json]] | None:
    """Each addon's entries, the oldest first. None if the Secret is damaged."""
    document, _ = _read(documents)
    return document and document["addons"]


def _read(documents: Documents) -> tuple[Json | None, str]:
    try:
        document, version = documents.read(NAME, history.checked)
        return document or {"addons": {}}, version
    except Corrupt as error:
        return format1.history(documents, NAME), error.version


def add(documents: Documents, changes: Sequence[Change], token: str) -> dict[str, Json]:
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


def _add(documents: Documents, changes: Sequence[Change], token: str) -> dict[str, Json]:
    found, version = _read(documents)
    document = found or {"addons": {}}
    if document.get("token") != token and history.add(document["addons"], changes):
        history.trim(document["addons"])
        documents.write(NAME, document | {"token": token}, version, timeout=_TIMEOUT)
    return {name: entries[-1] for name, entries in document["addons"].items()}
