"""Sends one upgrade's changes as dry runs, before any of them is made."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from addonmgr.core.addon.dry_run import Refusal, Upgrade, holds_back, is_substantial
from addonmgr.core.addon.value import Addon
from addonmgr.core.lookup import mappings_at
from addonmgr.core.model import NAMESPACE, GroupKind, Ref, within
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.order import is_custom
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.apply.holders import HeldByHelm
from addonmgr.engine.apply.job import Job, with_release
from addonmgr.engine.apply.task import ApplyTask
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.outcomes import Result
from addonmgr.engine.settings import Settings
from addonmgr.kube.errors import KubeError, Refused, Unreachable
from addonmgr.kube.resource import Resource

_BINDINGS = Resource(
    "admissionregistration.k8s.io",
    "v1",
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    namespaced=False,
)


class DryRun:
    """It is planned on the deciding thread, and run on a worker."""

    def __init__(
        self,
        settings: Settings,
        progress: Progress,
        cache: Cache,
        addon: Addon,
        redefined: Collection[GroupKind],
    ) -> None:
        self._settings, self._store, self._cache = settings, progress.store, cache
        self._jobs: list[Job] = []
        self._unserved: dict[Ref, Outcome] = {}
        running, self._catalog = progress.running, progress.running.catalog
        self._definitions = dict(running.catalog.definitions)
        changes = progress.changes(addon)
        # A removal may still be in its delay, so this is more than what has been dropped.
        own = (ref for ref, each in running.records_of(addon.name).items() if not each.released)
        bodies = (each.body() for each in addon.objects if "Webhook" in each.kind)
        self._upgrade = Upgrade(
            pruned=[ref for ref in own if ref not in running.catalog],
            webhooks={str(each.get("name")) for body in bodies for each in mappings_at(body, "webhooks")},
        )
        before = set(map(running.catalog.locate, (running.in_effect(addon.name) or addon).objects))
        files = {want.manifest.file for want in changes}
        has_hooks = any(release.awaits_pre_hooks for _, release in running.releases_of(addon))
        for want in changes:
            ref, record = want.ref, self._store.inventory.get(want.ref)
            # What the running revision could not create either has nothing to break.
            is_standing = ref in before and not (record and record.digest)
            # An operator that it waits for may bring a new schema.
            follows = any(
                within(file, folder) for folder in want.manifest.policy.depends_on for file in files
            )
            if not (is_standing or (is_custom(ref.group_kind) and (follows or ref.group_kind in redefined))):
                sensitive = want.manifest.sensitive or bool(record and record.sensitive)
                want = with_release(want, running)
                self._plan(want._replace(manifest=replace(want.manifest, sensitive=sensitive)), has_hooks)

    def _plan(self, want: Desired, has_hooks: bool) -> None:
        ref, manifest, catalog, served = want.ref, want.manifest, self._catalog, self._cache.discovery.served
        if resource := served.exactly(ref.group_kind, manifest.api_version):
            is_coming = (
                Ref(*NAMESPACE, "", ref.namespace) in catalog or ref.namespace in catalog.chart_namespaces
            )
            now = self._cache.scheduler.now()
            self._jobs.append(Job(want, resource, lambda _: None, now, namespace_is_coming=is_coming))
            return
        may_come = ref.group_kind in catalog.definitions or ref.group in served.failing or has_hooks
        if not (
            manifest.policy.paused or (is_custom(ref.group_kind) and (may_come or manifest.policy.depends_on))
        ):
            self._unserved[ref] = want.outcome(State.FAILED, served.why_not(ref, manifest.api_version, None))

    def run(self) -> dict[Ref, Outcome]:
        """The refusals that hold the upgrade back."""
        results: dict[Ref, Result] = {}
        unjudged: set[GroupKind] = set()
        scheduler = self._cache.scheduler

        def send(job: Job) -> None:
            ref = job.want.ref
            if ref.group_kind in unjudged:
                return
            result = ApplyTask(self._settings, self._store, {}, job, scheduler.now).run()
            error = result.error
            if isinstance(error, Unreachable) or (isinstance(error, Refused) and error.is_outage):
                raise error
            if isinstance(error, Refused) and error.status >= 500 and not error.permanent:
                # A webhook is down, and each further try might wait for its timeout.
                unjudged.add(ref.group_kind)
            else:
                results[ref] = result._replace(outcome=result.outcome._replace(before=None, after=None))

        scheduler.parallel(send, self._jobs)
        outcomes = [each.outcome for each in results.values()]
        upgrade = self._upgrade._replace(
            changed=[
                *(each.ref for each in outcomes if is_substantial(each.ref, each.fields)),
                *(job.want.ref for job in self._jobs if job.want.ref not in results),
            ],
            created=[each.ref for each in outcomes if each.action is Action.CREATED],
        )
        return self._unserved | {
            ref: result.outcome
            for ref, result in results.items()
            if (error := result.error)
            and not error.retry_after
            and (isinstance(error, HeldByHelm) or holds_back(self._refusal(ref, error), upgrade))
        }

    def _refusal(self, ref: Ref, error: KubeError) -> Refusal:
        refusal = Refusal(ref, str(error), error.permanent, crd=self._definitions.get(ref.group_kind))
        if not isinstance(error, Refused):
            return refusal
        if binding := re.search(r"with binding '([^']+)' denied", str(error)):
            with suppress(Refused):
                spec = self._cache.client.get(_BINDINGS.path(name=binding[1]))["spec"]
                refusal = refusal._replace(parameter=spec.get("paramRef", {}).get("name", ""))
        return refusal._replace(is_forbidden=error.status == 403, is_denial=error.denied)
