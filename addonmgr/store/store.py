"""Loads all that a set has stored, and deletes what nothing refers to."""

from collections.abc import Collection
from contextlib import suppress

from addonmgr.core.addon.state import SetState
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Permanent
from addonmgr.store import leader, migration
from addonmgr.store.documents import FORMAT, Corrupt, Documents
from addonmgr.store.inventory import SHARDS, Inventory
from addonmgr.store.revisions import PREFIX, Revisions
from addonmgr.store.state import NAME, StateStore, Threads

_ORPHAN_AGE = 600
"""Until then, a document that the state does not name may be one that another process is about to enter."""


class Store:
    def __init__(self, client: Client, set_name: str, threads: Threads) -> None:
        self.client = client
        self.documents = Documents(client, set_name)
        self.revisions = Revisions(self.documents)
        self.state = StateStore(self.documents, self.revisions, threads)
        self.inventory = Inventory(self.documents, threads, lambda: not self.is_migrating)
        self.is_migrating = False
        """The set is in format 1, and the state in memory was made from that."""
        self.state_error = ""
        self._threads = threads
        self._named: set[str] = set()
        """The revisions that a stored state has named."""

    @property
    def write_error(self) -> str:
        return self.state_error or self.inventory.write_error

    @property
    def has_stopped_old_daemons(self) -> bool:
        """They stop at the sight of any Secret of format 2."""
        return any(name == NAME or name.startswith(PREFIX) for name in list(self.documents.listed))

    def load(self, *, afresh: bool, creates: bool, has_lease: bool) -> None:
        """`afresh` lists the Secrets. `creates` says that this process would store the first state."""
        documents, state = self.documents, self.state
        if afresh:
            documents.list_all()
        self.inventory.load()
        # After the records, so that it is no older than any of them.
        state.load()
        if not state.state.generation:
            self._begin(creates, has_lease)
        self.is_migrating &= not state.state.generation
        wanted = {id_ for e in state.state.addons.values() for id_ in (e.wanted_id, e.target_id) if id_}
        self._threads.parallel(
            self.revisions.read, sorted({*self.revisions.stale(wanted), *self.revisions.asked})
        )

    def _begin(self, creates: bool, has_lease: bool) -> None:
        documents, state = self.documents, self.state
        if state.is_prepared:
            return
        must_ask = creates and not has_lease and not self.has_stopped_old_daemons
        if must_ask and (node := leader.old_leader(self.client, documents.set_name)):
            raise Permanent(
                f"node {node} leads this set with an older addonmgr, which this one would stop; "
                "run that node's `addonmgr sync`, or upgrade it first"
            )
        if migration.is_needed(documents):
            base, migrated = state.state, migration.read(documents)
            for id_, value in migrated.revisions.items():
                self.revisions.offer(id_, value)
            if creates:
                migration.prepare(documents)
            self.is_migrating = True
            state.adopt(base, migrated.state)
        elif not state.state.addons and (ids := self._listed_revisions()):
            self._threads.parallel(self.revisions.read, ids)
            found = ((id_, self.revisions.loaded[id_]) for id_ in ids if id_ in self.revisions.loaded)
            state.adopt(state.state, migration.recovered(found))
        if creates:
            state.prepare()

    def _listed_revisions(self) -> list[str]:
        listed = sorted(self.documents.listed.items(), key=lambda each: each[1].created)
        return [
            name.removeprefix(PREFIX) for name, _ in listed if name.startswith(PREFIX) and "." not in name
        ]

    def check_formats(self) -> None:
        """A later format may have documents that this one does not know. Raises NewerFormat."""
        known = (*SHARDS, NAME, "history", "key")
        for name in list(self.documents.listed):
            is_known = name in known or "." in name or name.startswith((PREFIX, "saved-"))
            if not is_known and self.documents.formats.get(name) != FORMAT:
                with suppress(Corrupt):
                    self.documents.read(name, dict)

    def garbage(self, state: SetState, *, leading: bool) -> list[str]:
        """A follower clears away only what it wrote itself."""
        self._named |= state.revision_ids
        doomed = (self._named if leading else set()) | self.revisions.written
        long_ago, found = self.client.server_time() - _ORPHAN_AGE, []
        for name, listed in list(self.documents.listed.items()):
            head, dot, _ = name.partition(".")
            id_, is_old = head.removeprefix(PREFIX), leading and listed.created < long_ago
            if head.startswith(PREFIX):
                found += [name] * (id_ not in state.revision_ids and (id_ in doomed or is_old))
            elif (
                dot and is_old and head in self.documents.formats and not self.documents.is_part_in_use(name)
            ):
                found.append(name)
        existing = {name.partition(".")[0].removeprefix(PREFIX) for name in list(self.documents.listed)}
        self._named &= existing
        self.revisions.written &= existing
        return found

    def clean_up(self, garbage: Collection[str], *, ends_migration: bool) -> None:
        self._threads.parallel(self.documents.delete, garbage)
        if ends_migration:
            migration.clean_up(self.documents)
