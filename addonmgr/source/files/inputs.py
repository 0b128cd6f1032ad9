"""Lists the files that a chart or a kustomization may read. None of them may lie outside its folder."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field

from addonmgr.core.model import SETTINGS_FILE
from addonmgr.source.files.reading import cannot_read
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
    files: dict[str, str] = field(default_factory=dict)
    """The real path of each, by its path from the folder."""
    error: str = ""


def list_inputs(
    recipe: Recipe, folder: str, resolve: Callable[[str, str], str], enter: Callable[[str], None]
) -> Inputs:
    """`resolve` follows a path from a real folder, and `enter` is told of each folder before it is listed."""
    inputs = Inputs(recipe)
    todo = [(name, resolve(folder, name), (folder,) * (name != ".")) for name in recipe.claims]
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
            elif real not in above:
                enter(real)
                with os.scandir(real) as listing:
                    entries = sorted((e for e in listing if not is_clutter(e.name)), key=lambda e: e.name)
                for entry in entries:
                    path = resolve(real, entry.name) if entry.is_symlink() else entry.path
                    todo.append((f"{name}/{entry.name}".removeprefix("./"), path, (*above, real)))
        except OSError as error:
            inputs.error = inputs.error or f"{name}: {cannot_read(error)}"
    inputs.files.pop(SETTINGS_FILE, None)
    return inputs
