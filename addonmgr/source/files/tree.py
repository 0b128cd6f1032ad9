"""Walks a directory through its symlinks, and finds its folders, settings and manifest files."""

import errno
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.source.files.inputs import Inputs, list_inputs
from addonmgr.source.files.reading import cannot_read, peek
from addonmgr.source.files.unnamed import CHART_FILE, CHART_FOLDERS, is_marker
from addonmgr.source.files.vendored import lock_faults
from addonmgr.source.settings.layers import unknown
from addonmgr.source.settings.lock import LOCK_FILE, parse_lock
from addonmgr.source.settings.scope import FolderSettings, Recipe, Scope, withheld
from addonmgr.source.yaml.documents import Unreadable

MAX_FOLDER_DEPTH = 100
MAX_NAMES = 100
"""By how many paths one folder may be reached. Links between folders multiply."""

_MAX_LINKS = 40
_SETTINGS_LIKE = re.compile(r"\.?addon[-_]?mgr\.(ya?ml|json)(\.txt|\.ya?ml)?", re.IGNORECASE)

Look = Callable[[str, str], None]
"""Told a real folder and a name before the walk relies on that entry; the name is "" before a listing."""
EVERY_FILE = "/"
"""The name before a listing of inputs, where any file counts."""


def is_ignored(name: str) -> bool:
    return (name.startswith((".", "#")) or name.endswith("~")) and not is_settings_like(name)


def is_settings_like(name: str) -> bool:
    return _SETTINGS_LIKE.fullmatch(name) is not None


def is_manifest_name(name: str) -> bool:
    """Also as Notepad names one, which is then skipped with a warning."""
    return name.lower().removesuffix(".txt").endswith((".yaml", ".yml", ".json"))


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if folder else name


@dataclass(slots=True)
class Tree:
    """Keys are paths as the operator sees them. Real paths hold no symlink."""

    files: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Each manifest file's folder and real path."""
    scopes: dict[str, Scope] = field(default_factory=dict)
    settings: set[str] = field(default_factory=set)
    folders: dict[str, list[str]] = field(default_factory=dict)
    """The keys of each real folder."""
    inodes: dict[str, int] = field(default_factory=dict)
    """Of each real folder, to tell when another has taken its place."""
    hops: dict[str, str | None] = field(default_factory=dict)
    """Each real path on the way to the root or along a link, with its target if it is a link."""
    faults: list[Problem] = field(default_factory=list)
    """What hides part of the directory."""
    inputs: dict[str, Inputs] = field(default_factory=dict)
    """Of each folder that names a chart or a kustomization."""
    input_folders: set[str] = field(default_factory=set)
    """The real folders that were listed for those."""
    markers: list[str] = field(default_factory=list)
    """The files that show a chart or a kustomization which no key names."""
    set_aside: dict[str, str] = field(default_factory=dict)
    """What looks like a manifest in such a chart, or in another profile's inputs, each with its addon."""
    profiles: tuple[str, ...] | None = None
    """Those that the root names. None while its settings are not known, or it is empty."""


@dataclass(slots=True)
class Walk:
    load_settings: Callable[[str, str | None], FolderSettings | None]
    """From a key, and a real path if there is a file. None while it is not known what they will be."""
    look: Look
    previous: Tree
    profiles: Collection[str] = ()
    """Those that are picked."""
    tree: Tree = field(default_factory=Tree)
    _claimed: set[str] = field(default_factory=set)
    _vars: FolderSettings = field(default_factory=FolderSettings)

    def read_vars(self, file: str, root: str, load: Callable[[str], FolderSettings]) -> None:
        """Comes first. `load` takes the file's real path."""
        real = self._resolve("/", file)
        if f"{real}/".startswith(join(os.path.realpath(root), "")):
            message = "the vars file is one cluster's, so it cannot be in the directory: move it out"
            self._vars = FolderSettings.broken(file, message)
        elif not os.path.lexists(real):
            message = "the vars file does not exist: create it, or correct --vars-file"
            self._vars = FolderSettings.broken(file, message)
        else:
            self._vars = load(real)
        self.tree.faults += self._vars.problems

    def from_root(self, root: str, key: str, scope: Scope, *, optional: bool) -> Tree:
        try:
            self._folder(key, self._resolve("/", root), scope, ())
        except FileNotFoundError:
            if not optional:
                self._fault(
                    root, "the directory does not exist: create it, or name another with --addon-path"
                )
        except NotADirectoryError:
            self._fault(root, "it is not a directory: name the folder that holds the manifests")
        except OSError as error:
            self._fault(root, cannot_read(error))
        return self.tree

    def _folder(self, key: str, real: str, scope: Scope, above: tuple[str, ...]) -> None:
        tree = self.tree
        if len(above) > MAX_FOLDER_DEPTH:
            return self._fault(key, f"it lies more than {MAX_FOLDER_DEPTH} folders deep: move it up")
        if len(tree.folders.get(real, ())) >= MAX_NAMES:
            return self._fault(key, f"links lead to this folder by more than {MAX_NAMES} paths: remove some")
        self.look(real, "")
        tree.inodes[real] = os.stat(real).st_ino
        with os.scandir(real) as listing:
            entries = sorted((e for e in listing if not is_ignored(e.name)), key=lambda entry: entry.name)
        tree.folders.setdefault(real, []).append(key)
        scope, settings = self._scope(key, real, entries, scope.entering(key) if above else scope)
        if scope.substitute:
            scope = replace(scope, cluster_variables=self._vars.variables)
            if self._vars.problems and not scope.error:
                cause = self._vars.problems[0]
                message = f"withheld until the vars file is mended: see {cause.file}"
                scope = replace(scope, error=withheld(message, cause))
        tree.scopes[key] = scope
        if not scope.enabled:
            return None
        self._take_inputs(key, real, settings, has_chart=any(entry.name == CHART_FILE for entry in entries))
        for entry in () if key in self._claimed else entries:
            if not is_settings_like(entry.name) and join(key, entry.name) not in self._claimed:
                if is_marker(entry.name):
                    tree.markers.append(join(key, entry.name))
                self._entry(key, entry, scope, (*above, real))
        return None

    def _take_inputs(self, folder: str, real: str, settings: FolderSettings, *, has_chart: bool) -> None:
        tree, recipe = self.tree, settings.recipe
        unused = [*settings.all_inputs, *(CHART_FOLDERS if has_chart and not recipe else ())]
        if recipe:
            inputs = tree.inputs[folder] = self._claim(folder, real, recipe)
            own = {*recipe.claims, posixpath.normpath(f"{recipe.path}/values.yaml")}
            unused = [path for path in unused if path not in own and recipe.is_chart]
            # Another profile's values may lie inside the chart, and an edit to them is no upgrade here.
            inputs.files = {name: path for name, path in inputs.files.items() if name not in unused}
        for path in unused:
            found = filter(is_manifest_name, self._claim(folder, real, Recipe(True, path, 0)).files)
            tree.set_aside |= {join(folder, name): tree.scopes[folder].addon or path for name in found}

    def _claim(self, folder: str, real: str, recipe: Recipe) -> Inputs:
        def enter(path: str) -> None:
            self.look(path, EVERY_FILE)
            self.tree.input_folders.add(path)

        self._claimed.update(posixpath.normpath(join(folder, path)) for path in recipe.claims)
        return list_inputs(recipe, real, self._resolve, enter)

    def _scope(
        self, folder: str, real: str, entries: list[os.DirEntry[str]], scope: Scope
    ) -> tuple[Scope, FolderSettings]:
        message = f"a folder's settings are read only from {SETTINGS_FILE}: rename this file"
        misnamed = (e for e in entries if is_settings_like(e.name) and e.name != SETTINGS_FILE)
        faults = [Problem(join(folder, each.name), 0, message) for each in misnamed]
        path = next((self._real_path(real, e) for e in entries if e.name == SETTINGS_FILE), None)
        self.tree.settings.add(key := join(folder, SETTINGS_FILE))
        settings = self.load_settings(key, path)
        if settings and not settings.problems:
            scope = scope.under(settings) if path else scope
            if typos := list(self._typos(key, settings, entries)):
                # The profile that is misspelt may be the one that was to enable it.
                scope, faults = replace(scope, enabled=True), faults + typos
            scope = self._locked(folder, real, settings, {e.name for e in entries}, scope, faults)
        else:
            # Until the settings are known, the folder keeps its addon, its namespace and its inputs.
            before = self.previous.inputs.get(folder)
            was = self.previous.scopes.get(folder, scope)
            addon = folder if folder and was.addon == folder else scope.addon
            scope = replace(scope, addon=addon, namespace=was.namespace)
            scope = scope.under(settings) if settings else replace(scope, waiting=True)
            faults += settings.problems if settings else ()
            settings = FolderSettings(recipe=before.recipe if before else None)
        if not faults or not scope.enabled:
            return scope, settings
        self.tree.faults += faults
        return scope.under(FolderSettings(problems=tuple(faults))), settings

    def _typos(self, key: str, settings: FolderSettings, entries: Collection[object]) -> Iterator[Problem]:
        """An empty directory names no profile, and has no use for one."""
        names = settings.profiles
        if key == SETTINGS_FILE and entries:
            self.tree.profiles, names = tuple(names), dict.fromkeys(self.profiles, 0)
        if (known := self.tree.profiles) is not None:
            yield from (Problem(key, line, unknown(e, known)) for e, line in names.items() if e not in known)

    def _locked(
        self,
        folder: str,
        real: str,
        settings: FolderSettings,
        names: Collection[str],
        scope: Scope,
        faults: list[Problem],
    ) -> Scope:
        """Adds to the faults."""
        if not (settings.all_downloads or LOCK_FILE in names):
            return scope
        path, lock, used = self._resolve(real, LOCK_FILE), {}, {each.file for each in settings.downloads}
        try:
            lock = parse_lock(peek(path)) if LOCK_FILE in names else {}
            faults += lock_faults(folder, settings, lock, names)
        except Unreadable as error:
            faults.append(Problem(join(folder, LOCK_FILE), error.line, str(error)))
        for name in {*lock, *(each.file for each in settings.all_downloads)}:
            # So that its coming and going takes a walk.
            self._resolve(real, name)
            self._claimed |= set() if name in used else {join(folder, name)}
        return replace(scope, locked=tuple(each for each in lock.items() if each[0] in used))

    def _entry(self, folder: str, entry: os.DirEntry[str], scope: Scope, above: tuple[str, ...]) -> None:
        key = join(folder, entry.name)
        real = self._real_path(above[-1], entry)
        try:
            is_folder = entry.is_dir()
            if not is_folder and not is_manifest_name(entry.name):
                if entry.is_symlink():
                    entry.stat()
            elif not key.isascii() and (shown := os.fsencode(key).decode(errors="replace")) != key:
                self._fault(shown, "its name is not UTF-8: rename it")
            elif not is_folder:
                self.tree.files[key] = folder, real
            # A link to a folder that we are inside is a loop.
            elif not entry.is_symlink() or not any(f"{path}/".startswith(join(real, "")) for path in above):
                self._folder(key, real, scope, above)
        except OSError as error:
            if is_manifest_name(entry.name) and entry.is_symlink():
                self.tree.files[key] = folder, real
            elif error.errno != errno.ELOOP or self._was_there(key):
                self._fault(key, cannot_read(error))

    def _was_there(self, key: str) -> bool:
        """A link that leads only to itself hides nothing, unless it was a folder before."""
        return key in self.previous.scopes or any(fault.file == key for fault in self.previous.faults)

    def _real_path(self, folder: str, entry: os.DirEntry[str]) -> str:
        return self._resolve(folder, entry.name) if entry.is_symlink() else entry.path

    def _resolve(self, folder: str, path: str) -> str:
        """Like realpath, but it notes each step, and follows a link to one target for the whole walk."""
        hops = self.tree.hops
        names, links = path.split("/")[::-1], 0
        while names:
            name = names.pop()
            if name == "..":
                folder = os.path.dirname(folder)
            elif name not in ("", "."):
                step = join(folder, name)
                if step not in hops:
                    self.look(folder, name)
                    hops[step] = _link_target(step)
                target = hops[step]
                if target is None:
                    folder = step
                elif (links := links + 1) > _MAX_LINKS:
                    return step
                else:
                    folder = "/" if target.startswith("/") else folder
                    names += target.split("/")[::-1]
        return folder

    def _fault(self, key: str, message: str) -> None:
        self.tree.faults.append(Problem(key, 0, message))


def _link_target(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None
