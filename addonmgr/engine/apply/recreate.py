"""Getting past an immutable field without losing the object to a bad manifest."""

import json
import re
from contextlib import suppress

from addonmgr.core.model import JOB, KEEP_POLICY, PRUNE_ANNOTATION, SETTINGS_FILE, Json
from addonmgr.core.object import fields
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.drift import content
from addonmgr.core.object.live import Live
from addonmgr.core.prune.rules import PROTECTED
from addonmgr.engine.apply.writer import Writer
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.managed_fields import set_ownership
from addonmgr.kube.resource import Resource

_TAKEN = re.compile(r"Invalid value: (\d+): provided port is already allocated")


def forbidden(want: Desired, live: Live) -> str:
    """Why the object is not recreated, with the remedy."""
    if want.ref.group_kind in PROTECTED:
        return (
            f"a {want.ref.kind} is never recreated, even with `recreate: true`, "
            "so undo the change or delete it by hand"
        )
    if not want.manifest.policy.recreate:
        return f"set `recreate: true` in {SETTINGS_FILE} to delete it and create it again"
    declared = want.manifest.body()["metadata"].get("annotations", {}).get(PRUNE_ANNOTATION, "").lower()
    if {live.prune, declared} - {"", "true"}:
        annotation = f"{KEEP_POLICY}: keep" if live.prune == "keep" else f'{PRUNE_ANNOTATION}: "false"'
        return f"`recreate: true` does not delete what is annotated {annotation}"
    return ""


def rehearse(writer: Writer, obj: Json) -> None:
    """Raises whatever would stop the create, as far as a dry run can tell."""
    if not (flaw := writer.flaw()):
        return
    spec = obj.get("spec", {})
    own_ports = (
        {spec.get("healthCheckNodePort"), *(port.get("nodePort") for port in spec.get("ports", ()))}
        if obj["kind"] == "Service"
        else set()
    )
    taken = [_TAKEN.search(cause.message) for cause in flaw.causes]
    if not taken or not all(found and int(found[1]) in own_ports for found in taken):
        raise flaw


def delete(client: Client, writer: Writer, want: Desired, obj: Json) -> None:
    """A StatefulSet leaves its pods and claims, for the new one to adopt."""
    metadata, orphan = obj["metadata"], want.ref.group_kind == ("apps", "StatefulSet")
    client.delete(writer.path, metadata["uid"], resource_version=metadata["resourceVersion"], orphan=orphan)
    if orphan and obj["spec"]["selector"] != want.manifest.body()["spec"]["selector"]:
        writer.warnings.append("its selector changed; delete any old pod that the new one does not match")


def is_final(refusal: Refused) -> bool:
    """After any other answer the new object may exist, or the old one would be refused as well."""
    return not refusal.raced and refusal.status not in (429, 502, 503, 504)


def restore(client: Client, resource: Resource, saved: Json) -> Json:
    body = json.loads(json.dumps(content(saved)))
    if resource.group_kind == JOB and not body["spec"].get("manualSelector"):
        # These name the old UID, and the server makes them anew.
        del body["spec"]["selector"]
        for holder in (body, body["spec"]["template"]):
            labels = holder["metadata"].get("labels", {})
            holder["metadata"]["labels"] = {
                k: v for k, v in labels.items() if not k.endswith("controller-uid")
            }
    namespace, name = body["metadata"].get("namespace", ""), body["metadata"]["name"]
    restored = client.create(resource.path(namespace), body)
    # The create made every field ours, and the next apply would drop what people had added.
    for _ in range(3):
        with suppress(Refused):
            return set_ownership(client, resource.path(namespace, name), restored, fields.entries(saved))
        restored = client.get(resource.path(namespace, name))
    return restored
