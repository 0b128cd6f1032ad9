"""Keeps each addon's status up to date, and judges only the addons for which something has changed."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from addonmgr.core.addon.state import AddonState
from addonmgr.core.addon.status import (
    WRONG,
    AddonStatus,
    Tally,
    Wait,
    Wanted,
    addon_status,
    before_upgrade,
    with_commands,
    with_wanted,
)
from addonmgr.core.addon.version import version_of
from addonmgr.core.block import BlockKind
from addonmgr.core.model import CHART, SETTINGS_FILE, Problem, Ref, within
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import is_applied
from addonmgr.engine import status
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.engine import Engine
from addonmgr.engine.settings import Purpose


class AddonStatuses:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._running = engine.running
        self._tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self._members: dict[Ref, str] = {}
        self._errors: dict[str, list[Problem]] = {}
        self._settled: dict[str, object] = {}
        """For each judged addon, what was asked of it when it was simply synced, or else None."""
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

    def stored(self, name: str) -> AddonState:
        return self._running.state.addon(name)

    def version(self, name: str, revision: str) -> str:
        if (addon := self._running.addons.get(name)) and addon.revision == revision:
            return addon.version
        stored = self._in_cluster(name).stored(revision) or self.stored(name).stored(revision)
        return stored.version if stored else ""

    def _in_cluster(self, name: str) -> AddonState:
        """A preview goes on to what would be, in which a folder may have another name."""
        stored, found = self.stored(name), self._engine.found
        return found.as_it_was(name, stored) if found and self._engine.settings.preview else stored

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
        """For a command, from its final outcomes."""
        for outcome in outcomes:
            self.note(outcome)
        self._find_errors()
        engine = self._engine
        rendering = (file.addon for file in engine.directory.files.values() if file.pending)
        names = {*self._tallies, *self._errors, *rendering}
        if engine.settings.purpose is Purpose.STATUS and (engine.obstacle or not engine.ready):
            return [
                AddonStatus(e, "", State.UNKNOWN, 0)
                for e in sorted({*names, *engine.directory.addons} - {""})
            ]
        return list(
            map(self._as_asked if engine.settings.purpose is Purpose.DIFF else self._status, sorted(names))
        )

    def _as_asked(self, name: str) -> AddonStatus:
        """With the revision and the version of this directory."""
        directory, status = self._engine.directory, self._of_objects(name, self.revision(name))
        own = self._engine.proposer.revisions.get(name, status.revision)
        if name in directory.addons and own != status.revision:
            return status._replace(revision=own, version=version_of(name, directory.addons[name].values()))
        return status._replace(version=self.version(name, status.revision))

    def changes(self) -> Iterator[tuple[str, AddonStatus | None]]:
        """For the daemon. None for an addon that has gone."""
        engine, is_tried = self._engine, self._engine.has_tried_everything
        self._find_errors()
        if self._seen != (seen := (self._running.state, engine.proposer.review)):
            self._seen, names = seen, {*self._settled, *self._running.addons, *engine.directory.addons}
            self._dirty |= {
                n for n in names if not self.revision(n) or self._asked(n) != self._settled.get(n)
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
        if status.revision or status.wanted or status.objects or status.health or is_held:
            self._settled[name] = self._asked(name) if _is_simply_synced(status, tally) else None
            return status
        self._settled.pop(name, None)
        if not tally:
            del self._tallies[name]
        return None

    def _asked(self, name: str) -> tuple[object, ...]:
        """All that a status takes from the stored state."""
        addon = self.stored(name)
        return addon.wanted, addon.running, addon.rollback, addon.pause, addon.why_no_rollback

    def _of_objects(self, name: str, revision: str) -> AddonStatus:
        errors, tally = self._errors.get(name, ()), self._tallies[name]
        return addon_status(name, revision, tally, errors, unfinished=self._unfinished(name))

    def _status(self, name: str) -> AddonStatus:
        addon, tally = self._in_cluster(name), self._tallies[name]
        status = self._of_objects(name, addon.running)
        if wanted := self._wanted(name, addon):
            if addon.running and addon.is_installed and name not in self._errors:
                status = before_upgrade(status, tally, self._has_run)
            status = with_wanted(status, wanted, tally)
        # A pause may have run out with no daemon there to end it.
        addon = addon if self.stored(name).pause else replace(addon, pause=None)
        return with_commands(status._replace(version=self.version(name, addon.running)), addon)

    def _wanted(self, name: str, addon: AddonState) -> Wanted | None:
        """What is to run next."""
        target, others = self.revision(name), self._tallies[name].others.values()
        if any(
            each.ref.group_kind == CHART and each.block and each.block.kind is BlockKind.DEPENDENCY
            for each in others
        ):
            return Wanted("", version_of(name, self._engine.directory.addons.get(name, {}).values()))
        if target in ("", addon.running):
            return None
        wanted = Wanted(target, self.version(name, target))
        if self.stored(name).pause:
            return wanted._replace(reason=Wait.PAUSED)
        # To pause a folder makes a revision, which changes no object.
        if (
            any(each.state is State.PAUSED for each in others)
            and addon.running
            and not any(map(_is_unapplied, others))
        ):
            return None
        return wanted if target == addon.target else wanted._replace(reason=Wait.NOT_SYNCED)

    def _has_run(self, ref: Ref) -> bool:
        record = self._engine.store.inventory.get(ref)
        return bool(record and record.digest and not record.released)

    def _unfinished(self, name: str) -> str:
        engine, addon = self._engine, self._running.addons.get(name)
        for _, release in self._running.releases_of(addon) if addon else ():
            if release.events and (release.attempt or not engine.settings.preview):
                return f"its chart's {release.events[0]} hooks have not passed"
        is_pending = any(file.pending for file in engine.directory.addons.get(name, {}).values())
        if is_pending and (not addon or addon.is_partial):
            return "it has yet to be rendered"
        return "only a part of it is installed so far" if addon and addon.is_partial else ""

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


def _is_simply_synced(status: AddonStatus, tally: Tally) -> bool:
    """Healthy or not. Health comes with its own outcomes, so a change to another addon cannot alter it."""
    is_synced = all(each.state is State.SYNCED for each in tally.others.values())
    waits = status.wanted or status.rollback or status.pause
    return is_synced and status.state is State.SYNCED and status.in_force and not waits


def _is_unapplied(outcome: Outcome) -> bool:
    return outcome.is_put_off or outcome.state in WRONG


def _stopped_by(directory: Directory, problem: Problem) -> set[str]:
    """Broken settings also stop the renderings below them, which have no objects to tell of that."""
    names = {directory.addon_at(problem.file)}
    folder, _, name = problem.file.rpartition("/")
    if name == SETTINGS_FILE:
        for path, file in directory.doubts():
            if file.pending and file.doubt and file.doubt.kind is BlockKind.SETTINGS and within(path, folder):
                names.add(file.addon)
    return names - {""}
