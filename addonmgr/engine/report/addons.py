"""Keeps each addon's status up to date, and judges only the addons for which something has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from addonmgr.core.addon import AddonStatus, Tally, addon_status
from addonmgr.core.model import SETTINGS_FILE, Problem, Ref, within
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.version import version_of
from addonmgr.engine.engine import Engine
from addonmgr.source.interface import NOT_RENDERED


class Addons:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._members: dict[Ref, str] = {}
        self._errors: dict[str, list[Problem]] = {}
        self._versions: dict[str, tuple[str, str]] = {}
        """With the revision that each was read from."""
        self._judged: dict[str, str] = {}
        """The revision at which each was last judged."""
        self._dirty: set[str] = set()
        self._gated: set[str] = set()
        self._were_unfinished: set[str] = set()
        self._seen: object = None
        self._has_passed = False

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

    def version(self, name: str) -> str:
        revision = self._engine.rollout.revision(name)
        if name not in self._versions or self._versions[name][0] != revision:
            self._versions[name] = revision, version_of(name, self._engine.catalog.files_of(name))
        return self._versions[name][1]

    def all(self, outcomes: Iterable[Outcome]) -> list[AddonStatus]:
        """For a command, from its final outcomes."""
        for outcome in outcomes:
            self.note(outcome)
        self._find_errors()
        return [self._status(name) for name in sorted({*self._tallies, *self._errors, *self._rendering()})]

    def changes(self) -> Iterator[tuple[str, AddonStatus | None]]:
        """For the daemon. None for an addon that has gone."""
        engine = self._engine
        is_tried = engine.has_tried_everything
        self._has_passed |= is_tried
        if not self._has_passed:
            return
        self._find_errors()
        if self._seen != (seen := (engine.rollout.version, engine.reading, engine.catalog.gates)):
            self._seen, self._gated = seen, {addon_at(engine, path) for path in engine.catalog.gates}
            self._dirty.update(filter(self._may_have_changed, {*self._judged, *engine.catalog.addon_files}))
        busy = set() if is_tried else {self._members.get(ref) for ref in engine.queue.running}
        for name in sorted(self._dirty):
            # Until its new manifests have been tried, its outcomes are those of the revision before.
            if is_tried or (engine.rollout.is_applied(name) and name not in busy):
                self._dirty.remove(name)
                yield name, self._judge(name)

    def _may_have_changed(self, name: str) -> bool:
        has_others = name in self._tallies and bool(self._tallies[name].others)
        revision = self._engine.rollout.revision(name)
        is_unfinished = name in self._gated or name in self._were_unfinished
        return bool(name) and (
            has_others or is_unfinished or not revision or revision != self._judged.get(name)
        )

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
            self._judged[name] = status.revision
            return status
        self._judged.pop(name, None)
        self._versions.pop(name, None)
        if not tally:
            del self._tallies[name]
        return None

    def _status(self, name: str) -> AddonStatus:
        engine, errors = self._engine, self._errors.get(name, ())
        revision, unfinished = engine.rollout.revision(name), self._unfinished(name)
        (self._were_unfinished.add if unfinished else self._were_unfinished.discard)(name)
        status = addon_status(name, revision, self._tallies[name], errors, unfinished=unfinished)
        is_in_force = status.in_force and not engine.rollout.verdict(name).behind
        return status._replace(version=self.version(name), in_force=is_in_force)

    def _unfinished(self, name: str) -> str:
        catalog = self._engine.catalog
        for path in catalog.addon_files.get(name, ()):
            if gate := catalog.gates.get(path):
                return gate.reason or "its chart is not applied yet"
            if catalog.files[path].pending:
                return "it has yet to be rendered"
        return ""

    def _rendering(self) -> Iterator[str]:
        return (file.addon for file in self._engine.catalog.files.values() if file.pending)

    def _stopped_by(self, problem: Problem) -> set[str]:
        """Broken settings also stop the renderings below them, which have no objects to tell of that."""
        names, files = {addon_at(self._engine, problem.file)}, self._engine.catalog.files
        folder, _, file = problem.file.rpartition("/")
        if file == SETTINGS_FILE:
            stopped = (path for path, each in files.items() if each.pending and each.doubt == NOT_RENDERED)
            names |= {files[path].addon for path in stopped if within(path, folder)}
        return names - {""}

    def _find_errors(self) -> None:
        errors = defaultdict(list)
        for problem in self._engine.file_problems():
            for name in self._stopped_by(problem) if problem.error else ():
                errors[name].append(problem)
        self._dirty.update(n for n in {*errors, *self._errors} if errors.get(n) != self._errors.get(n))
        self._errors = dict(errors)


def addon_at(engine: Engine, path: str) -> str:
    """The addon that a file or a folder is in, or ""."""
    catalog = engine.catalog
    if path in catalog.files and catalog.files[path].addon:
        return catalog.files[path].addon
    while path and path not in catalog.addon_files:
        path = path.rpartition("/")[0]
    return path
