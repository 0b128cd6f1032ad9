"""The stored revisions. Each is a document that never changes."""

import operator
from collections.abc import Collection

from addonmgr.core.addon.value import Addon
from addonmgr.kube.errors import Refused
from addonmgr.store import codec
from addonmgr.store.documents import Corrupt, Documents

PREFIX = "revision-"


class Revisions:
    """By id. `read` and `write` send requests, and nothing else does."""

    def __init__(self, documents: Documents) -> None:
        self.loaded: dict[str, Addon] = {}
        """What was read, and what this process has built."""
        self.version = 0
        """Moves when one is loaded, or found lost."""
        self.asked: set[str] = set()
        self.written: set[str] = set()
        """By this process."""
        self._documents = documents
        self._versions: dict[str, str] = {}
        """At which each was read or written whole."""
        self._damaged: dict[str, str] = {}
        """At which each was found corrupt, or with "" missing."""

    def get(self, id_: str) -> Addon | None:
        """None until it has been read, which this asks for, and if it is lost."""
        if not (addon := self.loaded.get(id_)) and not self.is_lost(id_):
            self.asked.add(id_)
        return addon

    def offer(self, id_: str, addon: Addon) -> None:
        """One that this process has built shares its manifests with the directory, which saves memory."""
        old = self.loaded.get(id_)
        is_same = old and (old.hooks, old.charts, len(old.objects)) == (
            addon.hooks,
            addon.charts,
            len(addon.objects),
        )
        if not (old and is_same and all(map(operator.is_, old.objects, addon.objects))):
            self.loaded[id_] = addon
            self.version += 1

    def is_lost(self, id_: str) -> bool:
        """It is not in the cluster, or not whole."""
        version = self._documents.version(PREFIX + id_)
        return self._damaged.get(id_) == version or (id_ in self._versions and not version)

    def stale(self, ids: Collection[str]) -> list[str]:
        """Those that have yet to be read, or that someone has changed since."""
        return [
            id_
            for id_ in ids
            if self._documents.version(PREFIX + id_) not in (self._versions.get(id_), self._damaged.get(id_))
        ]

    def read(self, id_: str) -> None:
        try:
            addon, version = self._documents.read(PREFIX + id_, codec.decode_addon)
        except Corrupt as error:
            addon, version = None, error.version
        self._versions.pop(id_, None)
        self._damaged.pop(id_, None)
        (self._versions if addon else self._damaged)[id_] = version
        if addon:
            self.loaded.setdefault(id_, addon)
        self.asked.discard(id_)
        self.version += 1

    def unstored(self, ids: Collection[str]) -> list[str]:
        """Those that this process can supply."""
        return [id_ for id_ in ids if id_ in self.loaded and (id_ not in self._versions or self.is_lost(id_))]

    def write(self, id_: str, timeout: float) -> None:
        """Any node may, as it changes nothing until the state names it."""
        name, content = PREFIX + id_, codec.encode_addon(self.loaded[id_])
        version = self._damaged.get(id_, "") if self._documents.version(name) else ""
        try:
            self._versions[id_] = self._documents.write(name, content, version, fenced=False, timeout=timeout)
            self._damaged.pop(id_, None)
            self.written.add(id_)
        except Refused as refusal:
            if not refusal.raced:
                raise
            self.read(id_)

    def forget(self, named: Collection[str]) -> None:
        """Of all others."""
        for known in (self.loaded, self._versions, self._damaged):
            for id_ in known.keys() - set(named):
                del known[id_]
