"""Kubernetes Events for failures, rollbacks and reverted edits, so that `kubectl describe` explains them."""

import time
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.identity import Identity
from addonmgr.core.model import FIELD_MANAGER, PAUSED_ANNOTATION, SETTINGS_FILE, Json, Ref
from addonmgr.core.object.grouping import subject
from addonmgr.core.object.outcome import Outcome
from addonmgr.core.text import some
from addonmgr.core.timestamps import timestamp
from addonmgr.core.token_bucket import TokenBuckets
from addonmgr.engine.cluster.cache import Cache
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import EVENTS

PER_OBJECT = 60.0
"""The least time between two Events of one reason about one object."""
_LONGEST_MESSAGE = 1000


class Events:
    def __init__(self, cache: Cache, me: Identity) -> None:
        self._cache = cache
        self._me = me
        self._outbox: SimpleQueue[Json] = SimpleQueue()
        self._sent: dict[tuple[Ref, str], float] = {}
        self._limit = TokenBuckets(burst=25, refill=5)

    def reverted(self, outcome: Outcome) -> None:
        self._warn(outcome, "EditReverted", _reverted(outcome))

    def failed(self, group: Sequence[Outcome], cause: str) -> None:
        """One for all the objects that have this cause, on the first of them."""
        self._warn(group[0], "SyncFailed", f"{subject(group)}: {cause}" if group[1:] else cause)

    def unhealthy(self, addon: AddonStatus) -> None:
        if culprit := addon.culprit:
            message = "; ".join(
                filter(None, (f"Addon {addon.name} has failed: {addon.message}", culprit.remedy))
            )
            self._warn(culprit, "Unhealthy", message)

    def refused(self, group: Sequence[Outcome], cause: str) -> None:
        self._warn(group[0], "UpgradeRefused", cause)

    def rolled_back(self, about: Outcome, words: str) -> None:
        self._warn(about, "RolledBack", words)

    def _warn(self, about: Outcome, reason: str, message: str) -> None:
        if not self._may_send((about.ref, reason), time.monotonic()):
            return
        ref, resource = about.ref, self._cache.discovery.served.preferred(about.ref.group_kind)
        uid = about.uid or (live.uid if (live := self._cache.get(ref)[1]) else "")
        now = timestamp(time.time())
        involved = {"kind": ref.kind, "name": ref.name, "namespace": ref.namespace, "uid": uid}
        self._outbox.put(
            {
                "metadata": {"generateName": "addonmgr-", "namespace": ref.namespace or "default"},
                "involvedObject": involved | {"apiVersion": resource.api_version if resource else ""},
                "type": "Warning",
                "reason": reason,
                "message": message[:_LONGEST_MESSAGE],
                "source": {"component": FIELD_MANAGER, "host": self._me.node},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    def _may_send(self, key: tuple[Ref, str], now: float) -> bool:
        self._sent = {key: sent for key, sent in self._sent.items() if sent > now - PER_OBJECT}
        if key in self._sent or self._limit.due("all") > now:
            return False
        self._sent[key] = now
        self._limit.spend("all", now)
        return True

    def run(self) -> None:
        while True:
            event = self._outbox.get()
            # The log has said it already.
            with suppress(KubeError):
                self._cache.client.create(EVENTS.path(event["metadata"]["namespace"]), event)


def _reverted(outcome: Outcome) -> str:
    return (
        f"Reverted {some(outcome.fields)}, changed by {some(outcome.editors) or 'an unrecorded writer'}. "
        f"To make a change stick, make it in {outcome.file}, "
        f"or use `patches` or `ignore` in {SETTINGS_FILE}; "
        f"in an incident, annotate the object {PAUSED_ANNOTATION}=true."
    )
