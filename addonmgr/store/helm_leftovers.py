"""The objects that takeovers from Helm have left. They are remembered, as Helm's record gets deleted."""

from collections.abc import Mapping

from addonmgr.core.model import Json, Ref
from addonmgr.store.documents import Corrupt, Documents

NAME = "helm-leftovers"
ByRelease = Mapping[str, Mapping[Ref, str]]
"""By `Rendering.release`, each object's UID."""


def read(documents: Documents) -> tuple[ByRelease, str]:
    """With the document's version. What is lost is only found again while Helm's record is there."""
    try:
        found, version = documents.read(NAME, _decode) if documents.version(NAME) else (None, "")
    except Corrupt as error:
        return {}, error.version
    return found or {}, version


def write(documents: Documents, leftovers: ByRelease, version: str) -> None:
    rows = {release: [[*ref, uid] for ref, uid in each.items()] for release, each in leftovers.items()}
    if rows:
        documents.write(NAME, rows, version)
    else:
        documents.delete(NAME)


def _decode(stored: Json) -> ByRelease:
    return {release: {Ref(*row[:4]): str(row[4]) for row in rows} for release, rows in stored.items()}
