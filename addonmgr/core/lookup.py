"""Looking into JSON whose shape nobody has checked. Wrong types are left for the server to refuse."""

from typing import Any


def value_at(value: Any, *keys: str) -> Any:
    """None if there is no such field."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def item_name(item: Any) -> str | None:
    """By which an item of a list is told from the others, if it has one."""
    name = value_at(item, "name")
    return name if isinstance(name, str) else None
