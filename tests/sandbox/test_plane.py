"""The running sandbox: who can reach it, and what it does."""

import json
import shlex
import stat
import subprocess

import pytest
import urllib3

from addonmgr.sandbox.plane import Sandbox, SandboxError
from tests.support.cluster import Cluster, eventually

CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kept"}}


def can_list_secrets(cluster, kubeconfig):
    return cluster.kubectl("auth", "can-i", "list", "secrets", "--kubeconfig", kubeconfig, check=False)


def test_the_printed_command_reaches_the_version_asked_for(cluster, kubernetes_version):
    command = [*shlex.split(cluster.sandbox.kubectl_command), "version", "-o", "json"]

    versions = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert versions["serverVersion"]["gitVersion"].startswith(f"v{kubernetes_version}")


def test_its_folder_is_private_and_its_kubeconfig_verifies_tls(cluster):
    assert stat.S_IMODE(cluster.kubeconfig.parent.stat().st_mode) == 0o700
    assert stat.S_IMODE(cluster.kubeconfig.stat().st_mode) == 0o600
    assert "insecure" not in cluster.kubeconfig.read_text()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_it_answers_nobody_without_its_credentials(cluster, headers):
    with urllib3.PoolManager(ca_cert_data=cluster.sandbox.authority.cert_pem.bytes().decode()) as http:
        assert http.request("GET", f"{cluster.sandbox.server}/version", headers=headers).status == 401


def test_it_accepts_its_own_client_certificates_and_applies_rbac(cluster, tmp_path):
    admin = cluster.kubeconfig_for(tmp_path / "admin", user=cluster.certificate("ada"))
    guest = cluster.kubeconfig_for(tmp_path / "guest", user=cluster.certificate("bob", "guests"))

    assert can_list_secrets(cluster, admin) == "yes\n"
    assert can_list_secrets(cluster, guest) == "no\n"


def test_controllers_finish_deleting_a_namespace(cluster, namespace):
    cluster.delete("Namespace", namespace)

    eventually(lambda: cluster.get("Namespace", namespace) is None)


def test_the_audit_log_has_one_line_a_request_by_the_time_it_is_answered(cluster, namespace):
    config_map = CONFIG_MAP | {"metadata": {"name": "audited", "namespace": namespace}}
    cluster.path("ConfigMap")
    mark = cluster.mark()

    cluster.create(config_map, dryRun="All")
    cluster.create(config_map)
    cluster.get("ConfigMap", "audited", namespace)

    assert [event["verb"] for event in cluster.requests(mark, "test-suite")] == ["create", "create", "get"]
    assert len(cluster.writes(mark, "test-suite")) == 2
    assert len(cluster.writes(mark, "test-suite", dry_runs=False)) == 1
    assert cluster.requests(mark) == []


def test_the_api_server_comes_back_at_its_address_with_its_data(kubernetes_version):
    with Sandbox(kubernetes_version, controllers=False) as sandbox:
        cluster = Cluster(sandbox)
        uid = cluster.create(CONFIG_MAP)["metadata"]["uid"]
        with pytest.raises(SandboxError, match="running already"):
            sandbox.start_apiserver()

        sandbox.stop_apiserver()
        assert "refused" in cluster.kubectl("get", "--raw", "/readyz", check=False)
        sandbox.start_apiserver()

        assert cluster.get("ConfigMap", "kept", "default")["metadata"]["uid"] == uid
        assert cluster.list("ServiceAccount") == []
        assert not sandbox.audit_log.exists()
