"""The deciding thread: it drives the engine, and tells everyone how things stand."""

import math
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from addonmgr.core.addon.profiles import in_words
from addonmgr.core.model import Problem
from addonmgr.core.object.outcome import Outcome
from addonmgr.daemon import memory
from addonmgr.daemon.election import Election
from addonmgr.daemon.events import Events
from addonmgr.daemon.journal import Journal
from addonmgr.daemon.publisher import Publisher
from addonmgr.daemon.reporter import Reporter
from addonmgr.daemon.status import DaemonStatus
from addonmgr.daemon.systemd import Systemd
from addonmgr.engine import status
from addonmgr.engine.engine import Engine
from addonmgr.engine.mailbox import Mailbox
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.kubeconfig import Kubeconfig

if TYPE_CHECKING:
    from addonmgr.daemon.monitor import Monitor

_LOOK_FOR_KUBECONFIG = 0.5
_REPORT_EVERY = 0.1
_HEARTBEAT = 2.0
_GATHER = 2.0
"""At a start or in a large change, the log waits this long for more objects with the same trouble."""
_FIRST_REPORTS = 20.0
"""The first pass ends without its reports if they take longer."""
_LAST_REPORT = 0.3
_DRAIN = 0.7
_RESIGN = 0.6


@dataclass
class Daemon:
    settings: Settings
    kubeconfig: Kubeconfig
    log: Any
    interval: float
    elect: bool = True
    monitor: "Monitor | None" = None
    greet: Callable[[], None] = lambda: None
    """Called once, after the first line."""
    publish: bool = True

    def __post_init__(self) -> None:
        self._mailbox = Mailbox()
        self._systemd = Systemd()
        self._journal = Journal(self.log)
        self._reporter: Reporter | None = None
        self._stopping = self._reloading = False
        self._watching_due: float | None = math.inf
        """Infinite until the first pass has tried everything, and None once that is logged."""
        self._calm_at = 0.0

    def run(self) -> None:
        memory.settle_in()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        self._systemd.send("READY=1")
        if client := self._connect():
            self._serve(client)
        self.log.info("stopped")

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True
        self._mailbox.post()

    def _connect(self) -> Client | None:
        announced = False
        while not self._stopping:
            try:
                client = Client(self.kubeconfig)
            except KubeError as error:
                if not announced:
                    announced = True
                    self._announce("not known yet")
                self._report(
                    DaemonStatus(str(error), problems=[Problem("", 0, str(error))]), time.monotonic()
                )
                self._mailbox.deliver(time.monotonic() + _LOOK_FOR_KUBECONFIG)
            else:
                self._announce(client.server, first=not announced)
                return client
        return None

    def _announce(self, server: str, *, first: bool = True) -> None:
        me = self.settings.me
        self.log.info(
            "starting", server=server, directory=str(self.settings.addon_path), set=me.set_name, node=me.node
        )
        if first and self.monitor:
            self.log.info("listening", port=self.monitor.port)
        if first:
            self.greet()

    def _serve(self, client: Client) -> None:
        def listen(old: Outcome | None, new: Outcome) -> None:
            self._journal.outcome(old, new)
            if self._reporter:
                self._reporter.note(old, new)

        engine = Engine(self.settings, client, self._mailbox, listen, leases=self.elect)
        if self.monitor:
            engine.reconciler.attempted = self.monitor.attempted
        events = self._journal.events = Events(engine.cache, self.settings.me)
        self._mailbox.spawn(events.run)
        election = None
        if self.elect:
            election = Election(client, self.settings.me, self._mailbox)
            client.may_write, client.lease_left = election.leads, election.lease_left
            election.is_writing = lambda: bool(engine.queue.running)
            self._mailbox.spawn(election.run)
        try:
            self._loop(engine, client, election)
            self._systemd.send("STOPPING=1")
            engine.drain(_DRAIN)
            deadline = time.monotonic() + _LAST_REPORT
            while self._reporter and (now := time.monotonic()) < deadline and not self._reporter.save(now):
                self._mailbox.deliver(deadline)
            self._report(self._status(engine, election), time.monotonic())
        finally:
            if election:
                election.resign(_RESIGN)

    def _loop(self, engine: Engine, client: Client, election: Election | None) -> None:
        resync_due = time.monotonic() + self.interval
        report_due = 0.0
        following, server = "", client.server
        profiles: tuple[str, ...] = ()
        while not self._stopping:
            now = time.monotonic()
            self._follow_election(engine, not election or election.leads())
            if election and election.other_leader != following and (following := election.other_leader):
                self.log.info("following", leader=following)
            engine.leader = election.other_leader if election else ""
            if client.server != server:
                server = client.server
                self.log.warning("notice", reason=f"the kubeconfig now names the server {server}")
            if self._reloading or now >= resync_due:
                self._resync(engine)
                resync_due = now + self.interval
            engine.step(now)
            if engine.store.state.state.profiles != profiles:
                profiles = engine.store.state.state.profiles
                self.log.info("notice", reason=f"the set uses {in_words(profiles)}")
            wake = report_due
            if now >= report_due:
                report_due = now + _REPORT_EVERY
                if election:
                    election.should_migrate = engine.should_migrate
                    election.old_daemons_have_stopped = engine.store.has_stopped_old_daemons
                if client.is_outdated:
                    engine.discovery.refresh()
                if self._reporter:
                    self._reporter.step(now)
                self._report(self._status(engine, election), now, gathering=_has_more_to_tell(engine))
                self._end_the_first_pass(engine, now)
                reporter_due = self._reporter.due if self._reporter else math.inf
                wake = min(max(report_due, reporter_due), now + _HEARTBEAT, self._systemd.due)
            self._mailbox.deliver(min(engine.due, resync_due, wake))

    def _resync(self, engine: Engine) -> None:
        is_asked, self._reloading = self._reloading, False
        if is_asked:
            self.log.info("resync", reason="SIGHUP")
        else:
            self.log.debug("resync", reason="interval")
        engine.resync(at_once=is_asked)
        if self._reporter and is_asked:
            self._reporter.retry()
        memory.give_back()

    def _follow_election(self, engine: Engine, leads: bool) -> None:
        if leads and not engine.active:
            if self.elect:
                self.log.info("leading")
            self._watching_due = math.inf
            engine.activate()
            publisher = Publisher(engine.watches, self.settings.me.set_name) if self.publish else None
            self._reporter = Reporter(engine, self._journal, publisher)
        elif engine.active and not leads:
            self.log.warning("not leading", reason="the Lease was taken, or could not be renewed")
            engine.deactivate()
            if self._reporter:
                self._reporter.close()
            self._reporter = None

    def _end_the_first_pass(self, engine: Engine, now: float) -> None:
        if self._reporter and self._watching_due is not None:
            if engine.idle:
                self._watching_due = min(self._watching_due, now + _FIRST_REPORTS)
            if now > self._watching_due or (self._watching_due < math.inf and self._reporter.saved):
                self._watching_due = None
                self.log.info("watching", objects=len(engine.catalog))

    def _status(self, engine: Engine, election: Election | None) -> DaemonStatus:
        problems, obstacle = list(status.problems(engine)), engine.obstacle
        waiting_for = str(obstacle or "")
        problems += self._reporter.problems() if self._reporter and not obstacle else ()
        if election and election.error and not obstacle:
            problems.append(Problem("", 0, election.error))
        problems += status.why_not_taken(engine)
        if not (waiting_for or engine.directory.is_unused or self.settings.addon_path.exists()):
            waiting_for = engine.directory.reading.hold
        idle = engine.idle
        leader = election.other_leader if election else ""
        ready = not waiting_for and (
            idle or self._watching_due != math.inf if engine.active else bool(idle and leader)
        )
        return DaemonStatus(
            waiting_for,
            engine.active,
            leader,
            idle,
            ready,
            +engine.outcomes.states,
            problems,
            engine.hold,
            len(status.behind(engine)),
            self._reporter.statuses if self._reporter else {},
            status.unrepaired(engine),
            status.waiting(engine),
        )

    def _report(self, shown: DaemonStatus, now: float, *, gathering: bool = False) -> None:
        if not gathering or now > self._calm_at + _GATHER:
            self._calm_at = now
            self._journal.flush(shown.problems, shown.hold, leading=shown.leading)
        self._systemd.show(str(shown))
        self._systemd.feed_watchdog(now)
        if self.monitor:
            self.monitor.show(shown)


def _has_more_to_tell(engine: Engine) -> bool:
    """Objects are about to get their first outcomes, or would if this node turned out to lead."""
    if not engine.active:
        return not (engine.leader or engine.obstacle)
    return bool(engine.queue.untried) or not (engine.reconciler.started and engine.proposer.review)
