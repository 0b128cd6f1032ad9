"""Which sets a cluster has."""

from contextlib import suppress

from addonmgr.kube.client import METADATA_LIST, Client
from addonmgr.store.codec import decode_state
from addonmgr.store.documents import LABEL, Corrupt, Documents
from addonmgr.store.state import NAME


def find_sets(client: Client) -> dict[str, bool]:
    """For each, whether it has stored revisions. One in format 1 has none."""
    found: dict[str, bool] = {}
    for secret in client.items(Documents.path, {"labelSelector": LABEL}, accept=METADATA_LIST):
        name = secret["metadata"]["labels"][LABEL]
        found[name] = found.get(name) or secret["metadata"]["name"] == f"addonmgr.{name}.{NAME}"
    return found


def profiles_of(client: Client, set_name: str) -> tuple[str, ...]:
    with suppress(Corrupt):
        state, _ = Documents(client, set_name).read(NAME, decode_state)
        return state.profiles if state else ()
    return ()
