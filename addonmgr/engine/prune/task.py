"""Prunes one object, unless a fresh look gives a reason to keep it. This runs on a worker thread."""

from dataclasses import dataclass

from addonmgr.core import record as records
from addonmgr.core.drift import content
from addonmgr.core.live import Live, summarise
from addonmgr.core.model import CRD, JOB, NAMESPACE, Json, Ref
from addonmgr.core.outcome import Action, Outcome, State
from addonmgr.core.prune import Candidate, Keep, reason_to_keep
from addonmgr.core.record import Record
from addonmgr.core.redact import hide_values, scrub
from addonmgr.engine.inventory.backup import Backup
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Result
from addonmgr.engine.prune.legacy import is_legacy
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import CRDS

_RACES = 8
_LINGERING = (NAMESPACE, CRD, ("", "Pod"))


def outcome_of(ref: Ref, record: Record, state: State, message: str = "") -> Outcome:
    return Outcome(ref, state, message, file=record.file, mode=record.mode, uid=record.uid)


def kept(candidate: Candidate, keep: Keep) -> Outcome:
    message = keep.reason if candidate.legacy else f"it has no manifest, but {keep.reason}"
    return outcome_of(candidate.ref, candidate.record, keep.state, message)


@dataclass
class Deleter:
    settings: Settings
    client: Client
    inventory: Inventory
    served: Served
    candidate: Candidate
    """Its `live` may be out of date, or a guess."""
    recorded_ahead: bool = False
    _obj: Json | None = None
    _tried: Live | None = None
    """The object as it was when a delete was last sent."""

    def run(self) -> Result:
        try:
            for _ in range(_RACES):
                try:
                    return self._prune()
                except Refused as refusal:
                    if not refusal.raced:
                        raise
            raise KubeError("it keeps changing between being looked at and being deleted")
        except KubeError as error:
            message = f"it has no manifest, but cannot be pruned: {scrub(str(error), self._obj)}"
            return Result(self._outcome(State.FAILED, message), error=error)

    def _outcome(self, state: State, message: str = "") -> Outcome:
        return outcome_of(self.candidate.ref, self.candidate.record, state, message)

    def _prune(self) -> Result:
        ref, me = self.candidate.ref, self.settings.me
        resource = self.served.preferred(ref.group_kind)
        if not resource:
            self._prove_the_kind_gone()
            return self._gone()
        path = resource.path(ref.namespace, ref.name)
        self._obj = obj = self.client.find(path)
        if not obj or (self.candidate.legacy and not is_legacy(obj)):
            return self._gone()
        live = summarise(obj)
        if keep := reason_to_keep(self.candidate._replace(live=live)):
            return self._keep(keep, live)
        if live.terminating:
            return Result(self._outcome(State.GONE, "it is being deleted"), True, live)
        reason = "kube-addon-manager left it" if self.candidate.legacy else "its manifest is gone"
        if self.settings.preview:
            outcome = self._outcome(State.DRIFTED, reason)
            return Result(outcome._replace(action=Action.PRUNED, before=hide_values(content(obj), None)[0]))

        # Stored first, so that a node that still has the file does not take the deletion for drift.
        self.inventory.update(ref, lambda old: old and records.replacing(old, "", me))
        # After a race, any change but to the status may be another node's apply.
        recheck = live.stamp != self._tried.stamp if self._tried else not self.recorded_ahead
        self.inventory.settle(ref, recheck=recheck)
        if self.inventory.write_error:
            return Result(self._outcome(State.HELD, self.inventory.write_error), True, live)
        if not self.inventory.is_stored(ref) or self._was_synced_meanwhile():
            return Result(self._outcome(State.WAITING, "its record in the inventory is changing"), True, live)
        self._tried = live
        # Only the version that the rules saw: it may have been paused or annotated since.
        self.client.delete(path, live.uid, resource_version=live.resource_version)
        pruned = self._outcome(State.GONE, reason)._replace(action=Action.PRUNED)
        if obj["metadata"].get("finalizers") or ref.group_kind in _LINGERING:
            # The record stays until the object has gone.
            return Result(pruned)
        self._forget()
        return Result(pruned, True, None)

    def _was_synced_meanwhile(self) -> bool:
        if self.candidate.legacy:
            return self.inventory.holds(self.candidate.ref)
        planned, now = self.candidate.record, self.inventory.get(self.candidate.ref)
        return not now or now._replace(replaced=planned.replaced, stamp=planned.stamp) != planned

    def _prove_the_kind_gone(self) -> None:
        """An API server that is starting, or whose extension is down, also leaves kinds out."""
        ref, record = self.candidate.ref, self.candidate.record
        definition = CRDS.path(name=f"{record.plural}.{ref.group}")
        if ref.group in self.served.failing or self.client.find(definition, accept=METADATA):
            raise KubeError(f"the server does not serve {ref.kind} in {ref.group} at the moment")

    def _gone(self) -> Result:
        keep = reason_to_keep(self.candidate)
        # A Job's record is all that stops it from running again, should its manifest still be around.
        if not (self.candidate.ref.group_kind == JOB and keep and not keep.release):
            self._forget(replaced=not keep or keep.release)
        return Result(self._outcome(State.GONE), True, None)

    def _keep(self, keep: Keep, live: Live) -> Result:
        ref, me = self.candidate.ref, self.settings.me
        if keep.forget:
            self._forget(replaced=False)
        else:
            released = keep.release or self.candidate.record.released
            self.inventory.update(
                ref, lambda old: old and records.withdrawn(old, me)._replace(released=released)
            )
        return Result(kept(self.candidate, keep), True, live)

    def _forget(self, *, replaced: bool = True) -> None:
        if not self.candidate.legacy and not self._was_synced_meanwhile():
            if self.candidate.record.saved and not self.settings.preview:
                Backup(self.client, self.settings.me.set_name, self.candidate.ref).discard()
            self.inventory.update(
                self.candidate.ref, lambda old: old and records.forgotten(old, self.settings.me, replaced)
            )
