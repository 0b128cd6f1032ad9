"""Putting things into words."""

from collections.abc import Collection


def printable(text: str) -> str:
    """One line, with control characters spelled out so that no terminal or log acts on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def some(items: Collection[str], most: int = 5) -> str:
    shown = ", ".join(list(items)[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def age(seconds: float) -> str:
    """In the largest unit that gives at least 2, much as kubectl does."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def file_and_line(file: str, line: int) -> str:
    return f"{file}:{line}" if line else file
