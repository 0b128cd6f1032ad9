"""Runs the hooks of one event, in order. This runs on a worker thread.

Each step is stored before the next, so a restart or another node goes on from there and repeats nothing.
"""

import json
import secrets
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from addonmgr.core.health import Condition, health
from addonmgr.core.live import summarise
from addonmgr.core.model import JOB, MODE_LABEL, SET_LABEL, Hook, Json, Ref
from addonmgr.core.prune import PROTECTED
from addonmgr.core.redact import scrub
from addonmgr.core.release import Attempt, Rendering
from addonmgr.engine.sources.charts.store import Store
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served, discover
from addonmgr.kube.errors import Fenced, KubeError, Refused
from addonmgr.kube.namespaces import in_namespace
from addonmgr.kube.resource import Resource
from addonmgr.source.hooks import HOOK, annotation

RUN_ANNOTATION = "addonmgr/hook-run"
_AWAITED = (JOB, ("", "Pod"))
_DELETED = "it was deleted before it finished"
_SPAN = 30
"""Of one watch, in seconds."""


@dataclass
class HookRunner:
    client: Client
    served: Served
    store: Store
    hooks: Sequence[tuple[Ref, Hook]]
    namespace: str
    """The one to create if it is missing."""
    set_name: str
    may_retry: bool
    is_wanted: Callable[[], bool]
    started: Callable[[Ref, tuple[str, ...] | None], None]
    """Told of each hook that is under way, with the server's warnings if this process has just created it."""

    @property
    def _rendering(self) -> Rendering:
        assert self.store.release.latest
        return self.store.release.latest

    def _save(self, **facts: Any) -> None:
        if not self.is_wanted():
            raise Fenced("the chart has changed")
        if (changed := self._rendering._replace(**facts)) != self._rendering:
            self.store.save(self.store.release.with_latest(changed))

    def run(self) -> None:
        for ref, hook in self.hooks:
            if ref in self._rendering.passed:
                continue
            if failure := hook.manifest.error or self._run(ref, hook):
                self._fail(ref, hook, _said(failure, hook))
                return
            self._save(passed=(*self._rendering.passed, ref), attempt=None)
        self._clean_up()
        self._save(events=self._rendering.events[1:], passed=(), attempt=None)

    def _fail(self, ref: Ref, hook: Hook, failure: str) -> None:
        passed = self._rendering.passed
        # The next try makes the accounts and the like again, but runs no Job twice.
        self._save(
            passed=tuple(r for r in passed if r.group_kind in _AWAITED),
            attempt=Attempt(ref, hook.manifest.digest, "", failure),
        )
        self._clean_up(passed)
        if "hook-failed" in hook.delete_policies:
            self._delete(ref, hook)

    def _clean_up(self, passed: Sequence[Ref] | None = None) -> None:
        """Only when the event is over, since a later Job may need an earlier ServiceAccount."""
        for ref, hook in reversed(self.hooks):
            if "hook-succeeded" in hook.delete_policies and (passed is None or ref in passed):
                self._delete(ref, hook)

    def _delete(self, ref: Ref, hook: Hook) -> None:
        if resource := self._resource(ref, hook):
            obj = self.client.find(path := resource.path(ref.namespace, ref.name))
            if (
                obj
                and annotation(obj, RUN_ANNOTATION).startswith(self._rendering.id)
                and not _is_protected(ref, obj)
            ):
                with suppress(Refused):
                    self.client.delete(path, obj["metadata"]["uid"])

    def _resource(self, ref: Ref, hook: Hook) -> Resource | None:
        return self.served.exactly(ref.group_kind, hook.manifest.api_version)

    def _run(self, ref: Ref, hook: Hook) -> str:
        """Why it failed, or ""."""
        if not self._resource(ref, hook):
            # Its CRD may have just been applied.
            self.served = discover(self.client)
        if not (resource := self._resource(ref, hook)):
            raise KubeError(f"{ref}: {self.served.why_not(ref, hook.manifest.api_version, None)}")
        attempt = self._rendering.attempt
        if not attempt or attempt.hook != ref or attempt.failure:
            attempt = Attempt(ref, f"{self._rendering.id}-{secrets.token_hex(4)}")
        obj = self.client.find(resource.path(ref.namespace, ref.name))
        is_new = not obj or annotation(obj, RUN_ANNOTATION) != attempt.token
        if is_new and attempt.uid:
            if hook.manifest.runs_once:
                # It has deleted itself while nobody watched. Helm passes such a Job too.
                return ""
            if not self.may_retry:
                return _DELETED
            attempt = attempt._replace(uid="")
        if obj and is_new and not self._may_replace(obj) and ref.group_kind not in PROTECTED:
            return "an object of that name exists, and is no hook; delete it, or exclude the hook"
        warnings: list[str] = []
        if is_new:
            self._save(attempt=attempt)
            try:
                obj = self._create(resource, hook, attempt, obj, warnings.append)
            except Refused as refusal:
                if refusal.permanent:
                    return str(refusal)
                raise KubeError(f"{ref}: {_said(str(refusal), hook)}") from None
        assert obj
        self.started(ref, tuple(_said(each, hook) for each in warnings) if is_new else None)
        if ref.group_kind not in _AWAITED:
            return ""
        if not attempt.uid:
            self._save(attempt=attempt._replace(uid=obj["metadata"]["uid"]))
        result = _result(ref, self._watch(resource, obj, lambda seen: _result(ref, seen) is not None))
        return _DELETED if result is None else result

    def _may_replace(self, obj: Json) -> bool:
        """An earlier hook, or what this set applied before the chart made it one."""
        holder = obj["metadata"].get("labels", {}).get(SET_LABEL)
        return holder == self.set_name if holder else bool(annotation(obj, HOOK))

    def _create(
        self, resource: Resource, hook: Hook, attempt: Attempt, old: Json | None, warn: Callable[[str], None]
    ) -> Json:
        ref, body = attempt.hook, hook.manifest.body()
        metadata, path = body["metadata"], resource.path(ref.namespace, ref.name)
        metadata.get("labels", {}).pop(MODE_LABEL, None)
        metadata["annotations"][RUN_ANNOTATION] = attempt.token
        is_renewed = old and "before-hook-creation" in hook.delete_policies and not _is_protected(ref, old)
        if old and not is_renewed and ref.group_kind not in _AWAITED:
            return self.client.apply(path, body, warn=warn)
        if old:
            self.started(ref, None)
            # An earlier run may be in the middle of a migration. One that cannot start is not waited for.
            self._watch(resource, old, lambda seen: not _is_running(seen))
        if old and self.client.find(path):
            self.client.delete(path, old["metadata"]["uid"])
            self._watch(resource, old, lambda _: False)
        return in_namespace(
            self.client,
            self.namespace,
            lambda: self.client.create(resource.path(ref.namespace), body, warn=warn),
        )

    def _watch(self, resource: Resource, obj: Json, is_enough: Callable[[Json], bool]) -> Json:
        """Until that, or until it is gone. Polling would miss how a Job ends that deletes itself."""
        ref, uid = resource.ref_of(obj), obj["metadata"]["uid"]
        path, version = resource.path(ref.namespace), obj["metadata"]["resourceVersion"]
        named = {"fieldSelector": f"metadata.name={ref.name}"}
        while not is_enough(obj):
            if not self.is_wanted():
                raise Fenced("the chart has changed")
            query = named | {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(_SPAN)}
            with self.client.stream("GET", path, query, timeout=_SPAN + 5) as response:
                for event in map(json.loads, response):
                    if event["type"] == "DELETED" or (
                        event["type"] != "ERROR" and is_enough(event["object"])
                    ):
                        last: Json = event["object"]
                        return last
            # The list gives a version that is not too old to watch from.
            listed = self.client.get(path, named)
            if not (found := [each for each in listed["items"] if each["metadata"]["uid"] == uid]):
                break
            obj, version = obj | found[0], listed["metadata"]["resourceVersion"]
        return obj


def _is_protected(ref: Ref, obj: Json) -> bool:
    """Helm would delete these too, and with them other people's objects or data."""
    live = summarise(obj)
    return ref.group_kind in PROTECTED or live.opted_out or bool(live.set_name)


def _said(words: str, hook: Hook) -> str:
    return scrub(words, hook.manifest.body(), sensitive=hook.manifest.sensitive)


def _is_running(obj: Json) -> bool:
    status = obj.get("status", {}) if obj["kind"] in ("Job", "Pod") else {}
    return bool(status.get("ready")) or any(each["ready"] for each in status.get("containerStatuses", ()))


def _result(ref: Ref, obj: Json) -> str | None:
    """Why it failed, "" if it passed, and None while it runs."""
    if ref.group_kind != JOB:
        status = obj.get("status", {})
        failure = f"it has failed: {status.get('message') or 'see its log'}"
        return {"Succeeded": "", "Failed": failure}.get(status.get("phase", ""))
    # A Job that is being deleted still has its conditions.
    found = health(JOB, obj | {"metadata": {}})
    return {Condition.HEALTHY: "", Condition.FAILED: found.message}.get(found.condition)
