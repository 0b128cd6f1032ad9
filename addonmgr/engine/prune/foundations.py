"""The CRDs and Namespaces that `addonmgr remove` is asked to delete, and all that would go with them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from addonmgr.core.addon.value import Addon
from addonmgr.core.model import (
    CRD,
    NAMESPACE,
    SET_LABEL,
    SYSTEM_NAMESPACES,
    Json,
    Ref,
    Rendering,
    group_kind_of,
)
from addonmgr.core.object.live import summarise
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.prune.rules import REMOVE_OPTIONS, Candidate, Context, Keep, reason_to_keep
from addonmgr.core.text import count, some
from addonmgr.engine.addons.hooks import RUN_ANNOTATION
from addonmgr.engine.prune.context import namespace_and_crd_of
from addonmgr.engine.prune.task import kept, outcome_of
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import METADATA, METADATA_LIST
from addonmgr.kube.discovery import Served, discover_all
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.store.store import Store

_IN_EVERY_NAMESPACE = (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"))
_DERIVED = ("Event", "Endpoints", "PodMetrics")


@dataclass
class Foundations:
    settings: Settings
    store: Store
    served: Served
    outcomes: Collection[Outcome]
    """Of the addon's other objects."""
    crds: bool
    namespaces: bool

    def find(self, charts: Iterable[tuple[Addon, Rendering]]) -> list[Ref]:
        """A chart's namespace was created for it, and has no record."""
        inventory, state = self.store.inventory, self.store.state.state
        refs = {Ref(*NAMESPACE, "", chart.namespace) for _, chart in charts}
        refs = {ref for ref in refs if ref not in inventory}
        refs |= {e.ref for e in self.outcomes if e.state is State.KEPT and e.ref in inventory}
        is_own = (
            r for r in refs if not (e := inventory.get(r)) or state.name_now(e.addon) == self.settings.only
        )
        return sorted(
            (ref for ref in is_own if ref.group_kind in REMOVE_OPTIONS), key=lambda e: (e.kind, e.name)
        )

    def is_asked_for(self, ref: Ref) -> bool:
        return self.crds if ref.group_kind == CRD else self.namespaces

    def prune(self, ref: Ref, preview: bool) -> Outcome | None:
        """None if there is nothing to say of it."""
        client, resource = self.store.client, self.served.preferred(ref.group_kind)
        assert resource
        if not (obj := client.find(resource.path(name=ref.name), accept=METADATA)):
            return None
        live, name = summarise(obj), self.settings.only
        record = self.store.inventory.get(ref) or Record(uid=live.uid)
        # The option stands in for the annotation, unless that says to keep it.
        asked = live._replace(prune=live.prune or "true")
        candidate = Candidate(ref, record, asked, Context(self.settings.me, removing=name), addon=name)
        if ref.group_kind == NAMESPACE and ref.name in SYSTEM_NAMESPACES:
            own = Keep("it is one of the cluster's own namespaces")
            return kept(candidate, own) if self.namespaces else None
        if keep := reason_to_keep(candidate):
            return kept(candidate, keep)
        if not self.is_asked_for(ref):
            return kept(candidate, Keep(f"it is deleted only with {REMOVE_OPTIONS[ref.group_kind]}"))
        try:
            inside = dict(self._inside(ref))
        except KubeError as error:
            return kept(candidate, Keep(f"what would go with it cannot be counted: {error}"))
        if managed := [str(each) for each, obj in inside.items() if self._is_managed(each, obj)]:
            return kept(candidate, Keep(f"it still has objects that addonmgr runs or keeps: {some(managed)}"))
        others = f"{count(len(inside), 'object')} of other people with it ({some(sorted(map(str, inside)))})"
        message = f"it takes {others}" if inside else "nothing of other people goes with it"
        if not preview:
            client.delete(resource.path(name=ref.name), live.uid)
            self.store.inventory.update(ref, lambda _: None)
        state = State.DRIFTED if preview else State.GONE
        return outcome_of(candidate, state, message)._replace(action=Action.PRUNED)

    def _is_managed(self, ref: Ref, obj: Json) -> bool:
        return SET_LABEL in obj["metadata"].get("labels", {}) or ref in self.store.inventory

    def _inside(self, holder: Ref) -> Iterator[tuple[Ref, Json]]:
        """Without the addon's objects that go anyway, and without what Kubernetes makes of others."""
        going = {each.ref for each in self.outcomes if each.action is Action.PRUNED}
        is_namespace, served = holder.group_kind == NAMESPACE, discover_all(self.store.client)
        if is_namespace and served.failing:
            raise KubeError(f"the API group {min(served.failing)} does not answer")
        for kind in served.kinds:
            resource, sample = served.preferred(kind), Ref(*kind, holder.name if is_namespace else "", "")
            if not resource or kind[1] in _DERIVED or (is_namespace and not resource.namespaced):
                continue
            if holder in namespace_and_crd_of(served, sample):
                for obj in self._list(resource.path(sample.namespace)):
                    ref, metadata = resource.ref_of(obj), obj["metadata"]
                    is_derived = (
                        is_namespace and self._has_owner_there(obj)
                    ) or "deletionTimestamp" in metadata
                    is_hook = RUN_ANNOTATION in metadata.get("annotations", {})
                    if not (
                        is_derived or is_hook or ref in going or (ref.kind, ref.name) in _IN_EVERY_NAMESPACE
                    ):
                        yield ref, obj

    def _has_owner_there(self, obj: Json) -> bool:
        owners = obj["metadata"].get("ownerReferences", ())
        kinds = (self.served.preferred(group_kind_of(each)) for each in owners)
        return any(each and each.namespaced for each in kinds)

    def _list(self, path: str) -> list[Json]:
        try:
            return list(self.store.client.items(path, accept=METADATA_LIST))
        except Refused as refusal:
            # Some kinds, such as reviews, can only be created.
            if refusal.status not in (404, 405):
                raise
            return []
