"""However its owner ends, a sandbox leaves nothing behind."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from addonmgr.sandbox import configuration
from addonmgr.sandbox.plane import Sandbox, SandboxError
from tests.support.cluster import eventually

OWNER = """
import signal, subprocess, sys, time
from addonmgr.sandbox.plane import Sandbox

signal.signal(signal.SIGINT, signal.default_int_handler)
with Sandbox(sys.argv[1]) as sandbox:
    try:
        print("ready", flush=True)
        # In short waits, because a signal that comes just before a blocking call does not interrupt it.
        while True:
            time.sleep(0.05)
    except KeyboardInterrupt:
        subprocess.run(sandbox.kubectl_command + " get --raw /readyz", shell=True)
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Longer than a socket's path may be, and with characters that a shell would act on."""
    folder = tmp_path / ("it's $x; " + "long" * 30)
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


@pytest.fixture
def owner(scratch, kubernetes_version):
    """The leader of a new session, as a terminal's foreground job is of its group."""
    with subprocess.Popen(
        [sys.executable, "-c", OWNER, kubernetes_version],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        yield process
        process.kill()


def members(session):
    """The names of a session's live processes, by id."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            name, _, rest = path.read_text().partition("(")[2].rpartition(") ")
            state, _, _, its_session, *_ = rest.split()
            if int(its_session) == session and state != "Z":
                found[int(path.parent.name)] = name
    return found


def tcp_listeners(pids):
    sockets = set()
    for descriptor in (path for pid in pids for path in Path(f"/proc/{pid}/fd").iterdir()):
        with suppress(OSError):
            sockets.add(os.readlink(descriptor))
    rows = [row.split() for table in Path("/proc/net").glob("tcp*") for row in table.read_text().splitlines()]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets]


def test_one_loopback_port_is_open_and_sigkill_leaves_nothing(owner, scratch):
    assert owner.stdout.readline() == "ready\n"
    assert {"etcd", "kube-apiserver", "kube-controller"} <= set(members(owner.pid).values())
    assert tcp_listeners(members(owner.pid)) == ["0100007F"]

    owner.kill()

    eventually(lambda: not members(owner.pid))
    assert list(scratch.iterdir()) == []


def test_ctrl_c_leaves_the_server_up_until_the_owner_has_stopped(owner, scratch):
    assert owner.stdout.readline() == "ready\n"

    os.killpg(owner.pid, signal.SIGINT)

    assert owner.stdout.read() == "ok"
    assert owner.wait() == 0
    assert members(owner.pid) == {}
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_start_leaves_nothing(owner, scratch, interruption):
    eventually(lambda: "kube-apiserver" in members(owner.pid).values(), timeout=200)

    os.killpg(owner.pid, interruption)

    eventually(lambda: not members(owner.pid))
    assert owner.stdout.read() == ""
    assert list(scratch.iterdir()) == []


def test_a_program_that_dies_is_reported_with_its_log(scratch, kubernetes_version, monkeypatch):
    monkeypatch.setattr(configuration, "ETCD", (*configuration.ETCD, "--heartbeat-interval=90"))

    with (
        pytest.raises(SandboxError, match=r"(?s)etcd ended with status.*heartbeat"),
        Sandbox(kubernetes_version),
    ):
        pass

    assert list(scratch.iterdir()) == []
