"""Tells which Helm release installed a CRD from its crds/. Helm leaves no mark on those."""

import base64
from collections.abc import Iterator

from addonmgr.core.model import Json
from addonmgr.core.timestamps import seconds
from addonmgr.kube import helm_release
from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.kube.resource import SECRETS

_INSTALL = 300
"""Helm writes the CRDs, waits until they are served, and then stores the release. That takes no longer."""


def installing_chart(client: Client, namespace: str, name: str, crd: str, written: float) -> Json | None:
    """The metadata of the release's oldest chart, if it was the first to be installed once the CRD was."""
    records = helm_release.records(client, namespace, name)
    if not (release := records and helm_release.read(client, records[0])):
        return None
    is_first = helm_release.number(records[0]) == 1
    try:
        began = seconds(records[0]["creationTimestamp"] if is_first else release["info"]["first_deployed"])
        chart = dict(release["chart"]["metadata"])
    except (KeyError, TypeError, ValueError):
        return None
    if not (written <= began <= written + _INSTALL and _may_bring(release, crd)):
        return None
    others = (each for each in _installed(client, written, began) if each["uid"] != records[0]["uid"])
    return None if any(_may_bring(helm_release.read(client, each), crd) for each in others) else chart


def _installed(client: Client, since: float, until: float) -> Iterator[Json]:
    query = {"labelSelector": "owner=helm,version=1"}
    for each in client.items(SECRETS.path(), query, accept=METADATA_LIST):
        if since <= seconds(each["metadata"]["creationTimestamp"]) <= until:
            yield each["metadata"]


def _may_bring(release: Json, crd: str) -> bool:
    """A record lacks the files of subcharts, and does not name one that Chart.yaml leaves out."""
    try:
        chart = release["chart"]
        files = (each for each in chart.get("files") or () if each["name"].startswith("crds/"))
        has_it = any(crd.encode() in base64.b64decode(each["data"] or "") for each in files)
        return has_it or bool(chart["metadata"].get("dependencies"))
    except (AttributeError, KeyError, TypeError, ValueError):
        return True
