"""Keeps each addon's status up to date, and judges only the addons for which something has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from addonmgr.core.addon.status import AddonStatus, Tally, addon_status
from addonmgr.core.addon.version import version_of
from addonmgr.core.block import BlockKind
from addonmgr.core.model import SETTINGS_FILE, Problem, Ref, within
from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.engine import Engine


class Addons:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._members: dict[Ref, str] = {}
        self._errors: dict[str, list[Problem]] = {}
        self._versions: dict[str, tuple[str, str]] = {}
        """With the revision that each was read from."""
        self._settled: dict[str, str] = {}
        """For each judged addon, the revision at which it was simply healthy, or else ""."""
        self._dirty: set[str] = set()
        self._seen: object = None

    def note(self, outcome: Outcome) -> None:
        ref, name = outcome.ref, outcome.addon
        if (was_in := self._members.pop(ref, name)) != name:
            self._tallies[was_in].remove(ref)
            self._dirty.add(was_in)
        # What kube-addon-manager left is in no addon.
        if name and self._tallies[name].add(outcome):
            self._dirty.add(name)
        if name and outcome.state is not State.GONE:
            self._members[ref] = name

    def revision(self, name: str) -> str:
        return self._engine.rollout.revision(name)

    def version(self, name: str) -> str:
        revision = self.revision(name)
        if name not in self._versions or self._versions[name][0] != revision:
            self._versions[name] = revision, version_of(name, self._engine.catalog.files_of(name))
        return self._versions[name][1]

    def take_departures(self) -> Iterator[str]:
        """Each addon that has gone since the last call, and then the one that took its objects over."""
        rollout = self._engine.rollout
        for name, heir in rollout.removals.take_departures().items():
            # A node that is behind may have the name from before a rename.
            if not self.revision(name) and heir not in rollout.behind:
                yield name
                if self.revision(heir) and rollout.is_applied(heir):
                    yield heir

    def all(self, outcomes: Iterable[Outcome]) -> list[AddonStatus]:
        """For a command, from its final outcomes."""
        for outcome in outcomes:
            self.note(outcome)
        self._find_errors()
        rendering = (file.addon for file in self._engine.catalog.files.values() if file.pending)
        return [self._status(name) for name in sorted({*self._tallies, *self._errors, *rendering})]

    def changes(self) -> Iterator[tuple[str, AddonStatus | None]]:
        """For the daemon. None for an addon that has gone."""
        engine, catalog, is_tried = self._engine, self._engine.catalog, self._engine.has_tried_everything
        self._find_errors()
        if self._seen != (seen := (engine.rollout.version, engine.reading, catalog.gates)):
            self._seen, names = seen, {*self._settled, *catalog.addon_files}
            unsettled = {n for n in names if not self.revision(n) or self.revision(n) != self._settled.get(n)}
            self._dirty |= {*unsettled, *(_addon_at(catalog, path) for path in catalog.gates)} - {""}
        busy = set() if is_tried else {self._members.get(ref) for ref in engine.queue.running}
        for name in sorted(self._dirty):
            # Until its new manifests have been tried, its outcomes are those of the revision before.
            if is_tried or (engine.rollout.is_applied(name) and name not in busy):
                self._dirty.remove(name)
                yield name, self._judge(name)

    def _judge(self, name: str) -> AddonStatus | None:
        engine, tally = self._engine, self._tallies[name]
        # The engine lets go of a kept object without a word.
        for ref in [ref for ref in tally.others if ref not in engine.outcomes]:
            tally.remove(ref)
            self._members.pop(ref, None)
        status = self._status(name)
        records = map(engine.inventory.get, tally.others)
        is_held = any(record and not (record.gone or record.released) for record in records)
        if status.revision or status.objects or status.health or is_held:
            self._settled[name] = status.revision if status.is_healthy and not tally.others else ""
            return status
        self._settled.pop(name, None)
        self._versions.pop(name, None)
        if not tally:
            del self._tallies[name]
        return None

    def _status(self, name: str) -> AddonStatus:
        errors, unfinished = self._errors.get(name, ()), _unfinished(self._engine.catalog, name)
        status = addon_status(name, self.revision(name), self._tallies[name], errors, unfinished=unfinished)
        is_in_force = status.in_force and not self._engine.rollout.verdict(name).behind
        return status._replace(version=self.version(name), in_force=is_in_force)

    def _find_errors(self) -> None:
        errors = defaultdict(list)
        for problem in self._engine.file_problems():
            for name in _stopped_by(self._engine.catalog, problem) if problem.error else ():
                errors[name].append(problem)
        self._dirty.update(n for n in {*errors, *self._errors} if errors.get(n) != self._errors.get(n))
        self._errors = dict(errors)


def _unfinished(catalog: Catalog, name: str) -> str:
    for path in catalog.addon_files.get(name, ()):
        if gate := catalog.gates.get(path):
            return gate.reason or "its chart is not applied yet"
        if catalog.files[path].pending:
            return "it has yet to be rendered"
    return ""


def _stopped_by(catalog: Catalog, problem: Problem) -> set[str]:
    """Broken settings also stop the renderings below them, which have no objects to tell of that."""
    names, files = {_addon_at(catalog, problem.file)}, catalog.files
    folder, _, file = problem.file.rpartition("/")
    if file == SETTINGS_FILE:
        doubts = ((path, each.doubt) for path, each in files.items() if each.pending and each.doubt)
        stopped = (path for path, doubt in doubts if doubt.kind is BlockKind.SETTINGS)
        names |= {files[path].addon for path in stopped if within(path, folder)}
    return names - {""}


def _addon_at(catalog: Catalog, path: str) -> str:
    """The addon that a file or a folder is in, or ""."""
    if path in catalog.files and catalog.files[path].addon:
        return catalog.files[path].addon
    while path and path not in catalog.addon_files:
        path = path.rpartition("/")[0]
    return path
