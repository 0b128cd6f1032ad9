"""The one interface by which an addon's inputs become objects and problems."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem, SourceFile
from addonmgr.source.settings.scope import Rule, Scope

NOT_RENDERED_YET = Block(BlockKind.PENDING, "is not rendered yet")


@dataclass(frozen=True, slots=True)
class Origin:
    """Where objects come from, and the settings that apply there."""

    file: str
    """The key of the SourceFile. For a chart or a kustomization, the settings file that names it."""
    scope: Scope
    admission: bool = False
    line: int = 0
    """The line that names a chart or a kustomization. It stands for each line of the rendering."""
    sensitive: bool = False

    @property
    def addon(self) -> str:
        return self.scope.addon or self.file

    @property
    def folder(self) -> str:
        return self.file.rpartition("/")[0]


@dataclass(frozen=True, slots=True)
class Parsed:
    file: SourceFile
    matched: frozenset[Rule] = frozenset()
    """The rules that select one of its objects, or that may do so while its objects are unknown."""
    stray: bool = False
    """It is plainly no manifest, so a change to it is not urgent."""


class Failed(Exception):
    """A source yields no objects. The message gives the cause and the remedy."""

    def __init__(
        self, message: str, file: str = "", line: int = 0, *, retry: bool = False, locked: bool = False
    ) -> None:
        super().__init__(message)
        self.file, self.line = file, line
        self.retry = retry
        """The cause lies outside the inputs, so the same inputs may work later."""
        self.locked = locked
        self.invalid_values: Collection[str] = ()
        """The last key of each value that a chart's schema refuses."""


class Source(Protocol):
    """A value that holds its inputs, so equal sources need to be loaded only once."""

    @property
    def origin(self) -> Origin: ...

    @property
    def names(self) -> frozenset[str]:
        """Those of its input files that have content. While these come and go, a copy is under way."""

    @property
    def encrypted(self) -> Mapping[str, bytes]:
        """Those of its input files that are, by their keys."""

    def holding(self, files: Mapping[str, bytes]) -> "Source":
        """With other bytes in these input files."""

    def load(self) -> Parsed:
        """Raises Failed."""


def failure(origin: Origin, error: Failed) -> Parsed:
    """One error, and the objects stay."""
    place = (error.file, error.line) if error.file else (origin.file, origin.line)
    what = "could not be rendered" if origin.line else "could not be decrypted"
    message = what if place[0] == origin.file else f"{what} from {place[0]}"
    file = SourceFile(
        problems=(Problem(*place, str(error)),),
        doubt=Block(BlockKind.UNREADABLE, message, *place),
        unknown=True,
        addon=origin.addon,
        locked=error.locked,
        covers=origin.folder if origin.line else "",
    )
    return Parsed(file, frozenset(origin.scope.rules))


def pending(origin: Origin) -> Parsed:
    covers = origin.folder if origin.line else ""
    file = SourceFile(doubt=NOT_RENDERED_YET, unknown=True, addon=origin.addon, pending=True, covers=covers)
    return Parsed(file, frozenset(origin.scope.rules))
