"""The order of charts' versions: SemVer's, but as lenient as Helm with a `v`, short forms and zeros."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_VERSION = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-([\w.-]+))?(?:\+[\w.-]+)?", re.ASCII)


class Precedence(NamedTuple):
    numbers: tuple[int, ...]
    is_release: bool
    prerelease: tuple[tuple[bool, int | str], ...]


def order(version: str) -> Precedence:
    """What is no version comes first."""
    if not (found := _VERSION.fullmatch(version[:256])):
        return Precedence((), False, ())
    *numbers, prerelease = found.groups("")
    parts = tuple((False, int(each)) if each.isdigit() else (True, each) for each in prerelease.split("."))
    return Precedence(tuple(int(each or 0) for each in numbers), not prerelease, parts)


def newer(version: str, known: Iterable[str]) -> list[str]:
    """The newest first. Prereleases count only if one is in use."""
    used = order(version)
    found = {each: at for each in known if (at := order(each)) > used}
    wanted = (each for each, at in found.items() if at.is_release or not used.is_release)
    return sorted(wanted, key=order, reverse=True)
