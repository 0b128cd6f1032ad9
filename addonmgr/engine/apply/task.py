"""Brings one object in line with its manifest. This runs on a worker thread."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from addonmgr.core.health.conditions import HEALTHY, Condition, Health, has_status, health
from addonmgr.core.model import CRD, SETTINGS_FILE, GroupKind, Json, Mode
from addonmgr.core.object import record as records
from addonmgr.core.object.decide import Act, Rest, Step, decide
from addonmgr.core.object.drift import declared_part
from addonmgr.core.object.live import Live, summarise
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.object.redact import scrub
from addonmgr.core.prune.rules import PROTECTED, can_refuse_others
from addonmgr.core.text import some
from addonmgr.engine.apply import recreate
from addonmgr.engine.apply.change import describe
from addonmgr.engine.apply.customised import customised
from addonmgr.engine.apply.holders import Holders
from addonmgr.engine.apply.job import Job
from addonmgr.engine.apply.writer import Writer
from addonmgr.engine.outcomes import Result
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.errors import KubeError, Permanent, Refused
from addonmgr.kube.rollout_pods import STATEFUL_SET, delete_stuck_pods
from addonmgr.kube.volume_claims import awaits_first_consumer
from addonmgr.store.backup import Backup
from addonmgr.store.store import Store

HELD_BACK = (State.BLOCKED, State.FAILED)
_RACES = 4
SCHEMA_LAG = 10.0
"""For this long after a CRD changed, the server may still judge its objects by the old schema."""
_LONGEST_MESSAGE = 1000
_RECREATE = f"{SETTINGS_FILE} has `recreate: true`"


class ApplyTask:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        redefined: dict[GroupKind, float],
        job: Job,
        now: Callable[[], float],
    ) -> None:
        self._now = now
        self._settings = settings
        self._store, self._client, self._inventory = store, store.client, store.inventory
        self._seen_at = job.planned
        self._redefined = redefined
        self._job = job
        self._want = job.want
        self._holders = Holders(settings, store, job.want)
        self._obj: Json | None = None
        self._live: Live | None = None
        self._replaced: Json | None = None
        """What was deleted in order to be recreated."""
        self._ignores_pause = False

    def _saw(self, obj: Json | None) -> None:
        self._obj, self._live = obj, summarise(obj) if obj else None
        self._seen_at = self._now()

    def run(self) -> Result:
        """If the manifest is held back or refused, the one before is put back over any edit."""
        result, previous, record = self._run(), self._job.previous, self._inventory.get(self._want.ref)
        is_held_back = result.error.permanent if result.error else result.outcome.state in HELD_BACK
        if not (previous and record and is_held_back and records.is_applied(record, previous)):
            return result
        live = result.live
        if live and (live.uid, live.fields, live.hand_edited) == (record.uid, record.fields, False):
            # Nobody has edited it. If it differs, a node applied a later manifest and could not record that.
            return result
        job = self._job._replace(want=previous, previous=None, blocker="", wants_health=False)
        repair = ApplyTask(self._settings, self._store, self._redefined, job, self._now).run()
        self._note(refused=record.refused)
        if not repair.known:
            return result
        return result._replace(
            known=True, live=repair.live, repair=repair.outcome if repair.outcome.action else None
        )

    def _run(self) -> Result:
        self._writer = Writer(self._client, self._settings, self._want, self._job.resource)
        try:
            outcome = self._look_and_act()
            if outcome.state in (State.SYNCED, State.FAILED):
                self._discard_backup()
            is_rolled = self._want.ref.group_kind == STATEFUL_SET and outcome.mode == Mode.RECONCILE
            is_back = outcome.state is State.SYNCED and self._job.is_rollback and not self._settings.preview
            if is_rolled and is_back and self._obj:
                outcome = self._freed(outcome, self._obj)
        except KubeError as error:
            return self._failure(error)
        obj, kind = self._obj, self._want.ref.group_kind
        if obj and kind == CRD and outcome.state is State.SYNCED:
            condition, message, _ = health(kind, obj)
            if condition is Condition.FAILED:
                return self._failure(Permanent(f"the server does not accept it: {self._said(message)}"))
            if condition is Condition.PROGRESSING:
                outcome = outcome._replace(state=State.WAITING, message=outcome.message or message)
        if self._job.wants_health and (obj or outcome.state is State.SYNCED):
            outcome = outcome._replace(health=self._health(obj) if obj and has_status(kind) else HEALTHY)
        warnings = (*outcome.warnings, *dict.fromkeys(map(self._said, self._writer.warnings)))
        outcome = outcome._replace(uid=self._live.uid if self._live else "", warnings=warnings)
        return Result(outcome, True, self._live)

    def _freed(self, outcome: Outcome, stateful_set: Json) -> Outcome:
        """Kubernetes leaves it to people to delete the pod that a bad upgrade has left stuck."""
        try:
            pods = delete_stuck_pods(self._client, stateful_set, lambda: self._job.check(self._seen_at))
        except Refused as refusal:
            self._writer.warnings.append(f"delete any pod that the upgrade has left stuck: {refusal}")
            return outcome
        if not pods:
            return outcome
        reasons = outcome.message, f"its unready pod {some(pods)} was deleted, to start with the old template"
        return outcome._replace(
            action=outcome.action or Action.UPDATED, message="; ".join(filter(None, reasons))
        )

    def _health(self, obj: Json) -> Health:
        """Our own words come first. After them, a controller may quote the object."""
        if awaits_first_consumer(self._client, self._want.ref, obj):
            return HEALTHY
        condition, message, lacks_pods = health(self._want.ref.group_kind, obj)
        ours, colon, theirs = message.partition(": ")
        return Health(
            condition, ours + colon + (theirs and self._said(theirs)[:_LONGEST_MESSAGE]), lacks_pods
        )

    def _look_and_act(self) -> Outcome:
        if self._job.assume_absent:
            try:
                if outcome := self._act():
                    return outcome
            except Refused as refusal:
                # An object that exists after all may be paused, or be fine with the manifest as an update.
                if not refusal.raced and not (refusal.permanent and self._client.find(self._writer.path)):
                    raise
        for _ in range(_RACES):
            self._saw(self._client.find(self._writer.path))
            try:
                if outcome := self._act():
                    return outcome
            except Refused as refusal:
                vanished = refusal.status == 404 and refusal.about[0] == self._job.resource.plural
                if not refusal.raced and not vanished:
                    raise
        raise KubeError("it keeps changing while it is being applied")

    def _decide(self) -> Act | Rest:
        record = self._inventory.get(self._want.ref)
        want, live = self._want, self._live
        if self._ignores_pause:
            manifest = replace(want.manifest, policy=replace(want.manifest.policy, paused=False))
            want, live = want._replace(manifest=manifest, pause=""), live and live._replace(paused=False)
        return decide(want, record, live, self._settings.me, self._job.blocker)

    def _act(self) -> Outcome | None:
        """None if the object has to be looked at again."""
        decision, obj, live = self._decide(), self._obj, self._live
        if isinstance(decision, Rest):
            if live and decision.state is State.BLOCKED and self._job.awaits_hooks:
                # The hooks may fail on that release's own, which does not tell the remedy.
                self._holders.respect_helm(live)
            is_previewed = decision.state is State.PAUSED and self._settings.purpose is Purpose.DIFF
            return self._once_resumed(decision) if is_previewed else self._rest(decision)
        if obj and live and decision.step is Step.VERIFY and self._matches(obj, live):
            return self._rest(Rest(State.SYNCED))
        if obj and live and self._want.manifest.is_from_crds and decision.step is not Step.RELABEL:
            if reason := self._holders.leave_crd(obj, live, self._job.resource.plural):
                return self._want.outcome(State.SYNCED)._replace(warnings=(reason,))
        elif live:
            self._holders.respect(live)
        if not obj and not self._job.assume_absent:
            # Another process may have pruned it, and then its record must not come back.
            self._job.check(self._seen_at)
        if not self._settings.preview:
            self._record_ahead(creating=not obj)
        self._job.check(self._seen_at)
        if not obj:
            return self._create(decision)
        if decision.step is Step.RELABEL:
            return self._done(decision, obj, self._writer.relabel(obj))
        if decision.step is Step.MARK:
            return self._done(decision, obj, self._writer.mark(obj))
        return self._apply(decision, obj)

    def _once_resumed(self, pause: Rest) -> Outcome:
        """The paused object, with what ending the pause would do to it."""
        outcome, self._ignores_pause = self._rest(pause), True
        with suppress(KubeError):
            if not isinstance(self._decide(), Rest) and (then := self._act()) and then.action:
                return outcome._replace(before=then.before, after=then.after, fields=then.fields)
        return outcome

    def _rest(self, rest: Rest) -> Outcome:
        want, obj = self._want, self._obj
        in_sync = self._live if rest.state is State.SYNCED else None
        self._inventory.update(
            want.ref, lambda old: records.at_rest(old, want, self._job.resource.plural, in_sync)
        )
        outcome = want.outcome(*rest)
        is_compared = self._settings.purpose is Purpose.STATUS and want.manifest.mode is Mode.ENSURE_EXISTS
        if obj and in_sync and is_compared and (fields := self._writer.customisations(obj)):
            return customised(outcome, want.manifest, obj, fields)
        return outcome

    def _matches(self, obj: Json, live: Live) -> bool:
        record = self._inventory.get(self._want.ref)
        body = self._writer.body_for(obj)
        owns_the_same = record and (record.fields, record.ignored) == (live.fields, self._want.ignored)
        return bool(owns_the_same and declared_part(obj, body) == body) or self._writer.changes_nothing(obj)

    def _record_ahead(self, *, creating: bool) -> None:
        def intended(old: Record | None) -> Record:
            record = records.noted(old, self._want, self._job.resource.plural)
            if creating and not record.uid and can_refuse_others(self._want.ref):
                # Once it exists, it may keep this from being stored.
                record = record._replace(creator=self._want.manifest.addon)
            return record._replace(uid="") if creating else record

        self._inventory.update(self._want.ref, intended)
        self._inventory.settle(self._want.ref)

    def _create(self, act: Act) -> Outcome:
        if has_backup := self._has_backup:
            act = Act(Step.CREATE, Action.RECREATED, f"an immutable field changed, and {_RECREATE}")
        try:
            created = self._writer.create(whole=self._job.wants_health or self._job.is_rollback)
        except Refused as refusal:
            if has_backup and recreate.is_final(refusal) and (saved := self._backup.get()):
                raise self._put_back(saved, refusal) from None
            if not self._settings.preview or not self._awaits_another(refusal):
                raise
        if self._settings.preview:
            created = self._want.body(self._settings.me.set_name)
        return self._done(act, None, created)

    def _awaits_another(self, refusal: Refused) -> bool:
        """A preview has not made what the earlier stages would."""
        if refusal.about[0] == "namespaces":
            return self._job.namespace_is_coming
        return self._schema_lags or (refusal.status in (403, 404) and "found" in str(refusal))

    @property
    def _schema_lags(self) -> bool:
        changed = self._redefined.get(self._want.ref.group_kind)
        return changed is not None and (self._settings.preview or self._now() < changed + SCHEMA_LAG)

    def _apply(self, act: Act, obj: Json) -> Outcome | None:
        try:
            applied, cure = self._writer.apply(obj, dry_run=self._settings.preview)
        except Refused as refusal:
            if refusal.immutable_fields:
                return self._recreate(obj, refusal)
            if not (self._settings.preview and self._schema_lags):
                raise
            return self._done(act, *self._writer.estimate(obj))
        return self._done(act._replace(reason=f"{act.reason}; {cure}") if cure else act, obj, applied)

    def _recreate(self, obj: Json, refusal: Refused) -> Outcome | None:
        live, fields = summarise(obj), some(refusal.immutable_fields)
        if why_not := recreate.forbidden(self._want, live):
            if self._job.is_rollback and self._want.ref.group_kind not in PROTECTED:
                # To set `recreate` would change the files, and so end the rollback.
                why_not = "delete it with kubectl, and the old one is created again"
            raise Permanent(f"{fields} cannot be changed once it exists; {why_not}")
        recreate.rehearse(self._writer, obj)
        if self._settings.preview:
            act = Act(Step.CREATE, Action.RECREATED, f"{fields} cannot be changed, and {_RECREATE}")
            return self._done(act, *self._writer.estimate(obj))
        self._note(saved=True)
        self._inventory.settle(self._want.ref)
        if not (self._inventory.is_stored(self._want.ref) and self._has_backup):
            raise KubeError("it is not recreated while the inventory cannot be written")
        self._backup.put(obj)
        self._replaced = obj
        recreate.delete(self._client, self._writer, self._want, obj)
        self._record_ahead(creating=True)
        return None

    def _put_back(self, saved: Json, refusal: Refused) -> KubeError:
        self._saw(restored := recreate.restore(self._client, self._job.resource, saved))
        self._note(uid=restored["metadata"]["uid"], refused=self._want.manifest.digest)
        self._discard_backup()
        why = self._said(refusal, saved)
        return Permanent(
            f"recreating it failed, so the old object was put back until the manifest changes: {why}"
        )

    def _said(self, words: object, *others: Json) -> str:
        """The server's words, as far as they may be shown."""
        manifest = self._want.manifest
        body = self._want.body(self._settings.me.set_name)
        return scrub(str(words), body, self._obj, *others, sensitive=manifest.sensitive)

    @property
    def _backup(self) -> Backup:
        return Backup(self._store.documents, self._want.ref)

    @property
    def _has_backup(self) -> bool:
        record = self._inventory.get(self._want.ref)
        return bool(record and record.saved) and not self._settings.preview

    def _discard_backup(self) -> None:
        if self._has_backup:
            self._backup.discard()
            self._note(saved=False)

    def _note(self, **facts: Any) -> None:
        self._inventory.update(self._want.ref, lambda old: old and old._replace(**facts))

    def _done(self, act: Act, before: Json | None, after: Json) -> Outcome:
        want, preview = self._want, self._settings.preview
        if not preview:
            live = summarise(after)
            self._obj, self._live = after, live
            self._inventory.update(
                want.ref, lambda old: records.synced(old, want, self._job.resource.plural, live)
            )
            if act.action in (Action.CREATED, Action.ADOPTED) and not act.drift:
                self._note(creator="" if before else want.manifest.addon)
        outcome = describe(want, act, before, after, replaced=self._replaced, preview=preview)
        if want.manifest.defines and outcome.fields:
            self._redefined[want.manifest.defines[0]] = self._now()
        return outcome

    def _failure(self, error: KubeError) -> Result:
        want, live = self._want, self._live
        if isinstance(error, Refused) and self._schema_lags:
            error.permanent = False
        message = self._said(error) if isinstance(error, Refused) else str(error)
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
        is_denied = isinstance(error, Refused) and error.lacks_rights
        state = State.UNKNOWN if is_denied and self._settings.purpose is Purpose.STATUS else State.FAILED
        outcome = want.outcome(state, message)._replace(uid=live.uid if live else "")
        return Result(outcome, bool(live), live, error)
