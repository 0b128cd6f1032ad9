"""An object's strings with their base64 opened, so that a password reads the same wherever it stands."""

import base64
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from addonmgr.core.lookup import item_name
from addonmgr.core.model import Json

# No valid text has a lone surrogate, so these cannot be mistaken for content.
OPEN, CLOSE, _BINARY = "\ud800", "\ud801", "\ud802"
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{14,}={0,2}")
"""A shorter random word is too likely to decode to text by chance."""
_LONG = 32
_OPENED = re.compile(f"{OPEN}([^{OPEN}{CLOSE}]*){CLOSE}")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")
_DATA = ("data", "stringData")


class Place(NamedTuple):
    owner: str
    """Tells the object from the others of its chart."""
    path: tuple[str, ...]
    """An item of a list goes by its name, if it has one."""
    is_secret: bool = False
    """It is one of a Secret's values."""


def texts(owner: str, body: Json) -> list[tuple[Place, str]]:
    found: list[tuple[Place, str]] = []

    def note(place: Place, text: str) -> str:
        found.append((place, text))
        return text

    rewritten(owner, body, note)
    return found


def all_texts(objects: Iterable[tuple[str, Json]]) -> dict[Place, str]:
    return {place: text for owner, body in objects for place, text in texts(owner, body)}


def rewritten(owner: str, body: Json, change: Callable[[Place, str], str]) -> Json:
    """A copy. A string that is not changed keeps its spelling."""

    def walk(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {key: walk(each, (*path, key)) for key, each in value.items()}
        if isinstance(value, list):
            return [walk(each, (*path, item_name(each) or str(index))) for index, each in enumerate(value)]
        if not isinstance(value, str):
            return value
        is_secret = body.get("kind") == "Secret" and len(path) == 2 and path[0] in _DATA
        place = Place(owner, ("data", path[1]) if is_secret else path, is_secret)
        if is_secret and path[0] == "data":
            return _changed_data(place, value, change)
        text = _opened(value)
        return value if (new := change(place, text)) == text else _closed(new)

    copy: Json = walk(body, ())
    return copy


def _changed_data(place: Place, value: str, change: Callable[[Place, str], str]) -> str:
    plain = _decoded(joined := "".join(value.split()))
    text = _BINARY + joined if plain is None else _opened(plain)
    if (new := change(place, text)) == text:
        return value
    return new.removeprefix(_BINARY) if new.startswith(_BINARY) else encoded(_closed(new))


def encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="replace")).decode()


def _decoded(word: str) -> str | None:
    try:
        text = base64.b64decode(word, validate=True).decode()
    except ValueError:
        return None
    return text if encoded(text) == word and not _CONTROL.search(text) else None


def _opened(text: str) -> str:
    def opening(word: re.Match[str]) -> str:
        plain = _decoded(word[0])
        return (
            f"{OPEN}{_opened(plain)}{CLOSE}"
            if plain and (plain.isascii() or len(word[0]) >= _LONG)
            else word[0]
        )

    return _BASE64.sub(opening, text)


def _closed(text: str) -> str:
    while (inner := _OPENED.sub(lambda opened: encoded(opened[1]), text)) != text:
        text = inner
    return text
