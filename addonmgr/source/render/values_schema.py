"""Tells whether helm would have to fetch something in order to use a chart's values.schema.json."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin

from addonmgr.source.render.archive import IN_ANY_CHART

_SCHEMA = re.compile(rf"{IN_ANY_CHART}values\.schema\.json")
_OWN_URL = "file:///values.schema.json"
_BUILT_IN = re.compile(
    r"https?://json-schema\.org/(draft-0(?P<old>[467])/|draft/(2019-09|2020-12)/)?schema#?"
)
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SUBSCHEMAS = {"allOf", "anyOf", "oneOf", "not", "additionalProperties"}
_NAMED_SUBSCHEMAS = {"definitions", "properties", "patternProperties"}
_PLAIN_URL = re.compile(r"([a-z]+://)?[\w.:-]*(/[\w.-]+)*", re.ASCII)
"""One that Python and Go are sure to resolve alike."""


class _Node(NamedTuple):
    keywords: dict[str, Any]
    base: str | None
    """What its references start from. Empty if the top schema's id is in doubt, and None if another is."""


def needs_fetching(name: str, data: bytes) -> bool:
    """From the network, or from the node's disk. In doubt it does, as helm has no option to forbid that."""
    if not _SCHEMA.fullmatch(name):
        return False
    try:
        text = data.decode("utf-8-sig", errors="replace").lstrip()
        schema, _ = json.JSONDecoder(parse_int=float).raw_decode(text)
        built_in = isinstance(schema, dict) and _BUILT_IN.fullmatch(str(schema.get("$schema")))
        nodes = list(_nodes(schema, _OWN_URL, built_in and built_in["old"], is_top=True))
    except json.JSONDecodeError:
        return False  # helm says what is wrong with it.
    except RecursionError:
        return True
    held = {_OWN_URL, *(node.base for node in nodes if node.base)}
    for keywords, base in nodes:
        if isinstance(meta := keywords.get("$schema"), str) and not _BUILT_IN.fullmatch(meta):
            return True
        for reference in map(keywords.get, _REFERENCES):
            if isinstance(reference, str) and not _is_at_hand(reference.partition("#")[0], base, held):
                return True
    return False


def _is_at_hand(url: str, base: str | None, held: set[str]) -> bool:
    if not url:
        return base is not None
    return url.startswith("urn:") or bool(_BUILT_IN.fullmatch(url)) or _joined(base, url) in held


def _nodes(
    value: Any, base: str | None, old_draft: Any, *, is_schema: bool = True, is_top: bool = False
) -> Iterator[_Node]:
    """Every mapping, as a `$ref` can point anywhere. An id counts only where helm is sure to look for one."""
    for item in value if isinstance(value, list) else ():
        yield from _nodes(item, base, old_draft, is_schema=is_schema)
    if not isinstance(value, dict):
        return
    is_schema &= is_top or "$schema" not in value
    for key in ("id", "$id"):
        if isinstance(id_ := value.get(key), str) and (url := id_.partition("#")[0]):
            # Up to draft 7, whatever stands beside a `$ref` is ignored.
            counts = is_schema and (key == "id") == (old_draft == "4") and not (old_draft and "$ref" in value)
            counts &= base is not None and not id_.partition("#")[2]
            base = (counts and _joined(base, url)) or ("" if is_top else None)
    yield _Node(value, base)
    is_schema &= not (old_draft and "$ref" in value)
    for key, item in value.items():
        if isinstance(item, dict) and (key in _NAMED_SUBSCHEMAS or (key == "$defs" and not old_draft)):
            # A pointer to the mapping itself would make a schema of it.
            yield _Node(item, None)
            yield from _nodes(list(item.values()), base, old_draft, is_schema=is_schema)
        else:
            holds_schemas = key in _SUBSCHEMAS or (key == "items" and isinstance(item, dict))
            yield from _nodes(item, base, old_draft, is_schema=is_schema and holds_schemas)


def _joined(base: str | None, url: str) -> str | None:
    if not _PLAIN_URL.fullmatch(url) or "/." in url:
        return None
    return url if "://" in url else base and urljoin(base, url)
