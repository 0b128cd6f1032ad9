"""What the settings of a folder and of those above it add up to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Mode, Problem, Ref
from addonmgr.source.settings.lock import Download, Locked


@dataclass(frozen=True, slots=True)
class Structure:
    """A variable's list or mapping."""

    json: str


Variables = tuple[tuple[str, str | Structure], ...]
Mirrors = tuple[tuple[str, str], ...]
"""Prefixes of images, each with what replaces it."""

RELEASE_NAME = r"^[a-z0-9]([-a-z0-9.]{0,51}[a-z0-9])?$"


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry of `patches`, `ignore` or `exclude`."""

    file: str
    line: int
    index: int
    target: tuple[tuple[str, str], ...]
    patch: str = ""
    """As JSON, since to Python a patch that sets 1 equals one that sets true."""
    paths: tuple[str, ...] = ()
    excludes: bool = False
    optional: bool = False

    def selects(self, ref: Ref) -> bool:
        return all(getattr(ref, key) == value for key, value in self.target)

    def __str__(self) -> str:
        return f"{'exclude' if self.excludes else 'patches' if self.patch else 'ignore'}[{self.index}]"


@dataclass(frozen=True, slots=True)
class Dependency:
    folder: str
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Recipe:
    """What the key `helm` or `kustomize` says. Paths start at its folder."""

    is_chart: bool
    path: str
    line: int
    release_name: str = ""
    values_files: tuple[str, ...] = ()
    values: str = "{}"
    """As JSON."""
    settings: bytes = field(default=b"", compare=False, repr=False)
    """The file's text, in which to find the line of a variable."""

    @property
    def claims(self) -> tuple[str, ...]:
        """The paths that are inputs, and not manifests."""
        return (self.path, *self.values_files) if self.is_chart else (".",)


@dataclass(frozen=True, slots=True)
class FolderSettings:
    """What one addonmgr.yaml says, under the profiles that are picked."""

    nearest: dict[str, Any] = field(default_factory=dict)
    """Those fields of Scope that it overrides."""
    rules: tuple[Rule, ...] = ()
    depends_on: tuple[Dependency, ...] = ()
    problems: tuple[Problem, ...] = ()
    variables: Variables = ()
    mirrors: Mirrors = ()
    recipe: Recipe | None = None
    downloads: tuple[Download, ...] = ()
    profiles: Mapping[str, int] = field(default_factory=dict)
    """The line of each that it names, picked or not."""
    all_downloads: tuple[Download, ...] = ()
    """Of the base and of every profile."""
    all_inputs: tuple[str, ...] = ()
    """The charts, values files and kustomizations that those name. None of them is a manifest."""

    @classmethod
    def broken(cls, file: str, message: str, line: int = 0) -> "FolderSettings":
        return cls(problems=(Problem(file, line, message),))


@dataclass(frozen=True, slots=True)
class Scope:
    mode: Mode | None = None
    namespace: str = ""
    revert_hand_edits: bool = False
    recreate: bool = False
    restarts_on_change: bool = False
    rolls_back: bool = False
    fail_after: float = 0.0
    rolls_back_past_hooks: bool = False
    paused: bool = False
    enabled: bool = True
    rules: tuple[Rule, ...] = ()
    depends_on: tuple[Dependency, ...] = ()
    addon: str = ""
    """Empty at the root, where each file is an addon of its own."""
    release: int | None = None
    error: Block | None = None
    """Why nothing here may be applied."""
    waiting: bool = False
    """New settings are being written, so what the files here mean is not known yet."""
    substitute: bool = False
    variables: Variables = ()
    cluster_variables: Variables = ()
    """From the vars file."""
    mirrors: Mirrors = ()
    locked: tuple[tuple[str, Locked], ...] = ()
    """By name, the files of this very folder that `vendor` has fetched, and that are in use."""

    @property
    def values(self) -> dict[str, str | Structure]:
        return dict(self.variables + self.cluster_variables)

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.folder for entry in self.depends_on))

    def entering(self, folder: str) -> "Scope":
        """What a folder inherits. Those that a parent waits for do not wait for themselves or each other."""
        files = {entry.file for entry in self.depends_on if entry.folder == folder}
        depends_on = tuple(entry for entry in self.depends_on if entry.file not in files)
        return replace(self, addon=self.addon or folder, depends_on=depends_on, locked=())

    def under(self, settings: FolderSettings) -> "Scope":
        if settings.problems:
            cause = settings.problems[0]
            error = withheld(f"withheld until its folder's settings are mended: see {cause.file}", cause)
            return replace(self, **settings.nearest, error=self.error or error)
        return replace(
            self,
            **settings.nearest,
            rules=self.rules + settings.rules,
            depends_on=self.depends_on + settings.depends_on,
            variables=self.variables + settings.variables,
            mirrors=self.mirrors + settings.mirrors,
        )


def withheld(message: str, cause: Problem) -> Block:
    return Block(BlockKind.SETTINGS, message, cause.file, cause.line)
