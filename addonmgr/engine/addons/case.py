"""One addon, as a review finds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from addonmgr.core.addon.state import AddonState, Copy, Position
from addonmgr.core.addon.value import Addon
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Manifest, Ref
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.source.build import Built

_POSITIONS = {
    BlockKind.BEHIND: Position.BEHIND,
    BlockKind.OTHER_NODES: Position.LACKING,
    BlockKind.DIRECTORY: Position.LACKING,
    BlockKind.INVALID: Position.BLOCKED,
    BlockKind.SETTINGS: Position.BLOCKED,
    BlockKind.UNREADABLE: Position.BLOCKED,
    BlockKind.STORE: Position.BLOCKED,
}
_STATES = {
    BlockKind.BEHIND: State.STALE,
    BlockKind.OTHER_NODES: State.STALE,
    BlockKind.DEPENDENCY: State.BLOCKED,
    BlockKind.OUT_OF_SCOPE: State.BLOCKED,
    BlockKind.NO_MODE: State.SKIPPED,
}
_PASSING = (BlockKind.PENDING, BlockKind.FOUNDATIONS)


@dataclass
class Case:
    name: str
    """In the cluster."""
    local: str
    """In this directory. It is another one if the folder was renamed."""
    stored: AddonState
    wanted: Addon | None
    inputs: Mapping[str, str]
    copy: Copy
    built: Built
    changed: dict[Ref, Manifest] = field(default_factory=dict)
    """What the directory asks for that the wanted revision does not."""
    lacking: dict[Ref, Outcome | None] = field(default_factory=dict)
    """The addon's objects that the directory lacks, each with why it stays. None lets it go."""
    moved: list[Ref] = field(default_factory=list)
    """The wanted objects that are in another addon of the directory."""
    is_current: bool = False
    block: Block | None = None
    """Why its files are not taken."""
    files_are_behind: Block | None = None
    """What can be told with no chart rendered."""

    @property
    def dropped(self) -> list[Ref]:
        return [ref for ref, stays in self.lacking.items() if not stays]

    @property
    def is_taken(self) -> bool:
        """A change that only removes is not taken until something may go, so it puts no node behind."""
        if self.is_current or self.block:
            return False
        if addon := self.built.addon:
            wanted = self.wanted
            is_covered = wanted and wanted.revision != addon.revision and wanted.covers(addon)
            # A chart that has lost a template may generate other values for the rest.
            only_removes = is_covered or (addon.charts and self.inputs.items() < self.stored.inputs.items())
            return not (only_removes and (self.lacking or self.built.left_out)) or self._lets_go
        return self._lets_go if self.stored.wanted else bool(self.lacking) and not any(self.lacking.values())

    @property
    def _lets_go(self) -> bool:
        has_no_objects = not (self.lacking or self.inputs or (self.wanted and self.wanted.objects))
        return bool(self.moved or self.dropped or (has_no_objects and self.copy.held == self.stored.serial))

    @property
    def waits_for(self) -> Block | None:
        """Why the cluster does not have all that these files mean."""
        stays = (each.block for each in self.lacking.values() if each)
        own = None if self.is_current and not self.built.addon else self.built.block
        return self.block or own or next(stays, None)

    @property
    def position(self) -> Position:
        is_whole = not (self.built.addon and self.built.addon.is_partial)
        if (self.is_current or self.is_taken) and is_whole:
            return Position.CURRENT
        position = _POSITIONS.get(block.kind) if (block := self.waits_for) else None
        # A removal that waits for another addon's error is no error of this one.
        is_removal = position is Position.BLOCKED and not (self.block or self.built.block)
        return Position.LACKING if is_removal else position or Position.PENDING

    def notes(self) -> Iterator[tuple[Manifest, Block]]:
        """Why each manifest is not sent."""
        yield from self.built.left_out
        if self.block and self.block.kind not in _PASSING:
            yield from ((manifest, self.block) for manifest in self.changed.values())


def out_of_scope(addon: str) -> Block:
    return Block(BlockKind.OUT_OF_SCOPE, f"the files of {addon} have changes that have to be synced first")


def note(ref: Ref, manifest: Manifest, block: Block) -> Outcome:
    state = _STATES.get(block.kind, State.FAILED)
    return Desired(ref, manifest).outcome(state, block.message)._replace(block=block)
