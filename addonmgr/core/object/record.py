"""What the inventory remembers about one object, and how that changes."""

from typing import NamedTuple, TypeVar

from addonmgr.core.identity import Identity
from addonmgr.core.model import Mode
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.live import Live
from addonmgr.core.timeline import is_lower

HISTORY = 8
"""How many replaced manifests are remembered per object."""
NODES = 32
"""How many nodes are. Names that change at each start would otherwise fill the inventory."""

Item = TypeVar("Item")


class Record(NamedTuple):
    """The names of these fields are the stored format. `shard.py` says where each is stored."""

    file: str = ""
    plural: str = ""
    """Names the kind's CRD, whose absence alone proves that the object went with it."""
    mode: str = Mode.RECONCILE.value
    admission: bool = False
    uid: str = ""
    """Empty from just before the object is created until it is seen."""
    digest: str = ""
    """Of the manifest that was last synced."""
    fields: str = ""
    """`Live.fields` after the last apply. Empty for an object that is not being reconciled."""
    stamp: str = ""
    """`Live.stamp` when the object last matched its manifest."""
    ignored: tuple[str, ...] = ()
    nodes: tuple[str, ...] = ()
    """Those whose directory has held it."""
    replaced: tuple[tuple[str, str], ...] = ()
    """Earlier manifests' digests, oldest first, each with the node that replaced it."""
    scales: tuple[str, ...] = ()
    """An autoscaler's target. That one's replicas stay its own even while its file cannot be read."""
    saved: bool = False
    """It is being recreated, and the old object has a backup."""
    refused: str = ""
    """The digest of a manifest for which recreating the object failed."""
    released: bool = False
    """Its manifest is gone and it was kept, so another set may take it."""
    gone: bool = False
    """Only `replaced` is left, so that a stale node does not bring the object back."""
    addon: str = ""
    revision: str = ""
    """That of its addon when it was last changed or pruned."""
    by: str = ""
    """The node that did so."""
    release: int | None = None
    warnings: tuple[str, ...] = ()
    """What the server warned of when it took the manifest."""
    sensitive: bool = False
    after_finalizers: bool = False
    """Its manifest went together with that of a custom resource, which has to be gone first."""
    unknown: str = ""
    """What a later release has stored, as JSON."""


def is_applied(record: Record | None, want: Desired) -> bool:
    """Whether this manifest is the one that was last applied."""
    return bool(record and record.digest and record.digest == want.manifest.digest)


def replaced_by(record: Record | None, want: Desired, me: Identity) -> str:
    """The other node that has replaced this manifest, which makes this node stale for it."""
    if not record or not record.replaced or me.authoritative or want.overrides == record.digest:
        return ""
    node = dict(record.replaced).get(want.manifest.digest, me.node)
    return "" if node == me.node else node


def never_held(record: Record, me: Identity) -> bool:
    return me.node not in record.nodes and not me.authoritative


def noted(record: Record | None, want: Desired, plural: str, me: Identity) -> Record:
    """This node's directory holds the object."""
    record = record or Record()
    manifest = want.manifest
    # Only a successful apply may make an object that exists a candidate for pruning.
    mode = manifest.mode if manifest.mode is Mode.ENSURE_EXISTS or not record.uid else record.mode
    return record._replace(
        file=manifest.file,
        plural=plural,
        mode=str(mode),
        admission=manifest.admission,
        scales=manifest.scales or (),
        nodes=record.nodes if me.node in record.nodes else (*record.nodes, me.node)[-NODES:],
        released=False,
        gone=False,
        addon=manifest.addon,
        sensitive=manifest.sensitive,
        after_finalizers=False,
    )


def replacing(record: Record, digest: str, me: Identity) -> Record:
    """Stored before the write, so that a node with the old manifest never mistakes the write for drift."""
    history = dict(record.replaced)
    if record.digest:
        history.setdefault(record.digest, me.node)
    history.pop(digest, None)
    return record._replace(replaced=tuple(history.items())[-HISTORY:])


def intended(
    record: Record | None, want: Desired, plural: str, me: Identity, *, was_refused: bool = False
) -> Record:
    """What is stored before an apply. If another node has replaced the manifest meanwhile, that stands."""
    if record and replaced_by(record, want, me):
        return record
    record = noted(record, want, plural, me)
    return record if was_refused else replacing(record, want.manifest.digest, me)


def removing(record: Record | None, planned: Record, me: Identity) -> Record | None:
    """What is stored before a delete, unless another node has applied something else since it was planned."""
    return replacing(record, "", me) if record and record.digest == planned.digest else record


def withdrawn(record: Record, me: Identity) -> Record:
    """The server refused the new manifest, so the old one has not been replaced after all."""
    return record._replace(replaced=tuple(old for old in record.replaced if old != (record.digest, me.node)))


def synced(record: Record, want: Desired, live: Live, me: Identity) -> Record:
    manifest = want.manifest
    if record.gone or not record.file:
        # Another process pruned the object just before this write, which must not leave an orphan.
        record = noted(record, want, record.plural, me)
    reconciled = manifest.mode is Mode.RECONCILE
    if not reconciled and manifest.runs_once and record.digest and record.uid == live.uid:
        # The changed manifest has yet to run.
        return record._replace(fields="")
    if record.digest != manifest.digest:
        record = record._replace(revision=want.revision, by=me.node, warnings=())
    record = replacing(record, manifest.digest, me)
    if want.revision and is_lower(record.release, want.release):
        # The node that brings a release answers for all of it, and so may go on to correct it.
        record = record._replace(by=me.node, replaced=tuple((old, me.node) for old, _ in record.replaced))
    return record._replace(
        revision=record.revision or want.revision,
        release=want.release if want.revision else record.release,
        mode=str(manifest.mode),
        uid=live.uid,
        digest=manifest.digest,
        fields=live.fields if reconciled else "",
        stamp=live.stamp if reconciled else "",
        ignored=want.ignored,
        refused="",
    )


def at_rest(
    record: Record | None, want: Desired, plural: str, in_sync: Live | None, me: Identity
) -> Record | None:
    """When there is nothing to send, which can also mean that the object is paused, stale or blocked."""
    if replaced_by(record, want, me):
        return record
    if in_sync:
        return synced(noted(record, want, plural, me), want, in_sync, me)
    if record and not record.gone and not want.stale:
        return noted(record, want, plural, me)
    return record


def forgotten(
    record: Record, me: Identity, removed: bool, revision: str = "", release: int | None = None
) -> Record | None:
    """`removed` says that this node took the manifest away, which replaces it like any other change."""
    history = (replacing(record, "", me) if removed else record).replaced
    if not history:
        return None
    tombstone = Record(replaced=history, gone=True, addon=record.addon, unknown=record.unknown)
    return (
        tombstone._replace(revision=revision, by=me.node, release=release)
        if removed and revision
        else tombstone
    )


def merged(base: Record | None, mine: Record | None, theirs: Record | None) -> Record | None:
    """Combines a change that we have yet to store with one that another process stored meanwhile."""
    if theirs is None or same(theirs, base):
        return mine
    if mine is None or mine.gone:
        return theirs
    base = base or Record()
    winner = mine if mine.uid and (mine.uid, mine.digest) != (base.uid, base.digest) else theirs
    return winner._replace(
        nodes=_merged_items(base.nodes, mine.nodes, theirs.nodes)[-NODES:],
        replaced=_merged_items(base.replaced, mine.replaced, theirs.replaced)[-HISTORY:],
        unknown=theirs.unknown,
        # Whose write came last is unknown, so the object is compared with its manifest again.
        stamp=winner.stamp if mine.stamp == theirs.stamp else "",
    )


def _merged_items(
    base: tuple[Item, ...], mine: tuple[Item, ...], theirs: tuple[Item, ...]
) -> tuple[Item, ...]:
    """Theirs come last, so where both replaced one manifest, the first to store it counts."""
    added = (item for item in mine if item not in base and item not in theirs)
    return (*added, *(item for item in theirs if item in mine or item not in base))


def same(one: Record | None, other: Record | None) -> bool:
    """A new stamp alone is not worth a write: losing it costs one read."""
    return one == other or bool(one and other and one._replace(stamp=other.stamp) == other)
