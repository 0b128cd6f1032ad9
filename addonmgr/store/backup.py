"""Where an object is kept while it is recreated, so that a crash or a change of leader cannot lose it."""

from addonmgr.core.model import Json, Ref, digest
from addonmgr.store import format1
from addonmgr.store.documents import Corrupt, Documents


class Backup:
    def __init__(self, documents: Documents, ref: Ref) -> None:
        self.name = f"saved-{digest('/'.join(ref).encode())}"
        self._documents = documents

    def put(self, obj: Json) -> None:
        self.discard()
        self._documents.write(self.name, obj, "")

    def get(self) -> Json | None:
        try:
            return self._documents.read(self.name, dict)[0]
        except Corrupt:
            if found := format1.backup(self._documents, self.name):
                return found[0]
            # The migration may have rewritten it in between.
            return self._documents.read(self.name, dict)[0]

    def discard(self) -> None:
        self._documents.delete(self.name)
