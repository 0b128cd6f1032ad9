"""A directory of manifests, kept up to date by scans that cost as much as what has changed."""

import os
import stat
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from addonmgr.core.addon.profiles import Selection
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import SETTINGS_FILE, Problem, SourceFile
from addonmgr.source.files.digests import InputDigests, ReadDigests, input_digests
from addonmgr.source.files.inputs import Inputs
from addonmgr.source.files.reading import FileCache, peek
from addonmgr.source.files.tree import Look, Tree, Walk, is_ignored, is_manifest_name, is_settings_like, join
from addonmgr.source.files.unnamed import is_marker, mark_unnamed
from addonmgr.source.files.vanishing import Vanishing
from addonmgr.source.files.vendored import tampered
from addonmgr.source.interface import Origin, Parsed, Source, pending
from addonmgr.source.manifests import unreadable
from addonmgr.source.plain import PlainFile
from addonmgr.source.render.pool import RenderPool
from addonmgr.source.settings.depends_on import check_dependencies
from addonmgr.source.settings.folder import folder_settings
from addonmgr.source.settings.patches import suspects, unmatched_problem, withhold
from addonmgr.source.settings.scope import FolderSettings, Rule, Scope
from addonmgr.source.settings.variables import parse_vars_file
from addonmgr.source.yaml.documents import Unreadable

_WALK_ATTEMPTS = 4
_NO_SETTINGS = FolderSettings()
_IN_A_CHART = Block(BlockKind.DOUBT, "is part of a chart that is not rendered")
_IN_A_KUSTOMIZATION = Block(BlockKind.DOUBT, "is part of a kustomization that is not built")


class DirectoryScanner:
    def __init__(
        self,
        root: Path,
        *,
        admission: bool = False,
        vars_file: Path | None = None,
    ) -> None:
        """A scan yields each chart as a ChartFile, for the caller to render."""
        self.vars_file = vars_file and vars_file.absolute()
        self.root = root.absolute()
        self.admission = admission
        self.selection = Selection()
        self.files: dict[str, SourceFile] = {}
        self.inputs: InputDigests = {}
        """The digest of each addon's input files. A scan replaces this and `unsettled` whole."""
        self.unsettled: set[str] = set()
        """The addons for which `files` may not correspond to `inputs` yet."""
        self.settled = True
        """False if the last walk never saw the directory stand still. Walk again soon."""
        self.look: Look = lambda folder, name: None
        """Lets a watcher arm each watch before the walk reads what it covers."""
        self.vanishing = Vanishing(patience=0)
        self.renderings = RenderPool()
        self.strays: set[str] = set()
        """The real paths of the files that are plainly no manifests."""
        self.walks = 0
        self._tree = Tree()
        self._scopes: dict[str, Scope] = {}
        self._parsed: dict[str, Parsed | Source] = {}
        """A source that needs a program stays one until the scan's result is put together."""
        self._manifests: FileCache[Parsed | Source] = FileCache(unreadable, skips_strays=True)
        self._inputs: FileCache[bytes | Unreadable] = FileCache(lambda key, error: error)
        self._settings = FileCache(lambda key, error: FolderSettings.broken(key, str(error), error.line))
        self._has_vars = False
        self._half_written: set[str] = set()
        """The keys of the charts and kustomizations that have an input which is being written."""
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
        if changed is None:
            self.renderings.retry()
        if changed is None or not self.settled or not all(self._refresh(path, busy) for path in changed):
            self._walk_until_still(busy)
        return self._publish()

    def select(self, selection: Selection) -> None:
        """For the next scan of everything. A directory that is refused counts as missing."""
        if selection != self.selection:
            self.selection = selection
            self._settings.keep_only(())

    @property
    def writing(self) -> set[str]:
        """The real paths of files that a scan left unread because it found them open for writing."""
        return set(self._writing().values())

    @property
    def undecided(self) -> set[str]:
        """The folders that are left as they were until their settings are known, or they are rendered."""
        return {
            folder for folder, scope in self._scopes.items() if scope.waiting
        } | self.renderings.unfinished

    def problems(self) -> list[Problem]:
        return list(self._problems)

    def hold(self) -> str:
        """Why pruning must be held, or ""."""
        if self.selection.refusal:
            return self.selection.refusal
        if self._unreadable == [str(self.root)] and not self._tree.scopes:
            state = "cannot be read" if os.path.exists(self.root) else "is missing"
            return f"the directory {self.root} {state}"
        if self._unreadable:
            first, *rest = self._unreadable
            return f"{first}{f' and {len(rest)} more' if rest else ''} cannot be read or parsed"
        if writing := [key for key, path in self._writing().items() if path not in self.strays]:
            return f"{min(writing)} is being written"
        return "" if self.settled else f"the directory {self.root} keeps changing"

    @property
    def release(self) -> int | None:
        return self._scopes.get("", Scope()).release

    @property
    def named_profiles(self) -> tuple[str, ...] | None:
        """None while the root's settings are not known."""
        return self._tree.profiles

    def paused(self, file: str) -> bool:
        """Whether this path, which may no longer exist, lies in a paused folder."""
        scopes = self._scopes
        while file:
            file = file.rpartition("/")[0]
            if file in scopes:
                return scopes[file].paused
        return False

    def _writing(self) -> dict[str, str]:
        return self._manifests.writing | self._settings.writing | self._inputs.writing

    def _refresh(self, path: str, busy: set[str]) -> bool:
        """Takes in a change to one plain file. False if it takes a walk to know what has changed."""
        tree = self._tree
        parent, name = os.path.split(path)
        parent = os.path.realpath(parent)
        path = join(parent, name)
        if parent not in tree.folders or path in tree.hops or path in tree.inodes or is_settings_like(name):
            return False
        if parent in tree.input_folders:
            return False
        if is_ignored(name):
            return True
        if not name.isprintable() or is_marker(name):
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
                self.strays.discard(path)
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
            self._half_written.clear()
            for folder, inputs in tree.inputs.items():
                parsed[join(folder, SETTINGS_FILE)] = self._snapshot(folder, inputs, busy)
            unchanged = self.settled and tree == self._tree and parsed == self._parsed
            again = tree if unchanged else self._walk(busy)
            self.settled = again == tree
            walked, tree = tree, again
            if self.settled:
                break
        self._tree = walked
        self._parsed = parsed if self.settled else self._parsed | parsed
        self._manifests.keep_only(walked.files)
        self._settings.keep_only({*walked.settings, str(self.vars_file)})
        self._inputs.keep_only(
            {join(folder, name) for folder, i in walked.inputs.items() for name in i.files}
        )
        self.strays &= {path for _, path in walked.files.values()}
        self.vanishing.walked(walked.settings)
        self.walks += 1

    def _walk(self, busy: set[str]) -> Tree:
        def load_settings(key: str, path: str | None) -> FolderSettings | None:
            settings: FolderSettings | None = _NO_SETTINGS
            if path in busy:
                return self._settings.last(key)
            if path:
                parse = partial(folder_settings, file=key, admission=self.admission, profiles=profiles)
                settings = self._settings.load(key, path, None, parse)
            else:
                self._settings.forget(key)
            return None if self.vanishing.may_return(key, is_there=settings != _NO_SETTINGS) else settings

        def load_vars(path: str) -> FolderSettings:
            file, self._has_vars = str(self.vars_file), True
            parse = partial(parse_vars_file, file=file)
            found = (
                self._settings.last(file) if path in busy else self._settings.load(file, path, None, parse)
            )
            return found or FolderSettings.broken(file, "it is being written: close it")

        self._has_vars = False
        profiles, refusal = self.selection
        if refusal:
            return Tree(faults=[] if self.admission else [Problem("", 0, refusal)])
        root, walk = str(self.root), Walk(load_settings, self.look, self._tree, profiles)
        if self.vars_file and (not self.admission or os.path.lexists(root)):
            walk.read_vars(str(self.vars_file), root, load_vars)
        key, scope = (root, Scope(namespace="default")) if self.admission else ("", Scope())
        return walk.from_root(root, key, scope, optional=self.admission)

    def _load(self, key: str, folder: str, path: str, busy: set[str]) -> Parsed | Source | None:
        def parse(data: bytes) -> Parsed | Source:
            if fault := tampered(scope.locked, {key.rpartition("/")[2]: data}):
                return unreadable(key, Unreadable(fault))
            source = PlainFile(Origin(key, scope, self.admission), data)
            return source if source.encrypted else source.load()

        scope = self._scopes[folder]
        is_unknown = scope.waiting or path in busy
        parsed = self._manifests.last(key) if is_unknown else self._manifests.load(key, path, scope, parse)
        if isinstance(parsed, Parsed) and parsed.stray:
            self.strays.add(path)
        else:
            self.strays.discard(path)
        if isinstance(parsed, Parsed) and not parsed.file.addon:
            return replace(parsed, file=replace(parsed.file, addon=scope.addon or key))
        return parsed

    def _snapshot(self, folder: str, inputs: Inputs, busy: set[str]) -> Parsed | Source:
        """A chart or a kustomization as it is now or, while an input is being written, as it was."""
        from addonmgr.source.render.chart import ChartSource
        from addonmgr.source.render.kustomize import Kustomization
        from addonmgr.source.render.snapshot import read_inputs

        key, scope, recipe = join(folder, SETTINGS_FILE), self._scopes[folder], inputs.recipe
        origin = Origin(key, scope, self.admission, recipe.line)
        read = None if scope.waiting else read_inputs(inputs, folder, self._inputs, busy)
        if not read:
            self._half_written.add(key)
        if scope.error:
            doubt = scope.error._replace(message="could not be rendered")
            file = SourceFile(doubt=doubt, unknown=True, addon=origin.addon, covers=folder, pending=True)
            return Parsed(file, frozenset(scope.rules))
        if not read:
            return self._parsed.get(key) or pending(origin)
        files, error = read
        error = error or tampered(scope.locked, files)
        if recipe.is_chart:
            return ChartSource(origin, recipe, files, error, inputs.folder)
        return Kustomization(origin, recipe, files, error, inputs.links)

    def _files(self) -> tuple[dict[str, SourceFile], list[Rule], set[str]]:
        """What each file holds, the rules that match nothing, and the files that are left as they were."""
        tree = self._tree
        parsed = {key: each for key, each in self._parsed.items() if isinstance(each, Parsed)}
        sources = {key: each for key, each in self._parsed.items() if not isinstance(each, Parsed)}
        parsed |= self.renderings.resolve(sources)
        files = {key: each.file for key, each in parsed.items()}

        in_force = (s for s in self._scopes.values() if s.enabled and not s.waiting and not s.error)
        rules = dict.fromkeys(rule for scope in in_force for rule in scope.rules if not rule.optional)
        matched = set().union(*(each.matched for each in parsed.values())) if rules else set()
        # A rendering that is out of date has not seen the new rules. What they could mean stays as it was.
        unseen = {rule for at in self.renderings.unfinished for rule in self._scopes.get(at, Scope()).rules}
        as_before = {key for rule in unseen.intersection(rules) - matched for key in suspects(files, rule)}
        files |= {key: self.files[key] for key in as_before if key in self.files}
        unmatched = [rule for rule in rules if rule not in matched and rule not in unseen]
        if sources:
            from addonmgr.source.render.chart_file import hand_over

            unmatched = hand_over(files, unmatched)
        files = withhold(files, unmatched)

        # These may have been applied as plain files before, and their objects must not look removed.
        for key, addon in tree.set_aside.items():
            files[key] = SourceFile(doubt=_IN_A_CHART, addon=addon)
        for folder, inputs in tree.inputs.items():
            if not inputs.recipe.is_chart and (file := files[join(folder, SETTINGS_FILE)]).doubt:
                doubt = SourceFile(doubt=_IN_A_KUSTOMIZATION, addon=file.addon)
                files |= {join(folder, name): doubt for name in inputs.files if is_manifest_name(name)}
        if tree.markers:
            mark_unnamed(files, tree.markers, self._scopes)
        return files, unmatched, as_before

    def _input_digests(self) -> InputDigests:
        settings = self._settings.digests
        vars_file = settings.get(str(self.vars_file), "") if self._has_vars else ""
        read = ReadDigests(self._manifests.digests, self._inputs.digests, settings, vars_file)
        return input_digests(self._tree, self.files, self.strays, read, self.inputs)

    def _unsettled(self, as_before: set[str]) -> set[str]:
        """With the names from before and after, where new settings move a file to another addon."""
        files, scopes = self.files, self._scopes
        keys = as_before | self._half_written | self.renderings.unfinished_keys
        folders = {folder for folder, scope in scopes.items() if scope.waiting or not self.settled}
        if folders:
            keys.update(key for key, (folder, _) in self._tree.files.items() if folder in folders)
        if not self.settled:
            keys.update(files)
        addons = {files[key].addon for key in keys if key in files}
        addons.update(scopes[folder].addon for folder in folders)
        addons.update(scope.addon or key for key in keys if (scope := scopes.get(key.rpartition("/")[0])))
        return addons - {""}

    def _publish(self) -> dict[str, SourceFile | None]:
        files, unmatched, as_before = self._files()
        delta: dict[str, SourceFile | None] = {key: None for key in self.files if key not in files}
        for key, file in files.items():
            if (old := self.files.get(key)) is not file and old != file:
                delta[key] = file
        self.files.clear()
        self.files.update(files)
        self.inputs, self.unsettled = self._input_digests(), self._unsettled(as_before)

        faults = self._tree.faults
        self._unreadable = sorted(
            {f.file for f in faults} | {key for key, f in files.items() if f.unreadable}
        )
        own = (problem for file in files.values() for problem in file.problems)
        self._problems = sorted(
            [*faults, *self._dependency_problems, *map(unmatched_problem, unmatched), *own]
        )
        return delta


def directories(
    addon_path: Path, admission_path: Path | None, vars_file: Path | None = None
) -> list[DirectoryScanner]:
    addons = DirectoryScanner(addon_path, vars_file=vars_file)
    # The same files twice would make every object an admission control, which is never pruned.
    if (
        not admission_path
        or admission_path.is_relative_to(addon_path)
        or addon_path.is_relative_to(admission_path)
    ):
        return [addons]
    return [addons, DirectoryScanner(admission_path, admission=True, vars_file=vars_file)]


def named_profiles(directory: Path) -> list[str]:
    data = peek(str(directory / SETTINGS_FILE))
    return list(folder_settings(data, SETTINGS_FILE).profiles) if data else []


def _lstat(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None
