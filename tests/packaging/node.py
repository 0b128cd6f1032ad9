"""A root folder booted under real systemd. It shares the host's network, so it reaches a sandbox."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.packaging import host
from tests.support.cluster import eventually

_CHECKOUT_INSIDE = "/mnt"


class Node:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.init = ""
        """The id of its systemd, while it is booted."""

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    @property
    def mounts(self) -> dict[str, str]:
        """What `make install` needs of the host, and where."""
        return {str(host.CHECKOUT): _CHECKOUT_INSIDE} | {path: path for path in host.NETWORK_FILES}

    @property
    def _nspawn(self) -> list[str]:
        binds = (f"--bind-ro={source}:{target}" for source, target in self.mounts.items())
        return [*host.NSPAWN, f"--directory={self.root}", *binds]

    def _enter(self) -> list[str]:
        """With none of the test's environment, which names the host's folders."""
        enter = ["nsenter", "--all", f"--target={self.init}"] if self.init else [*self._nspawn, "--pipe"]
        return [*enter, "env", "-i", "PATH=/usr/local/bin:/usr/bin"]

    def run(self, *command: object, check: bool = True) -> str:
        return host.run(*self._enter(), *command, check=check)

    def make(self, *arguments: str) -> str:
        return self.run("make", "-s", "-C", _CHECKOUT_INSIDE, *arguments)

    def unit(self, name: str) -> str:
        return self.run("systemctl", "show", "--value", f"--property={name}", "addonmgr")

    def journal(self) -> str:
        return self.run("journalctl", "--boot", "--unit=addonmgr", "--output=cat", "--no-pager", check=False)

    @contextmanager
    def booted(self) -> Iterator[None]:
        with subprocess.Popen(
            [*self._nspawn, "--boot", "--console=passive"], stdin=subprocess.DEVNULL
        ) as nspawn:
            try:
                self.init = eventually(lambda: _systemd_below(nspawn))
                eventually(self._is_up, timeout=120)
                yield
            finally:
                if self.init:
                    print(self.journal())
                self.init = ""
                # It passes this on as an orderly shutdown.
                nspawn.terminate()

    def _is_up(self) -> bool:
        return self.run("systemctl", "is-system-running", check=False) in ("running", "degraded")


def _systemd_below(nspawn: subprocess.Popen) -> str | None:
    assert nspawn.poll() is None, "systemd-nspawn could not boot the folder"
    for child in host.children(nspawn.pid):
        try:
            if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                return child
        except (FileNotFoundError, ProcessLookupError):
            continue
    return None
