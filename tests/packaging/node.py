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
        self._init = ""

    def path(self, inside: str) -> Path:
        return self.root / inside.lstrip("/")

    @property
    def _nspawn(self) -> list[str]:
        mounts = [f"{host.CHECKOUT}:{_CHECKOUT_INSIDE}", *host.NETWORK_FILES]
        return [*host.NSPAWN, f"--directory={self.root}", *(f"--bind-ro={mount}" for mount in mounts)]

    def run(self, *command: object, check: bool = True) -> str:
        """With none of the test's environment, which names the host's folders."""
        enter = ["nsenter", "--all", f"--target={self._init}"] if self._init else [*self._nspawn, "--pipe"]
        return host.run(*enter, "env", "-i", "PATH=/usr/local/bin:/usr/bin", *command, check=check)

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
                self._init = eventually(lambda: _systemd_below(nspawn))
                eventually(self._is_up, timeout=120)
                yield
            finally:
                if self._init:
                    print(self.journal())
                self._init = ""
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
