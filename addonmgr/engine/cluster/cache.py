"""What the cluster last said about our objects. It only ever saves a request: each write looks for itself."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from addonmgr.core.model import SET_LABEL, GroupKind, Json, Problem, Ref
from addonmgr.core.object.live import Live, summarise
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.errors import KubeError, Refused, Unwatchable
from addonmgr.kube.resource import Resource
from addonmgr.kube.watch import Watch

NAMED_WATCHES = 64
"""For objects that lack our label. Any beyond these are looked at by the resync."""


@dataclass
class _Kind:
    resource: Resource
    watch: Watch = field(init=False)
    listed: bool = False
    relisted_at: float = 0.0
    error: KubeError | None = None
    failed_at: float = -math.inf
    unwatchable: Unwatchable | None = None
    objects: dict[Ref, Live | None] = field(default_factory=dict)
    """None for one that is known not to exist."""


@dataclass
class _Informer:
    """Summarises on the watch's thread, and hands the rest to the deciding one."""

    resource: Resource
    scheduler: Scheduler
    on_list: Callable[[dict[Ref, Live]], None]
    on_change: Callable[[Ref, Live | None], None]
    on_error: Callable[[KubeError], None]
    _last: dict[Ref, Live] = field(default_factory=dict)

    def listed(self, objects: Iterator[Json]) -> None:
        self._last = dict(map(self._summarise, objects))
        self.scheduler.post(partial(self.on_list, self._last))

    def changed(self, obj: Json, deleted: bool) -> None:
        live = None if deleted else summarise(obj)
        self.scheduler.post(partial(self.on_change, self.resource.ref_of(obj), live))

    def failed(self, error: KubeError) -> None:
        self.scheduler.post(partial(self.on_error, error))

    def _summarise(self, obj: Json) -> tuple[Ref, Live]:
        """A resync finds nearly everything as the last one did."""
        ref, metadata = self.resource.ref_of(obj), obj["metadata"]
        last = self._last.get(ref)
        is_same = last and (last.uid, last.resource_version) == (metadata["uid"], metadata["resourceVersion"])
        return ref, last if last and is_same else summarise(obj)


class Cache:
    def __init__(
        self,
        watches: Watches,
        set_name: str,
        changed: Callable[[Ref, Live | None, Live | None], None],
        listed: Callable[[GroupKind, Collection[Ref]], None],
        discovery: Discovery,
    ) -> None:
        """`listed` is called when a kind's first list has come or failed, and when its watch ends."""
        self.follow = False
        """Whether to watch after listing."""
        self.discovery = discovery
        self.client, self.scheduler = watches.client, watches.scheduler
        self._watches = watches
        self._set_name = set_name
        self._changed = changed
        self._listed = listed
        self._kinds: dict[GroupKind, _Kind] = {}
        self._named: dict[Ref, Watch] = {}

    @property
    def listing(self) -> bool:
        return any(not kind.listed for kind in self._kinds.values())

    def problems(self) -> Iterator[Problem]:
        for (_, name), kind in self._kinds.items():
            is_denied = isinstance(kind.error, Refused) and kind.error.status == 403
            if error := kind.unwatchable or (is_denied and kind.error):
                yield Problem("", 0, f"edits to a {name} are found only by the resync: {error}", error=False)

    def failed_at(self, kinds: Iterable[GroupKind]) -> float:
        """The last time at which a change to one of these kinds would have gone unheard."""
        own = (self._kinds[name] for name in kinds if name in self._kinds)
        return max((self.scheduler.now() if e.error else e.failed_at for e in own), default=-math.inf)

    def is_listed(self, resource: Resource) -> bool:
        """The first call for a kind starts its list."""
        kind = self._kinds.get(resource.group_kind)
        if kind is None:
            kind = self._kinds[resource.group_kind] = _Kind(resource)
            handlers = (partial(self._take_list, kind), partial(self._take, kind), partial(self._fail, kind))
            informer = _Informer(resource, self.scheduler, *handlers)
            selectors = {"labelSelector": f"{SET_LABEL}={self._set_name}"}
            kind.watch = self._watches.start(resource.path(), selectors, informer, follow=self.follow)
        return kind.listed

    def get(self, ref: Ref) -> tuple[bool, Live | None]:
        """Whether anything is known, and what. One missing from a list may only have lost our label."""
        kind = self._kinds.get(ref.group_kind)
        return (ref in kind.objects, kind.objects.get(ref)) if kind else (False, None)

    def store(self, ref: Ref, known: bool, live: Live | None, *, overtaken: bool) -> None:
        """Takes what a task saw. A watch that has overtaken the task knows better, or will speak again."""
        if not (kind := self._kinds.get(ref.group_kind)):
            return
        if not known:
            kind.objects.pop(ref, None)
            return
        if not overtaken:
            kind.objects[ref] = live
        if not live or live.set_name == self._set_name:
            self._unwatch(ref)
        elif self.follow and ref not in self._named and len(self._named) < NAMED_WATCHES:
            self._watch_by_name(kind, ref)

    def drop(self, ref: Ref) -> None:
        self._unwatch(ref)
        kind = self._kinds.get(ref.group_kind)
        if kind and not ((live := kind.objects.get(ref)) and live.set_name == self._set_name):
            kind.objects.pop(ref, None)

    def relist(self, *, at_once: bool) -> None:
        """`at_once` is for every kind. Otherwise one in turn, and those that a watch does not cover.

        Taking turns is enough, as a watch that is renewed in time loses no event.
        """
        for place, kind in enumerate(sorted(self._kinds.values(), key=lambda kind: kind.relisted_at)):
            if at_once or place == 0 or not self._is_covered(kind):
                kind.relisted_at = self.scheduler.now()
                kind.watch.relist()
            if kind.error:
                self._take_list(kind, {}, kind.error)

    def _is_covered(self, kind: _Kind) -> bool:
        return not (kind.error or kind.unwatchable) and all(
            ref in self._named
            for ref, live in kind.objects.items()
            if not live or live.set_name != self._set_name
        )

    def keep_only(self, in_use: Collection[GroupKind] | None = None) -> None:
        """Ends the watches of kinds that have moved on the server, or that nothing uses any more."""
        for name, kind in list(self._kinds.items()):
            moved = self.discovery.served.exactly(name, kind.resource.api_version) != kind.resource
            if moved or (in_use is not None and name not in in_use):
                kind.watch.stop()
                del self._kinds[name]
                for ref in [ref for ref in self._named if ref.group_kind == name]:
                    self._unwatch(ref)
                self._listed(name, kind.objects)

    def _watch_by_name(self, kind: _Kind, ref: Ref) -> None:
        def take(_ref: Ref, live: Live | None) -> None:
            if ref in self._named:
                self._take(kind, ref, live)

        name = "".join("\\" + c if c in "\\,=" else c for c in ref.name)
        handlers = (lambda found: take(ref, found.get(ref)), take, self.discovery.suspect)
        informer = _Informer(kind.resource, self.scheduler, *handlers)
        path = kind.resource.path(ref.namespace)
        self._named[ref] = self._watches.start(path, {"fieldSelector": f"metadata.name={name}"}, informer)

    def _unwatch(self, ref: Ref) -> None:
        if watch := self._named.pop(ref, None):
            watch.stop()

    def _take(self, kind: _Kind, ref: Ref, live: Live | None) -> None:
        old = kind.objects.pop(ref, None)
        if live:
            kind.objects[ref] = live
        if live != old or not live:
            self._changed(ref, old, live)

    def _take_list(self, kind: _Kind, found: dict[Ref, Live], error: KubeError | None = None) -> None:
        kind.error = error
        if not kind.listed:
            kind.objects.update(found)
            kind.listed = True
            self._listed(kind.resource.group_kind, ())
            return
        for ref in [ref for ref in kind.objects if ref not in found and ref not in self._named]:
            self._take(kind, ref, None)
        for ref, live in found.items():
            self._take(kind, ref, live)

    def _fail(self, kind: _Kind, error: KubeError) -> None:
        if isinstance(error, Unwatchable):
            kind.unwatchable = error
            return
        if not kind.listed:
            self._take_list(kind, {})
        kind.error, kind.failed_at = error, self.scheduler.now()
        self.discovery.suspect(error)
