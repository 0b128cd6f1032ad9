"""Lays a settings file's profiles over its own keys."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

from addonmgr.core.model import SETTINGS_FILE, Json
from addonmgr.core.text import some
from addonmgr.source.yaml.documents import Document, merged


@dataclass(frozen=True)
class Layers:
    """A valid settings file, with some of its profiles picked."""

    values: Json
    text: Document
    """The same file, read as text."""
    profiles: Sequence[str] = ()

    def value(self, key: str) -> Any:
        """Mappings merge, and all else replaces."""
        return reduce(merged, (layer[key] for _, layer in self._layers() if key in layer), None)

    def as_text(self, key: str) -> Any:
        found = (reduce(getitem, (*path, key), self.text.value) for path, e in self._layers() if key in e)
        return reduce(merged, found, None)

    def entries(self, key: str) -> Iterator[tuple[int, int, Any]]:
        """Of a list that adds up: each with its place in its own list, and its line."""
        for path, layer in self._layers():
            for index, entry in enumerate(layer.get(key) or ()):
                yield index, self.text.line_of(*path, key, index), entry

    def line_of(self, *key: str | int) -> int:
        """In the last layer that has it."""
        lines = (self.text.lines.get((*path, *key)) for path, _ in reversed(self._layers()))
        return next(filter(None, lines), 0) or self.text.line_of(*key)

    def _layers(self) -> list[tuple[tuple[str, ...], Json]]:
        own = self.values.get("profiles") or {}
        picked = ((("profiles", name), _stated(own[name])) for name in self.profiles if own.get(name))
        return [((), _stated(self.values)), *picked]


def _stated(layer: Json) -> Json:
    """A key whose lines are all commented out is null, and must not wipe what lies below it.

    A null `repo` and `version` do, as nothing else leads from a repository to a chart in the folder."""
    stated = {key: value for key, value in layer.items() if value is not None}
    if "helm" in stated:
        stated["helm"] = {
            k: v for k, v in stated["helm"].items() if v is not None or k in ("repo", "version")
        }
    return stated


def unknown(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"it names {some(known, 20) or 'none'}"
    return f"there is no profile {name!r} under `profiles` in the root's {SETTINGS_FILE}: {hint}"
