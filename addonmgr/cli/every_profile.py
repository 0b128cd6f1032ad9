"""What the commands that need no cluster share when they cover every profile."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from addonmgr.core.addon.profiles import in_words
from addonmgr.core.model import Problem

Picks = tuple[str, ...]
"""The profiles of one cluster."""


def to_cover(stated: Picks | None, named: Iterable[str]) -> list[Picks]:
    return [(), *zip(named)] if stated is None else [stated]


def merged(found: Mapping[Picks, Iterable[Problem]]) -> list[Problem]:
    """Each once. One that only some profiles have names them."""
    where: defaultdict[Problem, list[Picks]] = defaultdict(list)
    for picks, problems in found.items():
        for problem in dict.fromkeys(problems):
            where[problem].append(picks)
    return [
        each
        if len(picks) == len(found)
        else replace(each, message=f"with {in_words(*picks)}: {each.message}")
        for each, picks in sorted(where.items())
    ]
