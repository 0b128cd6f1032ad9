"""Runs the hooks of one event, in order. This runs on a worker thread.

Each step is stored before the next, so a restart or another node goes on from there and repeats nothing.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from addonmgr.core.addon import hooks, take
from addonmgr.core.addon.releases import given_up
from addonmgr.core.addon.state import Attempt, Release, SetState
from addonmgr.core.model import JOB, MODE_LABEL, Hook, Json, Ref
from addonmgr.core.object import fields
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.object.redact import scrub
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import Fenced, KubeError, Refused
from addonmgr.kube.managed_fields import set_ownership
from addonmgr.kube.namespaces import in_namespace
from addonmgr.kube.resource import JOBS, PODS, Resource
from addonmgr.kube.wait import wait_for
from addonmgr.store.store import Store

RUN_ANNOTATION = "addonmgr/hook-run"
_DELETED = "it was deleted before it was seen to finish"


@dataclass
class HookRunner:
    store: Store
    name: str
    release: Release
    """As it was last seen or saved. If another process changes it, this run ends."""
    is_wanted: Callable[[], bool]
    tell: Callable[[Outcome], None]
    """Told of each hook that is written, and of each that is waited for."""
    span: int = 30
    """`is_wanted` is asked at least this often, in seconds."""

    def run(self, due: Sequence[tuple[Ref, Hook]], *, may_retry: bool) -> None:
        """Two hooks may have one name. The second then replaces the first."""
        seen = Counter[Ref]()
        for ref, hook in due:
            seen[ref] += 1
            if (passed := self.release.passed).count(ref) >= seen[ref]:
                continue
            self.await_earlier(ref)
            if failure := self._run(ref, hook, may_retry):
                # The next try makes the accounts and the like again, but runs no Job twice.
                self._save(
                    passed=tuple(each for each in passed if each.group_kind in hooks.AWAITED),
                    attempt=Attempt(ref, hook.manifest.digest, failure=_scrubbed(failure, hook)),
                )
                self._delete("hook-failed", due, [ref])
                self._delete("hook-succeeded", due, passed)
                return
            self._save(ref, passed=(*passed, ref), attempt=None)
        # Only now, since a later Job may need an earlier ServiceAccount.
        self._delete("hook-succeeded", due[::-1], seen)
        self._save(events=self.release.events[1:], passed=(), attempt=None)

    @cached_property
    def _served(self) -> Served:
        """Afresh, as a hook's CRD may have just been applied."""
        return discover(self.store.client)

    def _check(self, state: SetState | None = None) -> None:
        state = state or self.store.state.state
        if not self.is_wanted() or _progress(state.releases.get(self.name, Release())) != _progress(
            self.release
        ):
            raise Fenced("the chart has changed")

    def _save(self, ended: Ref | None = None, **facts: Any) -> None:
        def change(state: SetState) -> SetState:
            self._check(state)
            if ended and ended.group_kind in hooks.AWAITED:
                name = state.name_now(self.release.addon)
                state = state.with_addon(
                    name, take.past_hook(state.addon(name), f"{ended.kind} {ended.name}")
                )
            return state.with_release(self.name, state.releases[self.name]._replace(**facts))

        self._check()
        if (changed := self.release._replace(**facts)) != self.release:
            self.store.state.update(change)
            self.release = changed

    def await_earlier(self, next_hook: Ref | None = None) -> None:
        """No hook starts beside one that was given up, which may be in the middle of a migration."""
        attempt = self.release.attempt
        is_resumed = attempt and attempt.hook == next_hook
        if earlier := self.release.earlier if is_resumed else given_up(self.release):
            ended = None
            for ref in earlier:
                resource, obj = find_awaited(self.store.client, ref)
                if obj and hooks.events(obj):
                    result = hooks.result(ref, self._let_finish(resource, ref, obj))
                    if result is None:
                        # It has not started, and must not do so later.
                        self._clear_away(resource, ref, obj)
                    ended = ref if result == "" else ended
            self._save(ended, earlier=())

    def _run(self, ref: Ref, hook: Hook, may_retry: bool) -> str:
        """Why it failed, or ""."""
        if not (resource := self._served.exactly(ref.group_kind, hook.manifest.api_version)):
            raise KubeError(f"{ref}: {self._served.why_not(ref, hook.manifest.api_version, None)}")
        attempt = self.release.attempt
        if not attempt or attempt.hook != ref or attempt.failure:
            attempt = Attempt(ref, f"{self.release.run}-{secrets.token_hex(4)}")
        obj = self.store.client.find(resource.path(ref.namespace, ref.name))
        warnings: tuple[str, ...] = ()
        if not obj or hooks.annotation(obj, RUN_ANNOTATION) != attempt.token:
            if attempt.uid and not may_retry:
                return _DELETED
            if obj and not hooks.may_overwrite(ref, obj, self.store.documents.set_name):
                return "an object of that name exists, and is no hook; delete it, or exclude the hook"
            self._save(attempt=(attempt := attempt._replace(uid="")))
            try:
                obj, warnings = self._write(resource, hook, attempt, obj)
            except Refused as refusal:
                if refusal.permanent:
                    return str(refusal)
                raise KubeError(f"{ref}: {_scrubbed(str(refusal), hook)}") from None
        if ref.group_kind not in hooks.AWAITED:
            return ""
        self._save(attempt=attempt._replace(uid=obj["metadata"]["uid"]))
        why = "; ".join((unfinished(self.release), *warnings))
        last = self._wait(resource, obj, why, lambda seen: hooks.result(ref, seen) is not None)
        return _DELETED if (result := hooks.result(ref, last)) is None else result

    def _write(
        self, resource: Resource, hook: Hook, attempt: Attempt, old: Json | None
    ) -> tuple[Json, tuple[str, ...]]:
        """Returns the object, and the server's warnings."""
        client, ref, body = self.store.client, attempt.hook, hook.manifest.body()
        body["metadata"].get("labels", {}).pop(MODE_LABEL, None)
        body["metadata"]["annotations"][RUN_ANNOTATION] = attempt.token
        said: list[str] = []
        is_renewed = old and "before-hook-creation" in hook.delete_policies and hooks.may_delete(ref, old)
        if old and not is_renewed and ref.group_kind not in hooks.AWAITED:
            action, path = Action.UPDATED, resource.path(ref.namespace, ref.name)
            # An apply drops only the fields that an apply has set.
            if entries := fields.absorbed(old, resource.api_version, fields.inherited(old, from_helm=True)):
                set_ownership(client, path, old, entries)
            obj = client.apply(path, body, warn=said.append)
        else:
            if old:
                self._clear_away(resource, ref, old)
            action = Action.CREATED
            obj = in_namespace(
                client,
                hook.manifest.chart_namespace,
                lambda: client.create(resource.path(ref.namespace), body, warn=said.append),
            )
        warnings = tuple(_scrubbed(each, hook) for each in said)
        self.tell(
            Outcome(ref, State.GONE, f"it is a {self.release.events[0]} hook", action, warnings=warnings)
        )
        return obj, warnings

    def _let_finish(self, resource: Resource, ref: Ref, obj: Json) -> Json:
        why = "this earlier hook is still at work, so the next waits; to stop it, delete it"
        return self._wait(resource, obj, why, lambda seen: not is_at_work(self.store.client, ref, seen))

    def _clear_away(self, resource: Resource, ref: Ref, old: Json) -> None:
        client, path, uid = self.store.client, resource.path(ref.namespace, ref.name), old["metadata"]["uid"]
        last = self._let_finish(resource, ref, old) if ref.group_kind in hooks.AWAITED else old
        if (left := client.find(path)) and left["metadata"]["uid"] == uid:
            client.delete(path, uid)
        why = "an earlier run of this hook is being deleted"
        if (left := client.find(path)) and left["metadata"]["uid"] == uid:
            self._wait(resource, left, why, lambda _: False)
        # One may have started in the last moment.
        for pod in _pods(client, ref, last):
            self._wait(PODS, pod, why, lambda seen: not hooks.is_at_work(PODS.ref_of(seen), seen))

    def _wait(self, resource: Resource, obj: Json, why: str, is_enough: Callable[[Json], bool]) -> Json:
        if not is_enough(obj):
            self.tell(Outcome(resource.ref_of(obj), State.WAITING, why))
        return wait_for(self.store.client, resource, obj, is_enough, self._check, self.span)

    def _delete(self, policy: str, due: Sequence[tuple[Ref, Hook]], among: Collection[Ref]) -> None:
        """Those that have this policy, if this rendering made them."""
        for ref, hook in due:
            resource = self._served.exactly(ref.group_kind, hook.manifest.api_version)
            if resource and ref in among and policy in hook.delete_policies:
                obj = self.store.client.find(path := resource.path(ref.namespace, ref.name))
                is_ours = hooks.annotation(obj, RUN_ANNOTATION).startswith(self.release.run)
                if obj and is_ours and hooks.may_delete(ref, obj):
                    with suppress(Refused):
                        self.store.client.delete(path, obj["metadata"]["uid"])


def find_awaited(client: Client, ref: Ref) -> tuple[Resource, Json | None]:
    """A hook's Job or Pod. Discovery is not asked, as a server that is starting may leave kinds out."""
    resource = JOBS if ref.group_kind == JOB else PODS
    return resource, client.find(resource.path(ref.namespace, ref.name))


def is_at_work(client: Client, ref: Ref, obj: Json) -> bool:
    return hooks.is_at_work(ref, obj, _pods(client, ref, obj))


def _pods(client: Client, ref: Ref, job: Json) -> list[Json]:
    if ref.group_kind != JOB or hooks.result(ref, job) is not None:
        return []
    query = {"labelSelector": f"batch.kubernetes.io/controller-uid={job['metadata']['uid']}"}
    return list(client.items(PODS.path(ref.namespace), query))


def _progress(release: Release) -> tuple[object, ...]:
    return release.run, release.events, release.passed, release.attempt


def unfinished(release: Release) -> str:
    return f"this {release.events[0]} hook has not finished"


def _scrubbed(words: str, hook: Hook) -> str:
    return scrub(words, hook.manifest.body(), sensitive=hook.manifest.sensitive)
