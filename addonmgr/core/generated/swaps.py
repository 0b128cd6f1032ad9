"""Puts other words in the place of generated ones."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from addonmgr.core.generated.texts import Place
from addonmgr.core.generated.words import PEM, Word, counterparts

Words = Mapping[Place, Sequence[Word]]

_UNMISTAKABLE = 12
"""A shorter word may stand elsewhere by chance, as `postgres` does."""


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")


def replacing(swaps: Mapping[str, str]) -> Callable[[Place, str], str]:
    """The longest word first, and each piece of the text once."""
    pattern = _any_of(swaps)
    return lambda _place, text: pattern.sub(lambda found: swaps[found[0]], text)


def occurrences(spellings: Iterable[str], texts: Mapping[Place, str]) -> dict[Place, list[Word]]:
    """Where words that are known to be generated stand. A short one counts only in a Secret."""
    known = list(spellings)
    anywhere, in_secrets = _any_of(each for each in known if len(each) >= _UNMISTAKABLE), _any_of(known)
    found = {
        place: [
            Word(text, *each.span(), bool(PEM.fullmatch(each[0])), each[0].isalnum())
            for each in (in_secrets if place.is_secret else anywhere).finditer(text)
        ]
        for place, text in texts.items()
    }
    return {place: words for place, words in found.items() if words}


def putting(words: Words, into: Mapping[Place, str]) -> Callable[[Place, str], str]:
    """Puts one rendering's generated words into another, in the place of those that it has."""
    pairs = {place: counterparts(each, into[place]) for place, each in words.items() if into.get(place)}
    swaps = {old.spelling: new.spelling for each in pairs.values() for new, old in each.items()}
    elsewhere = replacing({old: new for old, new in swaps.items() if len(old) >= _UNMISTAKABLE})

    def change(place: Place, text: str) -> str:
        here = pairs.get(place, {}).items() if into.get(place) == text else ()
        for new, old in sorted(here, key=lambda pair: -pair[1].start):
            text = text[: old.start] + new.spelling + text[old.end :]
        return elsewhere(place, text)

    return change
