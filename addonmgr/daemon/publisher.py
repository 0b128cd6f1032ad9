"""Keeps the set's Addon objects as its addons stand."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.model import Json, Problem
from addonmgr.core.pacing import backoff
from addonmgr.core.timestamps import timestamp
from addonmgr.core.token_bucket import TokenBuckets
from addonmgr.daemon import addon_crd
from addonmgr.daemon.addon_crd import ADDONS
from addonmgr.daemon.addon_object import addon_object, is_valid_name, own_name, set_of
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.runtime.background import Background
from addonmgr.kube.client import METADATA
from addonmgr.kube.errors import KubeError, Refused, Unwatchable
from addonmgr.kube.watch import Watch

_BATCH = 40
_LONGEST_DELAY = 60.0
_DENIED_DELAY = 600.0
_QUIET_FAILURES = 6
"""A new CRD is not served at once, and the log tells of an outage anyway."""


class _Seen(NamedTuple):
    uid: str
    version: str
    set_name: str


class _Written(NamedTuple):
    seen: _Seen
    status: AddonStatus | None
    """None while it has to be put back."""
    conditions: list[Json]


def _seen(obj: Json) -> _Seen:
    return _Seen(obj["metadata"]["uid"], obj["metadata"]["resourceVersion"], set_of(obj))


class Publisher:
    """It watches all sets' objects, to know which names are free."""

    def __init__(self, watches: Watches, set_name: str) -> None:
        self._watches, self._client, self._scheduler = watches, watches.client, watches.scheduler
        self._set_name = set_name
        self._statuses: dict[str, AddonStatus] = {}
        self._names: dict[str, str] = {}
        """Of each addon's object. All that follows is by that name."""
        self._seen: dict[str, _Seen] = {}
        self._written: dict[str, _Written] = {}
        self._batch: dict[str, AddonStatus | None] = {}
        """What is being written, or with None deleted."""
        self._overtaken: set[str] = set()
        """The watch has told of these since the batch began, so it knows better or will speak again."""
        # Two daemons without an election may disagree about an object for good.
        self._repairs = TokenBuckets(burst=5, refill=30)
        self._work = Background(self._scheduler, self._send, self._take)
        self._watch: Watch | None = None
        self._is_listed = self._is_closed = False
        self._error: KubeError | None = None
        self._role_error: KubeError | None = None
        self._failures = 0
        self._compare_at = self._not_before = 0.0

    @property
    def due(self) -> float:
        if self._work.running or (self._watch and not self._is_listed):
            return math.inf
        return max(self._not_before, self._compare_at if self._watch else 0.0)

    @property
    def saved(self) -> bool:
        """True once saved, or once saving has failed."""
        is_done = self._is_listed and self._compare_at > 0 and not self._work.running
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
        self._compare_at = 0.0
        if status:
            self._statuses[addon] = status
        else:
            self._statuses.pop(addon, None)
            self._repairs.forget(self._names.pop(addon, ""))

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
        self._compare_at, self._overtaken = math.inf, set()
        self._batch = dict(islice(self._differences(now), _BATCH)) if self._watch else {}
        if self._batch or not self._watch:
            self._work.ask()
            self._work.step(now)
        else:
            self._failures = 0

    def _differences(self, now: float) -> Iterator[tuple[str, AddonStatus | None]]:
        wanted = {self._name(addon): status for addon, status in self._statuses.items()}
        for name, status in wanted.items():
            written = self._written.get(name)
            if not written or written.status != status:
                yield name, status
            elif written.seen != self._seen.get(name):
                if (due := self._repairs.due(name)) > now:
                    self._compare_at = min(self._compare_at, due)
                else:
                    self._repairs.spend(name, now)
                    self._written[name] = written._replace(status=None)
                    yield name, status
        for name in sorted({*self._seen, *self._written} - wanted.keys()):
            if self._owner(name) == self._set_name:
                yield name, None
            else:
                self._written.pop(name, None)

    def _owner(self, name: str) -> str:
        """An object that we wrote stays ours, whatever is done to its label."""
        seen, written = self._seen.get(name), self._written.get(name)
        if seen and written and seen.uid == written.seen.uid:
            return self._set_name
        return seen.set_name if seen else ""

    def _name(self, addon: str) -> str:
        """The addon's own, unless that is invalid or taken, or ever was."""
        if addon not in self._names or self._owner(self._names[addon]) not in ("", self._set_name):
            own = own_name(self._set_name, addon)
            is_free = self._owner(addon) in ("", self._set_name) and own not in self._seen
            self._names[addon] = addon if is_free and is_valid_name(addon) else own
        return self._names[addon]

    def listed(self, found: Iterator[Json]) -> None:
        seen = {obj["metadata"]["name"]: _seen(obj) for obj in found}
        self._scheduler.post(partial(self._take_list, seen))

    def changed(self, obj: Json, deleted: bool) -> None:
        self._scheduler.post(partial(self._see, obj["metadata"]["name"], None if deleted else _seen(obj)))

    def failed(self, error: KubeError) -> None:
        if isinstance(error, Refused | Unwatchable):
            self._scheduler.post(partial(self._lose_the_watch, error))

    def _take_list(self, seen: dict[str, _Seen]) -> None:
        self._seen, self._is_listed, self._compare_at = seen, bool(self._watch), 0.0

    def _see(self, name: str, seen: _Seen | None) -> None:
        self._overtaken.add(name)
        self._compare_at = 0.0
        if seen:
            self._seen[name] = seen
        else:
            self._seen.pop(name, None)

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

    def _send(self) -> tuple[dict[str, _Written | None], KubeError | None]:
        """On a worker thread. An empty batch asks for the CRD and the role."""
        done: dict[str, _Written | None] = {}
        try:
            if not self._batch:
                self._role_error = addon_crd.install(self._client)
            self._scheduler.parallel(lambda name: done.update({name: self._put(name)}), self._batch)
        except KubeError as error:
            return done, error
        return done, None

    def _put(self, name: str) -> _Written | None:
        client, path = self._client, ADDONS.path(name=name)
        status, seen, written = self._batch[name], self._seen.get(name), self._written.get(name)
        old = client.find(path) if seen else None
        if old and seen and _seen(old).uid != seen.uid:
            raise Refused(409, f"Addon {name} has been replaced")
        if not status:
            if old:
                client.delete(path, old["metadata"]["uid"])
            return None
        now, last = timestamp(client.server_time()), written.conditions if written else []
        new = addon_object(name, self._set_name, status, old or {}, last, now)
        if not old:
            old = client.create(ADDONS.path(), new, accept=METADATA)
        elif new != old:
            old = client.replace(path, new, accept=METADATA)
        return _Written(_seen(old), status, new["status"]["conditions"])

    def _take(self, answer: tuple[dict[str, _Written | None], KubeError | None]) -> None:
        done, error = answer
        self._compare_at = 0.0
        for name, written in done.items():
            if written:
                self._written[name] = written
            if name not in self._overtaken:
                self._see(name, written and written.seen)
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
