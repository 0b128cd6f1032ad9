"""Reads files without hanging or catching them half written, and parses each content once."""

import fcntl
import os
import signal
import stat
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Generic, TypeVar

from addonmgr.core.addon.file_version import file_version
from addonmgr.core.model import digest
from addonmgr.source.yaml.documents import Stray, Unreadable

MAX_BYTES = 64 << 20
SMALL = 256 << 10
HEAD = 2 << 20
"""A file that is not small is read only if this much of it has the words that every manifest has."""
WRITER_PATIENCE = 10.0
"""Seconds of quiet after which a file is read although its writer still has it open."""
NOT_READ = "0" * 12
"""Stands for the digest of a file whose bytes cannot be had."""

# Two writes within one tick of the file system's clock leave the same times. FAT's tick is the longest.
_TICK = 2.0

T = TypeVar("T")
Stamp = tuple[int, ...]


class _BeingWritten(Exception):
    pass


@dataclass(frozen=True, slots=True)
class _Entry(Generic[T]):
    value: T
    context: object = None
    content: str = ""
    stamp: Stamp = ()
    """Empty unless any later write is sure to change it."""
    version: str = NOT_READ


class FileCache(Generic[T]):
    """What each file parsed to, in a context such as its folder's settings."""

    def __init__(self, refuse: Callable[[str, Unreadable], T], *, skips_strays: bool = False) -> None:
        self._skips_strays = skips_strays
        self._refuse = refuse
        self._entries: dict[str, _Entry[T]] = {}
        self.digests: dict[str, str] = {}
        """A short one, by key, of the bytes that each value came from."""
        self.writing: dict[str, str] = {}
        """The real paths, by key, of the files that were last found open for writing."""

    def last(self, key: str) -> T | None:
        entry = self._entries.get(key)
        return entry.value if entry else None

    def load(self, key: str, path: str, context: object, parse: Callable[[bytes], T]) -> T | None:
        """What the file holds now or, while it is being written, what it held before."""
        old = self._entries.get(key)
        if old and old.context is not context and old.context != context:
            old = None
        self.writing.pop(key, None)
        try:
            status = os.stat(path)
            stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if old and old.stamp == stamp:
                return old.value
            settled = time.time() - status.st_ctime > _TICK
            data = _read(path, status, self._skips_strays)
        except _BeingWritten:
            self.writing[key] = path
            return self.last(key)
        except OSError as error:
            entry = _Entry(self._refuse(key, Unreadable(cannot_read(error))))
        except Unreadable as error:
            entry = _Entry(self._refuse(key, error))
        else:
            content = digest(data)
            if old and old.content == content:
                value, version = old.value, old.version
            else:
                value, version = parse(data), file_version(data, content)
            entry = _Entry(value, context, content, stamp if settled else (), version)
        self._entries[key] = entry
        self.digests[key] = entry.version
        return entry.value

    def keep_only(self, keys: Collection[str]) -> None:
        for key in [key for key in (*self._entries, *self.writing) if key not in keys]:
            self.forget(key)

    def forget(self, key: str) -> None:
        self._entries.pop(key, None)
        self.digests.pop(key, None)
        self.writing.pop(key, None)


def cannot_read(error: OSError) -> str:
    if isinstance(error, (FileNotFoundError, NotADirectoryError)):
        return "it leads to nothing: restore the link's target, or remove the link"
    remedy = f"let user {os.geteuid()} read it" if isinstance(error, PermissionError) else "mend or remove it"
    return f"it cannot be read ({error.strerror}): {remedy}"


def peek(path: str) -> bytes:
    """What a file holds, or nothing if it cannot be read now. FileCache tells why."""
    try:
        return _read(path, os.stat(path), skips_strays=False)
    except (OSError, Unreadable, _BeingWritten):
        return b""


def _read(path: str, status: os.stat_result, skips_strays: bool) -> bytes:
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("it is a FIFO, socket or device, not a regular file: remove or rename it")
    # It may have become a FIFO since the stat, and opening one of those blocks.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file:
        if skips_strays and status.st_size > SMALL:
            _check_head(os.pread(file.fileno(), HEAD, 0))
        if status.st_size > MAX_BYTES:
            raise Unreadable(f"it is larger than {MAX_BYTES >> 20} MiB: split it")
        if _has_writer(file.fileno()):
            raise _BeingWritten
        return file.read() or b""


def _check_head(head: bytes) -> None:
    # UTF-16 has zero bytes, and so has a manifest that a crash has wiped. The parser judges those.
    for word in () if b"\0" in head else ("apiVersion", "kind", "metadata"):
        if word.encode() not in head:
            raise Stray(f"it has no {word} in its first {HEAD >> 20} MiB")


def _has_writer(descriptor: int) -> bool:
    """Linux grants a read lease only on a file that nobody has open for writing.

    This finds the writers that no event told of, as in a folder that is still being copied. The
    lease lasts until the file is closed, so a writer that comes during the read waits for it.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    try:
        # Such a writer raises a signal here, and the default one would end the process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return abs(time.time() - os.fstat(descriptor).st_mtime) < WRITER_PATIENCE
    except OSError:
        pass  # Only a file's owner gets a lease, and not on every file system.
    return False
