"""What the settings of a folder and of those above it add up to."""

import json
import posixpath
from dataclasses import dataclass, field, replace
from typing import Any

from addonmgr.core.model import Mode, Problem, Ref, within


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry of `patches` or `ignore`."""

    file: str
    line: int
    index: int
    target: tuple[tuple[str, str], ...]
    patch: str = ""
    """As JSON, since to Python a patch that sets 1 equals one that sets true."""
    paths: tuple[str, ...] = ()

    def selects(self, ref: Ref) -> bool:
        return all(getattr(ref, key) == value for key, value in self.target)

    def __str__(self) -> str:
        return f"{'patches' if self.patch else 'ignore'}[{self.index}]"


@dataclass(frozen=True, slots=True)
class Dependency:
    folder: str
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class FolderSettings:
    """What one addonmgr.yaml says."""

    nearest: dict[str, Any] = field(default_factory=dict)
    """Those fields of Scope that it overrides."""
    rules: tuple[Rule, ...] = ()
    depends_on: tuple[Dependency, ...] = ()
    problems: tuple[Problem, ...] = ()


@dataclass(frozen=True, slots=True)
class Scope:
    mode: Mode | None = None
    namespace: str = ""
    revert_hand_edits: bool = False
    recreate: bool = False
    paused: bool = False
    enabled: bool = True
    rules: tuple[Rule, ...] = ()
    depends_on: tuple[Dependency, ...] = ()
    addon: str = ""
    """Empty at the root, where each file is an addon of its own."""
    release: int | None = None
    error: str = ""
    """Why nothing here may be applied."""
    waiting: bool = False
    """New settings are being written, so what the files here mean is not known yet."""

    def entering(self, folder: str) -> "Scope":
        """What a folder inherits. Those that a parent waits for do not wait for themselves or each other."""
        files = {entry.file for entry in self.depends_on if entry.folder == folder}
        depends_on = tuple(entry for entry in self.depends_on if entry.file not in files)
        return replace(self, addon=self.addon or folder, depends_on=depends_on)

    def under(self, settings: FolderSettings) -> "Scope":
        if settings.problems:
            error = f"withheld until its folder's settings are mended: see {settings.problems[0].file}"
            return replace(self, error=self.error or error)
        rules, depends_on = self.rules + settings.rules, self.depends_on + settings.depends_on
        return replace(self, **settings.nearest, rules=rules, depends_on=depends_on)


def folder_settings(data: bytes, file: str, *, admission: bool) -> FolderSettings:
    from addonmgr.source.settings import parse_settings

    parsed = parse_settings(data, file)
    if isinstance(parsed, list):
        return FolderSettings(problems=tuple(parsed))
    settings, document = parsed
    if not settings.model_fields_set:
        return FolderSettings()
    if admission and settings.depends_on:
        message = "the admission directory is applied first, so it can wait for nothing: remove dependsOn"
        return FolderSettings(problems=(Problem(file, document.line_of("dependsOn"), message),))
    folder = posixpath.dirname(file)
    if settings.release is not None and folder:
        message = "release is for the whole directory: move it to the addonmgr.yaml at its root"
        return FolderSettings(problems=(Problem(file, document.line_of("release"), message),))
    if settings.addon and not folder:
        message = "the directory itself cannot be an addon: move `addon: true` to a folder, or remove it"
        return FolderSettings(problems=(Problem(file, document.line_of("addon"), message),))
    nearest = {
        "addon": folder if settings.addon else None,
        "release": settings.release,
        "mode": settings.mode,
        "namespace": settings.namespace,
        "revert_hand_edits": settings.hand_edits and settings.hand_edits == "revert",
        "recreate": settings.recreate,
        "paused": settings.paused or None,
        "enabled": settings.enabled,
    }
    rules = (
        Rule(
            file,
            document.line_of(key, index),
            index,
            tuple((name, value) for name, value in entry["target"].items() if value is not None),
            json.dumps(entry["patch"]) if "patch" in entry else "",
            tuple(entry.get("paths", ())),
        )
        for key in ("patches", "ignore")
        for index, entry in enumerate(document.value.get(key) or ())
    )
    depends_on = (
        Dependency(posixpath.normpath(path.strip("/")), file, document.line_of("dependsOn", index))
        for index, path in enumerate(settings.depends_on or ())
    )
    return FolderSettings(
        {k: v for k, v in nearest.items() if v is not None}, tuple(rules), tuple(depends_on)
    )


def check_dependencies(scopes: dict[str, Scope]) -> tuple[dict[str, Scope], list[Problem]]:
    """The scopes again, with an error on each folder that would wait for ever."""
    waiting = {folder: scope for folder, scope in scopes.items() if scope.enabled and scope.depends_on}
    needs = {
        name: {e.folder for f, scope in waiting.items() if within(f + "/", name) for e in scope.depends_on}
        for name in {entry.folder for scope in waiting.values() for entry in scope.depends_on}
    }
    checked = dict(scopes)
    problems: dict[Dependency, Problem] = {}
    for folder, scope in waiting.items():
        for entry in scope.depends_on:
            if fault := _fault(folder, entry.folder, scopes, needs):
                problem = problems.setdefault(entry, Problem(entry.file, entry.line, fault))
                checked[folder] = replace(scope, error=scope.error or f"withheld by {problem}")
    return checked, list(problems.values())


def _fault(folder: str, needed: str, scopes: dict[str, Scope], needs: dict[str, set[str]]) -> str:
    if needed == "." or within(folder + "/", needed):
        return f"dependsOn makes a cycle, as {needed!r} holds this folder: name the folders beside it"
    if needed not in scopes:
        return f"dependsOn names {needed!r}, which is no folder: give its path from the directory's root"
    if not scopes[needed].enabled:
        return f"dependsOn names {needed!r}, which has enabled: false: enable it, or remove this entry"
    routes, seen = [[needed]], {needed}
    for route in routes:
        if within(folder + "/", route[-1]):
            return f"dependsOn makes a cycle ({' -> '.join([route[-1], *route])}): remove one of its steps"
        routes.extend([*route, step] for step in sorted(needs[route[-1]] - seen))
        seen |= needs[route[-1]]
    return ""
