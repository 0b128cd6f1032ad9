"""The set's state: one document, so that a change to several addons is stored whole or not at all."""

import secrets
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Protocol, TypeVar

from addonmgr.core.addon.state import SetState
from addonmgr.kube.client import METADATA, WRITE_TIMEOUT
from addonmgr.kube.errors import KubeError
from addonmgr.store import codec
from addonmgr.store.documents import Corrupt, Documents, is_conflict
from addonmgr.store.revisions import Revisions

Item = TypeVar("Item")

NAME = "state"
PATIENCE = 3.0
"""How long a change waits to be stored before it is applied without that."""
_CONFLICTS = 8


class Threads(Protocol):
    def now(self) -> float: ...

    def post(self) -> None: ...

    def parallel(self, work: Callable[[Item], object], items: Collection[Item]) -> None: ...


class StateStore:
    """Safe to share between threads. `load`, `verify`, `save` and `update` send requests."""

    def __init__(self, documents: Documents, revisions: Revisions, threads: Threads) -> None:
        self.state = SetState()
        self.stored: SetState | None = None
        """What the cluster has. It is another value than `state` while that has yet to be stored."""
        self.is_prepared = False
        self.corruption = ""
        self.version = ""
        self._documents = documents
        self._revisions = revisions
        self._threads = threads
        self._lock = threading.Lock()
        self._verified = -1.0

    @property
    def is_saved(self) -> bool:
        return self.state is self.stored

    def adopt(self, base: SetState, new: SetState) -> None:
        """In memory, for a preview or while Secrets are refused. Whatever another process stores wins."""
        if self.state is base:
            self.state = new
            self._threads.post()

    def discard(self) -> None:
        """What was adopted, once this process no longer leads."""
        self.is_prepared = False
        if self.stored and self.stored.generation == self.state.generation:
            self.state = self.stored

    def prepare(self) -> None:
        """For the process that is to store a set's first state."""
        self.state, self.is_prepared = (
            replace(self.state, key=self.state.key or secrets.token_bytes(32)),
            True,
        )

    def load(self) -> None:
        with self._lock:
            if self._documents.version(NAME) != self.version:
                self._read()

    def verify(self, since: float) -> None:
        """Makes sure that the state was current at some time after this. Waiting threads share a request."""
        if not self._lock.acquire(timeout=PATIENCE):
            raise KubeError("the set's state is being written, which takes too long")
        try:
            if self._verified <= since:
                asked = self._threads.now()
                secret = self._documents.find(NAME, METADATA)
                if (secret["metadata"]["resourceVersion"] if secret else "") != self.version:
                    self._read()
                self._verified = asked
        finally:
            self._lock.release()

    def save(self, base: SetState, new: SetState, timeout: float) -> None:
        """Does nothing but load, if the state is no longer `base`. The caller then decides again."""
        self._threads.parallel(
            lambda id_: self._revisions.write(id_, timeout), self._revisions.unstored(new.revision_ids)
        )
        with self._lock:
            if self.state is base and new is not self.stored:
                self._write(new, timeout, fenced=False)

    def update(self, change: Callable[[SetState], SetState]) -> None:
        """For a step that must be stored before the next is taken."""
        with self._lock:
            for _ in range(_CONFLICTS):
                if self._write(change(self.state), WRITE_TIMEOUT, fenced=True):
                    return
        raise KubeError("the set's state keeps changing")

    def _write(self, new: SetState, timeout: float, *, fenced: bool) -> bool:
        new = replace(new, generation=new.generation + 1)
        try:
            content = codec.encode_state(new)
            self.version = self._documents.write(NAME, content, self.version, fenced=fenced, timeout=timeout)
        except KubeError as error:
            if not is_conflict(error):
                raise
            self._read()
            return False
        self.state = self.stored = new
        self._threads.post()
        return True

    def _read(self) -> None:
        try:
            theirs, version = self._documents.read(NAME, codec.decode_state)
        except Corrupt as error:
            theirs, version = None, error.version
            self.corruption = f"{error}, so it is rebuilt; what only it recorded will not be pruned"
        if version == self.version:
            return
        self.version, self.stored = version, theirs
        # Otherwise it was lost, or etcd was restored, and what we remember is stored again.
        if theirs and theirs.generation >= self.state.generation:
            self.state = self.stored = _sharing(theirs, self.state)
        self._threads.post()


def _sharing(new: SetState, old: SetState) -> SetState:
    """An addon that has not changed stays the same object, so nothing is worked out again for it."""
    addons = {
        name: old.addons[name] if old.addons.get(name) == each else each for name, each in new.addons.items()
    }
    return replace(new, addons=addons)
