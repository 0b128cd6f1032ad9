"""Kubernetes Events for failures and reverted edits, so that `kubectl describe` explains them."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from queue import SimpleQueue

from addonmgr.core.identity import Identity
from addonmgr.core.model import FIELD_MANAGER, PAUSED_ANNOTATION, SETTINGS_FILE, Json, Ref
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.text import some
from addonmgr.daemon.journal import is_news
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import EVENTS

PER_OBJECT = 60.0
"""The least time between two Events of one reason about one object."""
BURST = 25
REFILL = 5.0
"""Seconds to earn one more Event, across all objects."""
_LONGEST_MESSAGE = 1000


def describe(old: Outcome | None, new: Outcome) -> tuple[str, str] | None:
    """The reason and message, if this deserves an Event."""
    if new.state is State.FAILED and is_news(old, new):
        return "SyncFailed", f"{new.place}: {new.message}"
    if new.drift and new.fields:
        return "EditReverted", (
            f"Reverted {some(new.fields)}, changed by {some(new.editors) or 'an unrecorded writer'}. "
            f"To make a change stick, make it in {new.file}, "
            f"or use `patches` or `ignore` in {SETTINGS_FILE}; "
            f"in an incident, annotate the object {PAUSED_ANNOTATION}=true."
        )
    return None


class Events:
    def __init__(self, client: Client, me: Identity) -> None:
        self._client = client
        self._me = me
        self._outbox: SimpleQueue[Json] = SimpleQueue()
        self._sent: dict[tuple[Ref, str], float] = {}
        self._paid_until = 0.0

    def consider(self, old: Outcome | None, new: Outcome, served: Served) -> None:
        if not (described := describe(old, new)) or not self._may_send(
            (new.ref, described[0]), time.monotonic()
        ):
            return
        ref, resource = new.ref, served.preferred(new.ref.group_kind)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        subject = {"kind": ref.kind, "name": ref.name, "namespace": ref.namespace, "uid": new.uid}
        self._outbox.put(
            {
                "metadata": {"generateName": "addonmgr-", "namespace": ref.namespace or "default"},
                "involvedObject": subject | {"apiVersion": resource.api_version if resource else ""},
                "type": "Warning",
                "reason": described[0],
                "message": described[1][:_LONGEST_MESSAGE],
                "source": {"component": FIELD_MANAGER, "host": self._me.node},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
        )

    def _may_send(self, key: tuple[Ref, str], now: float) -> bool:
        self._sent = {key: sent for key, sent in self._sent.items() if sent > now - PER_OBJECT}
        paid_until = max(self._paid_until, now) + REFILL
        if key in self._sent or paid_until > now + BURST * REFILL:
            return False
        self._sent[key], self._paid_until = now, paid_until
        return True

    def run(self) -> None:
        while True:
            event = self._outbox.get()
            # The log has said it already.
            with suppress(KubeError):
                self._client.create(EVENTS.path(event["metadata"]["namespace"]), event)
