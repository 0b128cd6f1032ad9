"""The record of what a set has applied, kept in the cluster and shared by its nodes."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from addonmgr.core import shard as stored
from addonmgr.core.model import Json, Ref
from addonmgr.core.object.record import Record, merged, same
from addonmgr.core.shard import INVENTORY_LABEL, INVENTORY_NAMESPACE, SHARDS, TOMBSTONES
from addonmgr.engine.inventory.key import RevisionKey
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import METADATA, METADATA_LIST, WRITE_TIMEOUT, Client
from addonmgr.kube.errors import Fenced, KubeError, Refused
from addonmgr.kube.resource import SECRETS

PATIENCE = 3.0
"""How long a write to an object waits for its record to be stored first."""
_CONFLICTS = 8


class UnknownFormat(KubeError):
    permanent = True


@dataclass
class _Shard:
    index: int
    name: str
    version: str = ""
    """Empty if the Secret does not exist."""
    namespace: str = ""
    unknown: tuple[Json, Json] = ({}, {})
    damaged: bool = False
    records: dict[Ref, Record] = field(default_factory=dict)
    pending: dict[Ref, Record | None] = field(default_factory=dict)
    """For each record that we have changed, what is stored."""
    busy: threading.Lock = field(default_factory=threading.Lock)
    """Held across a request for this shard."""

    @property
    def unsaved(self) -> bool:
        return bool(self.pending) or self.damaged


class Inventory:
    """Safe to share between threads. `load`, `save` and `settle` send requests, and nothing else does."""

    def __init__(self, client: Client, set_name: str, scheduler: Scheduler) -> None:
        self.selector = {"labelSelector": f"{INVENTORY_LABEL}={set_name}"}
        self.write_error = ""
        self.corruption = ""
        """It stays set after the damage is mended, so that it is reported. A resync clears it."""
        self.refusal: UnknownFormat | None = None
        self.is_writer = False
        """Only a writer saves, and writes a lost shard again from memory."""
        self.key = RevisionKey(client, set_name)
        self._client = client
        self._set_name = set_name
        self._scheduler = scheduler
        self._changes: dict[Ref, bool] = {}
        self._first_namespace = client.namespace
        self._lock = threading.Lock()
        """Also for reading: a change takes a record out before it puts it back."""
        self._shards = [_Shard(index, stored.name_of(set_name, index)) for index in range(SHARDS)]

    @property
    def namespace(self) -> str:
        """Where objects go that name none."""
        return next((shard.namespace for shard in self._shards if shard.namespace), self._first_namespace)

    @property
    def unsaved(self) -> bool:
        return bool(self._unsaved_shards())

    def _unsaved_shards(self) -> list[_Shard]:
        with self._lock:
            return [shard for shard in self._shards if shard.unsaved]

    def __iter__(self) -> Iterator[Ref]:
        with self._lock:
            return iter([ref for shard in self._shards for ref in shard.records])

    def records(self) -> list[tuple[Ref, Record]]:
        """Without the pruned objects' history."""
        with self._lock:
            return [each for shard in self._shards for each in shard.records.items() if not each[1].gone]

    def get(self, ref: Ref) -> Record | None:
        with self._lock:
            return self._shards[stored.index_of(ref)].records.get(ref)

    def holds(self, ref: Ref) -> bool:
        """A pruned object's history does not count."""
        record = self.get(ref)
        return bool(record and not record.gone)

    def knows(self, metadata: Json) -> bool:
        """Whether this version of a shard is the one in memory."""
        known = [(self.key.name, self.key.version), *((shard.name, shard.version) for shard in self._shards)]
        return (metadata["name"], metadata["resourceVersion"]) in known

    def take_changes(self) -> dict[Ref, bool]:
        """The objects whose record has changed since the last call; True if another process changed it."""
        with self._lock:
            changes, self._changes = self._changes, {}
        return changes

    def unstored(self) -> dict[Ref, Record]:
        with self._lock:
            return {ref: s.records[ref] for s in self._shards for ref in s.pending if ref in s.records}

    def update(self, ref: Ref, change: Callable[[Record | None], Record | None]) -> bool:
        """In memory. Returns whether that left something new to store."""
        shard = self._shards[stored.index_of(ref)]
        with self._lock:
            old = shard.records.get(ref)
            new = change(old)
            if differs := not same(old, new):
                shard.pending.setdefault(ref, old)
                self._changes.setdefault(ref, False)
                # To the end, so that the oldest tombstones come first.
                shard.records.pop(ref, None)
            if new:
                shard.records[ref] = new
            return differs

    def load(self) -> None:
        listed = self._client.items(SECRETS.path(INVENTORY_NAMESPACE), self.selector, accept=METADATA_LIST)
        versions = {item["metadata"]["name"]: item["metadata"]["resourceVersion"] for item in listed}

        def reload(shard: _Shard) -> None:
            with shard.busy:
                self._reload(shard)

        self._scheduler.parallel(
            reload, [shard for shard in self._shards if versions.pop(shard.name, "") != shard.version]
        )
        key_version = versions.pop(self.key.name, "")
        for name in versions:
            # A later format may have more shards than this one.
            with suppress(stored.Corrupt):
                self._decode(self._client.get(SECRETS.path(INVENTORY_NAMESPACE, name)))
        self.refusal = None
        self.key.load(key_version, create=self.is_writer, timeout=PATIENCE)

    def save(self) -> None:
        def save(shard: _Shard) -> None:
            with shard.busy:
                self._save(shard, WRITE_TIMEOUT)

        self._scheduler.parallel(save, self._unsaved_shards())
        self.write_error = ""

    def settle(self, ref: Ref, *, recheck: bool) -> None:
        """Before a write: stores the object's record, or with `recheck` makes sure that ours is current.

        The write goes ahead if that fails, because it may be what mends the webhook in the way.
        """
        shard = self._shards[stored.index_of(ref)]
        patience = 0 if self.write_error else PATIENCE
        if (recheck or not self.is_stored(ref)) and shard.busy.acquire(timeout=patience):
            try:
                if not self.is_stored(ref) and not self.write_error:
                    self._save(shard, PATIENCE)
                elif recheck:
                    secret = self._client.find(self._path(shard), accept=METADATA)
                    if not secret or not self.knows(secret["metadata"]):
                        self._reload(shard)
            except Fenced:
                raise
            except KubeError:
                pass
            finally:
                shard.busy.release()
        if self.refusal:
            raise self.refusal

    def is_stored(self, ref: Ref) -> bool:
        with self._lock:
            return ref not in self._shards[stored.index_of(ref)].pending

    def held_by(self, set_name: str, ref: Ref, uid: str) -> bool:
        """Whether the set that an object's label names really has it in its inventory."""
        name = stored.name_of(set_name, stored.index_of(ref))
        secret = self._client.find(SECRETS.path(INVENTORY_NAMESPACE, name))
        try:
            record = stored.decode(secret)[1].get(ref) if secret else None
        except (stored.Corrupt, stored.NewerFormat):
            return True
        return bool(record and record.uid in ("", uid) and not record.released and not record.gone)

    def _path(self, shard: _Shard) -> str:
        return SECRETS.path(INVENTORY_NAMESPACE, shard.name)

    def _decode(self, secret: Json) -> stored.Content:
        try:
            return stored.read(secret)
        except stored.NewerFormat as error:
            self.refusal = UnknownFormat(str(error))
            raise self.refusal from None

    def _reload(self, shard: _Shard) -> None:
        secret = self._client.find(self._path(shard))
        theirs: dict[Ref, Record] | None = None
        try:
            if secret:
                shard.namespace, theirs, shard.unknown = self._decode(secret)
        except stored.Corrupt as error:
            self.corruption = f"{error}, so it is rebuilt; what only it recorded will not be pruned"
        with self._lock:
            shard.version = secret["metadata"]["resourceVersion"] if secret else ""
            shard.damaged = bool(secret) and theirs is None
            if theirs is None and self.is_writer:
                shard.pending, changed = dict.fromkeys(shard.records), []
            else:
                changed = _merge(shard, theirs or {}, writing=self.is_writer)
            self._changes.update(dict.fromkeys(changed, True))
        self._scheduler.post()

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
                if not (conflicts_left and isinstance(error, Refused) and error.status in (404, 409)):
                    self.write_error = f"the inventory cannot be written: {error}"
                    raise
            self._reload(shard)

    def _write(self, shard: _Shard, timeout: float) -> None:
        with self._lock:
            for ref in [ref for ref, record in shard.records.items() if record.gone][:-TOMBSTONES]:
                del shard.records[ref]
                self._changes.setdefault(ref, False)
            records = dict(shard.records)
        namespace = self.namespace
        secret = stored.encode(self._set_name, shard.index, namespace, records, shard.unknown)
        if shard.version:
            secret["metadata"]["resourceVersion"] = shard.version
            answer = self._client.replace(self._path(shard), secret, accept=METADATA, timeout=timeout)
        else:
            path = SECRETS.path(INVENTORY_NAMESPACE)
            answer = self._client.create(path, secret, accept=METADATA, timeout=timeout)
        with self._lock:
            shard.version, shard.namespace, shard.damaged = (
                answer["metadata"]["resourceVersion"],
                namespace,
                False,
            )
            shard.pending = {
                ref: records.get(ref)
                for ref in shard.pending
                if not same(records.get(ref), shard.records.get(ref))
            }


def _merge(shard: _Shard, theirs: dict[Ref, Record], *, writing: bool) -> list[Ref]:
    """Takes in what is stored, and returns the objects whose record that changed."""
    records, changed = {}, []
    for ref in {**theirs, **shard.records, **shard.pending}:
        mine, new = shard.records.get(ref), theirs.get(ref)
        if ref in shard.pending:
            new = merged(shard.pending.pop(ref), mine, new)
            if not same(new, theirs.get(ref)):
                shard.pending[ref] = theirs.get(ref)
        if writing and mine and new and mine.digest == new.digest:
            # Two writers that call its file differently would otherwise correct each other for ever.
            new = new._replace(file=mine.file, addon=mine.addon, ignored=mine.ignored)
        if same(mine, new):
            new = mine
        else:
            changed.append(ref)
        if new:
            records[ref] = new
    shard.records = records
    return changed
