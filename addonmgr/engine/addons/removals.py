"""The objects that the cluster has and this directory lacks, and when each may go."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from addonmgr.core.addon import removal
from addonmgr.core.addon.behind import ThisNode, has_held
from addonmgr.core.addon.state import Copy, fingerprint
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Mode, Ref, within
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.decide import PAUSED_FOLDER
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.prune.delay import PruneDelay
from addonmgr.core.prune.rules import Unapplied, in_doubt, mistyped
from addonmgr.engine.addons.case import Case
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.running import Running
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.store.store import Store

_GATHER = 0.2
"""Files that were removed together are pruned together, and so in order."""
_SAY_AFTER = 2.0
"""A file that is being written or rendered is reported after this long."""
_NEVER_HELD = (
    "this node's directory never held it; copy its manifest here, or pass --authoritative to prune it"
)


@dataclass(slots=True)
class _MissingManifest:
    about: Outcome
    """Its file, mode and addon."""
    is_deleted: bool
    """As far as its manifest tells."""
    noticed: float
    since: float | None
    """None while its manifest may not really be gone."""
    watched: bool
    addons: Collection[str] = ()
    large: bool = False
    """It was part of a large removal, of which the rest has gone."""


class Removals:
    def __init__(self, settings: Settings, directory: Directory, running: Running, store: Store) -> None:
        self.by_addon: defaultdict[str, set[Ref]] = defaultdict(set)
        self.due = math.inf
        self.is_waiting = False
        """For a moment, and for nothing but the directory."""
        self._settings, self._directory, self._running, self._store = settings, directory, running, store
        self._lacks: dict[Ref, _MissingManifest] = {}
        self._files: dict[Ref, str] = {}
        """Where this process last saw each manifest."""
        self._delay = PruneDelay(settings.prune_delay)
        self._lifted, self._busy_since, self._was_held = -math.inf, math.inf, False

    def track(self, ref: Ref, now: float) -> set[str]:
        """For each object whose manifest or record may have changed. Returns the addons concerned."""
        running, old = self._running, self._lacks.pop(ref, None)
        for name in old.addons if old else ():
            self.by_addon[name].discard(ref)
            if not self.by_addon[name]:
                del self.by_addon[name]
        if here := self._directory.catalog.claims(ref):
            self._files[ref] = here[0].file
            if old:
                self._delay.came_back(ref, now)
            return set(old.addons if old else ())
        claims = running.wanted_catalog.claims(ref)
        record = None if claims or ref in running.state.dropped else self._store.inventory.get(ref)
        if not (known := claims[0] if claims else record):
            self._files.pop(ref, None)
            self._delay.forget(ref)
            return set(old.addons if old else ())
        addons = {running.addon_of(record)} if record else {each.addon for each in claims}
        file, mode = self._files.get(ref, known.file), known.mode or ""
        about = Outcome(ref, State.KEPT, file=file, mode=mode, addon=min(addons))
        lack = old or _MissingManifest(about, False, now, now, ref in self._files)
        is_same = old and (old.about, old.addons) == (about, addons)
        lack.about, lack.addons, lack.is_deleted = (
            about,
            addons,
            mode == Mode.RECONCILE and not known.admission,
        )
        self._lacks[ref] = lack
        for name in addons:
            self.by_addon[name].add(ref)
        return set() if is_same else {*addons}

    def file_of(self, ref: Ref) -> str:
        return self._lacks[ref].about.file

    def absent(self, ref: Ref) -> Outcome:
        """How an object stands from the start of its delay until the cluster has it as dropped."""
        message = f"its manifest is gone; waiting {self._settings.prune_delay:g}s for it to come back"
        block = Block(BlockKind.DELAY, message)
        return self._lacks[ref].about._replace(state=State.ABSENT, message=message, block=block)

    def judge(
        self, cases: Iterable[Case], me: ThisNode, leader: str | None, unknown: Block | None, now: float
    ) -> None:
        """Fills in why each object stays, and what the node lacks. Only a follower has a `leader`."""
        cases = list(cases)
        hold = self._hold(now)
        unapplied: defaultdict[str, list[Unapplied]] = defaultdict(list)
        for manifest, _ in (each for case in cases for each in case.built.left_out):
            unapplied[manifest.name].append(
                Unapplied(Desired(self._directory.catalog.locate(manifest), manifest), True)
            )
        said_at = self._busy_since + _SAY_AFTER
        self.due, self.is_waiting = said_at if now < said_at and self._lacks else math.inf, False
        for case in cases:
            for ref in case.lacking:
                case.lacking[ref] = stays = self._why_not_gone(
                    case, ref, me, hold, unknown, unapplied[ref.name]
                )
                if (lack := self._lacks[ref]).since is None or stays:
                    lack.since = None if stays else now
        deleted = {ref: case.name for case in cases for ref in case.dropped if self._lacks[ref].is_deleted}
        is_large = removal.is_large(deleted)
        for case in cases:
            self._wait(case, me, leader, is_large, now)
            case.copy = case.copy._replace(lacks=self._told_lacks(case, me, now))
        if is_large and any(case.dropped for case in cases):
            for ref in deleted:
                self._lacks[ref].large = True

    def _told_lacks(self, case: Case, me: ThisNode, now: float) -> tuple[str, ...] | None:
        """To the other nodes, an object is still held until the delay is over: a copy may be under way."""
        addon, told, gone = case.built.addon, case.stored.copies.get(me.node, Copy()), []
        for ref in case.lacking if addon or not case.is_current else ():
            lack = self._lacks[ref]
            due = self._delay.due(lack.noticed)
            if now < due and told.holds(ref) and has_held(case.stored, ref, me):
                self.due = min(self.due, due + _GATHER)
            elif not self._directory.doubt(lack.about.file):
                gone.append(ref)
        count = max(len(case.lacking), len(case.wanted.objects) if case.wanted else 0)
        return tuple(map(fingerprint, gone)) if addon or len(gone) < count else None

    def _hold(self, now: float) -> str:
        directory = self._directory
        busy = [f"{directory.reading.busy} is being written"] if directory.reading.busy else []
        busy += [block.message for block in directory.waits.values() if block.kind is BlockKind.PENDING]
        self._busy_since = min(self._busy_since, now) if busy else math.inf
        hold = directory.hold or self._store.write_error
        if self._was_held and not hold:
            self._lifted = now
        self._was_held = bool(hold)
        return hold or (busy[0] if now >= self._busy_since + _SAY_AFTER and self._settings.daemon else "")

    def _why_not_gone(
        self, case: Case, ref: Ref, me: ThisNode, hold: str, unknown: Block | None, unapplied: list[Unapplied]
    ) -> Outcome | None:
        about, directory = self._lacks[ref].about, self._directory
        is_held = has_held(case.stored, ref, me, is_wanted=ref in self._running.wanted_catalog)
        if case.block and case.block.is_about_other_nodes and not directory.hold:
            return _kept(about, case.block)
        doubt = directory.doubt(about.file)
        if doubt and doubt.kind is BlockKind.PENDING:
            return _kept(about._replace(state=State.SYNCED), in_doubt(about.file, doubt))
        if hold:
            # A node that never had the files has no prune to hold.
            is_unsaid = not is_held and self._settings.purpose in (Purpose.RUN, Purpose.STATUS)
            state = State.SYNCED if is_unsaid and directory.is_empty else State.HELD
            return about._replace(state=state, message=hold, block=Block(BlockKind.DIRECTORY, hold))
        if directory.reader.paused(about.file):
            return _kept(about._replace(state=State.PAUSED), Block(BlockKind.PAUSED, PAUSED_FOLDER))
        if doubt:
            return _kept(about, in_doubt(about.file, doubt))
        if case.is_current and ref in self._running.wanted_catalog:
            return about._replace(state=State.SYNCED)
        if reason := mistyped(ref, about.file, unapplied):
            return _kept(about, Block(BlockKind.DOUBT, reason))
        if not is_held:
            return _kept(about, Block(BlockKind.OTHER_NODES, _NEVER_HELD))
        if unknown:
            return about._replace(state=State.HELD, message=unknown.message, block=unknown)
        if case.block and case.block.kind is not BlockKind.PENDING:
            return _kept(
                about, case.block._replace(message=f"its addon's change is not taken: {case.block.message}")
            )
        return None

    def _wait(self, case: Case, me: ThisNode, leader: str | None, is_large: bool, now: float) -> None:
        """For the delay, for the other nodes, and for one more look at the directory."""
        settings, refs = self._settings, case.dropped
        # A pipeline's checkout is whole, and a node with an older directory could never catch up with it.
        others = [] if me.authoritative or settings.release is not None else [*me.present, *me.unheard]
        leaders = [] if leader is None or me.authoritative else [leader] if leader else others
        has_held_it = case.is_current or case.copy.held == case.stored.serial

        def absence_of(lack: _MissingManifest) -> removal.Absence:
            # A node that has missed a move or a rename had the manifest in another addon.
            is_current = has_held_it and within(f"{lack.about.file}/", case.name)
            was_behind = not (is_current or me.outranks(case.stored))
            unseen = settings.daemon and not lack.watched
            return removal.Absence(is_large or lack.large, unseen, leaders, was_behind)

        absences = ((ref, absence_of(self._lacks[ref])) for ref in refs)
        blocks = (removal.awaited_node(case.stored, case.name, ref, each, others) for ref, each in absences)
        awaited = next(filter(None, blocks), None)
        for ref in refs:
            lack = self._lacks[ref]
            due = max(self._delay.due(lack.since or 0.0), self._lifted + settings.prune_delay)
            if now < due:
                self.due = min(self.due, due + _GATHER)
            elif awaited:
                case.lacking[ref] = _kept(lack.about, awaited)
                continue
            elif not case.block and self._busy_since > now and self._directory.has_read(due, now):
                continue
            else:
                self.is_waiting = True
            case.lacking[ref] = self.absent(ref)


def _kept(about: Outcome, block: Block) -> Outcome:
    return about._replace(message=f"it has no manifest, but {block.message}", block=block)
