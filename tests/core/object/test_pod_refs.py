import pytest

from addonmgr.core.model import Ref
from addonmgr.core.object.pod_refs import used_by

IT = {"name": "it"}


def volume(**source):
    return {"volumes": [{"name": "v", **source}]}


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (volume(configMap=IT), "ConfigMap"),
        (volume(projected={"sources": [{"configMap": IT}]}), "ConfigMap"),
        ({"initContainers": [{"envFrom": [{"configMapRef": IT}]}]}, "ConfigMap"),
        ({"containers": [{"env": [{"valueFrom": {"configMapKeyRef": IT | {"key": "k"}}}]}]}, "ConfigMap"),
        (volume(secret={"secretName": "it"}), "Secret"),
        (volume(projected={"sources": [{"secret": IT}]}), "Secret"),
        (volume(csi={"nodePublishSecretRef": IT}), "Secret"),
        ({"containers": [{"envFrom": [{"secretRef": IT}]}]}, "Secret"),
        ({"containers": [{"env": [{"valueFrom": {"secretKeyRef": IT}}]}]}, "Secret"),
        ({"imagePullSecrets": [{"name": "other"}, IT]}, "Secret"),
        ({"serviceAccountName": "it"}, "ServiceAccount"),
        ({"containers": [IT | {"env": [IT | {"value": "it"}]}], "volumes": [IT]}, None),
        (volume(configMap={"name": "other", "items": [{"key": "it", "path": "it"}]}), None),
    ],
)
def test_what_a_pod_uses(spec, kind):
    used = {ref for ref in used_by(spec, "default") if ref.name != "other"}
    assert used == ({Ref("", kind, "default", "it")} if kind else set())
