"""One inotify watch on each folder that a walk relied on.

This uses the layer below watchdog's Observer. That one takes a thread for each folder or else walks
symlink loops itself, and it holds all events back for 500 ms after a file is moved out.
"""

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

from watchdog.observers.inotify_c import CallbackId, InotifyEvent, InotifyFD, Mask, WatchDescriptor
from watchdog.observers.inotify_c import InotifyConstants as In

from addonmgr.source.files.inputs import is_clutter
from addonmgr.source.files.tree import EVERY_FILE, is_ignored, is_manifest_name, is_settings_like, join

# Replacing a watch's mask, as opposed to adding to it, loses the events of that instant.
_ENTRIES = In.IN_CREATE | In.IN_DELETE | In.IN_MOVE | In.IN_ATTRIB | In.IN_ONLYDIR | In.IN_MASK_ADD
_CONTENTS = _ENTRIES | In.IN_MODIFY | In.IN_CLOSE_WRITE | In.IN_EXCL_UNLINK
_OUT_OF_WATCHES = (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class FileEvent(Enum):
    CREATED = auto()
    WRITTEN = auto()
    COMPLETE = auto()
    REMOVED = auto()
    OTHER = auto()
    LOST = auto()


@dataclass(eq=False)
class _Watch:
    folder: str
    record: Callable[[str, FileEvent], None]
    names: set[str] = field(default_factory=set)
    """The entries that matter; "" stands for all that a listing would use."""
    mask: int = 0
    handles: list[tuple[WatchDescriptor, CallbackId]] = field(default_factory=list)

    def on_event(self, event: InotifyEvent) -> None:
        name = os.fsdecode(event.name)
        named = name in self.names or (EVERY_FILE in self.names and not is_clutter(name))
        if not name or not (named or ("" in self.names and not is_ignored(name))):
            return
        is_input = not event.is_directory and (named or is_manifest_name(name) or is_settings_like(name))
        if event.is_delete or event.is_moved_from:
            change = FileEvent.REMOVED
        elif not is_input or event.is_attrib:
            if event.is_modify or event.is_close_write:
                return
            change = FileEvent.OTHER
        elif event.is_create:
            change = FileEvent.CREATED
        else:
            change = FileEvent.WRITTEN if event.is_modify else FileEvent.COMPLETE
        self.record(join(self.folder, name), change)

    def on_watch_deleted(self, wd: WatchDescriptor) -> None:
        self.record(self.folder, FileEvent.OTHER)

    def on_queue_overflow(self) -> None:
        """on_events_lost follows."""

    def on_events_lost(self) -> None:
        self.record(self.folder, FileEvent.LOST)


class Inotify:
    def __init__(self, record: Callable[[str, FileEvent], None]) -> None:
        self._record = record
        self._inotify: InotifyFD | None = None
        self._old: list[_Watch] = []
        self._new: dict[tuple[str, int], _Watch] = {}
        self._ids = 0
        self._closed = False
        self._new_failure = ""
        self.failure = ""
        """Why the last walk left some folder unwatched."""

    def add(self, folder: str, name: str) -> None:
        """Watches one entry of a real folder, or with "" all of them."""
        try:
            # Another folder may take this path while the walk is under way.
            key = folder, os.stat(folder).st_ino
            watch = self._new.setdefault(key, _Watch(folder, self._record))
            watch.names.add(name)
            # Folders on the way, such as /etc, see many writes that are none of our business.
            mask = (
                _ENTRIES if name not in ("", EVERY_FILE) and os.path.isdir(join(folder, name)) else _CONTENTS
            )
            if mask & ~watch.mask and not self._closed:
                self._ids += 1
                id_ = CallbackId(self._ids)
                watch.handles.append(
                    (self._started().add_callback(os.fsencode(folder), Mask(mask), watch, id_), id_)
                )
                watch.mask |= mask
        except OSError as error:
            # A folder that is missing or closed to us is the walk's to report, and its parent is watched.
            if error.errno in _OUT_OF_WATCHES:
                self._new_failure = str(error.strerror)

    def drop_unused(self) -> None:
        """Ends a walk. The watches of the one before stayed until now, so that there is no gap."""
        if self._inotify and not self._closed:
            self._inotify.remove_callbacks([handle for watch in self._old for handle in watch.handles])
        self._old, self._new = list(self._new.values()), {}
        self.failure, self._new_failure = self._new_failure, ""

    def close(self) -> None:
        self._closed = True
        for watch in (*self._old, *self._new.values()):
            watch.record = lambda path, change: None
        if self._inotify:
            self._inotify.stop()
            self._inotify.join(timeout=1)

    def _started(self) -> InotifyFD:
        if self._inotify is None:
            self._inotify = InotifyFD()
            self._inotify.start()
        return self._inotify
