"""Renders the same inputs again to tell what a chart generates, and writes other values in their place."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from addonmgr.core.generated.keep import Generated
from addonmgr.core.generated.texts import Place, rewritten, texts
from addonmgr.core.generated.words import Word, differing
from addonmgr.core.model import Json
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.output import Piece, name_of, split

GENERATES = re.compile(
    rb"\b(rand(Alpha|AlphaNum|Ascii|Bytes|Numeric|Int)|uuidv4|shuffle|htpasswd|bcrypt|encryptAES"
    rb"|gen(CA|SelfSignedCert|SignedCert|PrivateKey)(WithKey)?)\b"
)
_SALTS = re.compile(
    rb"(?s)\{\{(?=[^}]*\bsha\d+sum\b)(?![^}]*\b(include|rand[A-Z]\w+)\b)[^}]*\b(printf?|cat)\b"
    rb"|\$(?P<name>\w+)\s*:?=[^}]*\b(printf?|cat)\b.{0,5000}?(sha\d+sum\s+\$(?P=name)\b|\$(?P=name)\s*\|\s*sha\d+sum)"
)
"""A template that hashes several things together, at once or through a variable."""
_DIGEST = re.compile(r"(?i)(?!\d+$|([2-7][0-9a-f])+$)[0-9a-f]{8,}")
"""Neither a number, nor the hexadecimal of a text."""
_RANDOM_INT = re.compile(rb"\brandInt\b")
_ENCRYPTS = re.compile(rb"\bencryptAES\b")
_CIPHERTEXT = re.compile(r"[A-Za-z0-9+/]{43,}")
_AES_BLOCK = 16
_MOST = 8
"""Two renderings usually do. With this many, even digits agree by chance only once in ten million times."""


class Samples:
    """Renderings of one set of inputs. The first is the one that is used."""

    def __init__(self, chart: Chart, render: Callable[[], bytes], first: bytes | None = None) -> None:
        self._chart, self._namespace = chart, chart.namespace
        with ThreadPoolExecutor(1) as pool:
            second = pool.submit(render)
            self._samples = [split(first or render()), split(second.result())]
        self.text = b"".join(piece.text for piece in self._samples[0])
        self.owners: dict[tuple[int, int], str] = {}
        """Of the objects that differ, by their piece and their place in it."""
        self._render, self._is_computed = render, self._may_be_computed()
        self.generated = Generated(self._compare(), self._is_computed)
        while self._is_unsure() and self.take_another():
            pass

    def _is_unsure(self) -> bool:
        return any(
            word.is_unsure for place, each in self.generated.words.items() if place.is_secret for word in each
        )

    def take_another(self) -> bool:
        """False if there are enough."""
        if is_taken := len(self._samples) < _MOST:
            self._samples.append(split(self._render()))
            self.generated = Generated(self._compare(), self._is_computed)
        return is_taken

    def _compare(self) -> dict[Place, list[Word]]:
        words: dict[Place, list[Word]] = {}
        others = [{(each.template, each.index): each for each in sample} for sample in self._samples[1:]]
        seen = Counter[str]()
        for at, piece in enumerate(self._samples[0]):
            twins = [twin for each in others if (twin := each.get((piece.template, piece.index)))]
            if all(twin.text == piece.text for twin in twins):
                continue
            for index, bodies in enumerate(zip(piece.bodies, *(twin.bodies for twin in twins), strict=False)):
                name, *rest = (name_of(body, self._namespace) for body in bodies)
                owner = _counted(name, seen) if set(rest) == {name} else _position(piece, index)
                self.owners[at, index] = owner
                mine, *theirs = (texts(owner, body) for body in bodies)
                for (place, text), *row in zip(
                    mine, *(e for e in theirs if len(e) == len(mine)), strict=True
                ):
                    if found := list(differing([text, *(each for _, each in row)])):
                        words[place] = [e._replace(varies=True) if self._is_int(e) else e for e in found]
        return words

    def _is_int(self, word: Word) -> bool:
        return word.spelling.isdigit() and self._chart.uses(_RANDOM_INT)

    def _may_be_computed(self) -> Callable[[str], bool]:
        salts, encrypts = self._chart.uses(_SALTS), self._chart.uses(_ENCRYPTS)
        return lambda word: bool(
            (salts and _DIGEST.fullmatch(word))
            or (encrypts and _CIPHERTEXT.fullmatch(word) and len(word) * 3 // 4 % _AES_BLOCK == 0)
        )

    def rewritten(self, change: Callable[[Place, str], str]) -> bytes:
        def text_of(at: int, piece: Piece) -> bytes:
            bodies = piece.bodies if (at, 0) in self.owners else []
            new = [
                rewritten(self.owners.get((at, index), ""), each, change) for index, each in enumerate(bodies)
            ]
            return piece.text if new == bodies else piece.holding(new)

        return b"".join(text_of(at, piece) for at, piece in enumerate(self._samples[0]))


def _counted(name: str, seen: Counter[str]) -> str:
    """An object may be both a hook and a template."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}#{seen[name]}"


def _position(piece: Piece, index: int) -> str:
    """Stands for a name that is generated."""
    return f"#{piece.template} {piece.index} {index}"


def owned(text: bytes, namespace: str, owners: Collection[str]) -> Iterator[tuple[str, Json]]:
    """These objects, in another rendering."""
    names = [each.rpartition("/")[2].partition("#")[0].encode() for each in owners if each[0] != "#"]
    seen = Counter[str]()
    for piece in split(text):
        if _position(piece, 0) in owners or any(name in piece.text for name in names):
            for index, body in enumerate(piece.bodies):
                both = _counted(name_of(body, namespace), seen), _position(piece, index)
                yield from ((owner, body) for owner in both if owner in owners)


def with_changes(text: bytes, namespace: str, change: Callable[[Place, str], str]) -> bytes:
    def text_of(piece: Piece) -> bytes:
        new = [rewritten(name_of(body, namespace), body, change) for body in piece.bodies]
        return piece.text if new == piece.bodies else piece.holding(new)

    return b"".join(map(text_of, split(text)))


def secrets_in(text: bytes, namespace: str) -> Sequence[str]:
    bodies = (
        body for piece in split(text) if re.search(rb"kind\W+Secret\b", piece.text) for body in piece.bodies
    )
    return [
        name_of(body, namespace) for body in bodies if (body["apiVersion"], body["kind"]) == ("v1", "Secret")
    ]
