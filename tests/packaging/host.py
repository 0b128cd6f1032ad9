"""What the packaging and node tests need of the machine that they run on."""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest
import urllib3

from addonmgr.sandbox.programs import cache_home

CHECKOUT = Path(__file__).parents[2]
# It then needs no systemd on the host.
NSPAWN = ("systemd-nspawn", "--quiet", "--register=no", "--keep-unit", "--link-journal=no")

_DEBIAN_PACKAGES = {
    "buildah": "buildah",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "nsenter": "util-linux",
    "promtool": "prometheus",
    "systemd-nspawn": "systemd-container",
}
# pip, inside a container, must reach its index as it does outside.
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/ssl/certs/ca-certificates.crt")
NETWORK_FILES = [path for path in _NETWORK_FILES if os.path.exists(path)]


def missing(*tools: str) -> list[str]:
    needs = [] if os.geteuid() == 0 else ["root (use sudo)"]
    if packages := [_DEBIAN_PACKAGES[tool] for tool in tools if not shutil.which(tool)]:
        needs.append(f"apt-get install {' '.join(packages)}")
    return needs


def lacking_namespaces() -> list[str]:
    if succeeds("unshare", "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--fork", "true"):
        return []
    return ["the right to make namespaces, which a container has only if it is privileged"]


def run(*command: object, check: bool = True, **options) -> str:
    """Its output and errors together."""
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    if check and done.returncode:
        pytest.fail(f"{done.args} ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout.strip()


def succeeds(*command: object) -> bool:
    return subprocess.run(list(map(str, command)), capture_output=True).returncode == 0


def said_on_setup(test_file: str, disguise: list[str], scratch: Path) -> str:
    """What pytest prints when it sets these tests up under a command that takes something away."""
    options = ["--setup-only", "-p", "no:cacheprovider", f"--basetemp={scratch / 'inner'}"]
    return run(*disguise, sys.executable, "-m", "pytest", *options, test_file, check=False)


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """A folder that is made once and kept between runs. Tests copy it."""
    folder = cache_home() / "addonmgr" / name
    if not folder.exists():
        draft = folder.with_name(f"{name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        fill(draft)
        draft.rename(folder)
    return folder


def debian() -> Path:
    """A root folder that stands in for a node and for the image's base."""
    packages = "systemd,systemd-sysv,dbus,python3-venv,make,ca-certificates"
    # In a namespace, so that its mounts never show on the host.
    command = ["unshare", "--mount", "debootstrap", "--variant=minbase", f"--include={packages}", "bookworm"]
    return cached("debian-bookworm", lambda draft: run(*command, draft))


def children(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def process_status(text: str) -> dict[str, str]:
    """From /proc/PID/status."""
    return {key: value.strip() for key, _, value in (line.partition(":") for line in text.splitlines())}


def free_port() -> int:
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]


def fetch(port: int, path: str) -> str | None:
    """The body, if the answer is a 200."""
    try:
        response = urllib3.request("GET", f"http://127.0.0.1:{port}{path}", retries=False, timeout=5)
    except urllib3.exceptions.HTTPError:
        return None
    return response.data.decode() if response.status == 200 else None
