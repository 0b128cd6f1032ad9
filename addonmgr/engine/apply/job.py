"""What a worker needs to know in order to apply one object."""

from collections.abc import Callable
from typing import NamedTuple

from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.record import is_applied
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.addons.running import Running
from addonmgr.kube.resource import Resource


class Job(NamedTuple):
    want: Desired
    resource: Resource
    check: Callable[[float], None]
    """Raises unless its revision was still wanted at some time after the one given."""
    planned: float
    blocker: str = ""
    assume_absent: bool = False
    """Skip the read. The create is refused if that was wrong."""
    previous: Desired | None = None
    """The manifest that was last applied, if this is another."""
    wants_health: bool = False
    namespace_is_coming: bool = False
    is_rollback: bool = False
    awaits_hooks: bool = False
    """Its blocker is a hook, and no dry run is there to judge it meanwhile."""


def with_release(want: Desired, running: Running) -> Desired:
    """A copy from crds/ gets no marks, so its manifest does not name the release."""
    manifest = want.manifest
    if not (manifest.is_from_crds and (addon := running.addons.get(manifest.addon))):
        return want
    return want._replace(release=next((e.name for e in addon.charts if e.file == manifest.file), ""))


def is_passed_over(progress: Progress, want: Desired) -> bool:
    """Whether the CRD for this object was left as it is, so that it will serve no more than it does."""
    catalog = progress.running.catalog
    crd = catalog.definitions.get(want.ref.group_kind)
    copy, record = crd and catalog.desired(crd), crd and progress.store.inventory.get(crd)
    return bool(copy and record and record.left and is_applied(record, copy))
