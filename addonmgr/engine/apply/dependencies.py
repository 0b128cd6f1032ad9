"""`dependsOn`: a new manifest waits until the folders that it depends on are applied and healthy."""

from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import within
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.outcome import State
from addonmgr.core.object.record import is_applied
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes

_PRESENT = (State.SYNCED, State.CUSTOMISED, State.DRIFTED)
_LEFT_AS_IT_IS = (State.PAUSED, State.STALE)


def obstacle(folder: str, catalog: Catalog, inventory: Inventory, outcomes: Outcomes) -> str:
    """Why what depends on this folder has to wait, or ""."""

    def lack(want: Desired) -> str:
        outcome = outcomes.get(want.ref)
        if outcome and outcome.state is State.SKIPPED:
            return ""
        # The outcome alone may be that of the manifest before.
        accepted = _LEFT_AS_IT_IS + _PRESENT * is_applied(inventory.get(want.ref), want)
        if not (outcome and outcome.health and outcome.state in accepted):
            return "is not applied"
        is_healthy = outcome.health.condition is Condition.HEALTHY
        return "" if is_healthy else f"is not healthy: {outcome.health.message}"

    for path, file in catalog.files.items():
        if within(path, folder) and (file.unreadable or any(problem.error for problem in file.problems)):
            return f"it depends on {folder}, where {path} has an error"
        if within(path, folder) and ((gate := catalog.gates.get(path)) or file.pending):
            reason = gate.reason if gate and gate.reason else "it is not rendered yet"
            return f"it depends on {folder}, where {path} is not done: {reason}"
    for want in filter(None, map(catalog.desired, catalog.refs_in(folder))):
        if lacking := lack(want):
            return f"it depends on {folder}, where {want.ref} {lacking}"
    return ""
