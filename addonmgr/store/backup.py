"""Where an object is kept while it is recreated, so that a crash or a change of leader cannot lose it."""

from addonmgr.core.model import Json, Ref, digest
from addonmgr.store.documents import Documents


class Backup:
    def __init__(self, documents: Documents, ref: Ref) -> None:
        self.name = f"saved-{digest('/'.join(ref).encode())}"
        self._documents = documents

    def put(self, obj: Json) -> None:
        self.discard()
        self._documents.write(self.name, obj, "")

    def get(self) -> Json | None:
        return self._documents.read(self.name, dict)[0]

    def discard(self) -> None:
        self._documents.delete(self.name)
