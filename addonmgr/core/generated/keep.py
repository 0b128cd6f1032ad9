"""Which of a chart's generated values are kept from before, and what else has to follow them."""

import base64
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote_plus

import bcrypt

from addonmgr.core.generated.swaps import Words, pairs, putting, replacing
from addonmgr.core.generated.texts import Place, encoded
from addonmgr.core.generated.words import BCRYPT, PEM, Word, counterparts, timed_lines

_SHORTEST = 4
_BCRYPT_READS = 72
_WINDOW = 32


def _forms(word: str) -> list[str]:
    """What a template usually makes of a password."""
    data, escaped = word.encode(errors="replace"), json.dumps(word)[1:-1]
    as_go = re.sub("[<>&]", lambda each: f"\\u{ord(each[0]):04x}", escaped)
    codes = [data.hex(), *(hashlib.new(name, data).hexdigest() for name in ("sha256", "sha1", "sha512"))]
    spellings = [word, escaped, as_go, quote_plus(data), encoded(word), base64.b32encode(data).decode()]
    return [*spellings, word.lower(), word.upper(), *codes, *map(str.upper, codes)]


def _is_key_of(key: str, certificates: Sequence[bytes]) -> bool:
    """An RSA or EC key holds its public part as a certificate does. Another kind cannot be told."""
    if not re.match("-----BEGIN (RSA|EC) ", key):
        return bool(certificates)
    data = _der(key)
    parts = (data[at : at + _WINDOW] for at in range(0, len(data) - _WINDOW, _WINDOW // 2))
    return any(part in each for part in parts for each in certificates)


def _der(pem: str) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(pem.split("-----")[2])
    return b""


def _verifies(word: str, hashed: str) -> bool:
    return bcrypt.checkpw(word.encode(errors="replace")[:_BCRYPT_READS], hashed.encode())


class Kept(NamedTuple):
    change: Callable[[Place, str], str]
    """Puts the kept values into a text of the new rendering."""
    lengths: dict[str, int]
    """For `Rendering.generated`."""
    lost: list[Place]
    """These had a value, and get a new one."""
    at_odds: Place | None
    """Something here may be computed from a generated value, in a way that cannot be followed."""


@dataclass
class Generated:
    """The generated words of one rendering."""

    words: Words
    may_be_computed: Callable[[str], bool]
    """Whether a word of this shape could be a digest of another, or encrypted with it."""

    def _each(self) -> Iterator[tuple[Place, Word]]:
        return ((place, word) for place, words in self.words.items() for word in words)

    @cached_property
    def _passwords(self) -> dict[str, Word]:
        """The words of Secrets that are random in themselves. A key goes with its certificate."""
        blocks = {word.spelling for _, word in self._each() if PEM.fullmatch(word.spelling)}
        certificates = [_der(each) for each in blocks if "CERTIFICATE-----" in each]
        renewed = {each for each in blocks if "KEY-----" not in each or _is_key_of(each, certificates)}
        own = [
            word
            for place, word in self._each()
            if place.is_secret
            and len(word.spelling) >= _SHORTEST
            and not (
                BCRYPT.match(word.spelling) or word.spelling in renewed or self.may_be_computed(word.widened)
            )
        ]
        found: dict[str, Word] = {}
        forms: list[str] = []
        # A word in one case may be made from one in both.
        for word in sorted(
            own,
            key=lambda word: (len(word.spelling), word.spelling.islower() or word.spelling.isupper()),
        ):
            rest = word.spelling
            for form in forms:
                rest = rest.replace(form, "")
            if sum(map(str.isalnum, rest)) >= _SHORTEST or rest == word.spelling:
                found[word.spelling] = word
                forms += _forms(word.spelling)
        return found

    def _derived(self, swaps: Mapping[str, str], old: Mapping[Place, str]) -> dict[str, str]:
        """These passwords and what is made from them, each with what it has to be instead."""
        forms = [pair for new, was in swaps.items() for pair in zip(_forms(new), _forms(was), strict=True)]
        derived = dict(reversed(forms))
        for _, word in self._each():
            if BCRYPT.fullmatch(hashed := word.spelling):
                if password := next((new for new in swaps if _verifies(new, hashed)), ""):
                    derived[hashed] = _hash_of(swaps[password], hashed, old.values())
            elif len(text := word.widened) > _SHORTEST and text not in self._passwords:
                parts = (was[at : at + len(text)] for new, was in forms if (at := new.find(text)) >= 0)
                if part := next(parts, ""):
                    derived.setdefault(text, part)
        return derived

    def upgraded(self, old: Mapping[Place, str], was_as_long: Callable[[str, int], bool]) -> Kept:
        """`was_as_long` says whether the chart made an earlier word at this length too, or may have."""
        passwords = {
            (p, word) for p, word in self._each() if p.is_secret and word.spelling in self._passwords
        }
        earlier = {
            (p, word): was.spelling for p, word, was in pairs(self.words, old) if (p, word) in passwords
        }
        swaps: dict[str, str] = {}
        for (_, word), was in earlier.items():
            # Punctuation may be escaped or dropped, so that the length is only about the same.
            size, slack = len(word.spelling), 0 if word.spelling.isalnum() else len(word.spelling) // 3
            if word.varies or any(was_as_long(was, each) for each in range(size - slack, size + slack + 1)):
                swaps.setdefault(word.spelling, was)
        derived = self._derived({new: swaps.get(new, new) for new in self._passwords}, old)
        computed = {
            word.widened: place
            for place, word in self._each()
            if self.may_be_computed(word.widened) and word.widened not in derived and not _restarts(place)
        }
        at_odds = next(iter(computed.values()), None) if swaps else None
        if at_odds:
            swaps, derived = {}, {new: new for new in derived}
        # In a text with several, one that had no place before is one that has been added.
        had_one = (e for e in passwords if e in earlier or (old.get(e[0]) and not self.words[e[0]][1:]))
        lost = {
            place
            for place, word in had_one
            if word.spelling not in swaps
            or not any(each in old[place] for each in _forms(swaps[word.spelling]))
        }
        lengths = dict.fromkeys(computed, 0)
        for place, word in self._each():
            if (place, word) in passwords or PEM.fullmatch(word.spelling):
                lengths[derived.get(word.spelling, word.spelling)] = 0 if word.varies else len(word.spelling)
            elif was := derived.get(word.spelling) or derived.get(word.widened, ""):
                lengths.setdefault(was, 0)
        return Kept(_changing(swaps, derived, old), lengths, sorted(lost), at_odds)

    def renamed(self, old: Mapping[Place, str], gone: Mapping[Place, str]) -> tuple[Place, Place] | None:
        """A value that goes, and a new password of its form that has its Secret or its key."""
        known = {word.spelling for place, word, _ in pairs(self.words, old) if place.is_secret}
        new = self._passwords.keys() - known
        for place, word in self._each():
            is_new = place.is_secret and place not in old and word.spelling in new
            for before, text in gone.items() if is_new else ():
                is_near = before.owner == place.owner or before.path == place.path
                was = is_near and counterparts(self.words[place], text).get(word)
                if was and len(was.spelling) == len(word.spelling):
                    return before, place
        return None

    def unchanged(self, old: Mapping[Place, str]) -> Callable[[Place, str], str]:
        """For the same inputs as before: all that is generated stays, wherever it stands."""
        times = {place: timed_lines(words, old.get(place, "")) for place, words in self.words.items()}
        others = (
            (place, was.widened_word, new.widened_word)
            for place, new, was in pairs(self.words, old)
            if not any(line.start < new.end and new.start < line.end for line in times[place])
        )
        return putting(
            [*others, *((p, was, new) for p, lines in times.items() for new, was in lines.items())]
        )


def _changing(
    passwords: Mapping[str, str], derived: Mapping[str, str], old: Mapping[Place, str]
) -> Callable[[Place, str], str]:
    """A new password may need no escaping where the old one does. The old text shows which form it takes."""
    forms = [pair for new, was in passwords.items() for pair in zip(_forms(new), _forms(was), strict=True)]

    def change(place: Place, text: str) -> str:
        here = {new: was for new, was in reversed(forms) if was in old.get(place, "")}
        return replacing({**derived, **here})(place, text)

    return change


def _hash_of(password: str, salted_as: str, texts: Iterable[str]) -> str:
    """The one that the texts have, if any."""
    earlier = (each for text in texts for each in BCRYPT.findall(text) if _verifies(password, each))
    secret = password.encode(errors="replace")[:_BCRYPT_READS]
    return next(earlier, "") or bcrypt.hashpw(secret, salted_as.encode()).decode()


def _restarts(place: Place) -> bool:
    """Such a digest is only there to change, so that pods restart."""
    return "metadata" in place.path or bool(re.search("(?i)checksum|config.?hash", "".join(place.path)))
