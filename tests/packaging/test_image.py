"""The Dockerfile's image, run with the static Pod's own settings against a real API server."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.packaging import host
from tests.packaging.container import Image, build_image, running
from tests.packaging.samples import (
    PLUGIN,
    are_rendered,
    write_admin_conf,
    write_config_map,
    write_rendered_addons,
)
from tests.support.cluster import eventually

pytestmark = pytest.mark.timeout(1200)

DEPLOY = host.CHECKOUT / "deploy"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    store = tmp_path_factory.mktemp("image")
    buildah = build_image(store)
    config = json.loads(buildah("inspect", "--type=image", "localhost/addonmgr"))["OCIv1"]["config"]
    yield Image(Path(buildah("mount", buildah("from", "--pull=never", "localhost/addonmgr"))), config)
    shutil.rmtree(store)


@pytest.fixture
def port():
    return host.free_port()


@pytest.fixture
def pod(port):
    return yaml.safe_load((DEPLOY / "static-pod.yaml").read_text().replace("9440", str(port)))


@pytest.fixture
def node(tmp_path):
    shutil.copytree(host.CHECKOUT / "addons", tmp_path / "node/etc/kubernetes/addons")
    return tmp_path / "node"


def passes(pod, probe):
    target = pod["spec"]["containers"][0][probe]["httpGet"]
    return host.fetch(target["port"], target["path"])


def assert_confined(container, uid):
    (pid,) = host.children(container.pid)
    status = host.process_status(Path(f"/proc/{pid}/status").read_text())
    assert (status["Uid"].split()[1], int(status["CapEff"], 16), status["NoNewPrivs"]) == (str(uid), 0, "1")
    assert os.statvfs(f"/proc/{pid}/root").f_flag & os.ST_RDONLY


def test_the_static_pod_reads_a_root_only_kubeconfig_and_converges(image, pod, port, node, fresh_cluster):
    write_admin_conf(fresh_cluster, node / "etc/kubernetes/admin.conf")

    with running(image, pod, node) as container:
        eventually(lambda: passes(pod, "readinessProbe"), timeout=60)
        assert_confined(container, uid=0)
        assert passes(pod, "startupProbe") and passes(pod, "livenessProbe")
        assert fresh_cluster.get(*PLUGIN)["metadata"]["labels"]["addonmgr/set"].startswith("etc-kubernetes-")

        write_config_map(node / "etc/kubernetes/addons", "addon")
        write_config_map(node / "etc/kubernetes/admission-controls", "admission")
        eventually(lambda: fresh_cluster.get("ConfigMap", "addon", "default"))
        eventually(lambda: fresh_cluster.get("ConfigMap", "admission", "default"))

        # By their TYPE lines, as some have no series while all is well.
        exported = set(re.findall(r"(?m)^# TYPE (\w+)", host.fetch(port, "/metrics")))
        assert set(re.findall(r"addonmgr_\w+", (DEPLOY / "alerts.yaml").read_text())) <= exported

        container.terminate()
        assert container.wait(30) == 0


def test_the_images_own_user_needs_only_the_shipped_rbac(image, pod, node, fresh_cluster):
    cluster, addons = fresh_cluster, node / "etc/kubernetes/addons"
    cluster.kubectl("apply", "-f", DEPLOY / "rbac.yaml")
    user = cluster.certificate("addonmgr", group="none")
    kubeconfig = cluster.kubeconfig_for(node / "etc/kubernetes/admin.conf", user=user)
    os.chown(kubeconfig, *map(int, image.config["User"].split(":")))
    kubeconfig.chmod(0o600)
    del pod["spec"]["securityContext"]["runAsUser"], pod["spec"]["securityContext"]["runAsGroup"]
    (addons / "addonmgr.yaml").write_text("mode: Reconcile\n")
    for made in (
        "clusterrole nodes --verb=get --resource=nodes",
        "clusterrolebinding nodes --clusterrole=nodes",
    ):
        manifest = cluster.kubectl("create", *made.split(), "--dry-run=client", "-o", "yaml")
        (addons / f"{made.split()[0]}.yaml").write_text(manifest)
    file = write_config_map(addons, "addon")

    def live():
        return cluster.get("ConfigMap", "addon", "default")

    with running(image, pod, node) as container:
        eventually(lambda: passes(pod, "readinessProbe"), timeout=60)
        assert_confined(container, uid=65532)
        eventually(lambda: cluster.get(*PLUGIN) and cluster.get("ClusterRoleBinding", "nodes") and live())

        cluster.patch("ConfigMap", "addon", "default", {"data": {"key": "edited"}})
        eventually(lambda: live()["data"] == {"key": "value"})
        eventually(lambda: cluster.list("Event", "default", fieldSelector="involvedObject.name=addon"))

        file.unlink()
        eventually(lambda: not live())

    denied = [event for event in cluster.requests() if event["responseStatus"]["code"] == 403]
    # Only the search for kube-addon-manager's leftovers may be refused, for kinds that the role lacks.
    assert [event["requestURI"] for event in denied if "addonmanager" not in event["requestURI"]] == []


def test_the_image_has_helm_kustomize_and_sops(image, pod, node, fresh_cluster, programs):
    key = "/etc/kubernetes/addons/.age.key"
    write_admin_conf(fresh_cluster, node / "etc/kubernetes/admin.conf")
    write_rendered_addons(node / "etc/kubernetes/addons", node / key.lstrip("/"))
    pod["spec"]["containers"][0]["env"].append({"name": "SOPS_AGE_KEY_FILE", "value": key})

    with running(image, pod, node):
        eventually(lambda: are_rendered(fresh_cluster), timeout=60)
