"""Plans an object of a kind, or a version, that the server does not serve: or not yet."""

from addonmgr.core.catalog import Desired
from addonmgr.core.order import apply_stage
from addonmgr.core.outcome import Action, State
from addonmgr.engine.apply.task import outcome_of
from addonmgr.engine.workshop import Workshop

_QUIET_TRIES = 3
"""A kind is looked for this often before that counts as a failure, and twice as often if its CRD is here."""
_NOT_APPLIED = (State.FAILED, State.SKIPPED, State.PAUSED)


def plan_unserved(shop: Workshop, want: Desired, now: float) -> None:
    ref, settings = want.ref, shop.settings
    definition = shop.catalog.definitions.get(ref.group_kind)
    is_coming = definition and shop.ledger.state(definition) not in _NOT_APPLIED
    if is_coming and settings.preview:
        outcome = outcome_of(want, State.MISSING, f"it does not exist, nor is {definition} served yet")
        return shop.conclude(outcome._replace(action=Action.CREATED, after=want.body(settings.me.set_name)))
    failure = outcome_of(want, State.FAILED, _why(shop, want))
    # A CRD's group always has a dot, so nothing can add a kind to a group without one.
    if settings.preview or "." not in ref.group or (definition and not is_coming and not settings.daemon):
        return shop.conclude(failure)
    if is_coming and ref.group not in shop.link.served.failing:
        shop.queue.expect(ref, apply_stage(ref.group_kind, want.manifest.admission), now)
    else:
        shop.queue.cancel(ref)
    is_early = shop.pacing.attempts(ref) < _QUIET_TRIES * (2 if is_coming else 1)
    if not shop.pacing.must_wait(ref, now):
        shop.link.rediscover(0.1 if is_early else 1.0)
        shop.pacing.failed(ref, now)
    return shop.ledger.enter(failure._replace(state=State.WAITING) if is_early else failure)


def _why(shop: Workshop, want: Desired) -> str:
    served, ref, version = shop.link.served, want.ref, want.manifest.api_version
    if ref.group in served.failing:
        return f"the API group {ref.group} does not answer; check its APIService"
    if definition := shop.catalog.definitions.get(ref.group_kind):
        return f"the server does not serve {ref.kind} in {version} yet; see {definition}"
    others = [each for (_, kind), versions in served.kinds.items() if kind == ref.kind for each in versions]
    remedy = f"set apiVersion to {' or '.join(others[:3])}" if others else "check the spelling"
    crd = ", or add its CRD" if "." in ref.group else ""
    return f"the server has no kind {ref.kind} in {version}; {remedy}{crd}"
