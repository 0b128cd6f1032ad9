"""The outcomes of hooks, and of a chart as a whole. No planner knows these objects."""

from addonmgr.core.object.catalog import Catalog
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.outcomes import Outcomes


class ChartOutcomes:
    def __init__(self, outcomes: Outcomes, catalog: Catalog) -> None:
        self._outcomes = outcomes
        self._catalog = catalog
        self._standing: dict[str, Outcome] = {}

    def __contains__(self, ref: object) -> bool:
        return any(outcome.ref == ref for outcome in self._standing.values())

    def set(self, standing: dict[str, Outcome]) -> None:
        """What each chart waits for, or has failed on."""
        before, self._standing = self._standing, standing
        for old in before.values():
            if old.ref not in self and old.ref in self._outcomes and old.ref not in self._catalog:
                self._outcomes.enter(old._replace(state=State.SYNCED, message="", block=None))
                self._outcomes.drop(old.ref)
        for path, outcome in standing.items():
            if outcome != before.get(path) or outcome.ref not in self._outcomes:
                self._outcomes.enter(outcome)

    def acted(self, outcome: Outcome) -> None:
        # An object that has only just become a hook still has a state of its own.
        if outcome.ref not in self and (state := self._outcomes.state(outcome.ref)):
            self._outcomes.enter(outcome._replace(state=state))
        else:
            self._outcomes.enter(outcome)
            self._outcomes.drop(outcome.ref)
