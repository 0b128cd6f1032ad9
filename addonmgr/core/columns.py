"""Fitting text into a terminal's columns."""

import re
import unicodedata
from collections.abc import Iterator

_CUT = "..."
_WORD = re.compile(r"\S*`[^`]*`\S*|\S+")


def width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def _head(text: str, most: int) -> str:
    text = text[:most]
    while width(text) > most:
        text = text[:-1]
    return text


def cut(text: str, most: int) -> str:
    """In the middle, since names and versions differ at either end."""
    if width(text) <= most:
        return text
    room = most - len(_CUT)
    return _head(text, room - room // 2) + _CUT + _head(text[::-1], room // 2)[::-1]


def wrapped(text: str, most: int) -> Iterator[str]:
    """A command in backticks stays on one line if it can, so that it can be pasted."""
    line = ""
    for word in _WORD.findall(text):
        if line and width(line) + 1 + width(word) > most:
            yield line
            line = ""
        line = f"{line} {word}" if line else word
        while (head := _head(line, most)) != line:
            yield head
            line = line[len(head) :]
    if line:
        yield line
