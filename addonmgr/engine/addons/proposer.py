"""Proposes this node's files to the cluster. Leader and follower do that alike."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from addonmgr.core.addon import retention
from addonmgr.core.addon.behind import ThisNode
from addonmgr.core.addon.state import Copy, NodeState, Position, SetState, is_lower
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import CHART, Ref
from addonmgr.core.object.decide import PAUSED_FOLDER
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.addons.case import Case, note
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.removals import Removals
from addonmgr.engine.addons.review import Review
from addonmgr.engine.addons.running import Running
from addonmgr.engine.addons.taking import Taking
from addonmgr.engine.cluster.presence import Presence
from addonmgr.engine.runtime.scheduler import Scheduler
from addonmgr.engine.settings import Settings
from addonmgr.store.store import Store

QUIET = 3.0
"""A change that will run hooks starts once its inputs have been still for this long."""


class Proposer:
    def __init__(
        self,
        settings: Settings,
        scheduler: Scheduler,
        directory: Directory,
        running: Running,
        store: Store,
        presence: Presence,
    ) -> None:
        self.removals = Removals(settings, directory, running, store)
        self.review: Review | None = None
        """The last one. It has each addon that is not simply current."""
        self.notes: dict[Ref, Outcome] = {}
        """What this directory has to say about an object, beyond what the cluster runs."""
        self.revisions: dict[str, str] = {}
        """Of what this directory asks for."""
        self.unknown: Block | None = None
        """A source that may be about to ask for an object that was dropped."""
        self.proposed = SetState()
        self._settings, self._dice, self._presence = settings, scheduler.dice, presence
        self._directory, self._running, self._store = directory, running, store
        self._dirty: set[str] = set()
        self._seen: object = None
        self._copies: dict[str, Copy] = {}
        """As this process last found them."""
        self._published: dict[str, str] = {}
        self._changed_at: dict[str, float] = {}
        self._tokens: dict[str, str] = {}
        self._due, self._read_after = math.inf, -math.inf

    @property
    def cases(self) -> Iterable[Case]:
        return self.review.cases.values() if self.review else ()

    @property
    def due(self) -> float:
        return min(self._due, self.removals.due)

    @property
    def awaits_walk(self) -> bool:
        return self._read_after > self._directory.reading.walked[0]

    @property
    def is_busy(self) -> bool:
        """It is about to have something new to say."""
        directory = self._directory
        has_news = not self.review or self._dirty or directory.changed_addons or directory.is_news
        is_quiet = self._due == math.inf and not (self.removals.is_waiting and not self._settings.daemon)
        return bool(has_news) or directory.is_busy or not is_quiet or bool(self.undecided)

    @property
    def undecided(self) -> set[str]:
        """The addons that are about to be taken, or to be known."""
        is_coming = (c for c in self.cases if c.is_taken or (c.block and c.block.kind is BlockKind.PENDING))
        return {c.name for c in is_coming if c.is_taken or c.local not in self._directory.reading.unsettled}

    def track(self, refs: Iterable[Ref], names: Iterable[str], now: float) -> None:
        """To be told of each object and addon that the cluster has differently."""
        self._dirty.update(names)
        # What this directory lacks of a renamed addon is filed under its new name from now on.
        renamed = (name for name in self.removals.by_addon if self._running.state.name_now(name) != name)
        for ref in [*refs, *(ref for name in renamed for ref in self.removals.by_addon[name])]:
            self._dirty |= self.removals.track(ref, now)

    def step(self, now: float, leader: str | None) -> None:
        """`leader` is None unless this is a follower."""
        directory, state = self._directory, self._running.state
        # This may be a later state than that for which the directory was read.
        directory.select_profiles(state)
        if not directory.is_read:
            return
        refs, directory.changed_refs = directory.changed_refs, []
        claims = (claim for ref in refs for claim in directory.catalog.claims(ref))
        self.track(refs, {*directory.changed_addons, *(claim.addon for claim in claims)}, now)
        directory.changed_addons = set()
        present, unheard = self._presence.others(state, now)
        unsaved = self._presence.unsaved(state)
        seen = present, unheard, unsaved, leader, self._store.write_error, directory.hold, directory.is_unused
        is_same = self.review and self.review.state is state and seen == self._seen
        if is_same and not (self._dirty or directory.is_news or now >= self.due):
            return
        if not self.review or (self.review.state.key, self.review.state.release) != (
            state.key,
            state.release,
        ):
            self._dirty.update(state.addons, directory.addons)
        directory.is_news = False
        if self._is_synced_beside(state, now):
            return
        me = self._settings.me
        judged = ThisNode(
            me.node,
            me.authoritative,
            directory.reading.release,
            present,
            unheard,
            self._was_watching,
            self._settings.change_profile,
        )
        names = {*self._dirty, *self.removals.by_addon, *unsaved}
        names |= {name for case in self.cases for name in (case.name, case.local)}
        parts = directory, self._running, self.removals, self._store.inventory, unsaved
        review = Review(state, judged, *parts, lambda name, files: self._copy(state, name, files, now))
        self._dirty, self._seen = set(), seen
        self._decide(review, names - {""}, leader, now)

    def _decide(self, review: Review, names: set[str], leader: str | None, now: float) -> None:
        state, taking = review.state, Taking(review.me, self._directory, self._store, self._token)
        only = self._settings.only
        review.open(names if self._settings.has_files and not self._directory.is_unused else ())
        if only:
            review.leave_out(only)
        self._due = math.inf
        for case in review.cases.values():
            addon, still_at = case.built.addon, self._changed_at.get(case.name, -math.inf) + QUIET
            if now < still_at and addon and case.is_taken and taking.starts_hooks(state, addon):
                case.block = Block(
                    BlockKind.PENDING, f"it has hooks, so its files have to be still for {QUIET:g}s"
                )
                self._due = min(self._due, still_at)
        review.check_neighbours()
        for case in review.cases.values():
            if case.wanted and case.block and case.block.kind is not BlockKind.BEHIND:
                files = filter(self._directory.reader.paused, {each.file for each in case.wanted.objects})
                case.copy = case.copy._replace(paused=tuple(sorted({f.rpartition("/")[0] for f in files})))
        self.removals.judge(review.cases.values(), review.me, leader, review.unknown(behind_too=True), now)
        self.unknown, self.notes = review.unknown(behind_too=False), dict(self._notes(review))
        for name, case in list(review.cases.items()):
            state = taking.enter(state, case) if only in ("", name, case.local) else state
            self._remember(case)
            is_entered = state.addon(name) is case.stored and case.name == case.local
            if (
                case.is_current
                and is_entered
                and not (case.lacking or case.built.left_out or case.built.blocks)
            ):
                del review.cases[name]
        self.review, self.proposed = review, self._with_this_node(state, review.me)
        if self.proposed is review.state:
            self._tokens.clear()

    def _token(self, words: str) -> str:
        return self._tokens.setdefault(words, f"{self._dice.getrandbits(32):08x}")

    def _is_synced_beside(self, state: SetState, now: float) -> bool:
        """A `sync` on this node may have read files that its daemon has yet to see."""
        if not (self._settings.daemon and self.review):
            return False
        node = self._settings.me.node
        for name in self._dirty:
            files = state.addon(name).copies.get(node, Copy()).files
            if files not in (self._published.get(name, ""), self._copies.get(name, Copy()).files):
                self._read_after = now
            self._published[name] = files
        if self.awaits_walk:
            self._directory.has_read(self._read_after, now)
            self._due = self.removals.due = math.inf
            return True
        return False

    def _copy(self, state: SetState, name: str, files: str, now: float) -> Copy:
        node, daemon = self._settings.me.node, self._settings.daemon
        stored = state.addon(name).copies.get(node)
        last = self._copies.get(name) or (Copy() if self.review and not stored else None)
        held = stored.held if stored else 0
        if last and last.files != files and daemon:
            self._changed_at[name] = now
            return Copy(files, held=held, watched=last.position is Position.CURRENT or last.watched)
        if (known := last or stored) and known.files == files:
            return Copy(files, held=held, watched=known.watched, suspect=known.suspect)
        return Copy(files, held=held, suspect=daemon and state.addon(name).position(node) is Position.BEHIND)

    def _was_watching(self, name: str) -> bool:
        last = self._copies.get(name)
        return not last or last.position is Position.CURRENT or last.watched

    def _remember(self, case: Case) -> None:
        addon, is_whole = case.built.addon, not case.built.blocks
        position = Position.PENDING if case.is_taken else case.position
        watched = case.copy.watched and position is not Position.CURRENT
        self._copies[case.name] = self._copies[case.local] = case.copy._replace(
            position=position, watched=watched
        )
        if addon and is_whole:
            self.revisions[case.local] = addon.revision
            stored = case.stored.stored(case.stored.wanted)
            if case.is_current and stored and stored.layout == addon.layout:
                # Ours has the lines of this node's files, and takes the place of one that is lost.
                self._store.revisions.offer(stored.id, addon)
        elif case.files_are_behind:
            self.revisions[case.local] = ""
        else:
            self.revisions.pop(case.local, None)
        if not (case.inputs or case.stored.serial):
            for remembered in (self._copies, self._published, self._changed_at):
                remembered.pop(case.name, None)

    def _notes(self, review: Review) -> Iterator[tuple[Ref, Outcome]]:
        locate = self._directory.catalog.locate
        for case in review.cases.values():
            yield from ((ref, e) for ref, e in case.lacking.items() if e and e.state is not State.SYNCED)
            # Until the state says so too, they go on counting as absent.
            yield from ((ref, self.removals.absent(ref)) for ref in case.dropped)
            yield from ((locate(each), note(locate(each), each, block)) for each, block in case.notes())
        for path, job in self._directory.charts.items():
            if job.block and job.block.kind is not BlockKind.PENDING and path in self._directory.files:
                chart, addon = job.file.chart, job.file.addon
                state = {BlockKind.STORE: State.FAILED, BlockKind.BEHIND: State.STALE}.get(job.block.kind)
                ref = Ref(*CHART, chart.namespace, chart.release)
                about = Outcome(ref, state or State.BLOCKED, job.block.message, None, path, chart.origin.line)
                if job.block.kind is not BlockKind.FOUNDATIONS or job.block.file:
                    yield ref, about._replace(addon=addon, block=job.block)
        yield from self._pauses(review)

    def _pauses(self, review: Review) -> Iterator[tuple[Ref, Outcome]]:
        """A pause must not wait for an error to be mended, on whichever node."""
        me, running = review.me.node, self._running
        pauses = [(case.name, me, case.copy.paused) for case in review.cases.values() if case.copy.paused]
        for name, addon in review.state.addons.items():
            others = (each for each in addon.copies.items() if each[1].paused and each[0] != me)
            pauses += [(name, node, copy.paused) for node, copy in others if copy.held == addon.serial]
        for name, node, folders in pauses:
            block = Block(
                BlockKind.PAUSED, PAUSED_FOLDER if node == me else f"on node {node}, {PAUSED_FOLDER}"
            )
            for each in running.addons[name].objects if name in running.addons else ():
                if each.file.rpartition("/")[0] in folders:
                    pause = note(running.catalog.locate(each), each, block)
                    yield pause.ref, pause._replace(state=State.PAUSED)

    def _with_this_node(self, state: SetState, me: ThisNode) -> SetState:
        settings, directory = self._settings, self._directory
        if not (settings.has_files and (state.addons or settings.daemon)):
            return state
        node = state.nodes.get(me.node)
        if settings.daemon:
            node = NodeState(self._presence.is_enabled, settings.max_prune or 0)
        if not node or node != state.nodes.get(me.node):
            state = retention.with_node(state, me.node, node or NodeState())
        if directory.is_unused:
            return retention.without_copies(state, me.node)
        if directory.refusal or (is_lower(me.release, state.release) and not me.authoritative):
            return state
        if settings.vars_file and not state.uses_vars_file:
            state = replace(state, uses_vars_file=True)
        if (stated := settings.profiles) is not None and stated != state.profiles:
            # A daemon with no files speaks for its cluster all the same. A typo is not remembered.
            named = directory.reading.named_profiles
            if settings.daemon if named is None else set(stated) <= set(named):
                state = replace(state, profiles=stated)
        # To state no number does not take a pipeline's away, or its earlier builds would count again.
        may_set = me.authoritative and not (state.is_delivered and me.release is None)
        is_stated = may_set or is_lower(state.release, me.release)
        # The key may have come ahead of its files. A pipeline's number puts all earlier ones behind.
        has_files = settings.only in directory.addons if settings.only else bool(directory.addons)
        is_whole = not (directory.hold or settings.only) or (settings.release is not None and has_files)
        if is_stated and is_whole and me.release != state.release:
            state = replace(state, release=me.release, is_delivered=settings.release is not None)
        return state
