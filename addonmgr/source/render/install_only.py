"""Finds what a chart renders only at the install, by comparing that with an upgrade."""

from collections.abc import Iterator
from typing import Any

from jsonpointer import escape

from addonmgr.core.addon import hooks
from addonmgr.source.render.output import changed, name_of


def differences(text: bytes, other: bytes, namespace: str) -> set[tuple[str, str]]:
    """What the other rendering lacks or has differently, as in `Rendering.set_once`."""
    theirs = {name_of(body, namespace): body for _, body in changed(other, text) if not hooks.events(body)}
    return {
        (name, pointer.replace("/stringData", "/data", 1) if name.startswith("Secret/") else pointer)
        for _, body in changed(text, other)
        if not hooks.events(body) and (name := name_of(body, namespace))
        for pointer in (_pointers(body, theirs[name], "") if name in theirs else [""])
    }


def _pointers(mine: Any, theirs: Any, path: str) -> Iterator[str]:
    """To single keys, as a whole mapping such as the labels also holds what has to be enforced."""
    if isinstance(mine, dict) and mine:
        for key, value in mine.items():
            other = theirs.get(key) if isinstance(theirs, dict) else None
            yield from _pointers(value, other, f"{path}/{escape(key)}")
    elif isinstance(mine, list) and (others := _counterparts(mine, theirs)):
        for index, pair in enumerate(zip(mine, others, strict=True)):
            yield from _pointers(*pair, f"{path}/{index}")
    elif mine != theirs and mine is not None and (theirs is None or _is_one_word(mine)):
        yield path


def _is_one_word(value: Any) -> bool:
    """A list or a longer text that differs may also hold what the user has set."""
    return not isinstance(value, list) and len(str(value).split()) <= 1


def _counterparts(mine: list[Any], theirs: Any) -> list[Any]:
    """By name, or else by position. None if the items cannot be matched."""
    if not isinstance(theirs, list):
        return []
    if all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in (*mine, *theirs)):
        by_name = {item["name"]: item for item in theirs}
        return [by_name.get(item["name"]) for item in mine]
    return theirs if len(theirs) == len(mine) else []
