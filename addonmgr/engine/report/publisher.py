"""Keeps the set's Addon objects as its addons stand."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from addonmgr.core.addon import AddonStatus
from addonmgr.core.model import FIELD_MANAGER, Json, Problem
from addonmgr.core.pacing import backoff
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.report import addon_object as objects
from addonmgr.engine.report.addon_object import ADDONS, EDITION, REPORT_LABEL, ROLES
from addonmgr.engine.report.allowance import Allowance
from addonmgr.engine.report.history import timestamp
from addonmgr.engine.runtime.background import Background
from addonmgr.kube.client import METADATA
from addonmgr.kube.errors import KubeError, Refused, Unwatchable
from addonmgr.kube.resource import CRDS, Resource
from addonmgr.kube.watch import Watch

_BY_HAND = "?"
"""In place of a set, for an object that no daemon wrote. Its name is taken."""
_BATCH = 40
_REFILL = 30.0
"""For putting an object back. Two daemons without an election may disagree about it for good."""
_LONGEST_DELAY = 60.0
_DENIED_DELAY = 600.0
_QUIET_FAILURES = 6
"""A new CRD is not served at once, and the log tells of an outage anyway."""


class _Seen(NamedTuple):
    uid: str
    version: str
    set_name: str


def _seen(obj: Json) -> _Seen:
    metadata = obj["metadata"]
    is_report = any(each.get("manager") == FIELD_MANAGER for each in metadata.get("managedFields", ()))
    set_name = metadata.get("labels", {}).get(REPORT_LABEL, "" if is_report else _BY_HAND)
    return _Seen(metadata["uid"], metadata["resourceVersion"], set_name)


class Publisher:
    """It watches all sets' objects, to know which names are free."""

    def __init__(self, watches: Watches, set_name: str) -> None:
        self._watches, self._client, self._scheduler = watches, watches.client, watches.scheduler
        self._set_name = set_name
        self._statuses: dict[str, AddonStatus] = {}
        self._names: dict[str, str] = {}
        """The object's name for each addon that has been given one."""
        self._addons: dict[str, str] = {}
        """The other way round."""
        self._seen: dict[str, _Seen] = {}
        self._written: dict[str, _Seen] = {}
        self._dirty: dict[str, None] = {}
        """Addons."""
        self._strays: set[str] = set()
        """Objects that may be ours, and have no addon."""
        self._edited: set[str] = set()
        """Objects that may no longer be as we wrote them."""
        self._allowance = Allowance(_REFILL)
        self._batch: dict[str, AddonStatus | None] = {}
        self._work = Background(self._scheduler, self._send, self._take)
        self._watch: Watch | None = None
        self._is_listed = self._is_closed = False
        self._error: KubeError | None = None
        self._role_error: KubeError | None = None
        self._failures = 0
        self._not_before = 0.0

    @property
    def due(self) -> float:
        if self._work.running or (self._watch and not self._is_listed):
            return math.inf
        if self._dirty or self._strays or not self._watch:
            return self._not_before
        return max(self._not_before, min(map(self._allowance.due, self._edited), default=math.inf))

    @property
    def saved(self) -> bool:
        """Or failing."""
        is_done = self._is_listed and not (self._dirty or self._strays or self._work.running)
        return is_done or self._failures >= _QUIET_FAILURES

    def problems(self) -> Iterator[Problem]:
        remedy = "grant the rights in deploy/rbac.yaml, or pass --no-publish"
        if self._failures >= _QUIET_FAILURES and isinstance(self._error, Refused | Unwatchable):
            remedy = remedy if _is_denial(self._error) else "it is tried again"
            yield Problem("", 0, f"Addon objects are not published; {remedy}: {self._error}", error=False)
        elif self._role_error:
            message = f"the view role does not cover Addon objects; {remedy}: {self._role_error}"
            yield Problem("", 0, message, error=False)

    def show(self, addon: str, status: AddonStatus | None) -> None:
        """None for one that has gone."""
        if status:
            self._statuses[addon], self._dirty[addon] = status, None
        else:
            self._statuses.pop(addon, None)
            self._dirty.pop(addon, None)
            if name := self._release(addon):
                self._strays.add(name)
                self._allowance.forget(name)

    def retry(self) -> None:
        self._not_before = 0.0
        if self._role_error:
            self._stop_watching()

    def close(self) -> None:
        self._is_closed = True
        self._stop_watching()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.stop()
        self._watch, self._is_listed = None, False

    def step(self, now: float) -> None:
        if self.due > now:
            return
        self._batch = {}
        for name in [name for name in self._edited if self._allowance.due(name) <= now]:
            self._edited.remove(name)
            if name in self._addons and (
                name not in self._seen or self._seen[name] != self._written.get(name)
            ):
                self._allowance.spend(name, now)
                self._dirty[self._addons[name]] = None
        for addon in list(islice(self._dirty, _BATCH)) if self._watch else ():
            del self._dirty[addon]
            self._batch[self._name(addon)] = self._statuses[addon]
        # Only once each addon has claimed its object.
        while self._watch and self._strays and not self._dirty and len(self._batch) < _BATCH:
            name = self._strays.pop()
            if name not in self._addons and self._owner(name) == self._set_name:
                self._batch[name] = None
        if self._batch or not self._watch:
            self._work.ask()
            self._work.step(now)

    def _owner(self, name: str) -> str:
        """An object that we wrote stays ours, whatever is done to its label."""
        seen, written = self._seen.get(name), self._written.get(name)
        return "" if not seen else self._set_name if written and written.uid == seen.uid else seen.set_name

    def _name(self, addon: str) -> str:
        own, name = objects.own_name(self._set_name, addon), self._release(addon)
        if not name:
            is_plain = objects.is_valid_name(addon) and own not in self._seen and addon not in self._addons
            name = addon if is_plain else own
        if self._owner(name) not in ("", self._set_name):
            name = own
        self._names[addon], self._addons[name] = name, addon
        return name

    def _release(self, addon: str) -> str:
        name = self._names.pop(addon, "")
        self._addons.pop(name, None)
        return name

    def listed(self, found: Iterator[Json]) -> None:
        seen = {obj["metadata"]["name"]: _seen(obj) for obj in found}
        self._scheduler.post(partial(self._take_list, seen))

    def changed(self, obj: Json, deleted: bool) -> None:
        self._scheduler.post(partial(self._see, obj["metadata"]["name"], None if deleted else _seen(obj)))

    def failed(self, error: KubeError) -> None:
        if isinstance(error, Refused | Unwatchable):
            self._scheduler.post(partial(self._lose_the_watch, error))

    def _take_list(self, seen: dict[str, _Seen]) -> None:
        self._is_listed = bool(self._watch)
        for name in {*seen, *self._seen, *self._addons}:
            self._see(name, seen.get(name))
        if not self._dirty:
            self._failures = 0

    def _see(self, name: str, seen: _Seen | None) -> None:
        if seen:
            self._seen[name] = seen
        else:
            self._seen.pop(name, None)
            self._written.pop(name, None)
        if name not in self._addons:
            self._strays.update([name] * (self._owner(name) == self._set_name))
        else:
            self._edited.add(name)

    def _lose_the_watch(self, error: KubeError) -> None:
        if self._watch:
            self._stop_watching()
            self._fail(error)

    def _fail(self, error: KubeError) -> None:
        self._error, self._failures = error, self._failures + 1
        delay = backoff(self._failures, _LONGEST_DELAY, dice=self._scheduler.dice)
        if _is_denial(error):
            self._failures, delay = max(self._failures, _QUIET_FAILURES), _DENIED_DELAY
        self._not_before = self._scheduler.now() + delay

    def _send(self) -> tuple[dict[str, _Seen | None], KubeError | None]:
        """On a worker thread. An empty batch asks for the CRD and the role."""
        done: dict[str, _Seen | None] = {}
        try:
            if not self._batch:
                self._install()
            self._scheduler.parallel(lambda name: done.update({name: self._put(name)}), self._batch)
        except KubeError as error:
            return done, error
        return done, None

    def _install(self) -> None:
        denial = self._ensure(CRDS, objects.DEFINITION)
        try:
            self._client.get(ADDONS.path(), {"limit": "1"})
        except Refused as refusal:
            raise denial or refusal from None
        self._role_error = self._ensure(ROLES, objects.VIEW_ROLE)

    def _ensure(self, resource: Resource, body: Json) -> Refused | None:
        """Returns a refusal, since an administrator may have installed it for us."""
        path, edition = resource.path(name=body["metadata"]["name"]), body["metadata"]["annotations"][EDITION]
        try:
            old = self._client.find(path, accept=METADATA) or {"metadata": {}}
            theirs = old["metadata"].get("annotations", {}).get(EDITION, "")
            if not (theirs.isdecimal() and int(theirs) >= int(edition)):
                self._client.apply(path, body)
        except Refused as refusal:
            return refusal
        return None

    def _put(self, name: str) -> _Seen | None:
        path, status, seen = ADDONS.path(name=name), self._batch[name], self._seen.get(name)
        old = self._client.find(path) if seen else None
        if old and seen and _seen(old).uid != seen.uid:
            raise Refused(409, f"Addon {name} has been replaced")
        if not status:
            if old:
                self._client.delete(path, old["metadata"]["uid"])
            return None
        new = objects.addon_object(
            name, self._set_name, status, old or {}, timestamp(self._client.server_time())
        )
        if not old:
            return _seen(self._client.create(ADDONS.path(), new, accept=METADATA))
        return _seen(old if new == old else self._client.replace(path, new, accept=METADATA))

    def _take(self, answer: tuple[dict[str, _Seen | None], KubeError | None]) -> None:
        done, error = answer
        for name in self._batch:
            if seen := done.get(name):
                self._written[name] = seen
                self._seen.setdefault(name, seen)
            elif name in self._addons:
                self._dirty[self._addons[name]] = None
            elif name not in done:
                self._strays.add(name)
        if error:
            if isinstance(error, Refused) and error.status == 404:
                self._stop_watching()
            self._fail(error)
        elif self._batch:
            self._failures = 0
        elif not self._is_closed:
            self._watch = self._watches.start(ADDONS.path(), {}, self)


def _is_denial(error: KubeError) -> bool:
    """A CRD that is being deleted also forbids its objects, but only for a moment."""
    is_forbidden = isinstance(error, Refused) and error.status == 403 and "terminating" not in str(error)
    return is_forbidden or error.permanent or isinstance(error, Unwatchable)
