"""/healthz, /readyz and Prometheus /metrics."""

import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import prometheus_client as prometheus
from prometheus_client.metrics_core import GaugeMetricFamily

from addonmgr.core.addon.state import ON_FAILURE
from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.object.outcome import Action, Outcome, State, shown
from addonmgr.core.text import printable
from addonmgr.daemon.status import DaemonStatus

HUNG_AFTER = 30.0
_STATES = sorted({shown(state) for state in State} - {State.GONE, State.CUSTOMISED, State.UNKNOWN})


def _commanded(addons: list[AddonStatus]) -> Iterator[GaugeMetricFamily]:
    rolled_back = GaugeMetricFamily(
        "addonmgr_addon_rolled_back", "1 while a rollback holds.", labels=["addon", "automatic"]
    )
    paused = GaugeMetricFamily("addonmgr_addon_paused", "1 while some of it is paused.", labels=["addon"])
    for each in addons:
        if each.rollback:
            rolled_back.add_metric([printable(each.name), str(each.rollback.by == ON_FAILURE).lower()], 1)
        if each.is_paused:
            paused.add_metric([printable(each.name)], 1)
    yield from (rolled_back, paused)


class Monitor:
    def __init__(self, host: str, port: int) -> None:
        """Raises OSError if the address cannot be had."""
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(f"addonmgr_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"addonmgr_{name}", text, labels, registry=registry)

        self._objects = gauge("objects", "Objects by state, on the leader.", "state")
        self._errors = gauge("errors", "Standing errors that are not one object's, such as a broken file.")
        self._held = gauge("pruning_held", "1 while pruning is held.")
        self._leader = gauge("leader", "1 while this node may write.")
        self._stale = gauge("stale", "1 while this node's directory is behind another node's.")
        self._last_success = gauge("last_success_timestamp_seconds", "When everything was last converged.")
        self._actions = counter("actions", "Changes made to objects.", "action")
        self._failures = counter("failures", "Attempts at an object that failed.")
        self._repairs = counter("drift_repairs", "Edits and deletions in the cluster that were undone.")
        self._latency = prometheus.Histogram(
            "addonmgr_reconcile_duration_seconds",
            "From noticing that an object needs a request to the answer.",
            registry=registry,
        )
        for action in Action:
            self._actions.labels(action)
        self._status = DaemonStatus("starting")
        self._heartbeat = time.monotonic()
        self.show(self._status)
        registry.register(self)
        self._serve(host, port)

    def attempted(self, outcome: Outcome, seconds: float) -> None:
        self._latency.observe(seconds)
        self._failures.inc(outcome.state is State.FAILED)
        if outcome.action:
            self._actions.labels(outcome.action).inc()
            self._repairs.inc(outcome.drift)

    def show(self, status: DaemonStatus) -> None:
        self._status, self._heartbeat = status, time.monotonic()
        counts: Counter[State] = Counter()
        for state, number in status.states.items():
            counts[shown(state)] += number
        for state in _STATES:
            self._objects.labels(state).set(counts[state])
        self._errors.set(sum(problem.error for problem in status.problems))
        self._held.set(bool(status.hold))
        self._leader.set(status.leading)
        self._stale.set(bool(status.behind))
        if status.converged:
            self._last_success.set_to_current_time()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """An addon's series are made at each scrape, so that they go with the addon or the Lease."""
        status = self._status
        healthy = GaugeMetricFamily(
            "addonmgr_addon_healthy", "1 while what runs is applied and healthy.", labels=["addon"]
        )
        info = GaugeMetricFamily("addonmgr_addon_info", "Always 1.", labels=["addon", "version", "revision"])
        unrepaired = GaugeMetricFamily(
            "addonmgr_addon_unrepaired", "1 while no node can repair it.", labels=["addon"]
        )
        for each in list(status.addons.values()):
            if each.health:
                healthy.add_metric([printable(each.name)], each.is_healthy)
            info.add_metric([printable(each.name), printable(each.version), each.revision], 1)
        for name in status.unrepaired:
            unrepaired.add_metric([printable(name)], 1)
        waiting = GaugeMetricFamily("addonmgr_addon_waiting", "1 while it waits.", labels=["addon", "reason"])
        for name, reason in status.waiting.items():
            waiting.add_metric([printable(name), reason], 1)
        yield from (healthy, info, unrepaired, waiting, *_commanded(list(status.addons.values())))

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            return 200, prometheus.CONTENT_TYPE_LATEST, prometheus.generate_latest(self._registry)
        alive = time.monotonic() < self._heartbeat + HUNG_AFTER
        if path == "/healthz":
            return 200 if alive else 503, "text/plain", b"ok\n" if alive else b"the loop is hung\n"
        if path == "/readyz":
            ready = alive and self._status.ready
            return 200 if ready else 503, "text/plain", b"ok\n" if ready else b"not ready; see the log\n"
        return 404, "text/plain", b"try /healthz, /readyz or /metrics\n"

    def _serve(self, host: str, port: int) -> None:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            timeout = 10

            def do_GET(self) -> None:
                status, content_type, body = answer(self.path.partition("?")[0])
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, format: str, *args: object) -> None:
                """A probe every few seconds is no news."""

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

            def handle_error(self, request: object, client_address: object) -> None:
                """A client that hangs up early is none either."""

        server = Server((host, port), Handler)
        self.port = server.server_address[1]
        threading.Thread(target=server.serve_forever, args=(60,), daemon=True).start()
