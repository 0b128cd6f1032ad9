"""Finds the objects that have the set's label, but neither a manifest nor a record."""

from contextlib import suppress

from addonmgr.core.addon.hooks import HOOK
from addonmgr.core.model import SET_LABEL, Json, Ref
from addonmgr.engine.engine import Engine
from addonmgr.kube.client import METADATA_LIST
from addonmgr.kube.errors import KubeError
from addonmgr.kube.resource import Resource

REMEDY = (
    f"it has this set's {SET_LABEL} label, but no manifest and no record, so it is never pruned; "
    "add its manifest to adopt it, delete it with kubectl, or remove that label"
)
_ENDPOINTS = ("", "Endpoints")
"""They get their Service's labels, and no owner."""


def find_orphans(engine: Engine) -> list[Ref]:
    """None while a file cannot be read, as that may have their manifests."""
    known, found = (engine.catalog, engine.directory.catalog, engine.store.inventory, engine.outcomes), []
    if any(file.unknown or file.problems for _, file in engine.directory.doubts()):
        return []
    query = {"labelSelector": f"{SET_LABEL}={engine.settings.me.set_name}", "resourceVersion": "0"}

    def search(resource: Resource) -> None:
        with suppress(KubeError):
            for obj in engine.cache.client.items(resource.path(), query, accept=METADATA_LIST):
                ref = resource.ref_of(obj)
                if not (any(ref in each for each in known) or _is_excused(obj)):
                    found.append(ref)

    kinds = {ref.group_kind for each in known for ref in each} - {_ENDPOINTS}
    engine.cache.scheduler.parallel(search, list(filter(None, map(engine.discovery.served.preferred, kinds))))
    return sorted(found)


def _is_excused(obj: Json) -> bool:
    metadata = obj["metadata"]
    is_hook = HOOK in (metadata.get("annotations") or {})
    return bool(metadata.get("ownerReferences")) or "deletionTimestamp" in metadata or is_hook
