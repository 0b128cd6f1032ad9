"""Shares the timeline and each daemon's holdings with the other nodes, in Leases.

They are Leases so that a follower writes nothing else, and so that they can be written while Secrets cannot.
"""

import math
from collections.abc import Iterator

from addonmgr.core import node as nodes
from addonmgr.core import timeline as timelines
from addonmgr.core.identity import Identity
from addonmgr.core.model import Problem
from addonmgr.core.node import PRESENT_FOR, Holdings, Node
from addonmgr.core.revision import short_hash
from addonmgr.core.rollout import Rollout
from addonmgr.core.timeline import News, Timeline
from addonmgr.engine.cluster.watches import Trigger, Watches
from addonmgr.engine.runtime.background import Background
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.notices import Notices
from addonmgr.kube.watch import Watch

HEARTBEAT = 60.0
_GRACE = 90.0
"""After an outage or a start, the other daemons have this long to show that they are present."""
_FORGET_AFTER = 24 * 3600
_TIMELINE = "revisions"
_SPACING = 0.25
_CONFLICTS = 8


class Nodes:
    def __init__(
        self,
        watches: Watches,
        me: Identity,
        rollout: Rollout,
        *,
        daemon: bool,
        preview: bool,
        enabled: bool = True,
    ) -> None:
        """Unless it is enabled, no Lease is touched, and only the inventory says who is behind."""
        self.ready = not enabled
        self._enabled = enabled
        self.all: list[Node] = []
        self._watches = watches
        self._me = me
        self._rollout = rollout
        self._daemon = daemon
        self._preview = preview
        self._notices = Notices(watches.client, me.set_name)
        self._own_name = f"node-{short_hash(me.node)}"
        self._exchange = Background(watches.scheduler, self._send_and_list, self._take)
        self._watch: Watch | None = None
        self._timeline: Timeline | None = None
        self._is_listed, self._is_denied = False, not enabled
        self._error: KubeError | None = None
        self._sending: tuple[bool, News, Holdings | None] = True, News(), None
        self._holdings: Holdings | None = None
        self._version = -1
        self._heartbeat_due = self._holdings_due = self._news_due = 0.0
        self._heard_at = self._in_touch_since = -math.inf
        self.reload()

    @property
    def error(self) -> KubeError | None:
        """Why it is not ready."""
        return None if self.ready else self._exchange.error

    @property
    def saved(self) -> bool:
        return self._preview or bool(self._error) or not (self._rollout.news or self._exchange.running)

    @property
    def due(self) -> float:
        if self._exchange.pending or self._preview or self._is_denied:
            return self._exchange.due
        holdings = self._holdings_due if self._rollout.version != self._version else self._heartbeat_due
        return min(self._news_due if self._rollout.news else math.inf, holdings if self._daemon else math.inf)

    def problems(self) -> Iterator[Problem]:
        if self._error and (self._error.permanent or _is_forbidden(self._error)):
            message = (
                "revisions cannot be shared with other nodes, so only the inventory says who is behind; "
                f"grant the rights to Leases in deploy/rbac.yaml, or mend this: {self._error}"
            )
            yield Problem("", 0, message, error=False)

    def reload(self) -> None:
        self._is_listed = False
        if self._enabled:
            self._exchange.ask()

    def resync(self, *, at_once: bool) -> None:
        """Otherwise each heartbeat lists the Leases."""
        if at_once or self._is_denied:
            self.reload()

    def close(self) -> None:
        if self._watch:
            self._watch.stop()

    def step(self, now: float, *, judged: bool) -> None:
        """`judged` says that the rollout has seen both the directory and the inventory."""
        if self.due > now:
            return
        rollout, news, holdings = self._rollout, News(), None
        if judged and not self._preview and not self._is_denied:
            news = rollout.news.copy()
            if self._daemon and (now >= self._holdings_due or now >= self._heartbeat_due):
                is_beating = now >= self._heartbeat_due
                self._version, self._holdings_due = rollout.version, now + _SPACING
                if (current := rollout.holdings()) != self._holdings or is_beating:
                    holdings, self._heartbeat_due = current, now + HEARTBEAT
                self._is_listed &= not is_beating
        elif not judged:
            self._holdings_due = self._heartbeat_due = self._news_due = now + _SPACING
        if news or holdings or self._exchange.pending:
            self._sending, self._is_listed = (not self._is_listed, news, holdings), True
            self._exchange.ask()
            self._exchange.step(now)

    def _send_and_list(self) -> KubeError | None:
        """On a worker thread. Returns what kept it from writing."""
        must_list, news, holdings = self._sending
        try:
            if must_list or self._exchange.error:
                is_new_set = not (self._daemon or self.ready or self._notices.exists(_TIMELINE))
                self._notices.load(cached=is_new_set)
        except KubeError as error:
            if not _is_forbidden(error):
                raise
            self._timeline = None
            return error
        try:
            self._store(news)
            if holdings:
                self._notices.write(self._own_name, nodes.to_json(holdings), holder=self._me.node)
                self._notices.delete_older_than(_FORGET_AFTER)
        except KubeError as error:
            return error
        return None

    def _store(self, news: News) -> None:
        for conflicts_left in reversed(range(_CONFLICTS)):
            stored = self._notices.read(_TIMELINE, timelines.from_json)
            # One that is lost is written again from memory.
            self._timeline = stored or self._timeline or Timeline()
            if not news or (new := timelines.updated(self._timeline, news, self._me.node)) == stored:
                return
            try:
                self._notices.write(_TIMELINE, timelines.to_json(new), parsed=new)
                self._timeline = new
                return
            except Refused as refusal:
                if not conflicts_left or refusal.status not in (404, 409):
                    raise
            self._notices.load()

    def _take(self, error: KubeError | None) -> None:
        now, (_, news, holdings) = self._watches.scheduler.now(), self._sending
        self.ready, self._error, self._is_denied = True, error, self._timeline is None
        # Each write sends the whole timeline, so a long one is written less often.
        self._news_due = now + (
            5.0 if error else len(self._timeline.entries) / 1e4 if self._timeline else 0.0
        )
        if error:
            self._is_listed, self._heartbeat_due = False, min(self._heartbeat_due, self._news_due)
        else:
            self._rollout.news.discard(news)
            self._holdings = holdings or self._holdings
        if now > self._heard_at + 2 * HEARTBEAT:
            self._in_touch_since = now
        self._heard_at = now
        self.all = list(self._read_nodes(self._daemon and now < self._in_touch_since + _GRACE))
        self._rollout.see_cluster(self._timeline, self.all)
        if self._daemon and not self._watch and not self._is_denied:
            trigger = Trigger(self._watches.scheduler, self._notices.knows, self.reload, lambda _: None)
            self._watch = self._watches.start(self._notices.path, self._notices.selector, trigger)

    def _read_nodes(self, in_grace: bool) -> Iterator[Node]:
        for name, holder, age in self._notices.holders():
            if holdings := self._notices.read(name, nodes.from_json):
                yield Node(holder, holdings, age < PRESENT_FOR, age >= PRESENT_FOR and in_grace)


def _is_forbidden(error: KubeError) -> bool:
    return isinstance(error, Refused) and error.status == 403
