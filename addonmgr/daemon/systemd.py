"""The sd_notify protocol: one datagram per message."""

import math
import os
import socket
from contextlib import suppress

from addonmgr.core.text import printable


class Systemd:
    """Does nothing unless systemd started this process."""

    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self._feed_every = int(microseconds) / 3e6 if microseconds.isdecimal() else math.inf
        self.due = 0.0 if self._feed_every != math.inf else math.inf
        self._status = ""

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(message.encode(), socket.MSG_DONTWAIT, self._address)

    def show(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self.send(f"STATUS={printable(status)[:500]}")

    def feed_watchdog(self, now: float) -> None:
        if now >= self.due:
            self.due = now + self._feed_every
            self.send("WATCHDOG=1")
