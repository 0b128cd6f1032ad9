"""When a chart may be rendered: after its CRDs are served, and what it depends on is healthy."""

import math
from dataclasses import dataclass, field

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Manifest, within
from addonmgr.engine.addons.case import Case, out_of_scope
from addonmgr.engine.addons.charts import ChartJob
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.proposer import Proposer
from addonmgr.engine.addons.review import Review
from addonmgr.engine.cluster.discovery import Discovery
from addonmgr.engine.settings import Purpose, Settings


@dataclass
class RenderGate:
    """A chart reads the cluster only once for its inputs, so it waits until that is as the chart expects."""

    settings: Settings
    proposer: Proposer
    progress: Progress
    discovery: Discovery
    active: bool = False
    _asked: dict[str, float] = field(default_factory=dict)
    _unserved: dict[str, tuple[object, object, set[tuple[str, str]]]] = field(default_factory=dict)

    def __call__(self, job: ChartJob) -> Block | None:
        review, state, soon = self.proposer.review, self.progress.running.state, job.soon
        if not review or not (
            case := next((c for c in review.cases.values() if c.local == job.file.addon), None)
        ):
            return soon
        if not self.settings.covers(case.local):
            return out_of_scope(case.local)
        if case.files_are_behind:
            return case.files_are_behind._replace(kind=BlockKind.BEHIND)
        if not self.active and job.unmarked(state) and job.file.chart.looks_up:
            reason = (
                "its objects first need Helm's ownership marks: give the leader these files, or run `sync`"
            )
            return Block(BlockKind.DEPENDENCY, reason)
        if job.needs_crds:
            return self._after_crds(job, case)
        if self.settings.purpose is Purpose.DIFF or job.file.chart.origin.scope.paused:
            return None
        for folder in job.file.depends_on:
            if block := self._after_files(job, folder, review) or self._after_objects(job, folder):
                return block
        self._asked.pop(job.path, None)
        return None

    def unserved(self, job: ChartJob) -> set[tuple[str, str]]:
        """Not those whose own API server is down, nor those of a CRD that the set is about to apply."""
        served, catalog, result = self.discovery.served, self.progress.running.catalog, job.result
        last = self._unserved.get(job.path)
        if not last or last[0] is not served or last[1] is not result:
            found = {
                (each.api_version, each.kind)
                for each in (result.file.declared if result else ())
                if not (
                    served.exactly(each.group_kind, each.api_version) or each.group_kind[0] in served.failing
                )
                and (each.group_kind not in catalog.definitions or self._was_applied(each))
            }
            self._unserved[job.path] = last = served, result, found
        return last[2]

    def _was_applied(self, manifest: Manifest) -> bool:
        """In a version that its CRD has dropped since."""
        record = self.progress.store.inventory.get(self.progress.running.catalog.locate(manifest))
        is_applied = record and record.digest == manifest.digest
        return bool(is_applied and self.discovery.served.preferred(manifest.group_kind))

    def _after_objects(self, job: ChartJob, folder: str) -> Block | None:
        progress, running = self.progress, self.progress.running
        kind = BlockKind.FOUNDATIONS if within(f"{folder}/", job.file.addon) else BlockKind.DEPENDENCY
        if not self.active:
            # Only the leader sees the objects' health.
            reason = f"it depends on {folder}, which has yet to be healthy"
            return None if running.has_been_healthy(folder) else Block(kind, reason, job.path)
        if not (reason := progress.obstacle([folder])):
            return None
        # Changes that come to a daemon later do not put the chart off.
        since = self._asked.setdefault(job.path, progress.queue.now()) if self.settings.daemon else math.inf
        is_told = job.block and job.block.kind is kind
        return Block(kind, reason, job.path) if is_told or progress.queue.has_tried(since) else job.soon

    def _after_files(self, job: ChartJob, folder: str, review: Review) -> Block | None:
        """The folder's files are taken first. In the chart's own addon, they make a partial revision."""
        directory, addon = review.directory, job.file.addon
        if within(f"{folder}/", addon):
            wanted = review.running.wanted.get(addon)
            new = (each for _, each in directory.catalog.below(folder) if each.mode or each.error)
            if any(within(path, folder) for path in directory.waits) or not all(
                wanted and wanted.has(e) for e in new
            ):
                return Block(BlockKind.FOUNDATIONS, f"it depends on {folder}, which is not applied", job.path)
        elif block := review.held_up(folder, addon):
            return block._replace(kind=BlockKind.DEPENDENCY)
        elif any(case.is_taken for case in review.around(folder)):
            return job.soon
        return None

    def _after_crds(self, job: ChartJob, case: Case) -> Block | None:
        """Helm installs a chart's CRDs before it renders. A wait that is worth telling names its file."""
        is_refused = case.block and case.block.kind not in (BlockKind.PENDING, BlockKind.FOUNDATIONS)
        for each in job.source().manifests:
            if each.defines and each.mode and not self.discovery.served.preferred(each.defines[0]):
                ref = self.progress.running.catalog.locate(each)
                is_stuck = is_refused or each.error or each.policy.paused or self.progress.is_stuck(ref)
                self.discovery.refresh(5.0 if is_stuck else 0.1 if self.active else 0.5)
                return Block(
                    BlockKind.FOUNDATIONS, f"{ref} has to be applied first", job.path if is_stuck else ""
                )
        return None
