"""What the commands without a cluster know of Kubernetes, against a real server."""

from copy import deepcopy

import jsonpointer
import pytest

from addonmgr.core.object.immutable import immutable_fields
from addonmgr.engine.offline.kinds import built_in
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover
from addonmgr.kube.errors import Refused
from addonmgr.kube.kubeconfig import Kubeconfig
from tests.support.objects import config_map, deployment, job, obj, secret, service
from tests.support.workloads import stateful_set

RBAC = "rbac.authorization.k8s.io"
ROLE = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "view"}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
STORAGE = obj("storage.k8s.io/v1", "StorageClass", "a", provisioner="a.example/b", parameters={"a": "b"})
EXPRESSIONS = [{"key": "app", "operator": "Exists"}]


def test_the_kinds(fresh_cluster):
    client = Client(Kubeconfig((str(fresh_cluster.kubeconfig),)))
    served = (each for versions in discover(client).kinds.values() for each in versions.values())
    known = built_in(client.get("/version")["gitVersion"])
    assert sorted(known) == sorted((each.api_version, each.kind, each.namespaced) for each in served)


@pytest.mark.parametrize(
    ("before", "pointer", "value"),
    [
        (deployment(), "/spec/selector/matchExpressions", EXPRESSIONS),
        (deployment() | {"kind": "DaemonSet"}, "/spec/selector/matchExpressions", EXPRESSIONS),
        (deployment(), "/spec/template/spec/containers/0/image", "app:2"),
        (stateful_set(), "/spec/serviceName", "other"),
        (stateful_set(), "/spec/podManagementPolicy", "Parallel"),
        (stateful_set(), "/spec/volumeClaimTemplates", [{"metadata": {"name": "a"}, "spec": CLAIM}]),
        (stateful_set(), "/spec/replicas", 2),
        (job(), "/spec/template/spec/containers/0/image", "app:2"),
        (job(), "/spec/backoffLimit", 1),
        (obj(f"{RBAC}/v1", "RoleBinding", "a", roleRef=ROLE), "/roleRef/name", "edit"),
        (obj(f"{RBAC}/v1", "ClusterRoleBinding", "a", roleRef=ROLE), "/roleRef/name", "edit"),
        (
            obj("networking.k8s.io/v1", "IngressClass", "a", spec={"controller": "a.b/c"}),
            "/spec/controller",
            "a.b/d",
        ),
        (obj("node.k8s.io/v1", "RuntimeClass", "a", handler="a"), "/handler", "b"),
        (obj("scheduling.k8s.io/v1", "PriorityClass", "a", value=1), "/value", 2),
        (STORAGE, "/provisioner", "a.example/c"),
        (STORAGE, "/parameters/a", "c"),
        (STORAGE, "/reclaimPolicy", "Retain"),
        (STORAGE, "/volumeBindingMode", "WaitForFirstConsumer"),
        (STORAGE, "/allowVolumeExpansion", True),
        (obj("v1", "PersistentVolumeClaim", "a", spec=CLAIM), "/spec/accessModes/0", "ReadWriteMany"),
        (secret(data={"a": "b"}), "/type", "a.example/b"),
        (service(), "/spec/clusterIP", "None"),
        (config_map(immutable=True), "/data/level", "2"),
        (config_map(), "/data/level", "2"),
        (secret(data={"a": "b"}), "/type", "Opaque"),
        (stateful_set(), "/spec/podManagementPolicy", "OrderedReady"),
        (service(spec={"clusterIP": "10.96.0.77"}), "/spec", service()["spec"]),
        (obj("scheduling.k8s.io/v1", "PriorityClass", "a", value=1), "/preemptionPolicy", "Never"),
        (obj("storage.k8s.io/v1", "CSIDriver", "a", spec={}), "/spec/attachRequired", False),
    ],
    ids=lambda value: value.get("kind") if isinstance(value, dict) else str(value)[:30],
)
def test_the_immutable_fields(cluster, namespace, before, pointer, value):
    before = before | {"metadata": {"name": namespace}}
    after = deepcopy(before)
    jsonpointer.set_pointer(after, pointer, value)
    client = Client(Kubeconfig((str(cluster.kubeconfig),)))
    resource = discover(client).preferred((before["apiVersion"].rpartition("/")[0], before["kind"]))
    path = resource.path(namespace * resource.namespaced, namespace)
    uid = client.apply(path, before)["metadata"]["uid"]
    try:
        client.apply(path, after, dry_run=True)
        refused = []
    except Refused as refusal:
        refused = refusal.immutable_fields
        assert refused, refusal
    finally:
        client.delete(path, uid)
    assert bool(immutable_fields(before, after)) == bool(refused)
