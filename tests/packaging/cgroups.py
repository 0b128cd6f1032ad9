"""Cgroups for a booted system to fill, which are removed with all that it has left in them."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def hierarchies() -> dict[str, Path]:
    """This process's cgroup in each, by its controllers. Those of version 2 are named ""."""
    rows = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {
        controllers: Path("/sys/fs/cgroup", controllers.removeprefix("name=") or "unified", path.lstrip("/"))
        for _, controllers, path in rows
    }


def join(cgroups: Iterable[Path]) -> None:
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")


@contextmanager
def temporary(cgroups: list[Path]) -> Iterator[None]:
    try:
        for cgroup in cgroups:
            cgroup.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (cgroup / name).exists():
                    (cgroup / name).write_text((cgroup.parent / name).read_text())
        yield
    finally:
        for cgroup in cgroups:
            _remove(cgroup)


def _remove(cgroup: Path) -> None:
    """The kernel refuses until the last process is gone."""
    deadline = time.monotonic() + 60
    while cgroup.exists() and time.monotonic() < deadline:
        with suppress(OSError):
            for folder, _, _ in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        time.sleep(0.05)
