"""What the cluster last said about our objects. It only ever saves a request: each write looks for itself."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from addonmgr.core.live import Live, summarise
from addonmgr.core.model import SET_LABEL, GroupKind, Json, Ref
from addonmgr.engine.mailbox import Mailbox
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import Resource
from addonmgr.kube.watch import Watch

NAMED_WATCHES = 64
"""For objects that lack our label. Any beyond these are looked at by the resync."""


@dataclass
class _Kind:
    resource: Resource
    watch: Watch = field(init=False)
    listed: bool = False
    error: KubeError | None = None
    objects: dict[Ref, Live | None] = field(default_factory=dict)
    """None for one that is known not to exist."""
    waiting: list[Ref] = field(default_factory=list)


@dataclass
class _Feed:
    """Summarises on the watch's thread, and hands the rest to the deciding one."""

    resource: Resource
    mailbox: Mailbox
    on_list: Callable[[dict[Ref, Live]], None]
    on_change: Callable[[Ref, Live | None], None]
    on_error: Callable[[KubeError], None]
    _last: dict[Ref, Live] = field(default_factory=dict)

    def listed(self, objects: Iterator[Json]) -> None:
        self._last = dict(map(self._summarise, objects))
        self.mailbox.post(partial(self.on_list, self._last))

    def changed(self, obj: Json, deleted: bool) -> None:
        self.mailbox.post(
            partial(self.on_change, self.resource.ref_of(obj), None if deleted else summarise(obj))
        )

    def failed(self, error: KubeError) -> None:
        self.mailbox.post(partial(self.on_error, error))

    def _summarise(self, obj: Json) -> tuple[Ref, Live]:
        """A resync finds nearly everything as the last one did."""
        ref, metadata = self.resource.ref_of(obj), obj["metadata"]
        last = self._last.get(ref)
        is_same = last and (last.uid, last.resource_version) == (metadata["uid"], metadata["resourceVersion"])
        return ref, last if last and is_same else summarise(obj)


class Mirror:
    def __init__(
        self,
        client: Client,
        set_name: str,
        mailbox: Mailbox,
        changed: Callable[[Ref, Live | None, Live | None], None],
        listed: Callable[[Collection[Ref]], None],
        failed: Callable[[KubeError], None],
    ) -> None:
        self.follow = False
        """Whether to watch after listing."""
        self._client = client
        self._set_name = set_name
        self._mailbox = mailbox
        self._changed = changed
        self._listed = listed
        self._failed = failed
        self._kinds: dict[GroupKind, _Kind] = {}
        self._named: dict[Ref, Watch] = {}
        self._overtaken: dict[Ref, bool] = {}

    @property
    def listing(self) -> bool:
        return any(not kind.listed for kind in self._kinds.values())

    def errors(self) -> dict[GroupKind, KubeError]:
        return {name: kind.error for name, kind in self._kinds.items() if kind.error}

    def is_listed(self, ref: Ref, resource: Resource) -> bool:
        """If not, the object is passed to `listed` once its kind has been, or cannot be."""
        kind = self._kinds.get(ref.group_kind)
        if kind is None:
            kind = self._kinds[ref.group_kind] = _Kind(resource)
            selectors = {"labelSelector": f"{SET_LABEL}={self._set_name}"}
            on_list, on_error = partial(self._take_list, kind), partial(self._take_error, kind)
            feed = _Feed(resource, self._mailbox, on_list, partial(self._take, kind), on_error)
            kind.watch = Watch(self._client, resource.path(), selectors, feed, follow=self.follow)
            self._mailbox.spawn(kind.watch.run)
        if not kind.listed:
            kind.waiting.append(ref)
        return kind.listed

    def get(self, ref: Ref) -> tuple[bool, Live | None]:
        """Whether anything is known, and what. One missing from a list may only have lost our label."""
        objects: Mapping[Ref, Live | None] = kind.objects if (kind := self._kinds.get(ref.group_kind)) else {}
        return ref in objects, objects.get(ref)

    def looking(self, ref: Ref) -> None:
        self._overtaken[ref] = False

    def looked(self, ref: Ref, known: bool, live: Live | None) -> None:
        """A watch that spoke meanwhile either knows better, or will speak again."""
        overtaken = self._overtaken.pop(ref, True)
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
        for kind in self._kinds.values():
            kind.watch.relist(at_once=at_once)
            if kind.error:
                self._take_list(kind, {}, kind.error)

    def keep_only(self, served: Served, in_use: Collection[GroupKind] | None = None) -> None:
        """Ends the watches of kinds that have moved on the server, or that nothing uses any more."""
        for name, kind in list(self._kinds.items()):
            moved = served.exactly(name, kind.resource.api_version) != kind.resource
            if moved or (in_use is not None and name not in in_use):
                kind.watch.stop()
                del self._kinds[name]
                for ref in [ref for ref in self._named if ref.group_kind == name]:
                    self._unwatch(ref)
                self._listed([*kind.objects, *kind.waiting])

    def _watch_by_name(self, kind: _Kind, ref: Ref) -> None:
        def take(_ref: Ref, live: Live | None) -> None:
            if ref in self._named:
                self._take(kind, ref, live)

        name = "".join("\\" + c if c in "\\,=" else c for c in ref.name)
        feed = _Feed(
            kind.resource, self._mailbox, lambda found: take(ref, found.get(ref)), take, self._failed
        )
        path = kind.resource.path(ref.namespace)
        self._named[ref] = Watch(
            self._client, path, {"fieldSelector": f"metadata.name={name}"}, feed, follow=True
        )
        self._mailbox.spawn(self._named[ref].run)

    def _unwatch(self, ref: Ref) -> None:
        if watch := self._named.pop(ref, None):
            watch.stop()

    def _take(self, kind: _Kind, ref: Ref, live: Live | None) -> None:
        if ref in self._overtaken:
            self._overtaken[ref] = True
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
            waiting, kind.waiting = kind.waiting, []
            return self._listed(waiting)
        for ref in [ref for ref in kind.objects if ref not in found and ref not in self._named]:
            self._take(kind, ref, None)
        for ref, live in found.items():
            self._take(kind, ref, live)
        return None

    def _take_error(self, kind: _Kind, error: KubeError) -> None:
        if not kind.listed:
            self._take_list(kind, {})
        kind.error = error
        self._failed(error)
