"""Lays a settings file's profiles over its own keys."""

import difflib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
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
        return self._merged(self.values, key)

    def as_text(self, key: str) -> Any:
        return self._merged(self.text.value, key)

    def entries(self, key: str) -> Iterator[tuple[int, int, Any]]:
        """Of a list that adds up: each with its place in its own list, and its line."""
        for path, layer in self._layers(self.values):
            for index, entry in enumerate(layer.get(key) or ()):
                yield index, self.text.line_of(*path, key, index), entry

    def line_of(self, *key: str | int) -> int:
        """In the last layer that has it."""
        lines = (self.text.lines.get((*path, *key)) for path, _ in reversed(self._layers(self.values)))
        return next(filter(None, lines), 0) or self.text.line_of(*key)

    def _merged(self, top: Json, key: str) -> Any:
        return reduce(merged, (layer[key] for _, layer in self._layers(top) if key in layer), None)

    def _layers(self, top: Json) -> list[tuple[tuple[str, ...], Json]]:
        own = top.get("profiles") if self.values.get("profiles") else {}
        picked = ((name, own[name]) for name in self.profiles if own and name in own)
        return [((), top), *((("profiles", name), each) for name, each in picked if isinstance(each, dict))]


def unknown(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {near[0]!r}?" if near else f"it names {some(known, 20) or 'none'}"
    return f"there is no profile {name!r} under `profiles` in the root's {SETTINGS_FILE}: {hint}"
