"""Hides each word of a program's message that is not known to be safe.

To look for the values would not do. A template can change one in any way, and `lookup` reads some that
addonmgr never sees.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from addonmgr.core.object.redact import HIDDEN
from addonmgr.source.render.vocabulary import VOCABULARY

_EDGES = "'\"`()[]{}<>:;,.!?*"
_WORD = r"[^\s\"`]+"
_QUOTED = r"""(?<![^\s(\[{<:])(?:"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|`[^`]*`"""
_JOINTS = re.compile(r"\[\d{1,2}\]|/\d{1,2}(?![^/])|[./=:$'\[\]]")
_RUN = re.compile(rf'["`]*{re.escape(HIDDEN)}(?:[\s{re.escape(_EDGES)}]*{re.escape(HIDDEN)})*["`]*')
_MAX_MARKS = 4
"""A longer row of punctuation could be a value."""


def _core(word: str) -> str:
    return word.strip(_EDGES)


def _words(text: str) -> list[str]:
    return [_core(word) for word in re.findall(_WORD, text)]


@dataclass(slots=True)
class Screen:
    _paths: set[str] = field(default_factory=set)
    _names: set[str] = field(default_factory=set)
    _pairs: set[tuple[str, str]] = field(default_factory=set)
    _values: set[str] = field(default_factory=set)

    def add_path(self, path: str) -> None:
        """A file's, which may be shown in whole or in part."""
        parts = path.split("/")
        self._paths.update(_core("/".join(parts[start:])) for start in range(len(parts)))
        self._paths.update(_core("/".join(parts[:end])) for end in range(1, len(parts)))

    def add_names(self, names: Iterable[str]) -> None:
        """Keys and the like. One that is also a value is not shown."""
        self._names.update(name for name in names if not name.isdecimal())

    def add_text(self, text: str) -> None:
        """What a chart's author may want to say. Two words in a row are shown, whatever the values hold."""
        words = _words(text)
        self.add_names(words)
        self._pairs.update(pairwise(words))

    def add_value(self, value: object) -> None:
        text = str(value).casefold()
        self._values.update(_words(text), _words(text.replace("=", " ")))

    def of_program(self, message: str, safe: str) -> str:
        """`safe` is a pattern for the parts that are shown as they are."""

        def judge(found: re.Match[str]) -> str:
            if found["safe"]:
                return found[0]
            if found["quoted"]:
                return found[0] if self._is_name(found[0][1:-1]) else HIDDEN
            is_known = _core(found[0]).lower() in VOCABULARY or self._is_name(found[0])
            return found[0] if is_known else _hidden(found[0])

        pattern = rf"(?P<safe>{safe})|(?P<quoted>{_QUOTED})|[(<\[]|{_WORD}"
        return _RUN.sub(HIDDEN, re.sub(pattern, judge, message, flags=re.MULTILINE))

    def of_chart(self, message: str) -> str:
        """For the text of a `fail` or a `required`, in which the program's own words prove nothing."""
        in_phrase = self._in_phrases(_words(message))

        def judge(word: re.Match[str]) -> str:
            return word[0] if next(in_phrase) or self._is_name(word[0]) else _hidden(word[0])

        return _RUN.sub(HIDDEN, re.sub(_WORD, judge, message))

    def _in_phrases(self, words: list[str]) -> Iterator[bool]:
        known = [False, *(pair in self._pairs for pair in pairwise(words)), False]
        return (before or after for before, after in pairwise(known))

    def _is_name(self, text: str) -> bool:
        if not (word := _core(text)):
            return len(text) <= _MAX_MARKS
        if word.lstrip("./") in self._paths:
            return True
        parts = [part for part in _JOINTS.split(word) if part]
        is_known = word in self._names or (bool(parts) and self._names.issuperset(parts))
        return is_known and word.casefold() not in self._values


def _hidden(word: str) -> str:
    """With the mark that ends a clause."""
    return HIDDEN + next((end for end in (">:", ":", ",", ";") if word.endswith(end)), "")
