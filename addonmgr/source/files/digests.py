"""Which files each addon is made from, and which version of each."""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

from addonmgr.core.model import SETTINGS_FILE, SourceFile
from addonmgr.source.files.tree import Tree, join

VARS_FILE_KEY = "--vars-file"

InputDigests = dict[str, dict[str, str]]
"""By addon, and then by the file's key."""


class ReadDigests(NamedTuple):
    """Of the files that have been read, by key."""

    manifests: Mapping[str, str]
    inputs: Mapping[str, str]
    settings: Mapping[str, str]
    vars_file: str
    """Empty if there is none."""


def input_digests(
    tree: Tree,
    files: Mapping[str, SourceFile],
    strays: Collection[str],
    read: ReadDigests,
    last: InputDigests,
) -> InputDigests:
    """An addon for which nothing has changed keeps the dict that it has in `last`."""

    @cache
    def settings_over(folder: str) -> dict[str, str]:
        parent, key = folder.rpartition("/")[0], join(folder, SETTINGS_FILE)
        above = settings_over(parent) if folder and parent in tree.scopes else {}
        return above | {key: read.settings[key]} if key in read.settings else above

    @cache
    def shared(folder: str) -> dict[str, str]:
        uses_vars = read.vars_file and tree.scopes[folder].substitute
        return settings_over(folder) | ({VARS_FILE_KEY: read.vars_file} if uses_vars else {})

    found: InputDigests = {}
    for key, (folder, path) in tree.files.items():
        if (digest := read.manifests.get(key)) and (file := files.get(key)) and path not in strays:
            own = found.setdefault(file.addon, {})
            own |= shared(folder)
            own[key] = digest
    for folder, inputs in tree.inputs.items():
        own = found.setdefault(files[join(folder, SETTINGS_FILE)].addon, {})
        keys = (join(folder, name) for name in inputs.files)
        own |= shared(folder) | {key: read.inputs[key] for key in keys if key in read.inputs}
    return {addon: old if (old := last.get(addon, own)) == own else own for addon, own in found.items()}
