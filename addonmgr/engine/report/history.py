"""Reads and adds to the set's history, which has a Secret of its own beside the inventory."""

import math
from collections.abc import Callable
from datetime import UTC, datetime

from addonmgr.core import history
from addonmgr.core.addon import AddonStatus
from addonmgr.core.history import Change
from addonmgr.core.identity import Identity
from addonmgr.core.model import Json
from addonmgr.core.outcome import Action, Outcome, State
from addonmgr.core.pacing import backoff
from addonmgr.core.shard import INVENTORY_NAMESPACE
from addonmgr.engine.runtime.background import Background
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import METADATA, Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import SECRETS

LABEL = "addonmgr/history"
_TIMEOUT = 3.0
_CONFLICTS = 5
_LONGEST_DELAY = 300.0
_BACKLOG = 20_000


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def name_of(set_name: str) -> str:
    return f"addonmgr.{set_name}.history"


def read(client: Client, set_name: str) -> dict[str, list[Json]] | None:
    """Each addon's entries, the oldest first. None if the Secret is damaged."""
    secret = client.find(SECRETS.path(INVENTORY_NAMESPACE, name_of(set_name)))
    document = history.decode(secret) if secret else {"addons": {}}
    return document and document["addons"]


class History:
    def __init__(self, client: Client, me: Identity, scheduler: Scheduler) -> None:
        self.is_loaded = False
        """Or that has failed."""
        self.latest: dict[str, Json] = {}
        """Each addon's last entry, as of the last exchange."""
        self.error: KubeError | None = None
        self._client = client
        self._me = me
        self._scheduler = scheduler
        self._changes: list[Change] = []
        self._open: dict[str, Change] = {}
        self._sending: list[Change] = []
        self._token = ""
        """Stored with what is being sent, so that a write whose answer was lost is not counted twice."""
        self._exchange = Background(scheduler, self._send, self._take)
        self._failures = 0
        self._not_before = 0.0

    @property
    def saved(self) -> bool:
        """Or failing."""
        return not self._exchange.pending and bool(self.error or not self._changes)

    @property
    def due(self) -> float:
        has_work = self._changes or self._sending or self._exchange.pending
        return self._not_before if has_work and not self._exchange.running else math.inf

    def load(self) -> None:
        self._exchange.ask()

    def count(self, outcome: Outcome, revision: Callable[[str], str], version: Callable[[str], str]) -> None:
        """Only an action that a change to the directory called for counts, and no repair or hook."""
        addon, change = outcome.addon, self._open.get(outcome.addon)
        is_hook = outcome.action is Action.CREATED and outcome.state is State.GONE
        if not (outcome.action and addon) or outcome.drift or is_hook:
            return
        if not change or change.revision != revision(addon):
            change = self._open[addon] = self._add(addon, revision(addon), version(addon))
        change.count(outcome)

    def record_health(self, status: AddonStatus) -> None:
        entry, health = self.latest.get(status.name), status.health or ""
        is_stored = entry and (entry["revision"], entry["health"]) == (status.revision, health)
        if status.revision and (not is_stored or self._changes or self._sending):
            change = self._add(status.name, status.revision, status.version)
            change.health, change.in_force = health, status.in_force

    def _add(self, addon: str, revision: str, version: str) -> Change:
        change = Change(addon, revision, timestamp(self._client.server_time()), self._me.node, version)
        self._changes.append(change)
        if len(self._changes) > 2 * _BACKLOG:
            del self._changes[:_BACKLOG]
        return change

    def step(self, now: float) -> None:
        if self.due > now:
            return
        if not self._sending:
            self._sending, self._changes, self._open = self._changes, [], {}
            self._token = f"{self._scheduler.dice.getrandbits(48):x}"
        self._exchange.ask()
        self._exchange.step(now)

    def _send(self) -> dict[str, Json] | KubeError:
        for conflicts_left in reversed(range(_CONFLICTS)):
            try:
                return {name: entries[-1] for name, entries in self._update()["addons"].items()}
            except KubeError as error:
                if not (conflicts_left and isinstance(error, Refused) and error.raced):
                    return error
        raise AssertionError

    def _update(self) -> Json:
        name = name_of(self._me.set_name)
        path = SECRETS.path(INVENTORY_NAMESPACE, name)
        old = self._client.find(path, timeout=_TIMEOUT)
        document = (old and history.decode(old)) or {"addons": {}}
        if document.get("token") == self._token or not history.add(document["addons"], self._sending):
            return document
        document["token"] = self._token
        metadata = old["metadata"] if old else {"name": name, "labels": {LABEL: self._me.set_name}}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        secret["data"] = (old or {}).get("data", {}) | history.encode(document)
        if old:
            self._client.replace(path, secret, accept=METADATA, timeout=_TIMEOUT)
        else:
            self._client.create(SECRETS.path(INVENTORY_NAMESPACE), secret, accept=METADATA, timeout=_TIMEOUT)
        return document

    def _take(self, answer: dict[str, Json] | KubeError) -> None:
        now = self._scheduler.now()
        if isinstance(answer, KubeError):
            self.error, self._failures = answer, self._failures + 1
            self._not_before = now + 1 + backoff(self._failures, _LONGEST_DELAY, dice=self._scheduler.dice)
        else:
            self.latest, self.error, self._failures, self._sending = answer, None, 0, []
            # Each write sends it whole, so a long one is written less often.
            self._not_before = now + len(answer) / 500
        self.is_loaded = True
