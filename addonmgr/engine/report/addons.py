"""Keeps each addon's status up to date, and judges only the addons for which something has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from addonmgr.core.addon.state import Command
from addonmgr.core.addon.status import AddonStatus, Tally, addon_status
from addonmgr.core.addon.version import version_of
from addonmgr.core.block import BlockKind
from addonmgr.core.model import SETTINGS_FILE, Problem, Ref, within
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import is_applied
from addonmgr.engine import status
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.engine import Engine


class Addons:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running = engine.running
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._members: dict[Ref, str] = {}
        self._errors: dict[str, list[Problem]] = {}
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
        return self._running.state.addon(name).target

    def command(self, name: str) -> Command | None:
        return self._running.state.addon(name).command

    def version(self, name: str) -> str:
        return addon.version if (addon := self._running.addons.get(name)) else ""

    def brought_by(self, name: str) -> str:
        return self._running.state.addon(name).by

    def is_interim(self, name: str) -> bool:
        """Its revision is only there so that a chart can be rendered."""
        addon, waits = self._running.addons.get(name), self._engine.directory.waits
        return bool(
            addon and addon.is_partial and any(self._engine.directory.addon_at(p) == name for p in waits)
        )

    def take_departures(self) -> Iterator[str]:
        """Each addon that has gone since the last call, and then its new name if it has one."""
        running = self._running
        for name in sorted(running.departed):
            records = (self._engine.store.inventory.get(ref) for ref in self._engine.reconciler.leaving(name))
            if not any(record and not record.released for record in records):
                running.departed.remove(name)
                if not self.revision(name):
                    yield from dict.fromkeys((name, running.state.name_now(name)))

    def all(self, outcomes: Iterable[Outcome]) -> list[AddonStatus]:
        """For a command, from its final outcomes. The revision and the version are those of its directory."""
        for outcome in outcomes:
            self.note(outcome)
        self._find_errors()
        directory, own = self._engine.directory, self._engine.proposer.revisions
        rendering = (file.addon for file in directory.files.values() if file.pending)
        statuses = map(self._status, sorted({*self._tallies, *self._errors, *rendering}))
        return [
            each._replace(
                revision=own[each.name], version=version_of(each.name, directory.addons[each.name].values())
            )
            if each.name in directory.addons and own.get(each.name, each.revision) != each.revision
            else each
            for each in statuses
        ]

    def changes(self) -> Iterator[tuple[str, AddonStatus | None]]:
        """For the daemon. None for an addon that has gone."""
        engine, is_tried = self._engine, self._engine.has_tried_everything
        self._find_errors()
        if self._seen != (seen := (self._running.state, engine.proposer.review)):
            self._seen, names = seen, {*self._settled, *self._running.addons, *engine.directory.addons}
            self._dirty |= {
                n for n in names if not self.revision(n) or self.revision(n) != self._settled.get(n)
            }
            self._dirty -= {""}
        busy = set() if is_tried else {self._members.get(ref) for ref in engine.queue.running}
        for name in sorted(self._dirty):
            # Until its new manifests have been tried, its outcomes are those of the revision before.
            if is_tried or (name not in busy and self._is_applied(name)):
                self._dirty.remove(name)
                yield name, self._judge(name)

    def _is_applied(self, name: str) -> bool:
        engine, addon = self._engine, self._running.addons.get(name)
        if not addon or name in engine.proposer.undecided:
            return False
        wants = (engine.catalog.desired(engine.catalog.locate(each)) for each in addon.objects)
        return all(want and is_applied(engine.store.inventory.get(want.ref), want) for want in wants)

    def _judge(self, name: str) -> AddonStatus | None:
        engine, tally = self._engine, self._tallies[name]
        # The engine lets go of a kept object without a word.
        for ref in [ref for ref in tally.others if ref not in engine.outcomes]:
            tally.remove(ref)
            self._members.pop(ref, None)
        status = self._status(name)
        is_held = any(
            record and not record.released for record in map(engine.store.inventory.get, tally.others)
        )
        if status.revision or status.objects or status.health or is_held:
            self._settled[name] = status.revision if status.is_healthy and not tally.others else ""
            return status
        self._settled.pop(name, None)
        if not tally:
            del self._tallies[name]
        return None

    def _status(self, name: str) -> AddonStatus:
        errors, tally = self._errors.get(name, ()), self._tallies[name]
        status = addon_status(name, self.revision(name), tally, errors, unfinished=self._unfinished(name))
        return status._replace(version=self.version(name))

    def _unfinished(self, name: str) -> str:
        engine, addon = self._engine, self._running.addons.get(name)
        for _, release in self._running.releases_of(addon) if addon else ():
            if release.events and (release.attempt or not engine.settings.preview):
                return f"its chart's {release.events[0]} hooks have not passed"
        is_pending = any(file.pending for file in engine.directory.addons.get(name, {}).values())
        return "it has yet to be rendered" if is_pending and (not addon or addon.is_partial) else ""

    def _find_errors(self) -> None:
        """A leader reports on the cluster. So its own old files, or a key that it lacks, fail no addon."""
        engine, errors = self._engine, defaultdict(list)
        harmless = {
            case.local
            for case in (engine.proposer.cases if engine.settings.daemon else ())
            if case.files_are_behind or (case.is_current and case.stored.is_installed)
        }
        for problem in status.file_problems(engine):
            for name in _stopped_by(engine.directory, problem) - harmless if problem.error else ():
                errors[name].append(problem)
        self._dirty.update(n for n in {*errors, *self._errors} if errors.get(n) != self._errors.get(n))
        self._errors = dict(errors)


def _stopped_by(directory: Directory, problem: Problem) -> set[str]:
    """Broken settings also stop the renderings below them, which have no objects to tell of that."""
    names = {directory.addon_at(problem.file)}
    folder, _, name = problem.file.rpartition("/")
    if name == SETTINGS_FILE:
        for path, file in directory.doubts():
            if file.pending and file.doubt and file.doubt.kind is BlockKind.SETTINGS and within(path, folder):
                names.add(file.addon)
    return names - {""}
