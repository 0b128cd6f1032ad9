"""What `addonmgr vendor` fetches into a folder, and the addonmgr.lock that vouches for each such file."""

import codecs
import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

import yaml

from addonmgr.source.yaml.documents import Unreadable, documents

LOCK_FILE = "addonmgr.lock"

# `vendor` deletes what a lock names, so a lock can name only what `vendor` would write.
_FILE = re.compile(r"\w[\w.+-]*(\.tgz|-[0-9a-f]{8}\.yaml)", re.ASCII)
_GZIP = b"\x1f\x8b"
_NO_UTF_8 = _GZIP, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE
_HEADER = "# `addonmgr vendor` writes this file. Commit it, with the files that it names.\n"
_BROKEN = "restore the lock from version control, or delete it and run `addonmgr vendor`"


@dataclass(frozen=True, slots=True)
class Download:
    """A chart in a repository, or a manifest at a URL."""

    url: str = field(repr=False)
    """It may hold credentials, so show only `source`."""
    chart: str = ""
    version: str = ""
    line: int = field(default=0, compare=False)

    @property
    def source(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"

    @property
    def file(self) -> str:
        """Two releases of a manifest often differ only in their URL's path or query."""
        if self.chart:
            return f"{self.chart}-{self.version}.tgz"
        parts = urlsplit(self.url)
        stem = re.sub(r"[^A-Za-z0-9.]+", "-", posixpath.splitext(posixpath.basename(parts.path))[0])
        address = sha256(f"{self.source}?{parts.query}".encode())[:8]
        return f"{stem.strip('.-')[:60] or 'manifest'}-{address}.yaml"

    def __str__(self) -> str:
        return f"{self.chart} {self.version} from {self.source}" if self.chart else self.source


class Locked(NamedTuple):
    """A lock's entry for one file."""

    source: str
    sha256: str

    def vouches_for(self, data: bytes) -> bool:
        return self.sha256 in (sha256(data), sha256(as_stored(data)))


def as_stored(data: bytes) -> bytes:
    """git and editors change a manifest's line ends and BOM, so those are no part of what is locked."""
    if data.startswith(_NO_UTF_8):
        return data
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def parse_lock(data: bytes) -> dict[str, Locked]:
    """By the file's name. Raises Unreadable."""
    try:
        found = list(documents(data, as_text=True))
    except Unreadable as error:
        raise Unreadable(f"{error}; {_BROKEN}", error.line) from None
    if len(found) != 1 or not isinstance(found[0].value, dict) or found[0].repeated:
        raise Unreadable(f"it is not one mapping with an entry for each file: {_BROKEN}")
    lock = {}
    for name, entry in found[0].value.items():
        values = [entry.get(key) for key in Locked._fields] if isinstance(entry, dict) else [None]
        if not (_FILE.fullmatch(name) and all(isinstance(each, str) for each in values)):
            raise Unreadable(f"this is no entry that `vendor` writes: {_BROKEN}", found[0].line_of(name))
        lock[name] = Locked(*map(str, values))
    return lock


def format_lock(lock: Mapping[str, Locked]) -> bytes:
    entries = {name: lock[name]._asdict() for name in sorted(lock)}
    return (_HEADER + yaml.safe_dump(entries, sort_keys=False, width=1 << 20)).encode()
