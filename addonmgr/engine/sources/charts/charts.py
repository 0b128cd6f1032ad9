"""Stands between the directory and the catalog: a chart comes in as its inputs, and goes on as objects."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from addonmgr.core.catalog import Gate, Stops
from addonmgr.core.model import SETTINGS_FILE, Problem, Ref, SourceFile
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.record import is_applied
from addonmgr.core.rollout import Rollout
from addonmgr.core.text import some
from addonmgr.engine.cluster.cache import Cache
from addonmgr.engine.cluster.watches import Watches
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes, Result
from addonmgr.engine.reader import Changes
from addonmgr.engine.runtime.queue import Queue
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.engine.sources.charts import store
from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.engine.sources.charts.stored import StoredReleases
from addonmgr.source.interface import Failed
from addonmgr.source.patches import unmatched_problem

if TYPE_CHECKING:
    # These are slow to import, and many directories have no chart.
    from addonmgr.engine.sources.charts.installer import Installer
    from addonmgr.source.render.chart import ChartFile

_SAY_AFTER = 2.0


class Charts:
    def __init__(
        self,
        settings: Settings,
        rollout: Rollout,
        cache: Cache,
        inventory: Inventory,
        queue: Queue[Ref, Result],
        outcomes: Outcomes,
        watches: Watches,
    ) -> None:
        self._settings = settings
        self._rollout = rollout
        self._catalog = rollout.catalog
        self._cache = cache
        self._inventory = inventory
        self._queue = queue
        self._outcomes = outcomes
        self._stored = StoredReleases(settings, watches, self._stored_changed)
        self._files: dict[str, ChartFile] = {}
        self._installers: dict[str, Installer] = {}
        self._given: dict[str, SourceFile] = {}
        """What the catalog has for each chart."""
        self._told: dict[str, Outcome] = {}
        """For each chart, that of a hook or of the chart as a whole."""
        self._is_tidy = False

    def __contains__(self, ref: Ref) -> bool:
        return any(outcome.ref == ref for outcome in self._told.values())

    @property
    def busy(self) -> bool:
        """Some chart's objects are about to be known, or to be let through. All pruning waits for that."""
        return any(each.step.is_brief for each in self._installers.values())

    def slow(self, now: float) -> str:
        """What has been busy for too long to leave unsaid."""
        busy = ((path, each.worker) for path, each in self._installers.items() if each.step.is_brief)
        slow = (path for path, worker in busy if worker.running and now > worker.started + _SAY_AFTER)
        return next((f"{path} is being rendered" for path in slow), "")

    @property
    def working(self) -> bool:
        """With the hooks, which can take minutes."""
        stored, workers = self._stored, (each.worker for each in self._installers.values())
        is_tidying = stored.is_listing or (stored.cleanup.pending and not stored.cleanup.error)
        return is_tidying or any(
            (each.running or each.must_load) and not (each.error and each.error.permanent) for each in workers
        )

    @property
    def due(self) -> float:
        """Not the cleanup's: a follower or a held directory does not run that, and the loop would spin."""
        return min((each.worker.due for each in self._installers.values()), default=math.inf)

    def problems(self) -> Iterator[Problem]:
        for file in self._given.values():
            yield from file.problems
        installers = self._installers.values()
        for rule in sorted({rule for each in installers for rule in each.renderer.missed}, key=repr):
            if all(rule in each.renderer.missed for each in installers if rule in each.file.shared):
                yield unmatched_problem(rule)
        for path, each in self._installers.items():
            if each.renderer.has_helm_record:
                yield Problem(path, 0, _takeover_notice(each.file), error=False)
            if self._settings.purpose is Purpose.DIFF and (hooks := each.hooks_to_run()):
                yield Problem(path, 0, f"these hooks would run too: {some(hooks, 10)}", error=False)

    def take(self, changes: Changes) -> Changes:
        """While new inputs are rendered, the catalog keeps the last rendering, and so repairs go on."""
        charts = {path: cast("ChartFile", file) for path, file in changes.items() if file and file.inputs}
        if not (charts or self._files):
            return changes
        for path in changes.keys() - charts.keys():
            self._given.pop(path, None)
            self._files.pop(path, None)
        self._files |= charts
        passed = {path: file for path, file in changes.items() if path not in charts}
        return passed | self._give(self._assign())

    def _assign(self) -> dict[str, SourceFile]:
        """Gives each chart its installer. Returns what the catalog is to have until that has a result."""
        by_name: defaultdict[str, dict[str, ChartFile]] = defaultdict(dict)
        for path, file in self._files.items():
            by_name[store.name_of(self._settings.me.set_name, file.namespace, file.chart.release)][path] = (
                file
            )
        old, self._installers, meanwhile = self._installers, {}, {}
        for name, files in by_name.items():
            for path, file in files.items():
                if rivals := sorted(at for at, other in files.items() if other.inputs != file.inputs):
                    meanwhile[path] = file.failed(Failed(_clash(file, rivals[0])))
                elif path in old and old[path].file is file:
                    self._installers[path] = old.pop(path)
                else:
                    self._installers[path] = self._installer(path, file, name)
                    self._installers[path].inputs_before = old[path].file.inputs if path in old else ""
                    if path not in self._given or path not in old or file.chart.origin.scope.paused:
                        meanwhile[path] = file
        for each in old.values():
            each.renderer.is_wanted = False
        self._is_tidy = False
        return meanwhile

    def _installer(self, path: str, file: ChartFile, name: str) -> Installer:
        from addonmgr.engine.sources.charts.installer import Installer

        parts = self._catalog, self._inventory, self._queue, self._outcomes
        progress = Progress(*parts, path, daemon=self._settings.daemon)
        installer = Installer(self._settings, self._rollout, self._cache, progress, file, name)
        installer.on_action = self._report_action
        return installer

    def _give(self, files: dict[str, SourceFile]) -> Changes:
        news = {path: file for path, file in files.items() if self._given.get(path) is not file}
        self._given |= news
        return dict(news)

    def take_results(self) -> Changes:
        return self._give({path: file for path, each in self._installers.items() if (file := each.result)})

    def begin(self) -> None:
        """For a new leader, or a command."""
        self.retry(0.0, at_once=True)
        for each in self._installers.values():
            each.worker.must_load, each.step = True, each.step._replace(gate=Gate(Stops.ALL))
        if any(record.file.endswith(SETTINGS_FILE) for _, record in self._inventory.records()):
            self._stored.follow()

    def retry(self, now: float, *, at_once: bool) -> None:
        for each in self._installers.values():
            each.retry(now, at_once=at_once)

    def resync(self, now: float, *, at_once: bool) -> None:
        self.retry(now, at_once=at_once)
        for each in self._installers.values():
            each.worker.must_load |= at_once or each.renderer.has_helm_record
        if self._stored.watch and at_once:
            self._stored.watch.relist()

    def close(self) -> None:
        for each in self._installers.values():
            each.renderer.is_wanted = False
        if self._stored.watch:
            self._stored.watch.stop()

    def step(self, now: float, *, active: bool) -> list[Ref]:
        """Returns the objects whose gate has changed."""
        if self._installers:
            self._stored.follow()
        for path, each in self._installers.items():
            # A result that the catalog has yet to get cannot be judged.
            if each.result is None or each.result is self._given.get(path):
                each.advance(now, active=active)
            # A command must not give up on a program or a hook that is slow.
            self._outcomes.progress += each.worker.running and not each.worker.error
        for path in self._told.keys() | self._installers.keys():
            installer = self._installers.get(path) if active else None
            self._tell(path, installer.step.outcome if installer else None)
        old = self._catalog.gates
        new = {path: gate for path, each in self._installers.items() if (gate := each.step.gate)}
        self._catalog.gates = new
        return [
            ref
            for path in {*old, *new}
            if old.get(path) != new.get(path)
            for ref in self._catalog.refs_of(path)
        ]

    def _tell(self, path: str, outcome: Outcome | None) -> None:
        old = self._told.pop(path, None)
        has_ended = old and old.ref != (outcome and outcome.ref)
        if old and has_ended and old.ref in self._outcomes and old.ref not in self._catalog:
            self._outcomes.enter(old._replace(state=State.SYNCED, message=""))
            self._outcomes.drop(old.ref)
        if outcome:
            self._told[path] = outcome
            if outcome != old or outcome.ref not in self._outcomes:
                self._outcomes.enter(outcome)

    def _report_action(self, outcome: Outcome) -> None:
        self._outcomes.enter(outcome)
        self._outcomes.drop(outcome.ref)

    def _stored_changed(self, name: str) -> None:
        self._is_tidy = False
        for each in self._installers.values():
            if each.renderer.store.name == name and self._settings.daemon:
                each.worker.must_load |= each.renderer.store.version != self._stored.versions.get(name, "")

    def records_changed(self) -> None:
        self._is_tidy = False

    def clean_up(self, now: float) -> None:
        """Only while the directory is known for sure."""
        if not self._is_tidy and self._queue.idle:
            self._is_tidy = True
            unused = self._stored.versions.keys() - {
                each.renderer.store.name for each in self._installers.values()
            }
            if unused and not self._catalog.unrendered:
                self._stored.clean_up(unused, set(self._unaccounted()))
        self._stored.cleanup.step(now)

    def _unaccounted(self) -> Iterator[Ref]:
        """The objects that the set holds, and did not apply from this directory as it is now."""
        for ref, record in self._inventory.records():
            want = self._catalog.desired(ref)
            if not record.released and not (want and is_applied(record, want)):
                yield ref


def _takeover_notice(file: ChartFile) -> str:
    return (
        f"Helm's own record of release {file.chart.release} is still there, and `helm uninstall` would now "
        "be harmful: it would delete this addon's objects and run its delete hooks; remove only the record "
        f"with `kubectl -n {file.namespace} delete secret -l owner=helm,name={file.chart.release}`"
    )


def _clash(file: ChartFile, rival: str) -> str:
    return (
        f"{rival} also has a release {file.chart.release} in namespace {file.namespace}; "
        "remove one, or give it another helm.releaseName"
    )
