"""Finds what the cluster has of a chart's release that the set has not run: Helm's, or anyone's."""

from collections.abc import Sequence

from addonmgr.core.addon.hooks import AWAITED, INSTALL, UPGRADE
from addonmgr.core.addon.pre_hooks import is_workload
from addonmgr.core.addon.releases import PriorInstall
from addonmgr.core.model import SETTINGS_FILE, Json, Manifest, Ref, Rendering, SourceFile
from addonmgr.core.object.images import container_images
from addonmgr.core.object.live import Live, summarise
from addonmgr.core.object.order import is_foundation
from addonmgr.kube import helm_release
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover, discover_for_chart
from addonmgr.kube.errors import Refused
from addonmgr.source.interface import Failed
from addonmgr.store.store import Store

SKIPS_A_MIGRATION = (
    "objects of another version of its chart have stayed, and this is a new install, "
    "so its upgrade hooks do not run; check whether their data needs a migration"
)
_VERSION_LABELS = ("helm.sh/chart", "app.kubernetes.io/version")
_MOST_LOOKS = 20


def by_helm(client: Client, records: Sequence[Json], version: str) -> PriorInstall:
    """`records` are Helm's, and `version` is that of our chart."""
    if not records:
        return PriorInstall()
    last, statuses = helm_release.read(client, records[-1]), list(map(helm_release.status, records))
    hooks = [(hook, hook.get("last_run", {}).get("phase")) for hook in last.get("hooks") or ()]
    earlier = tuple(
        Ref(group, kind, records[-1]["namespace"], hook["name"])
        for hook, phase in hooks
        for group, kind in AWAITED
        if hook["kind"] == kind and hook["name"] and phase in ("Running", "Failed", "Unknown")
    )
    if "deployed" in statuses or "superseded" in statuses:
        is_same = last.get("chart", {}).get("metadata", {}).get("version") == version
        return PriorInstall((), statuses[-1] != "deployed" or not is_same, earlier)
    has_begun = all(phase == "Succeeded" for hook, phase in hooks if INSTALL[0] in hook["events"])
    # After a failed install, Helm goes on with an upgrade, which may have created the objects.
    is_installed = has_begun or len(records) > 1
    return PriorInstall(INSTALL[has_begun:], is_installed, earlier)


def with_live_objects(found: PriorInstall, store: Store, file: SourceFile) -> PriorInstall:
    """Raises Failed if they are another Helm release's. Each would be refused, but only after the hooks."""
    live = _live_objects(store.client, file)
    for manifest, obj in live:
        if why := why_not(store.client, manifest, summarise(obj), store.documents.set_name):
            raise Failed(f"{manifest.kind} {manifest.name}: {why}", retry=True)
    is_other_version = found.is_other_version or any(_is_another_version(*each) for each in live)
    return found._replace(is_other_version=is_other_version)


def skips_a_migration(found: PriorInstall, file: SourceFile, earlier: Rendering, versions: str) -> bool:
    """For a chart that was removed, and of which something has stayed, such as a claim."""
    has_hooks = any(not hook.events.isdisjoint(UPGRADE) for hook in file.hooks)
    return has_hooks and not found.is_other_version and earlier.versions not in ("", versions)


def _live_objects(client: Client, file: SourceFile) -> list[tuple[Manifest, Json]]:
    """Those of a chart's workloads that exist, or of its other objects if it has none.

    Raises KubeError while that cannot be told, as the answer decides once which hooks run."""
    own = [each for each in file.manifests if each.digest and not is_foundation(each.group_kind)]
    asked, served, found = (list(filter(is_workload, own)) or own)[:_MOST_LOOKS], discover(client), []
    if not all(each.group_kind in served.kinds for each in asked):
        served = discover_for_chart(client)
    for manifest in asked:
        resource = served.preferred(manifest.group_kind)
        try:
            if resource and (live := client.find(resource.path(manifest.namespace, manifest.name))):
                found.append((manifest, live))
        except Refused as refusal:
            # No object can have such a name, and its apply will say so.
            if not refusal.permanent:
                raise
    return found


def _is_another_version(manifest: Manifest, live: Json) -> bool:
    """An image goes by the last part of its name, which a mirror leaves alone."""
    bodies = manifest.body(), live
    ours, theirs = ({each.rpartition("/")[2] for each in container_images(body)} for body in bodies)
    new, old = (body["metadata"].get("labels") or {} for body in bodies)
    return not ours <= theirs or any(
        new[key] != old[key] for key in _VERSION_LABELS if key in new and key in old
    )


def why_not(client: Client, manifest: Manifest, live: Live, set_name: str) -> str:
    """Why a chart must not take this object from Helm, or "". What the set has applied is its own."""
    theirs = None if live.set_name == set_name else live.helm_release
    is_anothers = manifest.chart_release and theirs != (manifest.chart_namespace, manifest.chart_release)
    if not (theirs and is_anothers and helm_release.records(client, *theirs)):
        return ""
    namespace, name = theirs
    also = f" and `namespace: {namespace}`" * (namespace != manifest.chart_namespace)
    return (
        f"it belongs to Helm release {name} in namespace {namespace}; to take that release over, "
        f"set `releaseName: {name}`{also} in {SETTINGS_FILE}, or else `exclude` the object"
    )


def notice(release: str, namespace: str) -> str:
    return (
        f"Helm's own record of release {release} is still there, and `helm uninstall` would now "
        "be harmful: it would delete this addon's objects and run its delete hooks; "
        "once a sync has taken the release over, remove only the record "
        f"with `kubectl -n {namespace} delete secret -l owner=helm,name={release}`"
    )
