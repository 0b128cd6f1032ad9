"""Takes what the reader finds into the catalog, through the stages that need the cluster's word."""

from collections.abc import Callable, Iterator

from addonmgr.core.cut import CutFiles
from addonmgr.core.model import Problem, Ref
from addonmgr.core.rollout import Rollout
from addonmgr.core.vars_file import VarsGuard
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.prune.hold import DirectoryHold
from addonmgr.engine.reader import Changes, Reader, Reading
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.engine.sources.charts.charts import Charts


class Intake:
    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        rollout: Rollout,
        inventory: Inventory,
        charts: Charts,
        reader: type[Reader],
        changed: Callable[[list[Ref] | None, list[Ref]], None],
    ) -> None:
        """`changed` gets the objects that are asked for differently, or None if no file has changed.

        It also gets those on which something has just come to depend.
        """
        self.reading: Reading | None = None
        self.reader = reader(settings, scheduler, self._read)
        self.hold = DirectoryHold(settings, self.reader)
        self.cut_files = CutFiles(rollout.catalog)
        self._now = scheduler.now
        self._rollout = rollout
        self._inventory = inventory
        self._charts = charts
        self._changed = changed
        self._vars = VarsGuard()
        inventory.key.has_vars_file = bool(settings.vars_file)

    def problems(self) -> Iterator[Problem]:
        yield from self.reading.problems if self.reading else ()
        for stage in (self._vars, self._charts, self.cut_files):
            yield from stage.problems()

    def catch_up(self) -> None:
        """With the inventory, and with the charts that have been rendered."""
        key = self._inventory.key
        withheld = self._vars.review(is_needed=key.needs_vars_file and not key.has_vars_file)
        if changes := self._charts.take(withheld):
            self.cut_files.take(changes)
            self._take(changes)

    def review_cut_files(self) -> None:
        if changes := self.cut_files.review(self._inventory.records):
            self._take(changes)

    def _read(self, changes: Changes, reading: Reading) -> None:
        self.reading = reading
        changes = self._charts.take(self._vars.take(changes))
        self.cut_files.take(changes)
        self._take(changes)

    def _take(self, changes: Changes) -> None:
        catalog, reading = self._rollout.catalog, self.reading
        assert reading
        had = set(catalog.dependencies)
        addons = {file.addon for path in changes for file in (catalog.files.get(path), changes[path]) if file}
        changed = catalog.update(changes)
        is_empty = not (catalog.addons or catalog.unrendered or any(self._vars.problems()))
        self.hold.read(reading, self._now(), is_empty=is_empty)
        self._rollout.see_directory(addons, reading.release, self.hold.reason)
        awaited = [ref for folder in set(catalog.dependencies) - had for ref in catalog.refs_in(folder)]
        self._changed(changed if changes else None, awaited)
