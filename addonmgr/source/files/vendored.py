"""Checks a folder's downloads against its lock. Their bytes are checked when they are read."""

import posixpath
from collections.abc import Collection, Iterator, Mapping

from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.source.settings.lock import LOCK_FILE, Locked
from addonmgr.source.settings.scope import FolderSettings

_RUN_VENDOR = "run `addonmgr vendor`"


def lock_faults(
    folder: str, settings: FolderSettings, lock: Mapping[str, Locked], names: Collection[str]
) -> Iterator[Problem]:
    """`names` are those of the folder's files."""
    for each in settings.downloads:
        if each.file not in names:
            fault = f"{each.file} is missing: {_RUN_VENDOR} to fetch {each}"
        elif each.file not in lock or lock[each.file].source != each.source:
            fault = f"{LOCK_FILE} has no entry for {each}: {_RUN_VENDOR}"
        else:
            continue
        yield Problem(posixpath.join(folder, SETTINGS_FILE), each.line, fault)
    # To apply it could put one profile's manifest on every cluster, and to skip it could prune by a slip.
    for name in sorted(lock.keys() - {each.file for each in settings.all_downloads}):
        if name in names and not name.endswith(".tgz"):
            remedy = f"{_RUN_VENDOR} to remove it, or rename it if you have edited it or want to keep it"
            yield Problem(posixpath.join(folder, name), 0, f"`urls` no longer names it: {remedy}")


def tampered(locked: Collection[tuple[str, Locked]], files: Mapping[str, bytes]) -> str:
    """What is wrong with these files of one folder, or ""."""
    for name, entry in locked:
        if name in files and not entry.vouches_for(files[name]):
            return (
                f"{name} differs from its SHA-256 in {LOCK_FILE}: run `addonmgr vendor --update` to fetch "
                "it again, and make your own changes with `patches`"
            )
    return ""
