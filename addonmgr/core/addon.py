"""How each addon stands. Every view of an addon reads this."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from addonmgr.core.catalog import Catalog
from addonmgr.core.outcome import Outcome, State, shown

_WORST_FIRST = (
    State.FAILED,
    State.BLOCKED,
    State.MISSING,
    State.DRIFTED,
    State.PAUSED,
    State.KEPT,
    State.CUSTOMISED,
    State.SYNCED,
    State.SKIPPED,
    State.GONE,
)


class AddonStatus(NamedTuple):
    name: str
    revision: str
    """Empty if the directory asks for nothing in it."""
    state: State
    """That of its worst object, or `failed` if one of its files has an error."""
    objects: int


def addon_statuses(
    catalog: Catalog, outcomes: Iterable[Outcome], revision: Callable[[str], str]
) -> list[AddonStatus]:
    states: defaultdict[str, Counter[State]] = defaultdict(Counter)
    for outcome in outcomes:
        states[outcome.addon][shown(outcome.state)] += 1
    broken = {file.addon for file in catalog.files.values() if any(p.error for p in file.problems)}
    return [
        AddonStatus(
            name,
            revision(name),
            State.FAILED if name in broken else min(states[name], key=_WORST_FIRST.index),
            states[name].total() - states[name][State.SKIPPED] - states[name][State.GONE],
        )
        # What kube-addon-manager left is in no addon.
        for name in sorted((states.keys() | broken) - {""})
    ]
