"""Gathers what the prune rules need to know about the rest of the set."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from addonmgr.core.model import CRD, NAMESPACE, Mode, Ref
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import is_applied
from addonmgr.core.prune.rules import Context, Unapplied, in_doubt
from addonmgr.engine.addons.directory import Directory
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.prune import left_by_addon_manager
from addonmgr.engine.settings import Settings
from addonmgr.kube.discovery import Served
from addonmgr.store.inventory import Inventory


def gather(settings: Settings, progress: Progress, directory: Directory, served: Served) -> Context:
    catalog, outcomes, inventory = progress.running.catalog, progress.outcomes, progress.store.inventory
    blocked: set[str] = set()
    unapplied: defaultdict[str, list[Unapplied]] = defaultdict(list)
    refused: defaultdict[str, list[Outcome]] = defaultdict(list)
    for want in filter(None, map(catalog.desired, sorted({*outcomes.unsynced, *progress.queue.untried}))):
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
    # Only what kube-addon-manager left is judged by the directory. All else was judged before it was dropped.
    for want in filter(None, map(directory.catalog.desired, outcomes.unsynced)):
        if want.block:
            unapplied[want.ref.name].append(Unapplied(want, True))
    doubts = (in_doubt(path, file.doubt) for path, file in directory.doubts() if file.doubt)
    return Context(
        settings.me,
        doubt=next(doubts, None),
        paused=directory.reader.paused,
        blocked=blocked,
        unapplied=unapplied,
        only_kinds=left_by_addon_manager.kinds(settings) if settings.prune_override else None,
        refused=refused,
        hooks=progress.running.hooks,
        pause_of=progress.running.pause_of,
        is_gone=lambda addon: bool(addon) and not progress.running.state.addon(addon).target,
        removing=settings.only if settings.removes else "",
        uninstalled=progress.running.uninstalled(),
    )


def namespaces_in_use(refs: Iterable[Ref], inventory: Inventory) -> set[str]:
    """By Reconcile objects, which is where kube-addon-manager pruned."""
    return {
        ref.name if ref.group_kind == NAMESPACE else ref.namespace
        for ref in refs
        if (record := inventory.get(ref)) and record.mode == Mode.RECONCILE and not record.admission
    }


def namespace_and_crd_of(served: Served, ref: Ref) -> Iterator[Ref]:
    """The Namespace and the CRD that would take this object with them."""
    if ref.namespace:
        yield Ref(*NAMESPACE, "", ref.namespace)
    if "." in ref.group and (resource := served.preferred(ref.group_kind)):
        yield Ref(*CRD, "", resource.crd_name)
