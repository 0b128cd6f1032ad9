"""Charts and kustomizations that no key names: one warning for each, and nothing that they made is pruned."""

import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import replace

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import SETTINGS_FILE, Problem, SourceFile, within
from addonmgr.source.settings.scope import Scope

CHART_FILE = "Chart.yaml"
CHART_FOLDERS = ("templates", "charts", "crds")
KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


def is_marker(name: str) -> bool:
    return name == CHART_FILE or name in KUSTOMIZATIONS or name.endswith(".tgz")


def mark_unnamed(files: dict[str, SourceFile], markers: list[str], scopes: Mapping[str, Scope]) -> None:
    """Adds the warnings and the doubts to these files."""
    warned: set[str] = set()
    # A custom resource may be in a file of such a name.
    markers = [key for key in markers if key not in files or not files[key].manifests]
    for marker in sorted(
        markers, key=lambda key: ("/default/" not in key, "overlay" not in key, key.count("/"))
    ):
        folder, name = posixpath.split(marker)
        scope = scopes[folder]
        for above in _up_from(folder):
            doubt = Block(BlockKind.DOUBT, f"does not name {marker}, which may have made it,")
            files.setdefault(f"{above}/{SETTINGS_FILE}", SourceFile(doubt=doubt, addon=scopes[above].addon))
        if scope.addon not in warned:
            _drop_warnings(files, scope.addon or marker)
        # A kustomization's bases and overlays are one thing to the operator.
        if not (scope.error or scope.waiting or (name in KUSTOMIZATIONS and scope.addon in warned)):
            file = files.get(marker, SourceFile(addon=scope.addon or marker))
            warning = Problem(marker, 0, _advice(marker, scope.addon), error=False)
            files[marker] = replace(file, problems=(*(p for p in file.problems if p.error), warning))
        warned.add(scope.addon)


def _up_from(folder: str) -> Iterator[str]:
    while folder:
        yield folder
        folder = posixpath.dirname(folder)


def _drop_warnings(files: dict[str, SourceFile], addon: str) -> None:
    """Values files and JSON patches are no manifests, and the one warning explains them too."""
    for key, file in files.items():
        if within(key, addon) and not file.manifests:
            kept = tuple(problem for problem in file.problems if problem.kind is not BlockKind.DOUBT)
            files[key] = replace(file, problems=kept)


def _advice(marker: str, addon: str) -> str:
    folder, name = posixpath.split(marker)
    path = posixpath.relpath(marker if name.endswith(".tgz") else folder or ".", addon or ".")
    what, lines = (
        ("kustomization", f"kustomize: {path}")
        if name in KUSTOMIZATIONS
        else ("chart", f"helm: {{chart: {path}}}")
    )
    if not addon:
        return (
            f"this {what} is not rendered: move it to a folder, and add `{lines}` to an {SETTINGS_FILE} there"
        )
    return f"this {what} is not rendered: add `{lines}` to {addon}/{SETTINGS_FILE}"
