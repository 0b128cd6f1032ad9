"""The record of each object that a set has applied, in shards."""

import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from addonmgr.core.model import Json, Ref
from addonmgr.core.object.record import Record, merged, same
from addonmgr.kube.client import WRITE_TIMEOUT
from addonmgr.kube.errors import Fenced, KubeError
from addonmgr.store import codec, format1
from addonmgr.store.documents import FORMAT, Corrupt, Documents, NewerFormat, is_conflict
from addonmgr.store.state import PATIENCE, Threads

SHARDS = tuple(map(str, range(16)))
_CONFLICTS = 8


@lru_cache(maxsize=2048)
def shard_of(ref: Ref) -> int:
    return zlib.crc32("/".join(ref).encode(errors="replace")) % len(SHARDS)


@dataclass
class _Shard:
    name: str
    version: str = ""
    """Empty if the Secret does not exist."""
    namespace: str = ""
    must_rewrite: bool = False
    """It is corrupt, or in format 1."""
    records: dict[Ref, Record] = field(default_factory=dict)
    pending: dict[Ref, Record | None] = field(default_factory=dict)
    """For each record that we have changed, what is stored."""
    busy: threading.Lock = field(default_factory=threading.Lock)
    """Held across a request for this shard."""

    @property
    def unsaved(self) -> bool:
        return bool(self.pending) or self.must_rewrite


class Inventory:
    """Safe to share between threads. `load`, `save`, `settle` and `held_by` send requests."""

    def __init__(self, documents: Documents, threads: Threads, may_save: Callable[[], bool]) -> None:
        self.write_error = ""
        self.corruption = ""
        """It stays set after the damage is mended, so that it is reported. A resync clears it."""
        self.is_writer = False
        """Only a writer saves, and writes a lost shard again from memory."""
        self._documents = documents
        self._threads = threads
        self._may_save = may_save
        self._changes: dict[Ref, bool] = {}
        self._first_namespace = documents.client.namespace
        self._lock = threading.Lock()
        self._shards = list(map(_Shard, SHARDS))

    @property
    def namespace(self) -> str:
        """Where objects go that name none."""
        return next((shard.namespace for shard in self._shards if shard.namespace), self._first_namespace)

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved_shards())

    def _unsaved_shards(self) -> list[_Shard]:
        with self._lock:
            return [shard for shard in self._shards if shard.unsaved] if self._may_save() else []

    def __iter__(self) -> Iterator[Ref]:
        return iter(self.records())

    def __contains__(self, ref: Ref) -> bool:
        return bool(self.get(ref))

    def records(self) -> dict[Ref, Record]:
        with self._lock:
            return {ref: record for shard in self._shards for ref, record in shard.records.items()}

    def get(self, ref: Ref) -> Record | None:
        return self._shards[shard_of(ref)].records.get(ref)

    def take_changes(self) -> dict[Ref, bool]:
        """The objects whose record has changed since the last call; True if another process changed it."""
        with self._lock:
            changes, self._changes = self._changes, {}
        return changes

    def update(self, ref: Ref, change: Callable[[Record | None], Record | None]) -> None:
        """In memory."""
        shard = self._shards[shard_of(ref)]
        with self._lock:
            old = shard.records.get(ref)
            new = change(old)
            if not same(old, new):
                shard.pending.setdefault(ref, old)
                self._changes.setdefault(ref, False)
            if new:
                shard.records[ref] = new
            else:
                shard.records.pop(ref, None)

    def load(self) -> None:
        """The shards that have changed since they were read."""

        def reload(shard: _Shard) -> None:
            with shard.busy:
                if self._documents.version(shard.name) != shard.version:
                    self._reload(shard)

        self._threads.parallel(
            reload, [s for s in self._shards if self._documents.version(s.name) != s.version]
        )

    def save(self) -> None:
        def save(shard: _Shard) -> None:
            with shard.busy:
                self._save(shard, WRITE_TIMEOUT)

        self._threads.parallel(save, self._unsaved_shards())
        self.write_error = ""

    def settle(self, ref: Ref) -> None:
        """Before a write: stores the object's record.

        The write goes ahead if that fails, because it may be what mends the webhook in the way.
        """
        shard = self._shards[shard_of(ref)]
        if self.is_stored(ref) or self.write_error or not self._may_save():
            return
        if shard.busy.acquire(timeout=PATIENCE):
            try:
                if not self.is_stored(ref) and not self.write_error:
                    self._save(shard, PATIENCE)
            except (Fenced, NewerFormat):
                raise
            except KubeError:
                pass
            finally:
                shard.busy.release()

    def is_stored(self, ref: Ref) -> bool:
        with self._lock:
            return ref not in self._shards[shard_of(ref)].pending

    def held_by(self, set_name: str, ref: Ref, uid: str) -> bool:
        """Whether the set that an object's label names really has it in its inventory."""
        with suppress(Corrupt, NewerFormat):
            found, _ = _read(Documents(self._documents.client, set_name), SHARDS[shard_of(ref)])
            record = found[1].get(ref) if found else None
            return bool(record and record.uid in ("", uid) and not record.released)
        return True

    def _reload(self, shard: _Shard) -> None:
        try:
            found, version = _read(self._documents, shard.name)
        except Corrupt as error:
            found, version = None, error.version
            self.corruption = f"{error}, so it is rebuilt; what only it recorded will not be pruned"
        with self._lock:
            shard.namespace, theirs = found or (shard.namespace, {})
            shard.version = version
            shard.must_rewrite = bool(version) and not (
                found and self._documents.formats[shard.name] == FORMAT
            )
            if not found and self.is_writer:
                shard.pending = dict.fromkeys(shard.records)
            else:
                self._changes.update(dict.fromkeys(_merge(shard, theirs), True))
        self._threads.post()

    def _save(self, shard: _Shard, timeout: float) -> None:
        for conflicts_left in reversed(range(_CONFLICTS)):
            if not shard.unsaved:
                return
            try:
                self._write(shard, timeout)
                return
            except Fenced:
                raise
            except KubeError as error:
                if not (conflicts_left and is_conflict(error)):
                    self.write_error = f"the inventory cannot be written: {error}"
                    raise
            self._reload(shard)

    def _write(self, shard: _Shard, timeout: float) -> None:
        with self._lock:
            records = dict(shard.records)
        namespace = self.namespace
        content = codec.encode_records(namespace, records)
        version = self._documents.write(shard.name, content, shard.version, timeout=timeout)
        with self._lock:
            shard.version, shard.namespace, shard.must_rewrite = version, namespace, False
            shard.pending = {
                ref: records.get(ref)
                for ref in shard.pending
                if not same(records.get(ref), shard.records.get(ref))
            }


def _read(documents: Documents, name: str) -> tuple[tuple[str, dict[Ref, Record]] | None, str]:
    def decode(stored: Json) -> tuple[str, dict[Ref, Record]]:
        return codec.decode_records(stored if documents.formats[name] == FORMAT else format1.shard(stored))

    return documents.read(name, decode)


def _merge(shard: _Shard, theirs: dict[Ref, Record]) -> list[Ref]:
    """Takes in what is stored, and returns the objects whose record that changed."""
    records, changed = {}, []
    for ref in {**theirs, **shard.records, **shard.pending}:
        mine, new = shard.records.get(ref), theirs.get(ref)
        if ref in shard.pending:
            new = merged(shard.pending.pop(ref), mine, new)
            if not same(new, theirs.get(ref)):
                shard.pending[ref] = theirs.get(ref)
        if same(mine, new):
            new = mine
        else:
            changed.append(ref)
        if new:
            records[ref] = new
    shard.records = records
    return changed
