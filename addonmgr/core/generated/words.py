"""Finds the generated words of a text by comparing renderings, and what stood in their place before."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from addonmgr.core.generated.texts import CLOSE, OPEN

PEM = re.compile(r"-----BEGIN [A-Z ]+-----[^-]+-----END [A-Z ]+-----")
BCRYPT = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")
_WHOLE = re.compile(f"{PEM.pattern}|{BCRYPT.pattern}")
_PIECES = re.compile(f"({_WHOLE.pattern}|[\n{OPEN}{CLOSE}])")
_DIFFERENT = re.compile(r"x(?:\.{0,3}x)*")
"""Two random words agree here and there, and a UUID's dashes always do."""
_PLAIN = re.compile(r"[\w+/-]*")
_RUNS = re.compile(r"([^\W_]+)")
_TIME = re.compile(r"[\d:.T -]+")
_CONTEXT = 200


class Word(NamedTuple):
    text: str
    """The whole text in which it stands."""
    start: int
    end: int
    varies: bool = False
    """Its length is not the same each time."""
    is_plain: bool = True
    """It never has punctuation, but for that of base64 and of a UUID."""

    @property
    def spelling(self) -> str:
        return self.text[self.start : self.end]

    @property
    def widened_word(self) -> "Word":
        """With the letters and digits that touch it."""
        before = re.match(r"[^\W_]*", self.text[: self.start][::-1])
        after = re.match(r"[^\W_]*", self.text[self.end :])
        assert before and after
        return self._replace(start=self.start - before.end(), end=self.end + after.end())

    @property
    def widened(self) -> str:
        return self.widened_word.spelling

    @property
    def is_unsure(self) -> bool:
        """What is beside it may be random too, and the renderings agree on that by chance."""
        beside = (self.text[: self.start][-1:] + self.text[self.end :][:1]).strip(f"\n={OPEN}{CLOSE}")
        if _WHOLE.match(self.spelling):
            return False
        return self.spelling.isdigit() or any(_PLAIN.fullmatch(each) or not self.is_plain for each in beside)


def differing(texts: Sequence[str]) -> Iterator[Word]:
    """The words of the first text that are not the same in all. Go's order of a map's keys is none."""
    if all(sorted(_RUNS.split(text)) == sorted(_RUNS.split(texts[0])) for text in texts[1:]):
        return
    split = [_PIECES.split(text) for text in texts]
    at = 0
    for pieces in zip(*split, strict=True) if len(set(map(len, split))) == 1 else [tuple(texts)]:
        for start, end, spellings in _spans(pieces) if len(set(pieces)) > 1 else ():
            varies = len(set(map(len, pieces))) > 1 or bool(_WHOLE.match(pieces[0]))
            yield Word(texts[0], at + start, at + end, varies, all(map(_PLAIN.fullmatch, spellings)))
        at += len(pieces[0])


def _in_common(*texts: str) -> int:
    """How many characters, from their start."""
    columns = enumerate(zip(*texts, strict=False))
    return next((at for at, column in columns if len(set(column)) > 1), min(map(len, texts)))


def _spans(pieces: Sequence[str]) -> Iterator[tuple[int, int, Sequence[str]]]:
    """Where the first differs, and what each has there."""
    first, split = pieces[0], [_RUNS.split(piece) for piece in pieces]
    if _WHOLE.fullmatch(first):
        yield 0, len(first), pieces
    elif len(set(map(len, pieces))) == 1:
        mask = "".join("." if len(set(column)) == 1 else "x" for column in zip(*pieces, strict=True))
        for start, end in (run.span() for run in _DIFFERENT.finditer(mask)):
            # Before base64's padding stands one of only a few characters.
            end += first[end:][:1].isalnum() and first[end + 1 :][:1] == "="
            yield start, end, [piece[start:end] for piece in pieces]
    elif all(each[::2] == split[0][::2] for each in split):
        ends = accumulate(map(len, split[0]))
        runs = zip(ends, zip(*split, strict=True), strict=True)
        yield from ((end - len(run[0]), end, run) for end, run in runs if len(set(run)) > 1)
    else:
        start = _in_common(*pieces)
        tail = _in_common(*(piece[start:][::-1] for piece in pieces))
        yield start, len(first) - tail, [piece[start : len(piece) - tail] for piece in pieces]


def counterparts(words: Sequence[Word], other: str, known: Collection[str] = ()) -> dict[Word, Word]:
    """For the words of a text, those in their places in another version. A `known` one may look unlike."""
    text = words[0].text
    edges = zip([0, *(word.end for word in words)], [*(word.start for word in words), len(text)], strict=True)
    if found := _between([text[start:end] for start, end in edges], words, other, known):
        return found
    scored = (each for word in words for each in _candidates(word, other, is_alone=len(words) == 1))
    for _, word, old in sorted(scored, key=lambda each: -each[0]):
        if word not in found and all(old.end <= e.start or e.end <= old.start for e in found.values()):
            found[word] = old
    return found


def timed_lines(words: Sequence[Word], other: str) -> dict[Word, Word]:
    """The lines that may hold a time, each with the other version's.

    Two renderings differ only in a time's last digits, so they do not show where it begins.
    """
    if not (starts := [word.start for word in words if _TIME.fullmatch(word.spelling)]):
        return {}
    ours, theirs = (
        [Word(text, *each.span()) for each in re.finditer("(?m)^.+", text)] for text in (words[0].text, other)
    )
    if len(ours) != len(theirs):
        return {}
    return {
        line: old
        for line, old in zip(ours, theirs, strict=True)
        if any(line.start <= start < line.end for start in starts)
        and re.sub(r"[\w ]", "", line.spelling) == re.sub(r"[\w ]", "", old.spelling)
    }


def _between(fixed: list[str], words: Sequence[Word], other: str, known: Collection[str]) -> dict[Word, Word]:
    """If nothing around the words has changed, they may have had any length."""
    found, at = {}, len(fixed[0])
    if not (other.startswith(fixed[0]) and other.endswith(fixed[-1])):
        return {}
    for word, after in zip(words, fixed[1:], strict=True):
        end = at + len(word.spelling)
        if word is words[-1]:
            end = len(other) - len(after)
        elif not other.startswith(after, end):
            end = other.find(after, at)
        found[word], at = Word(other, at, end), end + len(after)
        old = found[word].spelling
        if not old or end < 0 or not (old in known or not any(fixed) or _is_like(old, word)):
            return {}
    return found


def _is_like(old: str, word: Word) -> bool:
    """Otherwise it is the word together with some text that has been removed since."""
    if _WHOLE.fullmatch(word.spelling):
        return bool(_WHOLE.fullmatch(old))
    if len(old) == len(word.spelling):
        return not word.is_plain or bool(_PLAIN.fullmatch(old))
    return old.isalnum() or (word.varies and "\n" not in old)


def _candidates(word: Word, other: str, *, is_alone: bool) -> Iterator[tuple[int, Word, Word]]:
    """Those of its length or kind, each with how much of the text around it is the same."""
    before, after = f"\n{word.text[: word.start]}"[::-1][:_CONTEXT], f"{word.text[word.end :]}\n"[:_CONTEXT]
    label, line = re.match(r"\W*(\w*)", before), word.text.count("\n", 0, word.start)
    assert label
    padded, size = f"\n{other}\n", len(word.spelling)
    if _WHOLE.fullmatch(word.spelling):
        places = [each.span() for each in _WHOLE.finditer(padded)]
    elif word.varies:
        places = [each.span() for each in _RUNS.finditer(padded) if word.is_plain]
    else:
        starts = {each.end() for each in re.finditer(re.escape(before[0]), padded)}
        starts |= {each.start() - size for each in re.finditer(re.escape(after[0]), padded)}
        starts |= {each.end() for each in re.finditer(rf"\b{label[1][::-1]}\W+", padded) if label[1]}
        places = [(start, start + size) for start in sorted(starts) if 0 < start < len(padded) - size]
    for start, end in places:
        left = _in_common(before, padded[max(0, start - _CONTEXT) : start][::-1])
        right = _in_common(after, padded[end : end + _CONTEXT])
        old = Word(other, start - 1, end - 1)
        edges = ((before[0], padded[start - 1]), (after[0], padded[end]))
        is_bounded = all(ours.isalnum() == theirs.isalnum() for ours, theirs in edges)
        # Only what stands on both sides can show where one ends that has any length or any character.
        is_anchored = (left and right) or (word.is_plain and not word.varies)
        if (
            is_bounded
            and is_anchored
            and "\n" not in _WHOLE.sub("", old.spelling)
            and _is_like(old.spelling, word)
        ):
            # Among several it goes by its label or its line, so a new user gets none of one who has left.
            is_in_line = (other.count("\n", 0, old.start), other.count("\n")) == (line, word.text.count("\n"))
            if is_alone or left >= label.end() or is_in_line:
                yield left + right, word, old
