"""Which nodes are present, and this node's own signs of life."""

import math
from collections.abc import Iterator, Mapping
from functools import partial

from addonmgr.core.addon.state import SetState
from addonmgr.core.model import Json, Problem
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.store import leases
from addonmgr.store.leases import Seen, Unsaved

HEARTBEAT = 60.0
PRESENT_FOR = 300.0
"""After a daemon's last sign of life, by the API server's clock."""
FORGET_AFTER = 24 * 3600
_GRACE = 90.0
"""After an outage or a start, the other daemons have this long to show that they are present."""


class Presence:
    def __init__(self, watches: Watches, settings: Settings, *, enabled: bool) -> None:
        """Unless it is enabled, no Lease is touched, and no node is present."""
        self.is_enabled = enabled
        self.ready = not enabled
        self._settings, self._client, self._scheduler = settings, watches.client, watches.scheduler
        self._name = partial(leases.name_of, settings.me.set_name)
        self._seen: dict[str, Seen] = {}
        self._last_heard: dict[str, float] = {}
        """Of each Lease that is gone: a node whose Lease vanishes stays present for the usual time."""
        self._error: KubeError | None = None
        self._heartbeat = Background(self._scheduler, self._beat, self._has_beaten)
        self._beat_at = self._in_touch_since = -math.inf
        self._change_due = math.inf
        # A command takes the server's cache, which spares etcd a read of every Lease in the namespace.
        selectors = leases.selectors(settings.me.set_name) | (
            {} if settings.daemon else {"resourceVersion": "0"}
        )
        self._watch = watches.start(leases.PATH, selectors, self, follow=settings.daemon) if enabled else None

    @property
    def due(self) -> float:
        return min(self._heartbeat.due, self._change_due)

    def problems(self) -> Iterator[Problem]:
        if isinstance(error := self._error or self._heartbeat.error, Refused):
            message = f"the nodes' Leases cannot be used, so every node counts as present: {error}"
            yield Problem("", 0, f"{message}; grant the rights in deploy/rbac.yaml", error=False)

    def age(self, node: str) -> float:
        """Since its last sign of life."""
        name, now = self._name("node", node), self._client.server_time()
        return now - (
            self._seen[name].written if name in self._seen else self._last_heard.setdefault(name, now)
        )

    def is_present(self, node: str) -> bool:
        return bool(self._error) or self.age(node) < PRESENT_FOR

    def silent(self, state: SetState) -> list[str]:
        """The nodes whose daemon has gone for good."""
        others = (n for n, node in state.nodes.items() if node.has_lease and n != self._settings.me.node)
        return [name for name in others if self._watch and not self._error and self.age(name) > FORGET_AFTER]

    def others(self, state: SetState, now: float) -> tuple[list[str], list[str]]:
        """The nodes that are present, and those that may be about to show it."""
        me, daemon = self._settings.me.node, self._settings.daemon
        ages = {
            n: self.age(n) for n, node in state.nodes.items() if node.has_lease and n != me and self._watch
        }
        present = list(filter(self.is_present, ages))
        grace_ends = self._in_touch_since + _GRACE if now < self._beat_at + 2 * HEARTBEAT else math.inf
        in_grace = daemon and now < grace_ends
        ends = [now + PRESENT_FOR - age + 1 for age in ages.values() if age < PRESENT_FOR]
        self._change_due = min([*ends, grace_ends if in_grace else math.inf]) if daemon else math.inf
        return present, [name for name in ages if name not in present and in_grace]

    def unsaved(self, state: SetState) -> dict[str, Unsaved]:
        """By addon, what a node has applied over the revision that this state has."""
        return {name: note for seen in self._seen.values() for name, note in _in_force(seen, state)}

    def announce(self, unsaved: Mapping[str, Unsaved]) -> None:
        """On a worker thread, before those addons are applied."""
        seen = self._seen.get(self._name("unsaved", self._settings.me.node))
        # What an earlier process on this node has applied still stands.
        earlier = {name: note for name, note in seen.unsaved.items() if name not in unsaved} if seen else {}
        try:
            if self._watch and unsaved:
                self._write("unsaved", {**unsaved, **earlier})
        except Refused:
            # Where Leases are refused too, no daemon leads, and only `sync` can bring the cure.
            if self._settings.daemon:
                raise

    def leftovers(self, state: SetState) -> dict[str, str]:
        """The version of each Lease that says nothing any more."""
        in_use = {self._name("node", name) for name, node in state.nodes.items() if node.has_lease}
        long_ago = self._client.server_time() - FORGET_AFTER
        return {
            name: seen.version
            for name, seen in self._seen.items()
            if (seen.unsaved or (seen.written < long_ago and name not in in_use))
            and not any(_in_force(seen, state))
        }

    def step(self, now: float, *, may_beat: bool) -> None:
        if self._watch and self._settings.daemon and may_beat and not self._heartbeat.pending:
            self._heartbeat.ask(self._beat_at + HEARTBEAT)
        self._heartbeat.step(now)
        self._change_due = math.inf if now >= self._change_due else self._change_due

    def resync(self) -> None:
        if self._watch:
            self._watch.relist()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()

    def _write(self, purpose: str, unsaved: Mapping[str, Unsaved]) -> None:
        me = self._settings.me
        name = self._name(purpose, me.node)
        version = self._seen[name].version if name in self._seen else ""
        seen = leases.write(self._client, me.set_name, name, version, me.node, unsaved)
        self._scheduler.post(partial(self._take, {name: seen}))

    def _beat(self) -> None:
        self._write("node", {})

    def _has_beaten(self, _nothing: None) -> None:
        now = self._scheduler.now()
        if now > self._beat_at + 2 * HEARTBEAT:
            self._in_touch_since = now
        self._beat_at = now

    def listed(self, objects: Iterator[Json]) -> None:
        found = {obj["metadata"]["name"]: leases.read(obj["metadata"]) for obj in objects}
        self._scheduler.post(lambda: self._take(dict.fromkeys(self._seen) | found, is_list=True))

    def changed(self, obj: Json, deleted: bool) -> None:
        found = {obj["metadata"]["name"]: None if deleted else leases.read(obj["metadata"])}
        self._scheduler.post(partial(self._take, found))

    def failed(self, error: KubeError) -> None:
        self._scheduler.post(partial(self._fail, error))

    def _take(self, found: Mapping[str, Seen | None], *, is_list: bool = False) -> None:
        for name, seen in found.items():
            if seen:
                self._seen[name] = seen
            elif old := self._seen.pop(name, None):
                self._last_heard[name] = old.written
        if is_list:
            self.ready, self._error = True, None

    def _fail(self, error: KubeError) -> None:
        self.ready, self._error = True, error


def _in_force(seen: Seen, state: SetState) -> Iterator[tuple[str, Unsaved]]:
    notes = ((state.name_now(name), note) for name, note in seen.unsaved.items())
    return ((name, note) for name, note in notes if note.serial >= state.addon(name).serial)
