"""Which of a set's daemons may write. Only this process's monotonic clock is ever consulted."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from addonmgr.core.identity import Identity
from addonmgr.core.model import digest
from addonmgr.kube import lease as leases
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.lease import DURATION, Lease

RENEW_EVERY = 2.0
WRITE_FOR = 10.0
"""After a renewal was sent. The rest of the Lease's duration lets requests under way land."""
LOOK_EVERY = 1.0


class Election:
    def __init__(
        self, client: Client, me: Identity, behind: Callable[[], int | None], wake: Callable[[], None]
    ) -> None:
        """`behind` gives None until this node knows its directory and the inventory."""
        self.lease = Lease()
        self.error = ""
        self._client = client
        self._set_name = me.set_name
        self._neighbours = f"{me.node}_{_process_table()}-"
        self._holder = f"{self._neighbours}{os.getpid()}"
        self._behind = behind
        self._wake = wake
        self._seen_at = 0.0
        self._write_until = 0.0
        self._stop = threading.Event()
        self._turn = threading.Lock()

    def leads(self) -> bool:
        return time.monotonic() < self._write_until and not self._stop.is_set()

    @property
    def other_leader(self) -> str:
        return self.lease.node if self.lease.holder != self._holder else ""

    def run(self) -> None:
        while not self._stop.is_set():
            before = self.leads(), self.lease.holder, self.error
            try:
                with self._turn:
                    self._take_turn()
                self.error, pause = "", RENEW_EVERY if self.leads() else LOOK_EVERY
            except KubeError as error:
                self.error, pause = f"cannot use the Lease: {error}", max(LOOK_EVERY, error.retry_after)
            if before != (self.leads(), self.lease.holder, self.error):
                self._wake()
            self._stop.wait(pause)

    def resign(self, timeout: float) -> None:
        self._stop.set()
        if self._turn.acquire(timeout=timeout / 2) and self.lease.holder == self._holder:
            with suppress(KubeError):
                try:
                    leases.write(self._client, self._set_name, self.lease.held_by(""), timeout / 4)
                except Refused:
                    # A follower has asked for it since our last renewal.
                    if (lease := leases.read(self._client, self._set_name)).holder == self._holder:
                        leases.write(
                            self._client, self._set_name, lease.held_by(lease.successor), timeout / 4
                        )

    def _take_turn(self) -> None:
        if self.leads() and self._try(self.lease.held_by(self._holder, self._behind() or 0)):
            return
        lease = leases.read(self._client, self._set_name)
        if not lease.version and self.other_leader:
            # Deleting the Lease does not stop its holder from writing.
            lease = self.lease._replace(version="", behind=0)
        # Not the version: a follower's bid changes that, and must not keep a dead leader's Lease alive.
        if (lease.holder, lease.renewed) != (self.lease.holder, self.lease.renewed):
            self._seen_at = time.monotonic()
        self.lease, behind = lease, self._behind()
        if lease.holder != self._holder:
            self._write_until = 0.0
        if self._stop.is_set():
            return
        if lease.holder == self._holder and lease.successor and behind:
            self._write_until = 0.0
            self._try(lease.held_by(lease.successor))
        elif lease.holder in ("", self._holder) or self._has_lapsed(lease):
            self._try(lease.held_by(self._holder, behind or 0))
        elif behind is not None and behind < lease.behind and not lease.successor:
            self._try(lease._replace(successor=self._holder))

    def _try(self, lease: Lease) -> bool:
        sent = time.monotonic()
        try:
            self.lease = leases.write(self._client, self._set_name, lease)
        except Refused as refusal:
            if refusal.status not in (404, 409):
                raise
            return False
        if lease.holder == self._holder:
            self._write_until = sent + WRITE_FOR
        if not lease.successor:
            self._seen_at = time.monotonic()
        return True

    def _has_lapsed(self, lease: Lease) -> bool:
        pid = lease.holder.removeprefix(self._neighbours)
        # Our own predecessor, if its process has ended, cannot be writing any more.
        is_dead = lease.holder.startswith(self._neighbours) and pid.isdecimal() and not _exists(int(pid))
        return is_dead or time.monotonic() > self._seen_at + DURATION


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
