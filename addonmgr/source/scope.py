"""What the settings of a folder and of those above it add up to."""

import json
import posixpath
import re
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from addonmgr.core.model import Mode, Problem, Ref, within
from addonmgr.source.documents import Document, documents

if TYPE_CHECKING:
    from addonmgr.source.settings import Settings

Variables = tuple[tuple[str, str], ...]
Mirrors = tuple[tuple[str, str], ...]
"""Prefixes of images, each with what replaces it."""

RELEASE_NAME = r"^[a-z0-9]([-a-z0-9.]{0,51}[a-z0-9])?$"
_STARTS_ADDON = re.compile(rb"""(?mi)(^|[{,] *|^\xef\xbb\xbf)["']?addon["']? *: *(true|yes|on|y)\b""")
_NAMESPACE = re.compile(rb"""(?m)^(?:\xef\xbb\xbf)?namespace *: +["']?([a-z0-9-]{1,63})["']?(?=\s|$)""")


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
    """What one addonmgr.yaml says."""

    nearest: dict[str, Any] = field(default_factory=dict)
    """Those fields of Scope that it overrides."""
    rules: tuple[Rule, ...] = ()
    depends_on: tuple[Dependency, ...] = ()
    problems: tuple[Problem, ...] = ()
    variables: Variables = ()
    mirrors: Mirrors = ()
    recipe: Recipe | None = None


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
    substitute: bool = False
    variables: Variables = ()
    cluster_variables: Variables = ()
    """From the vars file."""
    mirrors: Mirrors = ()

    @property
    def values(self) -> dict[str, str]:
        return dict(self.variables + self.cluster_variables)

    @property
    def dependencies(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(entry.folder for entry in self.depends_on))

    def entering(self, folder: str) -> "Scope":
        """What a folder inherits. Those that a parent waits for do not wait for themselves or each other."""
        files = {entry.file for entry in self.depends_on if entry.folder == folder}
        depends_on = tuple(entry for entry in self.depends_on if entry.file not in files)
        return replace(self, addon=self.addon or folder, depends_on=depends_on)

    def under(self, settings: FolderSettings) -> "Scope":
        if settings.problems:
            error = f"withheld until its folder's settings are mended: see {settings.problems[0].file}"
            return replace(self, **settings.nearest, error=self.error or error)
        return replace(
            self,
            **settings.nearest,
            rules=self.rules + settings.rules,
            depends_on=self.depends_on + settings.depends_on,
            variables=self.variables + settings.variables,
            mirrors=self.mirrors + settings.mirrors,
        )


def folder_settings(data: bytes, file: str, *, admission: bool) -> FolderSettings:
    from addonmgr.source.settings import parse_settings

    folder = posixpath.dirname(file)
    parsed = parse_settings(data, file)
    if not isinstance(parsed, list):
        settings, document = parsed
        if not (fault := _misplaced(settings, folder, admission)):
            try:
                return _as_folder_settings(settings, document, data, file)
            except ValueError as error:
                fault = "vars", str(error)
        parsed = [Problem(file, document.line_of(fault[0]), fault[1])]
    # A slip elsewhere in the file must not move its objects to another addon or namespace.
    nearest = {"addon": folder} if folder and _STARTS_ADDON.search(data) else {}
    if namespace := _NAMESPACE.search(data):
        nearest["namespace"] = namespace[1].decode()
    return FolderSettings(nearest, problems=tuple(parsed))


def _misplaced(settings: "Settings", folder: str, admission: bool) -> tuple[str, str] | None:
    """A key that cannot stand here, and why."""
    if admission and settings.depends_on:
        return (
            "dependsOn",
            "the admission directory is applied first, so it can wait for nothing: remove dependsOn",
        )
    if settings.release is not None and folder:
        return "release", "release is for the whole directory: move it to the addonmgr.yaml at its root"
    if settings.addon and not folder:
        return (
            "addon",
            "the directory itself cannot be an addon: move `addon: true` to a folder, or remove it",
        )
    if settings.helm and settings.kustomize:
        return "kustomize", "a folder has either helm or kustomize: give each a folder of its own"
    if (settings.helm or settings.kustomize) and not folder:
        key = "helm" if settings.helm else "kustomize"
        return key, f"the directory itself cannot be an addon: move `{key}` and its files to a folder"
    return None


def _as_folder_settings(settings: "Settings", document: Document, data: bytes, file: str) -> FolderSettings:
    from addonmgr.source.variables import as_variables

    nearest = {
        "addon": posixpath.dirname(file) if settings.addon else None,
        "release": settings.release,
        "mode": settings.mode,
        "namespace": settings.namespace,
        "revert_hand_edits": settings.hand_edits and settings.hand_edits == "revert",
        "recreate": settings.recreate,
        "paused": settings.paused or None,
        "enabled": settings.enabled if settings.model_fields_set else None,
        "substitute": settings.substitute,
    }
    rules = (
        Rule(
            file,
            document.line_of(key, index),
            index,
            tuple((name, value) for name, value in entry.get("target", entry).items() if value is not None),
            json.dumps(entry["patch"]) if "patch" in entry else "",
            tuple(entry.get("paths", ())),
            excludes=key == "exclude",
            optional=entry.get("optional", False),
        )
        for key in ("exclude", "patches", "ignore")
        for index, entry in enumerate(document.value.get(key) or ())
    )
    depends_on = (
        Dependency(posixpath.normpath(path.strip("/")), file, document.line_of("dependsOn", index))
        for index, path in enumerate(settings.depends_on or ())
    )
    recipe = Recipe(False, settings.kustomize, document.line_of("kustomize")) if settings.kustomize else None
    if helm := settings.helm:
        files, values = tuple(helm.values_files or ()), json.dumps(helm.values or {}, sort_keys=True)
        recipe = Recipe(
            True, helm.chart, document.line_of("helm"), helm.release_name or "", files, values, data
        )
    return FolderSettings(
        {k: v for k, v in nearest.items() if v is not None},
        tuple(rules),
        tuple(depends_on),
        variables=as_variables(next(documents(data, as_text=True)).value["vars"]) if settings.vars else (),
        mirrors=tuple((each.source.rstrip("/"), each.to.rstrip("/")) for each in settings.images or ()),
        recipe=recipe,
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
