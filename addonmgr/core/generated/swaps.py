"""Puts other words in the place of generated ones."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from addonmgr.core.generated.texts import Place
from addonmgr.core.generated.words import Word, counterparts

Words = Mapping[Place, Sequence[Word]]

_UNMISTAKABLE = 12
"""A shorter word may stand elsewhere by chance, as `postgres` does."""
_RANDOM_ENOUGH = 8


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")


def replacing(swaps: Mapping[str, str]) -> Callable[[Place, str], str]:
    """The longest word first, and each piece of the text once."""
    pattern = _any_of(swaps)
    return lambda _place, text: pattern.sub(lambda found: swaps[found[0]], text)


def occurrences(spellings: Iterable[str], texts: Mapping[Place, str]) -> dict[Place, list[Word]]:
    """Where words that are known to be generated stand. A short one counts only in a Secret."""
    known = list(spellings)
    anywhere, in_secrets = _any_of(each for each in known if len(each) >= _RANDOM_ENOUGH), _any_of(known)
    found = {
        place: [
            Word(text, *each.span(), is_plain=each[0].isalnum())
            for each in (in_secrets if place.is_secret else anywhere).finditer(text)
        ]
        for place, text in texts.items()
    }
    return {place: words for place, words in found.items() if words}


def pairs(words: Words, other: Mapping[Place, str]) -> Iterator[tuple[Place, Word, Word]]:
    """Each word with its counterpart in another rendering. Short texts say the most, so they go first."""
    known: set[str] = set()
    for place, each in sorted(words.items(), key=lambda each: len(each[1][0].text)):
        for word, theirs in counterparts(each, other[place], known).items() if other.get(place) else ():
            known.add(theirs.spelling)
            yield place, word, theirs


def putting(swaps: Iterable[tuple[Place, Word, Word]]) -> Callable[[Place, str], str]:
    """Puts the first word of each pair in the place of the second, and of its copies."""
    swaps = sorted(swaps, key=lambda each: -each[2].start)
    copies = {old.spelling: new.spelling for _, new, old in swaps if len(old.spelling) >= _UNMISTAKABLE}

    def change(place: Place, text: str) -> str:
        for old, new in {old: new for at, new, old in swaps if (at, old.text) == (place, text)}.items():
            text = text[: old.start] + new.spelling + text[old.end :]
        return replacing(copies)(place, text)

    return change
