"""Gathers what the prune rules need to know about the rest of the set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from addonmgr.core.model import CRD, NAMESPACE, Mode, Ref
from addonmgr.core.object.catalog import Stops
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import is_applied
from addonmgr.core.prune.rules import Context, Unapplied
from addonmgr.core.rollout import Rollout
from addonmgr.engine.inventory.store import Inventory
from addonmgr.engine.outcomes import Outcomes
from addonmgr.engine.prune import legacy
from addonmgr.engine.settings import Settings
from addonmgr.kube.discovery import Served


def gather(
    settings: Settings,
    rollout: Rollout,
    inventory: Inventory,
    served: Served,
    outcomes: Outcomes,
    untried: Iterable[Ref],
    paused: Callable[[str], bool],
    absent: Iterable[Ref],
) -> Context:
    catalog = rollout.catalog
    # Nothing of a chart is pruned before its pre-upgrade hooks have passed.
    gated = (path for path, gate in catalog.gates.items() if gate.stops is not Stops.NOTHING)
    blocked = {path.rpartition("/")[0] for path in gated}
    unapplied: defaultdict[str, list[Unapplied]] = defaultdict(list)
    refused: defaultdict[str, list[Outcome]] = defaultdict(list)
    for want in filter(None, map(catalog.desired, sorted({*outcomes.unsynced, *untried}))):
        ref, outcome, record = want.ref, outcomes.get(want.ref), inventory.get(want.ref)
        # In a preview, a missing object is one that would be created.
        if outcome and outcome.state in (State.SYNCED, State.MISSING):
            continue
        if outcome and outcome.state is State.BLOCKED:
            blocked.add(outcome.file.rpartition("/")[0])
        if outcome and outcome.state in (State.FAILED, State.WAITING) and not is_applied(record, want):
            refused[want.manifest.addon].append(outcome)
        if not (record and record.uid):
            unapplied[ref.name].append(Unapplied(want, bool(served.preferred(ref.group_kind))))
    # A chart that is not rendered casts doubt on files that are no longer in the directory.
    files = [*catalog.files, *{record.file for record in map(inventory.get, absent) if record}]
    return Context(
        settings.me,
        doubts={path: doubt for path in files if (doubt := catalog.doubt(path))},
        unknown=catalog.unknown_source(),
        paused=paused,
        blocked=blocked,
        unapplied=unapplied,
        only_kinds=legacy.kinds(settings) if settings.prune_override else None,
        held=rollout.removals.has_held,
        behind=lambda addon: rollout.verdict(addon).behind,
        waiting=rollout.removals.waiting,
        refused=refused,
        hooks=catalog.hooks(),
    )


def namespaces_in_use(refs: Iterable[Ref], inventory: Inventory) -> set[str]:
    """By Reconcile objects, which is where kube-addon-manager pruned."""
    return {
        ref.name if ref.group_kind == NAMESPACE else ref.namespace
        for ref in refs
        if (record := inventory.get(ref)) and record.mode == Mode.RECONCILE and not record.admission
    }


def holders(served: Served, ref: Ref) -> Iterator[Ref]:
    """The Namespace and the CRD that would take this object with them."""
    if ref.namespace:
        yield Ref(*NAMESPACE, "", ref.namespace)
    if "." in ref.group and (resource := served.preferred(ref.group_kind)):
        yield Ref(*CRD, "", f"{resource.plural}.{ref.group}")
