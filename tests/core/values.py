"""Plain values for the tables."""

import json

from addonmgr.core.identity import Identity
from addonmgr.core.model import CRD, Manifest, Mode, Ref, digest
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.live import Live
from addonmgr.core.object.record import Record

ME = Identity("ours", "a")
REF = Ref("", "ConfigMap", "default", "it")


def manifest(
    name="it", *, kind="ConfigMap", api_version="v1", namespace="", file="a.yaml", body="v1", **more
):
    content = json.dumps({"metadata": {"name": name}, "data": body}).encode()
    more = {"mode": Mode.RECONCILE, "line": 1} | more
    return Manifest(api_version, kind, name, namespace, file, content=content, digest=digest(content), **more)


def crd_copy(file, body="v1", chart="demo", version="1.0.0", **more):
    """From a chart's crds/."""
    facts = {"chart_namespace": "home", "chart_version": version, "template": f"{chart}/crds/a.yaml"} | more
    return manifest(kind=CRD[1], api_version=f"{CRD[0]}/v1", file=file, body=body, **facts)


def want(ref=REF, ignored=(), **more):
    return Desired(ref, manifest(ref.name, kind=ref.kind, **more), ignored)


V1, V2 = manifest().digest, manifest(body="v2").digest
LIVE = Live("uid", "5", "stamp", "fields", "ours", "reconcile", managed=True)
RECORD = Record("a.yaml", "configmaps", uid="uid", digest=V1, fields="fields", stamp="stamp")
