"""Looking into JSON whose shape nobody has checked. Wrong types are left for the server to refuse."""

from collections.abc import Iterator
from typing import Any

from addonmgr.core.model import Json


def value_at(value: Any, *keys: str) -> Any:
    """None if there is no such field."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def item_name(item: Any) -> str | None:
    """By which an item of a list is told from the others, if it has one."""
    name = value_at(item, "name")
    return name if isinstance(name, str) else None


def mappings_at(value: Any, *path: str) -> Iterator[Json]:
    """The mappings at this path, through any lists."""
    if isinstance(value, list):
        for item in value:
            yield from mappings_at(item, *path)
    elif isinstance(value, dict):
        yield from mappings_at(value.get(path[0]), *path[1:]) if path else (value,)


def mapping_at(value: Any, *path: str) -> Json:
    """The first one, or an empty one."""
    return next(mappings_at(value, *path), {})
