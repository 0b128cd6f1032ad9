"""What a command asks of the engine."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from addonmgr.core.addon.state import Verb
from addonmgr.core.identity import Identity
from addonmgr.core.model import GroupKind


class Purpose(Enum):
    RUN = auto()
    SYNC = auto()
    DIFF = auto()
    STATUS = auto()


class Renewal(Enum):
    """Why a chart is rendered again for the same inputs. Each value is an option of `sync`."""

    REFRESH = "--refresh"
    REGENERATE = "--regenerate"


@dataclass(frozen=True)
class Request:
    """A command for one addon, as it was given."""

    verb: Verb
    by: str
    reason: str = ""
    to: str = ""
    """For a rollback: a revision, the start of one, or a version."""
    duration: float = 0.0
    """Of a pause."""
    runs_hooks: bool = True
    planned_on: str | None = None
    """For a removal: the revision that was to run when someone agreed to it."""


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
    profiles: tuple[str, ...] | None = None
    """None stands for those of the set."""
    change_profile: bool = False
    release: int | None = None
    """In place of the root's key."""
    has_files: bool = True
    """Otherwise no directory is read, and nothing is proposed."""
    only: str = ""
    """The one addon that is taken and written."""
    request: Request | None = None
    """It is entered in the state before anything else is done."""
    renewal: Renewal | None = None
    removes: bool = False
    """That addon's EnsureExists objects are pruned too, and no delete hook keeps any."""

    def covers(self, addon: str | None) -> bool:
        return self.only in ("", addon)

    @property
    def preview(self) -> bool:
        """Writes are sent as dry runs, and deletes not at all."""
        return self.purpose in (Purpose.DIFF, Purpose.STATUS)

    @property
    def retries_hooks(self) -> bool:
        """`retry` and `rollback` clear the failure from the state instead, so any node may run the hook."""
        return self.purpose is Purpose.SYNC and self.has_files

    @property
    def daemon(self) -> bool:
        return self.purpose is Purpose.RUN
