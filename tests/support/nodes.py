"""Several daemons of one set, and what they have told the cluster."""

import base64
import gzip
import json
from contextlib import contextmanager

from tests.support.cluster import eventually
from tests.support.workloads import ago


def stored_state(site):
    secret = site.cluster.get("Secret", f"addonmgr.{site.name}.state", "kube-system")
    return _content(secret) if secret else {}


def recorded(site):
    """The names of the objects in the stored inventory."""
    shards = (each for each in site.shards() if each["metadata"]["name"].rpartition(".")[2].isdecimal())
    return {row[3] for shard in shards for row in _content(shard)["objects"]}


def _content(secret):
    return json.loads(gzip.decompress(base64.b64decode(secret["data"]["inventory"])))


def published(node):
    """The digest of its files of each addon."""
    addons = stored_state(node).get("addons", {})
    copies = {name: addon.get("copies", {}).get(node.node, {}) for name, addon in addons.items()}
    return {name: copy["files"] for name, copy in copies.items() if copy.get("files")}


@contextmanager
def publishing(node):
    """Waits until the others can know of what is done to its directory here."""
    before = published(node)
    yield
    eventually(lambda: published(node) != before)


def start(nodes, *args):
    """The first leads. Each one's daemon is its `log`."""
    for node in nodes:
        node.log = node.daemon(*args, until="watching" if node is nodes[0] else "following")
        eventually(lambda: node.node_lease() and published(node))  # noqa: B023


def fall_silent(node):
    """As if its daemon's last sign of life were more than 5 minutes old."""
    # After a day, another node would forget it.
    backdate(node.cluster, node.node_lease(), 3600)


def backdate(cluster, lease, seconds):
    """As if it had last been written this long ago."""
    metadata = lease["metadata"]
    entries = [entry | {"time": ago(seconds)} for entry in metadata["managedFields"]]
    # The server ignores a change to nothing but these times.
    patch = {"metadata": {"managedFields": entries, "annotations": {"silent": "true"}}}
    cluster.patch("Lease", metadata["name"], "kube-system", patch)


def positions(site):
    """For each daemon, the addons that `status` says it is behind on."""
    return {node["name"]: node["behindOn"] for node in site.status(code=None).json["nodes"]}
