"""Which of a set's daemons may write. Only this process's monotonic clock is ever consulted."""

import os
import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from addonmgr.core.identity import Identity
from addonmgr.core.model import digest
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.store import leader as leases
from addonmgr.store.leader import DURATION, Lease

RENEW_EVERY = 2.0
WRITE_FOR = 10.0
"""After a renewal was sent. The rest of the Lease's duration lets requests under way land."""
LOOK_EVERY = 1.0
DEFER_FOR = 20.0
"""A node that should not migrate a set leaves its Lease to the old daemons for this long."""


class Election:
    def __init__(self, client: Client, me: Identity, scheduler: Scheduler, process: str = "") -> None:
        self.should_migrate = False
        self.old_daemons_have_stopped = False
        """They write nothing any more, but go on renewing the Lease."""
        self.is_writing: Callable[[], bool] = lambda: False
        """A write that is under way may land until the Lease would lapse, so nobody may have it sooner."""
        self.lease = Lease()
        self.error = ""
        self._client = client
        self._set_name = me.set_name
        self._neighbours = f"{me.node}_{_process_table()}-"
        self._holder = f"{self._neighbours}{process or os.getpid()}"
        self._now = scheduler.now
        self._wake = scheduler.post
        self._seen_at = 0.0
        self._write_until = 0.0
        self._stop = threading.Event()
        self._turn = threading.Lock()

    def leads(self) -> bool:
        return self._now() < self._write_until and not self._stop.is_set()

    def lease_left(self) -> float:
        return self._write_until - WRITE_FOR + DURATION - self._now()

    @property
    def other_leader(self) -> str:
        return self.lease.node if self.lease.holder != self._holder else ""

    def run(self) -> None:
        while not self._stop.is_set():
            self._stop.wait(self.step())

    def step(self) -> float:
        """Returns the pause before the next."""
        before = self.leads(), self.lease.holder, self.error
        try:
            with self._turn:
                self._take_turn()
            self.error, pause = "", RENEW_EVERY if self.leads() else LOOK_EVERY
        except KubeError as error:
            self.error, pause = f"cannot use the Lease: {error}", max(LOOK_EVERY, error.retry_after)
        if before != (self.leads(), self.lease.holder, self.error):
            self._wake()
        return pause

    def resign(self, timeout: float) -> None:
        self._stop.set()
        if self.is_writing():
            return
        if self._turn.acquire(timeout=timeout / 2) and self.lease.holder == self._holder:
            with suppress(KubeError):
                leases.write(self._client, self._set_name, self.lease.held_by(""), timeout / 2)

    def _take_turn(self) -> None:
        if self.leads() and self._try(self.lease.held_by(self._holder)):
            return
        lease = leases.read(self._client, self._set_name)
        if not lease.version and self.other_leader:
            # Deleting the Lease does not stop its holder from writing.
            lease = self.lease._replace(version="")
        if (lease.holder, lease.renewed) != (self.lease.holder, self.lease.renewed):
            self._seen_at = self._now()
        self.lease = lease
        if lease.holder != self._holder:
            self._write_until = 0.0
        if self._stop.is_set():
            return
        if lease.holder == self._holder or self._is_free(lease):
            self._try(lease.held_by(self._holder))
        elif lease.seeks_successor and self.should_migrate:
            # It repairs nothing that it is behind on, and there may be no old daemon left to take over.
            with suppress(Refused):
                leases.ask_to_succeed(self._client, self._set_name, self._holder)

    def _try(self, lease: Lease) -> bool:
        sent = self._now()
        try:
            self.lease = leases.write(self._client, self._set_name, lease)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
            return False
        self._write_until, self._seen_at = sent + WRITE_FOR, self._now()
        return True

    def _is_free(self, lease: Lease) -> bool:
        if lease.is_old and self.old_daemons_have_stopped:
            return True
        if lease.is_old and not self.should_migrate:
            return self._now() > self._seen_at + (DURATION if lease.holder else 0) + DEFER_FOR
        pid = lease.holder.removeprefix(self._neighbours)
        # Our own predecessor, if its process has ended, cannot be writing any more.
        is_dead = lease.holder.startswith(self._neighbours) and pid.isdecimal() and not _exists(int(pid))
        return not lease.holder or is_dead or self._now() > self._seen_at + DURATION


def _process_table() -> str:
    """The same for exactly those processes that can see each other's ids."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return digest((boot + os.readlink("/proc/self/ns/pid")).encode())[:12]
    except OSError:
        return secrets.token_hex(6)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except (PermissionError, OverflowError):
        pass
    return True
