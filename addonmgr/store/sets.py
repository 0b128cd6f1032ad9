"""Which sets a cluster has."""

from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.store.documents import LABEL, Documents
from addonmgr.store.state import NAME


def find_sets(client: Client) -> dict[str, bool]:
    """For each, whether it has stored revisions. One in format 1 has none."""
    found: dict[str, bool] = {}
    for secret in client.items(Documents.path, {"labelSelector": LABEL}, accept=METADATA_LIST):
        name = secret["metadata"]["labels"][LABEL]
        found[name] = found.get(name) or secret["metadata"]["name"] == f"addonmgr.{name}.{NAME}"
    return found
