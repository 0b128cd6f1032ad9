"""Lists the files that a chart or a kustomization may read. None of them may lie outside its folder."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from addonmgr.core.model import SETTINGS_FILE
from addonmgr.source.files.helmignore import HELMIGNORE, HelmIgnore
from addonmgr.source.files.reading import cannot_read, peek
from addonmgr.source.settings.scope import Recipe

MAX_FILES = 10_000
MAX_BYTES = 64 << 20
TOO_LARGE = (
    f"the inputs are more than {MAX_FILES:,} files or {MAX_BYTES >> 20} MiB: remove what is not needed"
)

_CLUTTER = re.compile(r"\.\..*|\.git|\.DS_Store|\._.*|\.?#.*|.*~|\..*\.sw[a-p]", re.DOTALL)


def is_clutter(name: str) -> bool:
    """Left by an editor, git or the kubelet. Other dot-files, such as .helmignore and .env, are inputs."""
    return _CLUTTER.fullmatch(name) is not None


@dataclass(slots=True)
class Inputs:
    recipe: Recipe
    folder: str
    """Its real path."""
    files: dict[str, str] = field(default_factory=dict)
    """The real path of each, by its path from the folder."""
    links: dict[str, str] = field(default_factory=dict)
    """For each folder that is reached through a link, the path that has none."""
    error: str = ""


def list_inputs(
    recipe: Recipe,
    folder: str,
    resolve: Callable[[str, str], str],
    enter: Callable[[str], None],
    *,
    with_ignored: bool = False,
) -> Inputs:
    """`resolve` follows a path from a real folder, and `enter` is told of each folder before it is listed."""
    inputs, rules = Inputs(recipe, folder), None
    folders: dict[str, str] = {}
    todo: list[tuple[str, str, tuple[str, ...]]] = [
        (name, resolve(folder, name), () if name == "." else (folder,)) for name in recipe.claims
    ]
    for count, (name, real, above) in enumerate(todo):
        try:
            if count > MAX_FILES:
                inputs.error = TOO_LARGE
                break
            if not f"{real}/".startswith(f"{folder}/"):
                fault = f"{name} is a link that leads out of this folder: put a copy in its place"
                inputs.error = inputs.error or fault
            elif not os.path.isdir(real):
                if os.path.lexists(real) or name not in recipe.claims:
                    inputs.files[name] = real
            else:
                folders[name] = real
                if real in above:
                    continue
                enter(real)
                if recipe.is_chart and name == recipe.path and not with_ignored:
                    rules = _helmignore(resolve(real, HELMIGNORE), inputs)
                with os.scandir(real) as listing:
                    entries = sorted((e for e in listing if not is_clutter(e.name)), key=lambda e: e.name)
                for entry in entries:
                    child = f"{name}/{entry.name}".removeprefix("./")
                    if not (rules and _is_ignored(child, entry, recipe.path, rules)):
                        path = resolve(real, entry.name) if entry.is_symlink() else entry.path
                        todo.append((child, path, (*above, real)))
        except OSError as error:
            inputs.error = inputs.error or f"{name}: {cannot_read(error)}"
    inputs.files.pop(SETTINGS_FILE, None)
    for name, real in folders.items():
        if (direct := _direct(real, folder)) != name and folders.get(direct) == real:
            inputs.links[name] = direct
    return inputs


def _direct(real: str, folder: str) -> str:
    """Without the kubelet's own folder, through which all of a mounted volume is reached."""
    return "/".join(part for part in real.removeprefix(folder).split("/")[1:] if not is_clutter(part)) or "."


def _helmignore(real: str, inputs: Inputs) -> HelmIgnore | None:
    try:
        return HelmIgnore.parse(peek(real) if real.startswith(f"{inputs.folder}/") else b"")
    except ValueError as error:
        inputs.error = inputs.error or f"{inputs.recipe.path}/{error}".removeprefix("./")
        return None


def _is_ignored(name: str, entry: os.DirEntry[str], chart: str, rules: HelmIgnore) -> bool:
    """The rules themselves are always an input, even where they name their own file."""
    path = name if chart == "." else name.removeprefix(f"{chart}/")
    in_chart = chart == "." or path != name
    return in_chart and path != HELMIGNORE and rules.ignores(path, is_folder=os.path.isdir(entry))
