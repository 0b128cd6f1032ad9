"""Waits for one object by a watch. Polling would miss how a Job ends that deletes itself."""

import json
from collections.abc import Callable

from addonmgr.core.model import Json
from addonmgr.kube.client import Client
from addonmgr.kube.resource import Resource


def wait_for(
    client: Client,
    resource: Resource,
    obj: Json,
    is_enough: Callable[[Json], bool],
    check: Callable[[], None],
    span: int,
) -> Json:
    """Until that, or until it is gone. Returns it as last seen.

    `check` is called after each watch of `span` seconds, and may end the wait by raising.
    """
    ref, uid = resource.ref_of(obj), obj["metadata"]["uid"]
    path, version = resource.path(ref.namespace), obj["metadata"]["resourceVersion"]
    named = {"fieldSelector": f"metadata.name={ref.name}"}
    while not is_enough(obj):
        check()
        query = named | {"watch": "true", "resourceVersion": version, "timeoutSeconds": str(span)}
        with client.stream("GET", path, query, timeout=span + 5) as response:
            for event in map(json.loads, response):
                if event["type"] == "DELETED" or (event["type"] != "ERROR" and is_enough(event["object"])):
                    last: Json = event["object"]
                    return last
        # The list gives a version that is not too old to watch from.
        listed = client.get(path, named)
        if not (found := [each for each in listed["items"] if each["metadata"]["uid"] == uid]):
            break
        obj, version = obj | found[0], listed["metadata"]["resourceVersion"]
    return obj
