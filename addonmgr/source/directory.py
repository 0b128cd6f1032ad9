"""A directory of manifests, kept up to date by scans that cost as much as what has changed."""

import os
import stat
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from addonmgr.core.model import Problem, SourceFile
from addonmgr.source.manifests import Parsed, parse_file, unreadable
from addonmgr.source.patches import unmatched_problem, withhold
from addonmgr.source.reading import FileCache
from addonmgr.source.scope import FolderSettings, Scope, check_dependencies, folder_settings
from addonmgr.source.tree import Look, Tree, Walk, is_ignored, is_manifest_name, is_settings_like, join
from addonmgr.source.vanishing import Vanishing

_WALK_ATTEMPTS = 4
_NO_SETTINGS = FolderSettings()


class Directory:
    def __init__(self, root: Path, *, admission: bool = False, vars_file: Path | None = None) -> None:
        self.vars_file = vars_file
        self.root = root.absolute()
        self.admission = admission
        self.files: dict[str, SourceFile] = {}
        self.settled = True
        """False if the last walk never saw the directory stand still. Walk again soon."""
        self.look: Look = lambda folder, name: None
        """Lets a watcher arm each watch before the walk reads what it covers."""
        self.vanishing = Vanishing(patience=0)
        self.walks = 0
        self._tree = Tree()
        self._scopes: dict[str, Scope] = {}
        self._parsed: dict[str, Parsed] = {}
        self._manifests = FileCache(unreadable)
        self._settings = FileCache(
            lambda key, error: FolderSettings(problems=(Problem(key, error.line, str(error)),))
        )
        self._dependency_problems: list[Problem] = []
        self._problems: list[Problem] = []
        self._unreadable: list[str] = []

    def scan(
        self, changed: Collection[str] | None = None, busy: Collection[str] = ()
    ) -> dict[str, SourceFile | None]:
        """What differs from the last scan; None for a file that is gone.

        `changed` holds the absolute paths to look at, or is None for everything. Files in `busy`
        are being written, and keep what they last held.
        """
        busy = {os.path.realpath(path) for path in busy}
        if changed is None or not self.settled or not all(self._refresh(path, busy) for path in changed):
            self._walk_until_still(busy)
        return self._publish()

    @property
    def writing(self) -> set[str]:
        """The real paths of files that a scan left unread because it found them open for writing."""
        return {*self._manifests.writing.values(), *self._settings.writing.values()}

    @property
    def undecided(self) -> set[str]:
        """The folders that are left as they were until their settings are known."""
        return {folder for folder, scope in self._scopes.items() if scope.waiting}

    def problems(self) -> list[Problem]:
        return list(self._problems)

    def hold(self) -> str:
        """Why pruning must be held, or ""."""
        if self._unreadable == [str(self.root)] and not self._tree.scopes:
            state = "cannot be read" if os.path.exists(self.root) else "is missing"
            return f"the directory {self.root} {state}"
        if self._unreadable:
            first, *rest = self._unreadable
            return f"{first}{f' and {len(rest)} more' if rest else ''} cannot be read or parsed"
        if writing := [*self._manifests.writing, *self._settings.writing]:
            return f"{min(writing)} is being written"
        return "" if self.settled else f"the directory {self.root} keeps changing"

    @property
    def release(self) -> int | None:
        return self._scopes.get("", Scope()).release

    def paused(self, file: str) -> bool:
        """Whether this path, which may no longer exist, lies in a paused folder."""
        scopes = self._scopes
        while file:
            file = file.rpartition("/")[0]
            if file in scopes:
                return scopes[file].paused
        return False

    def _refresh(self, path: str, busy: set[str]) -> bool:
        """Takes in a change to one plain file. False if it takes a walk to know what has changed."""
        tree = self._tree
        parent, name = os.path.split(path)
        parent = os.path.realpath(parent)
        path = join(parent, name)
        if parent not in tree.folders or path in tree.hops or path in tree.inodes or is_settings_like(name):
            return False
        if is_ignored(name):
            return True
        if not name.isprintable():
            return False
        try:
            status = _lstat(path)
            # A file also seems gone when its whole folder was swapped for another.
            if os.stat(parent).st_ino != tree.inodes[parent]:
                return False
        except OSError:
            return False
        if status and (not stat.S_ISREG(status.st_mode) or status.st_nlink > 1):
            return False
        for folder in tree.folders[parent] if is_manifest_name(name) else ():
            key = join(folder, name)
            if not status:
                tree.files.pop(key, None)
                self._parsed.pop(key, None)
                self._manifests.forget(key)
            elif self._scopes[folder].enabled:
                tree.files[key] = folder, path
                if parsed := self._load(key, folder, path, busy):
                    self._parsed[key] = parsed
        return True

    def _walk_until_still(self, busy: set[str]) -> None:
        """A walk is not atomic, so one that finds a change counts only when the next one agrees."""
        tree = self._walk(busy)
        for _ in range(_WALK_ATTEMPTS):
            self._scopes, self._dependency_problems = check_dependencies(tree.scopes)
            loaded = ((key, self._load(key, *place, busy)) for key, place in tree.files.items())
            parsed = {key: file for key, file in loaded if file}
            unchanged = self.settled and tree == self._tree and parsed == self._parsed
            again = tree if unchanged else self._walk(busy)
            self.settled = again == tree
            walked, tree = tree, again
            if self.settled:
                break
        self._tree = walked
        self._parsed = parsed if self.settled else self._parsed | parsed
        self._manifests.keep_only(walked.files)
        self._settings.keep_only(walked.settings)
        self.vanishing.walked(walked.settings)
        self.walks += 1

    def _walk(self, busy: set[str]) -> Tree:
        def load_settings(key: str, path: str | None) -> FolderSettings | None:
            settings: FolderSettings | None = _NO_SETTINGS
            if path in busy:
                return self._settings.last(key)
            if path:
                parse = partial(folder_settings, file=key, admission=self.admission)
                settings = self._settings.load(key, path, None, parse)
            else:
                self._settings.forget(key)
            return None if self.vanishing.may_return(key, is_there=settings != _NO_SETTINGS) else settings

        root = str(self.root)
        key, scope = (root, Scope(namespace="default")) if self.admission else ("", Scope())
        return Walk(load_settings, self.look, self._tree).from_root(root, key, scope, optional=self.admission)

    def _load(self, key: str, folder: str, path: str, busy: set[str]) -> Parsed | None:
        scope = self._scopes[folder]
        if scope.waiting or path in busy:
            return self._manifests.last(key)
        parsed = self._manifests.load(
            key, path, scope, lambda data: parse_file(data, key, scope, admission=self.admission)
        )
        if parsed and not parsed.file.addon:
            return replace(parsed, file=replace(parsed.file, addon=scope.addon or key))
        return parsed

    def _publish(self) -> dict[str, SourceFile | None]:
        files = {key: parsed.file for key, parsed in self._parsed.items()}
        in_force = (s for s in self._scopes.values() if s.enabled and not s.waiting and not s.error)
        rules = dict.fromkeys(rule for scope in in_force for rule in scope.rules)
        matched = set().union(*(parsed.matched for parsed in self._parsed.values())) if rules else set()
        unmatched = [rule for rule in rules if rule not in matched]
        files = withhold(files, unmatched)

        delta: dict[str, SourceFile | None] = {key: None for key in self.files if key not in files}
        for key, file in files.items():
            if (old := self.files.get(key)) is not file and old != file:
                delta[key] = file
        self.files.clear()
        self.files.update(files)

        faults = self._tree.faults
        self._unreadable = sorted(
            {f.file for f in faults} | {key for key, f in files.items() if f.unreadable}
        )
        own = (problem for file in files.values() for problem in file.problems)
        self._problems = sorted(
            [*faults, *self._dependency_problems, *map(unmatched_problem, unmatched), *own]
        )
        return delta


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None
