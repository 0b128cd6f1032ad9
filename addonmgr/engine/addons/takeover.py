"""Finds what the cluster has of a chart's release that the set has not run: Helm's, or anyone's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from addonmgr.core.addon.gate import is_workload
from addonmgr.core.addon.hooks import AWAITED
from addonmgr.core.addon.releases import INSTALL, UPGRADE, Found
from addonmgr.core.addon.version import container_images
from addonmgr.core.model import Json, Ref, SourceFile
from addonmgr.core.object.order import is_foundation
from addonmgr.kube import helm_release
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover
from addonmgr.kube.errors import Refused

_VERSION_LABELS = ("helm.sh/chart", "app.kubernetes.io/version")
_MOST_LOOKS = 20


def by_helm(client: Client, records: Sequence[Json], version: str) -> Found:
    """`records` are Helm's, and `version` is that of our chart."""
    if not records:
        return Found()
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
        return Found((), statuses[-1] != "deployed" or not is_same, earlier)
    has_begun = all(phase == "Succeeded" for hook, phase in hooks if INSTALL[0] in hook["events"])
    # After a failed install, Helm goes on with an upgrade, which may have created the objects.
    is_installed = has_begun or len(records) > 1
    return Found(INSTALL[has_begun:], is_installed, earlier)


def runs_another_version(client: Client, file: SourceFile) -> bool:
    """By the images and the version labels of its workloads, or of its other objects if it has none."""
    if all(hook.events.isdisjoint(UPGRADE) for hook in file.hooks):
        return False
    served = discover(client)
    own = [each for each in file.manifests if each.digest and not is_foundation(each.group_kind)]
    for manifest in (list(filter(is_workload, own)) or own)[:_MOST_LOOKS]:
        with suppress(Refused):
            resource = served.preferred(manifest.group_kind)
            if resource and (live := client.find(resource.path(manifest.namespace, manifest.name))):
                ours, theirs = dict(_versions(manifest.body())), dict(_versions(live))
                if any(theirs.get(name, version) != version for name, version in ours.items()):
                    return True
    return False


def _versions(body: Json) -> Iterator[tuple[str, str]]:
    """An image goes by the last part of its name, which a mirror leaves alone."""
    labels = body["metadata"].get("labels") or {}
    yield from ((key, labels[key]) for key in _VERSION_LABELS if key in labels)
    for image in container_images(body):
        name, _, version = image.rpartition("/")[2].replace("@", ":").partition(":")
        yield name, version


def notice(release: str, namespace: str) -> str:
    return (
        f"Helm's own record of release {release} is still there, and `helm uninstall` would now "
        "be harmful: it would delete this addon's objects and run its delete hooks; remove only the record "
        f"with `kubectl -n {namespace} delete secret -l owner=helm,name={release}`"
    )
