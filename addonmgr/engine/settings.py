"""What a command asks of the engine."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from addonmgr.core.identity import Identity
from addonmgr.core.model import GroupKind


class Purpose(Enum):
    RUN = auto()
    SYNC = auto()
    DIFF = auto()
    STATUS = auto()


@dataclass(frozen=True)
class Settings:
    purpose: Purpose
    me: Identity
    addon_path: Path
    admission_path: Path | None = None
    allow_empty: bool = False
    prune_delay: float = 0.0
    prune_legacy: bool = False
    prune_override: frozenset[GroupKind] = frozenset()
    prune_extra: frozenset[GroupKind] = frozenset()
    wait: bool = False
    """For every object to be healthy."""
    max_prune: int | None = None
    """A prune that would delete more objects is held. 0 is no limit, and None that of the set's daemons."""
    vars_file: Path | None = None

    @property
    def preview(self) -> bool:
        """Writes are sent as dry runs, and deletes not at all."""
        return self.purpose in (Purpose.DIFF, Purpose.STATUS)

    @property
    def daemon(self) -> bool:
        return self.purpose is Purpose.RUN
