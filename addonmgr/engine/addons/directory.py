"""What this node's directory holds now, with its charts rendered."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from addonmgr.core.addon.profiles import Selection, is_new, select
from addonmgr.core.addon.state import SetState
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem, Ref, SourceFile, within
from addonmgr.core.object.catalog import Catalog
from addonmgr.engine.addons import takeover
from addonmgr.engine.addons.charts import ChartJob, Gate, clash
from addonmgr.engine.addons.reader import Changes, Reader, Reading
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.source.interface import Failed
from addonmgr.source.open_rules import OpenRules
from addonmgr.store.store import Store

if TYPE_CHECKING:
    from addonmgr.source.render.chart_file import ChartFile

WALK_LIFE = 5.0
"""How long a full walk of the directory vouches for a manifest's absence."""
_NO_VARS_FILE = (
    "withheld, as it substitutes variables and this set has used a vars file; "
    "pass this cluster's with --vars-file"
)


class Directory:
    def __init__(self, settings: Settings, scheduler: Scheduler, store: Store, reader: type[Reader]) -> None:
        self.reader = reader(settings, scheduler, self._read)
        self.reading = Reading([], "", "", (-math.inf, -math.inf))
        self.files: dict[str, SourceFile] = {}
        self.addons: dict[str, dict[str, SourceFile]] = {}
        """The same files, by addon."""
        self.catalog = Catalog(store.client.namespace)
        self.charts: dict[str, ChartJob] = {}
        self.waits: dict[str, Block] = {}
        """The files whose objects are not known yet, or may be about to be withheld."""
        self.changed_addons: set[str] = set()
        self.changed_refs: list[Ref] = []
        self.is_news = False
        self.selection: Selection | None = None
        """None until the cluster has told the set's profiles."""
        self._settings, self._scheduler, self._store = settings, scheduler, store
        self._may_change, self._has_profiles = settings.change_profile, False
        self._substituting: dict[str, SourceFile] = {}
        self._lacks_vars_file = False
        self._chart_files: dict[str, ChartFile] = {}
        self._shown: dict[str, object] = {}
        """The result of each chart that `files` has."""
        self._rules = OpenRules()
        self._doubted: dict[str, SourceFile] = {}
        self._walk_asked = -math.inf

    @property
    def is_read(self) -> bool:
        """Under the profiles that count, as far as those are known."""
        return self.reading.walked[1] > -math.inf and self.selection in (None, self.reading.selection)

    @property
    def refusal(self) -> str:
        return self.selection.refusal if self.selection else ""

    @property
    def is_declined(self) -> bool:
        return bool(self.refusal) and self._settings.purpose in (Purpose.SYNC, Purpose.DIFF)

    @property
    def is_empty(self) -> bool:
        return not (self.catalog.managed or any(file.unknown for file in self._doubted.values()))

    @property
    def is_unused(self) -> bool:
        """It is missing or empty, and that is no fault, as a pipeline brings the files."""
        is_delivered = self._store.state.state.is_delivered and self._settings.daemon
        return is_delivered and not (self.files or self.refusal)

    @property
    def hold(self) -> str:
        """Why nothing that it lacks is taken for removed."""
        may_be_empty = self._settings.allow_empty or not self._settings.has_files
        if self.reading.hold or may_be_empty or not self.is_empty:
            return self.reading.hold
        return (
            f"the directory {self._settings.addon_path} holds no addons; pass --allow-empty to prune anyway"
        )

    @property
    def is_busy(self) -> bool:
        """Some chart's objects are about to be known."""
        return any(block.kind is BlockKind.PENDING for block in self.waits.values())

    @property
    def is_rendering(self) -> bool:
        """At a first attempt, which has time limits of its own."""
        return any(job.work.running and not job.work.error for job in self.charts.values())

    @property
    def awaits_crds(self) -> bool:
        """Some chart's are about to be served."""
        return any(block.kind is BlockKind.FOUNDATIONS and not block.file for block in self.waits.values())

    @property
    def chart_dependencies(self) -> set[str]:
        return {folder for file in self._chart_files.values() for folder in file.depends_on}

    @property
    def due(self) -> float:
        return min((job.work.due for job in self.charts.values()), default=math.inf)

    def problems(self) -> Iterator[Problem]:
        if not self.is_read or self.is_unused or (self.reading.named_profiles and not self._knows_profiles):
            return
        yield from self.reading.problems
        withheld = {file.addon for file in self._substituting.values()} if self._lacks_vars_file else ()
        yield from (Problem(addon, 0, _NO_VARS_FILE) for addon in sorted(withheld))
        yield from (problem for path in self._chart_files for problem in self.files[path].problems)
        yield from self._rules.problems()
        for path, job in self.charts.items():
            if job.has_helm_record:
                yield Problem(
                    path, 0, takeover.notice(job.file.chart.release, job.file.namespace), error=False
                )

    @property
    def _knows_profiles(self) -> bool:
        return bool(self.selection) or self._settings.profiles is not None

    def select_profiles(self, state: SetState) -> None:
        """A daemon that is refused goes on without its files, and so does `status`. Other commands end."""
        settings, reading = self._settings, self.reading
        # The consent is for one change, or two commands could undo each other without end.
        self._may_change &= state.profiles != settings.profiles
        self._has_profiles |= bool(reading.named_profiles)
        records = self._store.inventory.records().values() if self._has_profiles and is_new(state) else ()
        is_lost = any(not each.admission for each in records)
        self.selection = select(state, settings.profiles, may_change=self._may_change, is_lost=is_lost)
        if self.selection != self.reader.selection and not self.is_declined:
            self.reader.selection = self.selection
            self.reader.walk()

    def addon_at(self, path: str) -> str:
        """The addon that a file or a folder is in, or ""."""
        if path in self.files and self.files[path].addon:
            return self.files[path].addon
        while path and path not in self.addons:
            path = path.rpartition("/")[0]
        return path

    def doubts(self) -> Iterator[tuple[str, SourceFile]]:
        return iter(sorted(self._doubted.items()))

    def doubt(self, path: str) -> Block | None:
        """Why the objects that this file last held stay, as a phrase that follows its name."""
        if path in self.files:
            return self.files[path].doubt
        for source, file in self._doubted.items():
            if file.doubt and file.covers and not file.manifests and within(path, file.covers):
                return file.doubt._replace(
                    message=f"lay in {file.covers}, where {source} {file.doubt.message}"
                )
        return None

    def has_read(self, since: float, now: float) -> bool:
        """Whether a fresh walk began after this time. If not, one is asked for: events can be lost."""
        began, ended = self.reading.walked
        if began >= since and now <= ended + WALK_LIFE:
            return not self.reading.busy
        if self._walk_asked <= began or self._walk_asked < since:
            self._walk_asked = now
            self.reader.walk()
        return False

    def follow(self, state: SetState) -> None:
        """Takes in what the cluster says about the files, and the charts that have been rendered."""
        if (lacks := state.uses_vars_file and not self._settings.vars_file) != self._lacks_vars_file:
            self._lacks_vars_file = lacks
            self._take({path: self._checked(file) for path, file in self._substituting.items()})
        elif any(job.result is not self._shown.get(path) for path, job in self.charts.items()):
            self._take({})

    def render(self, state: SetState, gate: Gate, *, marks: bool) -> None:
        for job in self.charts.values():
            job.advance(state, gate, marks=marks)
        self._find_waits()

    def moved(self, refs: list[Ref]) -> None:
        """The server has said where objects of some kind live."""
        self.changed_refs += refs
        self.changed_addons.update(self.addons if refs else ())

    def close(self) -> None:
        self.reader.close()
        for job in self.charts.values():
            job.is_wanted = False

    def _read(self, changes: Changes, reading: Reading) -> None:
        old, self.reading, self.is_news = self.reading, reading, True
        names = {*old.inputs, *reading.inputs}
        self.changed_addons |= {n for n in names if old.inputs.get(n) is not reading.inputs.get(n)}
        self.changed_addons |= old.unsettled ^ reading.unsettled
        if (old.release, old.problems, old.hold) != (reading.release, reading.problems, reading.hold):
            self.changed_addons.update(self.addons)
        for path, file in changes.items():
            self._substituting.pop(path, None)
            self._substituting |= {path: file} if file and file.substitutes else {}
        self._take({path: file and self._checked(file) for path, file in changes.items()})

    def _checked(self, file: SourceFile) -> SourceFile:
        """Without the vars file, not even the objects' names are known, since those may hold variables."""
        if not (file.substitutes and self._lacks_vars_file):
            return file
        doubt = Block(BlockKind.SETTINGS, "needs the vars file", file.addon)
        return SourceFile(doubt=doubt, unknown=True, addon=file.addon, covers=file.covers)

    def _take(self, changes: Changes) -> None:
        charts = {path: cast("ChartFile", file) for path, file in changes.items() if file and file.inputs}
        passed = {path: file for path, file in changes.items() if path not in charts}
        if charts or self._chart_files.keys() & passed:
            self._chart_files = {p: f for p, f in self._chart_files.items() if p not in passed} | charts
            passed |= self._assign()
        for path, job in self.charts.items():
            if job.result and job.result is not self._shown.get(path):
                self._shown[path], passed[path] = job.result, job.source()
        passed = self._rules.take(passed, {path: job.matches for path, job in self.charts.items()})
        for path, file in passed.items():
            self._put(path, file)
        self.changed_refs += self.catalog.update(
            {path: f.manifests if f else () for path, f in passed.items()}
        )
        self._find_waits()

    def _put(self, path: str, file: SourceFile | None) -> None:
        self._doubted.pop(path, None)
        if old := self.files.pop(path, None):
            self.changed_addons.add(old.addon)
            del self.addons[old.addon][path]
            if not self.addons[old.addon]:
                del self.addons[old.addon]
        if file:
            self.files[path] = self.addons.setdefault(file.addon, {})[path] = file
            self._doubted |= {path: file} if file.doubt or file.may_be_cut else {}
            self.changed_addons.add(file.addon)

    def _assign(self) -> dict[str, SourceFile]:
        """Gives each chart its job. Returns what stands for a chart until that has a result."""
        old, self.charts = self.charts, {}
        meanwhile: dict[str, SourceFile] = {}
        for path, file in self._chart_files.items():
            if fault := clash(file, self._chart_files):
                meanwhile[path] = file.failed(Failed(fault)).file
            elif path in old and old[path].file is file:
                self.charts[path] = old.pop(path)
            else:
                self.charts[path] = ChartJob(
                    file, self._settings, self._store, self._scheduler, old.get(path)
                )
                # Otherwise its last objects stay known, so that they do not look removed for a moment.
                if path not in old or old[path].file.addon != file.addon:
                    meanwhile[path] = file
        for path, job in old.items():
            job.is_wanted = False
            self._shown.pop(path, None)
        return meanwhile

    def _find_waits(self) -> None:
        waits = {path: job.block for path, job in self.charts.items() if job.block}
        for path in self._rules.waiting(
            lambda chart: chart in waits and waits[chart].kind is BlockKind.PENDING
        ):
            waits.setdefault(path, Block(BlockKind.PENDING, f"a patch for a chart may withhold {path}"))
        changed = (path for path in {*waits, *self.waits} if waits.get(path) != self.waits.get(path))
        self.changed_addons.update(self.files[path].addon for path in changed if path in self.files)
        self.waits = waits
