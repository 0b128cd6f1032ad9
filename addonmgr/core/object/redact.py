"""What may be shown of a Secret, or of another object that an encrypted input flowed into.

A value can stand under any key and be quoted in any encoding, so only what is known to be safe is shown.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from addonmgr.core.model import MODE_LABEL, PAUSED_ANNOTATION, PRUNE_ANNOTATION, SET_LABEL, Json

HIDDEN = "(hidden)"
CHANGED = "(hidden, changed)"

_Path = tuple[str, ...]
_SAFE_FIELDS = {
    ("apiVersion",),
    ("kind",),
    ("metadata", "name"),
    ("metadata", "namespace"),
    ("metadata", "labels", MODE_LABEL),
    ("metadata", "labels", SET_LABEL),
    ("metadata", "annotations", PRUNE_ANNOTATION),
    ("metadata", "annotations", PAUSED_ANNOTATION),
}
_SECRET_TYPE = re.compile(r"Opaque|(bootstrap\.)?kubernetes\.io/[a-z-]+")

_TOKEN = re.compile(
    r"""(?P<named>\b(?:webhook|ValidatingAdmissionPolicy|binding|PodSecurity|User)\ ["'][\w.:@-]+["'])
      | (?<![^\s"'(\[{]) (?![,:;.](?:\s|$)) [^\s"'(\[{] \S*? (?=["')}:;,.]*(?:\s|$))""",
    re.VERBOSE,
)
_WORD = re.compile(r"[A-Z]?[a-z]+(?:[A-Z][a-z]+)*|API|DNS|RFC|IP|A")
_JOINTS = re.compile(r"\[\d{1,2}\]|[-./:=\[\]']")
_UNITS = (" bytes", " char", " items")
_SHORT = 4
"""A word of fewer letters is part of many a value by chance."""


def _is_secret(obj: Json | None) -> bool:
    return bool(obj and obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1")


def _is_safe(path: _Path, value: Any) -> bool:
    if not isinstance(value, str):
        return path == ("immutable",) and isinstance(value, bool)
    return path in _SAFE_FIELDS or (path == ("type",) and bool(_SECRET_TYPE.fullmatch(value)))


def hide_values(
    before: Json | None, after: Json | None, *, sensitive: bool = False
) -> tuple[Json | None, Json | None]:
    """For a diff, which then still shows the fields that come, go and change."""
    if not (sensitive or _is_secret(before) or _is_secret(after)):
        return before, after
    return before and _hidden(before, None, ()), after and _hidden(after, before, ())


def _hidden(new: Any, old: Any, path: _Path) -> Any:
    if isinstance(new, dict):
        olds = old if isinstance(old, dict) else {}
        return {key: _hidden(value, olds.get(key), (*path, key)) for key, value in new.items()}
    if isinstance(new, list):
        items = old if isinstance(old, list) else []
        return [
            _hidden(item, None if item in items or index >= len(items) else items[index], (*path, ""))
            for index, item in enumerate(new)
        ]
    if _is_safe(path, new):
        return new
    return HIDDEN if old is None or old == new else CHANGED


def scrub(message: str, *objects: Json | None, sensitive: bool = False) -> str:
    """Of what the server or a webhook said, it keeps names, fields, and plain words that no value holds."""
    if not (sensitive or any(map(_is_secret, objects))):
        return message
    leaves = [leaf for obj in objects if obj for leaf in _leaves(obj, ())]
    values = {text for path, value in leaves if not _is_safe(path, value) for text in _readings(path, value)}
    names = {str(value) for path, value in leaves if _is_safe(path, value)}
    keys = {part for path, _ in leaves for key in path for part in _JOINTS.split(key)}
    text = "\n".join(values)
    words = set(re.findall(r"\w+", text))

    def is_no_value(word: str) -> bool:
        word = word.casefold()
        if len(word) < _SHORT:
            return word not in words
        return word not in text and not any(len(value) >= _SHORT and value in word for value in values)

    def judge(token: re.Match[str]) -> str:
        parts = list(filter(None, _JOINTS.split(token[0])))
        # A number is safe only as a count, as in "at most 253 characters".
        is_count = token[0].isdecimal() and message.startswith(_UNITS, token.end())
        is_plain = all(
            part in keys or ((is_count or _WORD.fullmatch(part)) and is_no_value(part)) for part in parts
        )
        is_safe = token["named"] or token[0] in names or (parts and is_plain)
        return token[0] if is_safe and token[0].casefold() not in values - names else HIDDEN

    return re.sub(r"\(hidden\)(?: \(hidden\))+", HIDDEN, _TOKEN.sub(judge, message))


def _leaves(value: Any, path: _Path) -> Iterator[tuple[_Path, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            if (*path, key) != ("metadata", "managedFields"):
                yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, (*path, ""))
    else:
        yield path, value


def _readings(path: _Path, value: Any) -> Iterator[str]:
    yield str(value).strip().casefold()
    if path[:1] in (("data",), ("binaryData",)):
        with suppress(ValueError):
            yield base64.b64decode(str(value)).decode(errors="replace").strip().casefold()
