"""What helm prints, as pieces that are parsed only when they are needed. A chart's CRDs can be megabytes."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from addonmgr.core.model import Json
from addonmgr.source.yaml.documents import Unreadable, documents
from addonmgr.source.yaml.objects import Found, identity, objects

_START = re.compile(rb"\n(?=---[ \t\r]*$)", re.MULTILINE)
_SOURCE = re.compile(rb"^# Source: (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Piece:
    text: bytes
    template: str
    index: int
    """Among the pieces of its template."""

    @cached_property
    def bodies(self) -> list[Json]:
        """None if it is malformed, which is told when the whole rendering is read."""
        with suppress(Unreadable):
            found = (each for document in documents(self.text) for each in objects(document))
            return [each.body for each in found if isinstance(each, Found)]
        return []

    def holding(self, bodies: Iterable[Json]) -> bytes:
        return "".join(f"\n---\n# Source: {self.template}\n{_as_yaml(each)}\n" for each in bodies).encode()


def _as_yaml(body: Json) -> str:
    """JSON, but for its surrogate pairs."""
    return re.sub(r"[^ -~]", lambda each: f"\\U{ord(each[0]):08x}", json.dumps(body, ensure_ascii=False))


def split(text: bytes) -> list[Piece]:
    pieces, template, counts = [], "", Counter[str]()
    starts = [0, *(found.start() for found in _START.finditer(b"\n" + text)), len(text)]
    for each in (text[start:end] for start, end in pairwise(starts)):
        template = (
            source[1].decode(errors="replace").strip() if (source := _SOURCE.search(each)) else template
        )
        pieces.append(Piece(each, template, counts[template]))
        counts[template] += 1
    return pieces


def name_of(body: Json, namespace: str) -> str:
    """`namespace` is the release's."""
    ref = identity(body, namespace)
    return f"{ref.kind}/{ref.namespace}/{ref.name}"


def changed(text: bytes, other: bytes) -> Iterator[tuple[Piece, Json]]:
    """The objects that the other rendering does not spell in the same way."""
    same = {piece.text.strip() for piece in split(other)}
    return ((piece, body) for piece in split(text) if piece.text.strip() not in same for body in piece.bodies)


def missing(text: bytes, other: bytes, namespace: str) -> list[tuple[Piece, Json]]:
    """The objects that the other rendering lacks."""
    there = {name_of(body, namespace) for _, body in changed(other, text)}
    return [(piece, body) for piece, body in changed(text, other) if name_of(body, namespace) not in there]


def with_missing(text: bytes, other: bytes, namespace: str, is_wanted: Callable[[Json], bool]) -> bytes:
    """With some of the objects that only the other rendering has."""
    more = (piece.holding([body]) for piece, body in missing(other, text, namespace) if is_wanted(body))
    return text + b"".join(more)
