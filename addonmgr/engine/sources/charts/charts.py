"""Stands between the directory and the catalog: a chart comes in as its inputs, and goes on as objects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from addonmgr.core.model import Problem, Ref, SourceFile
from addonmgr.core.object.catalog import Gate, Stops
from addonmgr.core.rollout import Rollout
from addonmgr.core.text import some
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.reader import Changes
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.engine.sources.charts.outcomes import ChartOutcomes
from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.engine.sources.charts.stored import StoredReleases
from addonmgr.source.interface import Failed
from addonmgr.source.open_rules import OpenRules

if TYPE_CHECKING:
    # These are slow to import, and many directories have no chart.
    from addonmgr.engine.sources.charts.installer import Installer
    from addonmgr.source.render.chart_file import ChartFile

_SAY_AFTER = 2.0


class Charts:
    def __init__(self, settings: Settings, rollout: Rollout, watches: Watches, progress: Progress) -> None:
        self._settings = settings
        self._rollout = rollout
        self._watches = watches
        self._progress = progress
        self._outcomes = ChartOutcomes(progress.outcomes, rollout.catalog)
        self._stored = StoredReleases(settings, watches, self._stored_changed)
        self._rules = OpenRules()
        self._files: dict[str, ChartFile] = {}
        self._installers: dict[str, Installer] = {}
        self._is_tidy = False

    def __contains__(self, ref: object) -> bool:
        return ref in self._outcomes

    @property
    def busy(self) -> bool:
        """Some chart's objects are about to be known, or to be let through. All pruning waits for that."""
        return any(each.is_busy for each in self._installers.values())

    def slow(self, now: float) -> str:
        """What has been busy for too long to leave unsaid."""
        for path, each in self._installers.items():
            if each.is_busy and each.worker.running and now > each.worker.started + _SAY_AFTER:
                return f"{path} is being rendered"
        return ""

    @property
    def working(self) -> bool:
        """With the hooks, which can take minutes."""
        return self._stored.working or any(each.worker.has_work for each in self._installers.values())

    @property
    def due(self) -> float:
        """Not the cleanup's: a follower or a held directory does not run that, and the loop would spin."""
        return min((each.worker.due for each in self._installers.values()), default=math.inf)

    def problems(self) -> Iterator[Problem]:
        files = self._rollout.catalog.files
        yield from (problem for path in self._files for problem in files[path].problems)
        yield from self._rules.problems()
        for path, each in self._installers.items():
            if each.renderer.has_helm_record:
                yield Problem(path, 0, _takeover_notice(each.file), error=False)
            if self._settings.purpose is Purpose.DIFF and (hooks := each.hooks_to_run()):
                yield Problem(path, 0, f"these hooks would run too: {some(hooks, 10)}", error=False)

    def take(self, changes: Changes) -> Changes:
        """What the catalog is to get for these changes, and of the charts that have just been rendered."""
        charts = {path: cast("ChartFile", file) for path, file in changes.items() if file and file.inputs}
        passed = {path: file for path, file in changes.items() if path not in charts}
        if charts or self._files.keys() & passed:
            self._files = {path: file for path, file in self._files.items() if path not in passed} | charts
            passed |= self._assign()
        passed |= {path: file for path, each in self._installers.items() if (file := each.take_result())}
        return self._rules.take(passed, {path: each.matches for path, each in self._installers.items()})

    def _assign(self) -> dict[str, SourceFile]:
        """Gives each chart its installer. Returns what the catalog is to have until that has a result."""
        from addonmgr.engine.sources.charts.installer import Installer

        old, self._installers, self._is_tidy = self._installers, {}, False
        meanwhile: dict[str, SourceFile] = {}
        for path, file in self._files.items():
            if clash := _clash(file, self._files):
                meanwhile[path] = file.failed(Failed(clash))
            elif path in old and old[path].file is file:
                self._installers[path] = old.pop(path)
            else:
                new = Installer(self._settings, self._rollout, self._watches, self._progress, file)
                self._installers[path], new.on_action = new, self._outcomes.acted
                if path in old:
                    new.succeed(old[path])
                # Otherwise the catalog keeps the last rendering, and so repairs go on.
                if path not in old or file.chart.origin.scope.paused:
                    meanwhile[path] = file
        for each in old.values():
            each.renderer.is_wanted = False
        return meanwhile

    def begin(self) -> None:
        """For a new leader, or a command."""
        self.retry(0.0, at_once=True)
        for each in self._installers.values():
            each.begin()
        if self._progress.has_had_charts():
            self._stored.follow()

    def retry(self, now: float, *, at_once: bool) -> None:
        for each in self._installers.values():
            each.retry(now, at_once=at_once)

    def resync(self, now: float, *, at_once: bool) -> None:
        self.retry(now, at_once=at_once)
        for each in self._installers.values():
            each.worker.must_load |= at_once or each.renderer.has_helm_record
        if at_once:
            self._stored.relist()

    def close(self) -> None:
        for each in self._installers.values():
            each.renderer.is_wanted = False
        self._stored.close()

    def step(self, now: float, *, active: bool) -> list[Ref]:
        """Returns the objects whose gate has changed."""
        installers, catalog, waiting = self._installers, self._rollout.catalog, self._waiting()
        for path, each in installers.items():
            self._stored.follow()
            each.advance(now, active=active, awaits_others=path in waiting)
            # A command must not give up on a program or a hook that is slow.
            self._progress.outcomes.progress += each.worker.running and not each.worker.error
        self._outcomes.set(
            {path: told for path, each in installers.items() if active and (told := each.step.outcome)}
        )
        old = catalog.gates
        new = {path: Gate(Stops.ALL) for path in self._waiting() if self._progress.has_new_manifests(path)}
        new |= {path: gate for path, each in installers.items() if (gate := each.step.gate)}
        catalog.gates = new
        return [
            ref for path in {*old, *new} if old.get(path) != new.get(path) for ref in catalog.refs_of(path)
        ]

    def _waiting(self) -> set[str]:
        return self._rules.waiting(lambda path: self._installers[path].is_busy)

    def _stored_changed(self, name: str) -> None:
        self._is_tidy = False
        for each in self._installers.values():
            if each.store.name == name and self._settings.daemon:
                each.worker.must_load |= each.store.version != self._stored.versions.get(name, "")

    def records_changed(self) -> None:
        self._is_tidy = False

    def clean_up(self, now: float) -> None:
        """Only while the directory is known for sure."""
        if not self._is_tidy and self._progress.queue.idle:
            self._is_tidy = True
            unused = self._stored.versions.keys() - {each.store.name for each in self._installers.values()}
            if unused and not self._rollout.catalog.unrendered:
                self._stored.mark_unused(unused, self._progress.unaccounted())
        self._stored.clean_up(now)


def _takeover_notice(file: ChartFile) -> str:
    return (
        f"Helm's own record of release {file.chart.release} is still there, and `helm uninstall` would now "
        "be harmful: it would delete this addon's objects and run its delete hooks; remove only the record "
        f"with `kubectl -n {file.namespace} delete secret -l owner=helm,name={file.chart.release}`"
    )


def _clash(file: ChartFile, charts: dict[str, ChartFile]) -> str:
    """Two folders with the same inputs are a rename that is under way."""
    release = file.namespace, file.chart.release
    for path, other in sorted(charts.items()):
        if (other.namespace, other.chart.release) == release and other.inputs != file.inputs:
            return (
                f"{path} also has a release {file.chart.release} in namespace {file.namespace}; "
                "remove one, or give it another helm.releaseName"
            )
    return ""
