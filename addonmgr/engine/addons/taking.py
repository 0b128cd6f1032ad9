"""Enters the result of a review in the set's state."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from addonmgr.core.addon import releases, retention, rollback, take
from addonmgr.core.addon.behind import ThisNode, files_go_back
from addonmgr.core.addon.state import Copy, Position, SetState, is_lower, manifest_mark
from addonmgr.core.addon.value import Addon, declared_digest
from addonmgr.core.model import Ref, Rendering, short_hash, within
from addonmgr.core.object.order import is_foundation
from addonmgr.engine.addons.case import Case
from addonmgr.engine.addons.directory import Directory
from addonmgr.store.store import Store


def digest_of(inputs: Collection[tuple[str, str]]) -> str:
    return short_hash(repr(sorted(inputs))) if inputs else ""


def marks_of(case: Case) -> set[str]:
    """What tells that these files go back, whatever their names and bytes."""
    addon, wanted = case.built.addon, case.wanted
    marks = {addon.revision, addon.outline} if addon else set()
    marks |= {manifest_mark(ref, manifest.digest) for ref, manifest in case.changed.items()}
    return marks - ({wanted.revision, wanted.outline} if wanted else set())


@dataclass
class Taking:
    me: ThisNode
    directory: Directory
    store: Store
    token: Callable[[str], str]
    """Random, and the same for the same words until the change has been stored."""

    def enter(self, state: SetState, case: Case) -> SetState:
        name, addon = case.name, case.built.addon
        if not (addon or case.built.blocks or case.lacking or name in state.addons):
            return state
        if case.is_taken:
            state, name = self._take(self._named(state, case), case), case.local
        elif case.is_current and addon and self._has_later_files(case):
            state, name = self._named(state, case), case.local
            stored = take.with_inputs(state.addon(name), case.inputs)
            state = state if stored.rollback else self._with_releases(state, addon)
            state = state.with_addon(name, take.with_revision(stored, addon, self._id_for(state, addon)))
        elif not case.is_current:
            state = state.with_addon(name, take.seen(state.addon(name), case.inputs))
        if dropped := case.dropped:
            records = {ref: record for ref in dropped if (record := self.store.inventory.get(ref))}
            marks = [manifest_mark(ref, record.digest) for ref, record in records.items() if record.digest]
            state = state.with_addon(name, take.replacing(state.addon(name), marks))
            state = retention.with_dropped(state, name, dropped)
        return self._with_copy(state, name, case)

    def _named(self, state: SetState, case: Case) -> SetState:
        return state if case.local == case.name else take.renamed(state, case.name, case.local)

    def _has_later_files(self, case: Case) -> bool:
        """They give the wanted revision, as after a new comment or a rename."""
        addon, stored, wanted = case.built.addon, case.stored, case.stored.stored(case.stored.wanted)
        assert addon and wanted
        if case.inputs == stored.inputs and addon.layout == wanted.layout:
            return False
        had_the_same = stored.copies.get(self.me.node, Copy()).files == digest_of(stored.inputs.items())
        return self.me.authoritative or had_the_same or not files_go_back(stored, case.inputs)

    def _id_for(self, state: SetState, addon: Addon) -> str:
        stored = state.addon(addon.name).stored(addon.revision)
        is_stored = stored and stored.layout == addon.layout
        id_ = (
            stored.id
            if stored and is_stored
            else f"{addon.revision}-{self.token(addon.revision + addon.layout)}"
        )
        self.store.revisions.offer(id_, addon)
        return id_

    def _take(self, state: SetState, case: Case) -> SetState:
        name, addon, wanted, catalog = case.local, case.built.addon, case.wanted, self.directory.catalog
        before = {catalog.locate(each): each.digest for each in wanted.objects} if wanted else {}
        after = {catalog.locate(each) for each in addon.objects} if addon else set()
        records = {ref: self.store.inventory.get(ref) for ref in case.changed if ref not in before}
        applied = before | {ref: record.digest for ref, record in records.items() if record and record.digest}
        replaced = [
            manifest_mark(ref, digest)
            for ref, digest in applied.items()
            if not any(claim.digest == declared_digest(digest) for claim in catalog.claims(ref))
        ]
        replaced += (wanted.outline, wanted.revision) if wanted else filter(None, [case.stored.wanted])
        # The settings above an addon, and the vars file, do not go with it.
        shared = {path: each for path, each in case.stored.inputs.items() if not within(f"{path}/", name)}
        stored = take.with_inputs(state.addon(name), case.inputs or shared)
        if addon:
            stored = take.with_revision(stored, addon, self._id_for(state, addon))
        # Whoever only supplies the files of what was applied under format 1 has not brought it.
        is_supplied = addon and stored.by and not (case.stored.wanted or replaced) and all(records.values())
        stored = take.taken(
            take.replacing(stored, replaced),
            addon.revision if addon else "",
            stored.by if is_supplied else self.me.node,
            before=before.keys(),
            after=after,
            leaving=case.lacking.keys(),
            keeps_rollback=rollback.goes_on(stored, wanted, addon),
        )
        stored = replace(stored, commit=self.directory.reading.commit)
        if is_supplied and not case.stored.has_run:
            # Nothing changes, so the nodes that held it before the migration still do.
            serial = stored.serial if case.lacking else case.stored.serial
            stored = replace(stored, serial=serial, added=case.stored.added)
        state = replace(state.with_addon(name, stored), dropped=state.dropped - after)
        if not addon:
            return state
        state = take.without_marks(state, {addon.outline, *marks_of(case)})
        return state if stored.rollback else self._begin(self._with_releases(state, addon), case, addon)

    def _begin(self, state: SetState, case: Case, addon: Addon) -> SetState:
        """A change with nothing to wait for starts in the same write."""
        stored, charts = state.addon(addon.name), [state.releases[chart.release] for chart in addon.charts]
        records = (
            (each, self.store.inventory.get(self.directory.catalog.locate(each))) for each in addon.objects
        )
        changes = sum(not record or record.digest != each.digest for each, record in records)
        others = len(case.lacking) + any(each.events for each in charts)
        # A first install has nothing to break.
        is_upgrade = stored.running and (case.stored.is_installed or case.stored.rollback)
        stored = replace(stored, awaits_dry_run=bool(is_upgrade and changes and changes + others > 1))
        waits = any(each.awaits_pre_hooks for each in charts) or any(
            (each.policy.depends_on and not stored.is_return) or each.policy.paused
            for each in case.changed.values()
        )
        is_ready = not (waits or stored.awaits_dry_run or stored.pause)
        state = state.with_addon(addon.name, stored)
        return take.with_started(state, addon) if is_ready else state

    def _with_releases(self, state: SetState, addon: Addon) -> SetState:
        for chart in addon.charts:
            old, job = state.releases.get(chart.release), self.directory.charts.get(chart.file)
            if old and old.key and job and job.result and old.key == job.result.former_key:
                old = old._replace(
                    key=chart.key, applied=chart.key if old.applied == old.key else old.applied
                )
            found, exists = job.found if job else releases.NOTHING, self._has_existed(addon, chart)
            run = self.token(f"{chart.key} {chart.number}")
            release = releases.with_rendering(old, addon, chart, run, exists=exists, found=found)
            taken_over = bool(job and job.has_helm_record)
            state = state.with_release(chart.release, release._replace(taken_over=taken_over))
        return state

    def starts_hooks(self, state: SetState, addon: Addon) -> bool:
        old, new = state.releases, self._with_releases(state, addon).releases
        changed = (e.release for e in addon.charts if e.release not in old or old[e.release].key != e.key)
        return any(new[release].events for release in changed)

    def _has_existed(self, addon: Addon, chart: Rendering) -> bool:
        """Whether the set holds a chart's objects already. What an uninstall has left does not count."""
        own = (self.directory.catalog.locate(each) for each in addon.objects if each.file == chart.file)
        objects: list[Ref] = [ref for ref in own if not is_foundation(ref.group_kind)]
        # A ClusterRole keeps its name when the release moves to another namespace.
        records = list(map(self.store.inventory.get, [ref for ref in objects if ref.namespace] or objects))
        held = [record for record in records if record and record.uid]
        return any(not record.released for record in held) or len(held) == len(records) > 0

    def _with_copy(self, state: SetState, name: str, case: Case) -> SetState:
        """Tells the other nodes what this one has. To fall behind with the same files is no news."""
        me, stored = self.me, state.addon(name)
        old, copy = stored.copies.get(me.node), case.copy._replace(position=case.position)
        if case.is_current or case.is_taken:
            is_whole = copy.position is Position.CURRENT
            copy = copy._replace(held=stored.serial, watched=not is_whole, suspect=False)
            is_all_there = case.is_taken or not any(case.lacking.values())
            if is_all_there and me.release != stored.release and me.outranks(stored):
                # The node that brings a release answers for all of it, and so may go on to correct it.
                is_higher = is_lower(stored.release, me.release)
                stored = replace(stored, release=me.release, by=me.node if is_higher else stored.by)
        if old:
            is_old = copy == old._replace(position=stored.position(me.node))
        else:
            is_old = not (copy.files or copy.held or copy.lacks is not None)
        return state.with_addon(
            name, stored if is_old else replace(stored, copies={**stored.copies, me.node: copy})
        )
