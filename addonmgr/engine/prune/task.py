"""Prunes one object, unless a fresh look gives a reason to keep it. This runs on a worker thread."""

from collections.abc import Callable
from dataclasses import dataclass

from addonmgr.core.model import CRD, JOB, NAMESPACE, POD, SERVICE, Json, Ref
from addonmgr.core.object.drift import content
from addonmgr.core.object.live import Live, summarise
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.object.redact import hide_values, scrub
from addonmgr.core.prune.rules import Candidate, Keep, occupied_by, reason_to_keep
from addonmgr.core.text import some
from addonmgr.engine.addons.hooks import find_awaited, is_at_work
from addonmgr.engine.outcomes import Result
from addonmgr.engine.prune.context import namespace_and_crd_of
from addonmgr.engine.prune.in_use import PodReferences
from addonmgr.engine.prune.left_by_addon_manager import is_legacy
from addonmgr.engine.prune.left_by_helm import is_left_by
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import METADATA
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import CRDS, Resource
from addonmgr.store.backup import Backup
from addonmgr.store.store import Store

_RACES = 8
_LINGERING = (NAMESPACE, CRD, POD)


def outcome_of(candidate: Candidate, state: State, message: str = "") -> Outcome:
    ref, record = candidate.ref, candidate.record
    return Outcome(
        ref, state, message, file=record.file, mode=record.mode, uid=record.uid, addon=candidate.addon
    )


def _why_unwanted(candidate: Candidate) -> str:
    if candidate.release:
        return f"Helm release {candidate.release[1]} had it, and the chart as rendered here lacks it"
    return "it has no manifest" if candidate.created_by_upgrade is None else "the rollback does not run it"


def _why_pruned(candidate: Candidate) -> str:
    if candidate.legacy:
        return _why_unwanted(candidate) if candidate.release else "kube-addon-manager left it"
    is_undone = candidate.created_by_upgrade
    return "the upgrade that created it was rolled back" if is_undone else "its manifest is gone"


def kept(candidate: Candidate, keep: Keep) -> Outcome:
    message = keep.reason if candidate.is_old_tools else f"{_why_unwanted(candidate)}, but {keep.reason}"
    return outcome_of(candidate, keep.state, message)._replace(block=keep.block)


def unasked(leftover: Candidate) -> Outcome:
    """For what only `--prune-legacy` deletes."""
    why = "kube-addon-manager applied it, and it has no manifest;"
    if leftover.release:
        why = f"{_why_unwanted(leftover)}; check that no value is missing, and then"
    return outcome_of(leftover, State.KEPT, f"{why} `addonmgr sync --prune-legacy` deletes it")


def forget_if_gone(store: Store, resource: Resource, stays: Outcome, record: Record) -> Result:
    """For an object that may not be pruned. This deletes nothing but its record."""
    ref = stays.ref
    try:
        if obj := store.client.find(resource.path(ref.namespace, ref.name)):
            return Result(stays, True, summarise(obj))
    except KubeError as error:
        return Result(stays, error=error)
    store.inventory.update(ref, lambda now: None if now == record else now)
    return Result(Outcome(ref, State.GONE, addon=stays.addon), True, None)


def _ports(ref: Ref, obj: Json) -> list[str]:
    spec = obj["spec"] if ref.group_kind == SERVICE else {}
    ports = (spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in spec.get("ports", ())))
    return [*spec.get("clusterIPs", ()), *map(str, filter(None, ports))]


@dataclass
class PruneTask:
    settings: Settings
    store: Store
    served: Served
    candidate: Candidate
    """Its `live` may be out of date, or a guess."""
    pods: PodReferences
    check: Callable[[], None]
    """Raises unless the stored state still lets the object go."""
    _obj: Json | None = None

    def run(self) -> Result:
        try:
            for _ in range(_RACES):
                try:
                    return self._prune()
                except Refused as refusal:
                    # With a 404, another process has been first.
                    if not (refusal.raced or (refusal.status == 404 and not refusal.unserved)):
                        raise
            raise KubeError("it keeps changing between being looked at and being deleted")
        except KubeError as error:
            said = scrub(str(error), self._obj, sensitive=self.candidate.record.sensitive)
            message = f"it has no manifest, but cannot be pruned: {said}"
            return Result(self._outcome(State.FAILED, message), error=error)

    def _outcome(self, state: State, message: str = "") -> Outcome:
        return outcome_of(self.candidate, state, message)

    def _prune(self) -> Result:
        ref = self.candidate.ref
        resource = self.served.preferred(ref.group_kind)
        if not resource:
            self._prove_the_kind_gone()
            return self._gone()
        path = resource.path(ref.namespace, ref.name)
        self._obj = obj = self.store.client.find(path)
        if not obj or (self.candidate.legacy and not self._is_still_left(obj)):
            return self._gone()
        live = summarise(obj)
        seen = self.candidate._replace(live=live, ports=_ports(ref, obj))
        if keep := reason_to_keep(seen):
            return self._keep(keep, live)
        if live.terminating:
            return Result(self._outcome(State.GONE, "it is being deleted"), True, live)
        if keep := self._hook_at_work(seen) or self._still_needed():
            return self._keep(keep, live)._replace(again=True)
        reason = _why_pruned(self.candidate)
        skipped = tuple(
            f"its chart's post-delete hook ({some(chart.post_delete)}) is not run; `addonmgr remove` runs it"
            for chart in seen.charts
            if chart.post_delete
        )
        if self.settings.preview:
            outcome = self._outcome(State.DRIFTED, reason)._replace(warnings=skipped)
            before = hide_values(content(obj), None, sensitive=self.candidate.record.sensitive)[0]
            return Result(outcome._replace(action=Action.PRUNED, before=before))

        self.check()
        if self.store.write_error and not self.candidate.may_be_the_cure:
            return Result(self._outcome(State.HELD, self.store.write_error), True, live)
        if self._was_synced_meanwhile():
            return Result(self._outcome(State.WAITING, "its record in the inventory is changing"), True, live)
        # Only the version that the rules saw: it may have been paused or annotated since.
        self.store.client.delete(path, live.uid, resource_version=live.resource_version)
        pruned = self._outcome(State.GONE, reason)._replace(action=Action.PRUNED, warnings=skipped)
        if obj["metadata"].get("finalizers") or ref.group_kind in _LINGERING:
            # The record stays until the object has gone.
            return Result(pruned, True, live._replace(terminating=True))
        self._forget()
        return Result(pruned, True, None)

    def _is_still_left(self, obj: Json) -> bool:
        return is_left_by(self.candidate.release, obj) if self.candidate.release else is_legacy(obj)

    def _hook_at_work(self, seen: Candidate) -> Keep | None:
        """A migration may need any object of its chart, such as the database."""
        charts = () if seen.may_be_the_cure else seen.charts
        for hook in (each for chart in charts for each in chart.unfinished):
            _, obj = find_awaited(self.store.client, hook)
            if obj and is_at_work(self.store.client, hook, obj):
                return Keep(f"its chart's hook {hook} is still at work; to stop that, delete it")
        return None

    def _still_needed(self) -> Keep | None:
        """The reasons to keep it that lie in other objects, which are read now."""
        ref, around = self.candidate.ref, self.candidate.around
        if reason := self.pods.why_needed(ref):
            return Keep(reason)
        is_holder = ref.group_kind in (NAMESPACE, CRD)
        for inner, record in self.store.inventory.records().items() if is_holder else ():
            resource = self.served.preferred(inner.group_kind)
            if not resource or ref not in namespace_and_crd_of(self.served, inner):
                continue
            obj = self.store.client.find(resource.path(inner.namespace, inner.name), accept=METADATA)
            if not obj or (live := summarise(obj)).terminating:
                continue
            # A preview has not deleted what would go first.
            if not self.settings.preview or reason_to_keep(
                Candidate(inner, record, live, around, addon=record.addon)
            ):
                return occupied_by(inner)
        return None

    def _was_synced_meanwhile(self) -> bool:
        planned, now = self.candidate.record, self.store.inventory.get(self.candidate.ref)
        if self.candidate.legacy:
            return bool(now)
        return not now or (now.uid, now.digest, now.mode) != (planned.uid, planned.digest, planned.mode)

    def _prove_the_kind_gone(self) -> None:
        """An API server that is starting, or whose extension is down, also leaves kinds out."""
        ref, record = self.candidate.ref, self.candidate.record
        definition = CRDS.path(name=f"{record.plural}.{ref.group}")
        if ref.group in self.served.failing or self.store.client.find(definition, accept=METADATA):
            raise KubeError(f"the server does not serve {ref.kind} in {ref.group} at the moment")

    def _gone(self) -> Result:
        keep = reason_to_keep(self.candidate)
        # A Job's record is all that stops it from running again, should its manifest still be around.
        if not (self.candidate.ref.group_kind == JOB and keep and not keep.release):
            self._forget()
        return Result(self._outcome(State.GONE), True, None)

    def _keep(self, keep: Keep, live: Live) -> Result:
        ref = self.candidate.ref
        if keep.forget:
            self._forget()
        elif keep.release:
            self.store.inventory.update(ref, lambda old: old and old._replace(released=True))
        return Result(kept(self.candidate, keep), True, live)

    def _forget(self) -> None:
        if not self.candidate.legacy and not self._was_synced_meanwhile():
            if self.candidate.record.saved and not self.settings.preview:
                Backup(self.store.documents, self.candidate.ref).discard()
            self.store.inventory.update(self.candidate.ref, lambda _: None)
