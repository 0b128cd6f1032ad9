"""Nodes that run the real engine and election on a fake clock, in small steps of a seeded order."""

import math
import random
from collections import deque
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from unittest import mock

from addonmgr.core.addon.state import Verb
from addonmgr.core.identity import Identity
from addonmgr.daemon.election import Election
from addonmgr.engine import once, status
from addonmgr.engine.addons.reader import Reader
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.engine import Engine
from addonmgr.engine.removal import Removal
from addonmgr.engine.settings import Purpose, Request, Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Fenced, KubeError, Refused, Unreachable
from addonmgr.kube.kubeconfig import Kubeconfig
from tests.simulation.controllers import Deployments
from tests.simulation.server import Server, copy, parse, selects

SET = "sim"
DELAY = 10.0
RESYNC = 60.0
JOB_TAKES = 2.0
TIMEOUT = 20.0
"""For a command that waits for health."""
_TICK = 0.0005
_DEEPEST = 4
_EPOCH = 1_800_000_000


class Killed(BaseException):
    pass


class SimClient(Client):
    def __init__(self, process):
        with mock.patch("addonmgr.kube.client.Connection") as connection:
            connection.return_value = SimpleNamespace(
                server="sim", namespace="default", is_outdated=False, kubeconfig=Kubeconfig(())
            )
            super().__init__(None)
        self.process = process

    def server_time(self):
        return self.process.world.server_time()

    def stream(self, *_request, **_options):
        """No thread can block here, so whoever waits for a Job has to come back to it."""
        raise Unreachable("the watch was cut")

    def request(self, method, path, query=None, *, body=None, content_type="", **options):
        process, world = self.process, self.process.world
        # No lock is held across a request for one object, so its own process may go on meanwhile.
        is_unlocked = "/configmaps/" in path
        world.interleave(process, is_unlocked)
        if not process.alive:
            raise Killed
        if not process.client.may_write() and options.get("fenced"):
            raise Fenced("not written: this node does not hold the Lease")
        if world.is_out:
            raise Unreachable("no answer from sim")
        if world.secrets_quota and "kube-system/secrets" in path and method != "GET":
            raise Refused(403, "exceeded quota")
        fault = world.dice.random() < world.fault_rate and world.dice.choice(["500", "409", "lost", "lost"])
        if fault == "500" or (fault == "409" and method in ("PUT", "DELETE")):
            raise Refused(int(fault), "injected")
        answer = world.server.handle(process, method, path, query or {}, body, content_type)
        if method != "GET" and "leases" not in path and process.doomed_after is not None:
            process.doomed_after -= 1
            if process.doomed_after < 0:
                process.kill()
                raise Killed
        world.interleave(process, is_unlocked)
        if not process.alive:
            raise Killed
        if fault == "lost":
            raise Unreachable("the answer was lost")
        return answer


class SimWatch:
    """Events come in order and late. Some are lost, and a new list follows an outage."""

    def __init__(self, client, path, selectors, observer, follow):
        self._client, self._path, self._selectors, self._observer = client, path, selectors, observer
        self._process, self._world = client.process, client.process.world
        self._plural, self._namespace, _ = parse(path)
        self._events = deque()
        self._stopped = False
        if follow:
            self._process.watches.append(self)
        self.relist()

    def relist(self, *, at_once=True):
        self._events.append(None)
        self._process.spawn(self._deliver)

    def stop(self):
        self._stopped = True
        with suppress(ValueError):
            self._process.watches.remove(self)

    def observe(self, plural, old, new):
        if plural == self._plural and self._world.dice.random() >= self._world.loss_rate:
            was, is_ = (obj and selects(self._selectors, self._namespace, obj) for obj in (old, new))
            if was or is_:
                self._events.append((copy(new if is_ else old), not is_))
                self._process.spawn(self._deliver)

    def _deliver(self):
        if self._stopped or not self._events:
            return
        if event := self._events.popleft():
            self._observer.changed(*event)
            return
        try:
            items = self._client.get(self._path, self._selectors)["items"]
        except KubeError as error:
            self._observer.failed(error)
            if self in self._process.watches:
                self._process.after(2, self.relist)
        else:
            self._events.clear()
            self._observer.listed(iter(items))


class SimWatches(Watches):
    def start(self, path, selectors, observer, *, follow=True):
        return SimWatch(self.client, path, selectors, observer, follow)


class SimReader(Reader):
    def start(self, *, watching):
        self._scheduler.reader = self
        self.walk()

    def walk(self):
        self._scheduler.spawn(lambda: (Reader.walk(self), self.read()))


class Process:
    """The engine's `Scheduler`."""

    def __init__(self, node):
        self.node, self.world, self.dice = node, node.world, node.world.dice
        self.alive, self.busy, self.started = True, False, self.now()
        self.inbox, self.jobs, self.timers, self.watches = deque(), [], [], []
        self.due, self.locks = math.inf, 0
        self.doomed_after = self.reader = self.request = None
        self.client = SimClient(self)
        self.world.processes.append(self)

    def now(self):
        return self.world.time

    def post(self, call=lambda: None):
        self.inbox.append(call)

    def spawn(self, work):
        self.jobs.append(work)

    def after(self, seconds, work):
        self.timers.append((self.now() + seconds, work))

    def parallel(self, work, items):
        for item in self.dice.sample(
            sorted(items, key=repr) if isinstance(items, set) else list(items), len(items)
        ):
            work(item)

    def deliver(self, until):
        self.world.run(max(until, self.now() + _TICK), lambda: self.inbox)
        while self.inbox:
            self.inbox.popleft()()

    def kill(self):
        if self.alive:
            self.alive = False
            self.world.processes.remove(self)

    def actions(self):
        for timer in self.timers[:]:
            if timer[0] <= self.world.time:
                self.timers.remove(timer)
                self.jobs.append(timer[1])
        if not self.jobs:
            return []
        # While one of its threads holds a lock, only those go on that need none.
        jobs = [
            job for job in self.jobs if not self.locks or isinstance(getattr(job, "__self__", 0), SimWatch)
        ]
        return [lambda: self.jobs.pop(self.jobs.index(self.dice.choice(jobs)))()] if jobs else []

    @property
    def next_time(self):
        return min([self.due, *(time for time, _ in self.timers)])


build = partial(Engine, watches=SimWatches, reader=SimReader)


class Daemon(Process):
    def __init__(self, node, **options):
        super().__init__(node)
        settings = node.settings(Purpose.RUN, prune_delay=DELAY, **options)
        self.engine = build(settings, self.client, self, lambda old, new: self.world.note(self, old, new))
        self.election = Election(self.client, settings.me, self, process=f"p{self.dice.random()}")
        self.client.may_write = self.election.leads
        self.election.is_writing = lambda: bool(self.engine.queue.running)
        self.due, self._resync_due = 0.0, self.now() + RESYNC
        self.spawn(self._elect)

    def _elect(self):
        self.after(self.election.step(), self._elect)

    def actions(self):
        jobs = super().actions()
        return [*jobs, self._turn] if self.inbox or self.due <= self.world.time else jobs

    def _turn(self):
        engine, now = self.engine, self.now()
        for _ in range(len(self.inbox)):
            self.inbox.popleft()()
        if self.election.leads() != engine.active:
            engine.deactivate() if engine.active else engine.activate()
        engine.leader = self.election.other_leader
        if now >= self._resync_due:
            self._resync_due = now + RESYNC
            engine.resync()
        engine.step(now)
        self.election.should_migrate = engine.should_migrate
        self.election.old_daemons_have_stopped = engine.store.has_stopped_old_daemons
        self.due = min(engine.due, self._resync_due)

    def problems(self):
        return list(status.problems(self.engine))


class Node:
    def __init__(self, world, name, path):
        self.world, self.name, self.path = world, name, path
        self.vars_file = path.with_suffix(".vars")
        self.can_build = True
        """It has helm, kustomize, and the key for sops."""
        self._daemon = None

    @property
    def daemon(self):
        return self._daemon if self._daemon and self._daemon.alive else None

    def start(self, **options):
        self._daemon = self.daemon or Daemon(self, **options)

    def kill(self):
        if self.daemon:
            self.daemon.kill()

    def stop(self):
        if daemon := self.daemon:
            with suppress(Killed):
                daemon.election.resign(1)
            daemon.kill()

    def sync(self, **options):
        return self._command(Purpose.SYNC, **options)

    def status(self):
        return self._command(Purpose.STATUS)

    def tell(self, verb, addon, *, wait=False, **details):
        """One of the commands for an incident."""
        request = Request(Verb(verb), self.name, **details)
        settings = self.settings(Purpose.SYNC, has_files=False, only=addon, request=request, wait=wait)
        return self._remove(settings) if verb == "remove" else self._converge(settings)

    def _remove(self, settings):
        process = Process(self)
        try:
            with mock.patch("addonmgr.engine.removal.Mailbox", lambda: process):
                removal = Removal(settings, process.client, self._converge)
            planned = removal.plan()
            return removal.run(planned) if planned.complete else planned
        finally:
            process.kill()

    def settings(self, purpose, **more):
        me = Identity(SET, self.name, more.pop("authoritative", False))
        vars_file = self.vars_file if self.vars_file.exists() else None
        return Settings(purpose, me, self.path, vars_file=vars_file, **more)

    def _command(self, purpose, **options):
        return self._converge(self.settings(purpose, **options))

    def _converge(self, settings):
        process = Process(self)
        process.request = settings.request
        try:
            timeout = TIMEOUT if settings.wait else math.inf
            return once.converge(settings, process.client, timeout, scheduler=process, build=build)
        finally:
            process.kill()

    def files_changed(self):
        if self.daemon and self.world.dice.random() >= self.world.loss_rate:
            self.daemon.reader.walk()


class World:
    current = None
    """The last one that was made. The stand-ins for programs and clocks look here."""

    def __init__(self, folder, seed, names="abc"):
        World.current = self
        self.dice = random.Random(seed)
        self.time = 1000.0
        self.server = Server(self.server_time)
        self.server.observers.append(self._tell_watches)
        self.server.observers.append(self._run_job)
        self.processes = []
        self.acting = None
        self.nodes = {name: Node(self, name, folder / name) for name in names}
        self.is_out = self.secrets_quota = False
        self.fault_rate = self.loss_rate = 0.0
        self.log = []
        self._depth = 0
        self._kubelet = Process(Node(self, "kubelet", folder))
        self.deployments = Deployments(self.server, self._kubelet, self.server_time)
        self.failing_hooks = set()
        """The versions of the chart whose hook fails."""
        self.laptop = Node(self, "ops@laptop", folder / "laptop")

    def server_time(self):
        return _EPOCH + self.time

    def note(self, process, old, new):
        if new.action or not old or old.state != new.state:
            what = f"{new.action or new.state} {new.ref.name}: {new.message}"
            self.log.append(f"{self.time:.2f} {process.node.name}: {what}")
        assert "has a bug" not in new.message, new

    @property
    def leader(self):
        daemons = (node.daemon for node in self.nodes.values() if node.daemon)
        return next((daemon.node.name for daemon in daemons if daemon.election.leads()), None)

    def _tell_watches(self, _who, plural, old, new):
        for process in self.processes:
            for watch in process.watches:
                watch.observe(plural, old, new)

    def _run_job(self, _who, plural, old, new):
        if plural == "jobs" and not old:
            self._kubelet.after(JOB_TAKES, self._end_jobs)

    def _end_jobs(self):
        for job in self.server.list("jobs", "", {}):
            if "status" not in job:
                end = "Failed" if int(job["spec"]["chart"]) in self.failing_hooks else "Complete"
                status = {"conditions": [{"type": end, "status": "True"}]}
                self.server.store(None, "jobs", job, copy(job) | {"status": status})

    def snapshot(self):
        return copy({plural: list(objects.items()) for plural, objects in self.server.objects.items()})

    def restore(self, snapshot):
        """Of etcd. No event tells of it, and each watch has to list again."""
        for plural, objects in copy(snapshot).items():
            self.server.objects[plural] = {tuple(key): obj for key, obj in objects}
        self._kubelet.after(JOB_TAKES, self._end_jobs)
        for watch in [watch for process in self.processes for watch in process.watches]:
            watch.relist()

    def _act(self):
        ready = [(p, action) for p in self.processes if not p.busy for action in p.actions()]
        if ready:
            process, action = self.dice.choice(ready)
            self.time += _TICK
            process.busy, outer, self.acting = True, self.acting, process
            try:
                with suppress(Killed):
                    action()
            finally:
                process.busy, self.acting = False, outer
        return bool(ready)

    def interleave(self, process, is_unlocked):
        """Others may act while a request or its answer is on its way."""
        if process.busy and self._depth < _DEEPEST:
            process.busy, self._depth = False, self._depth + 1
            process.locks += not is_unlocked
            try:
                for _ in range(self.dice.choice([0, 0, 1, 2, 3, 8, 40])):
                    self._act()
            finally:
                process.busy, self._depth = True, self._depth - 1
                process.locks -= not is_unlocked

    def run(self, until, done=lambda: False):
        steps = 0
        while not done() and self.time < until:
            if self._act():
                steps += 1
                assert steps < 20_000, (
                    f"a process never rests: {[p.node.name for p in self.processes if p.due <= self.time]}"
                )
            else:
                self.time, steps = max(self.time, min([until, *(p.next_time for p in self.processes)])), 0
        self.time += _TICK

    def wait(self, seconds):
        self.run(self.time + seconds)
