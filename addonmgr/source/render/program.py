"""Runs a program with no shell, a clean environment and limits, on a private copy of its inputs."""

import atexit
import os
import re
import resource
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from addonmgr.source.interface import Failed

TIMEOUT = 60.0
MAX_OUTPUT = 32 << 20
MAX_MEMORY = 2 << 30
IN_MEMORY = "/dev/shm"

_CRASH = re.compile(r"^goroutine \d+ .*\[.*\]:$|^runtime stack:$|\Afatal error: ", re.MULTILINE)
_NO_MEMORY = re.compile(r"out of memory|cannot allocate memory|pthread_create failed|create new OS thread")
_GO_FAULT = re.compile(r"^panic: runtime error: ([a-z ]+[a-z])", re.MULTILINE)

fetch: Callable[[], Path] | None = None
"""Returns a folder with the programs that PATH lacks. Only the sandbox sets it."""

_running: set[int] = set()


class Exited(Failed):
    """The program refused its input."""

    def __init__(self, said: str, code: int, output: bytes = b"") -> None:
        super().__init__(f"the program ended with status {code}: run it by hand to see why")
        self.said = said
        """Its own message, which may quote any value. Show it only through a Screen."""
        self.code, self.output = code, output


class Missing(Failed):
    """The program is not installed."""


class OutOfMemory(Failed):
    """The program has used up MAX_MEMORY."""


def find(name: str) -> str:
    if path := shutil.which(name) or (fetch and shutil.which(name, path=fetch())):
        return os.path.abspath(path)
    raise Missing(f"the program {name} is not on PATH: install it", retry=True)


def inherited(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if name in os.environ}


@contextmanager
def private_copy(
    files: Mapping[str, bytes], links: Mapping[str, str] | None = None, *, sensitive: bool = False
) -> Iterator[Path]:
    """A folder with exactly these files, and links to its own folders. Decrypted files go only to memory."""
    try:
        with tempfile.TemporaryDirectory(prefix="addonmgr-", dir=IN_MEMORY if sensitive else None) as folder:
            for name, target in sorted((links or {}).items()):
                path = Path(folder, name)
                Path(folder, target).mkdir(parents=True, exist_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                # It may be there already, by way of a link above it.
                if not path.exists():
                    path.symlink_to(Path(folder, target).absolute())
            for name, data in files.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
            yield Path(folder).resolve()
    except OSError as error:
        place = IN_MEMORY if sensitive else "TMPDIR"
        message = f"cannot copy the inputs ({error.strerror}): make {place} writable, with room for them"
        raise Failed(message, retry=True) from None


def run(
    name: str,
    arguments: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    stdin: bytes = b"",
    *,
    timeout: float | None = None,
    max_file: int | None = None,
) -> bytes:
    """Its standard output. `max_file` limits the size of each file that it writes. Raises Failed."""
    command = [find(name), *arguments]
    with open(os.memfd_create("stdin"), "w+b") as source:
        source.write(stdin)
        source.seek(0)
        try:
            process = subprocess.Popen(
                command,
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={"HOME": str(folder), "TMPDIR": str(folder), "PATH": os.defpath, **env},
                start_new_session=True,
            )
        except OSError as error:
            raise Failed(
                f"cannot run {command[0]} ({error.strerror}): install it again", retry=True
            ) from None
    with process:
        _running.add(process.pid)
        try:
            with suppress(OSError):
                resource.prlimit(process.pid, resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
                if max_file:
                    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (max_file, max_file))
            output, errors = _collect(name, process, timeout or TIMEOUT)
        finally:
            if process.returncode is None:
                _kill(process.pid)
            _running.discard(process.pid)
    said = errors.decode(errors="replace").replace(f"{folder}/", "").replace(f"'{folder}'", "'.'").strip()
    # Go ends a crash with status 2, or with a signal if its C part gave up.
    if process.returncode not in (0, 1) and _CRASH.search(said):
        raise _crashed(name, said)
    if process.returncode < 0:
        raise Failed(f"{name} was ended by signal {-process.returncode}: check the node's memory", retry=True)
    if process.returncode:
        raise Exited(said or f"it ended with status {process.returncode}", process.returncode, output)
    return output


def _crashed(name: str, said: str) -> Failed:
    """A panic's text may quote a value, so only Go's own words are passed on."""
    if "stack overflow" in said:
        return Failed(f"{name} ran out of stack: look for a template or a value that includes itself")
    if _NO_MEMORY.search(said):
        limit = f"{MAX_MEMORY / (1 << 30):.2g} GiB"
        return OutOfMemory(
            f"{name} ran out of memory, of which it may use {limit}: look for a loop in its input"
        )
    cause = f" ({fault[1]})" if (fault := _GO_FAULT.search(said)) else ""
    return Failed(
        f"{name} crashed{cause}: check its input for empty or mistyped fields, or try a newer {name}"
    )


def _collect(name: str, process: "subprocess.Popen[bytes]", timeout: float) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + timeout
    too_slow = Failed(f"{name} did not finish within {timeout:g} s, and was stopped", retry=True)
    output, errors = bytearray(), bytearray()
    pipes: list[tuple[IO[bytes] | None, bytearray]] = [(process.stdout, output), (process.stderr, errors)]
    with selectors.DefaultSelector() as selector:
        for pipe, buffer in pipes:
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, buffer)
        while selector.get_map():
            if (left := deadline - time.monotonic()) <= 0:
                raise too_slow
            for key, _ in selector.select(left):
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
            if len(output) + len(errors) > MAX_OUTPUT:
                raise Failed(
                    f"{name} printed more than {MAX_OUTPUT >> 20} MiB, and was stopped: split the addon"
                )
    try:
        process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        raise too_slow from None
    return bytes(output), bytes(errors)


def _kill(group: int) -> None:
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


@atexit.register
def _kill_all() -> None:
    for group in list(_running):
        _kill(group)
