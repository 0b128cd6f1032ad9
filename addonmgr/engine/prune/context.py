"""Gathers what the prune rules need to know about the rest of the set."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from addonmgr.core.model import CRD, NAMESPACE, Mode, Ref
from addonmgr.core.outcome import State
from addonmgr.core.prune import Surroundings, Unapplied
from addonmgr.engine.prune import legacy
from addonmgr.engine.workshop import Workshop
from addonmgr.kube.discovery import Served


def describe_directory(shop: Workshop, paused: Callable[[str], bool]) -> Surroundings:
    unapplied, blocked = defaultdict(list), set()
    namespaces = set()
    for ref in shop.catalog:
        outcome = shop.ledger.outcomes.get(ref)
        record = shop.link.inventory.get(ref)
        if record and record.mode == Mode.RECONCILE and not record.admission:
            namespaces.add(ref.name if ref.group_kind == NAMESPACE else ref.namespace)
        # In a preview, a missing object is one that would be created.
        if outcome and outcome.state in (State.SYNCED, State.MISSING):
            continue
        if outcome and outcome.state is State.BLOCKED:
            blocked.add(outcome.file.rpartition("/")[0])
        if not (record and record.uid) and (want := shop.catalog.desired(ref)):
            unapplied[ref.name].append(Unapplied(want, bool(shop.link.served.preferred(ref.group_kind))))
    return Surroundings(
        shop.settings.me,
        doubts={path: file.doubt for path, file in shop.catalog.files.items() if file.doubt},
        paused=paused,
        blocked=blocked,
        unapplied=unapplied,
        namespaces=namespaces,
        only_kinds=legacy.kinds(shop.settings) if shop.settings.prune_override else None,
    )


def holders(served: Served, ref: Ref) -> Iterator[Ref]:
    """The Namespace and the CRD that would take this object with them."""
    if ref.namespace:
        yield Ref(*NAMESPACE, "", ref.namespace)
    if "." in ref.group and (resource := served.preferred(ref.group_kind)):
        yield Ref(*CRD, "", f"{resource.plural}.{ref.group}")


def occupants(served: Served, refs: Iterable[Ref]) -> dict[Ref, Ref]:
    return {holder: ref for ref in refs for holder in holders(served, ref)}
