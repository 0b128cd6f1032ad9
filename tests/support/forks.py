"""Starts the installed command without paying for its imports, which are most of a short command's time.

A fork is a process like any other, with its own id, signals, environment, streams and exit code. The
command starts from nothing where a test runs it through a shell or `subprocess`, where it gets `UNFORKED`,
and where Python itself would start differently. ADDONMGR_TEST_UNFORKED=1 makes that so for every test.
"""

import os
import pickle
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

ADDONMGR = str(Path(sys.executable).with_name("addonmgr"))
UNFORKED = {"ADDONMGR_TEST_UNFORKED": "1"}
"""For a test of the command's start, or of its memory."""

_READ_AT_START = re.compile(r"PYTHON|LD_|LC_|LANG$|TZ$|TMPDIR$")
_servers = {}


def prepare(variables=None):
    """From now on, commands are forked that Python would start as it does with these variables."""
    _servers.setdefault(key := _key(os.environ | (variables or {})), _Server(dict(key)))


def close():
    while _servers:
        _servers.popitem()[1].close()


def start(*args, env=None, cwd=None, stdout=None, stderr=None):
    """As `subprocess.Popen`, for streams that are open files."""
    command, env = [ADDONMGR, *map(str, args)], os.environ | (env or {})
    if env.keys() & UNFORKED or not (server := _servers.get(_key(env))):
        return subprocess.Popen(command, env=env, cwd=cwd, stdout=stdout, stderr=stderr)
    streams = 0, stdout.fileno() if stdout else 1, stderr.fileno() if stderr else 2
    return server.fork(
        command, {k: os.fspath(v) for k, v in env.items()}, os.path.abspath(cwd or ""), streams
    )


def _key(environment):
    return frozenset(item for item in environment.items() if _READ_AT_START.match(item[0]))


def _pair():
    return socket.socketpair(type=socket.SOCK_SEQPACKET)


class _Server:
    def __init__(self, variables):
        self._variables, self._process, self._lock = variables, None, threading.Lock()

    def fork(self, command, env, folder, streams):
        ours, theirs = _pair()
        with self._lock, theirs:
            self._process = self._process or self._start()
            request = pickle.dumps((command, env, folder))
            socket.send_fds(self._requests, [request], [theirs.fileno(), *streams])
        return Fork(command, ours)

    def _start(self):
        self._requests, theirs = _pair()
        with theirs:
            return subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
                env=self._variables | {"HOME": os.devnull},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def close(self):
        if self._process:
            self._requests.close()
            self._process.wait()


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, args, report):
        self.args, self.returncode, self._report, self._lock = args, None, report, threading.Lock()
        pid = report.recv(32)
        assert pid, "the fork server has ended; its errors are in the first test that ran a command"
        self.pid = int(pid)

    def __del__(self):
        self._report.close()

    def poll(self):
        with self._lock, suppress(BlockingIOError):
            if self.returncode is None:
                self.returncode = int(self._report.recv(32, socket.MSG_DONTWAIT))
        return self.returncode

    def wait(self, timeout=None):
        select.select([self._report], [], [], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)
