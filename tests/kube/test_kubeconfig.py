import json
from urllib.parse import urlsplit

from kubernetes.config import incluster_config

from addonmgr.kube.client import Client
from addonmgr.kube.kubeconfig import Kubeconfig


def test_in_a_pod_it_uses_the_service_account_and_its_renewed_token(cluster, tmp_path, monkeypatch):
    token, authority = tmp_path / "token", tmp_path / "ca.crt"
    token.write_text("expired")
    cluster.sandbox.authority.cert_pem.write_to_path(authority)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(authority))
    server = urlsplit(cluster.sandbox.server)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", server.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))

    client = Client(Kubeconfig.find(None, None))
    token.write_text(cluster.token)
    assert client.get("/api/v1/namespaces/default")["metadata"]["name"] == "default"


def test_of_several_files_the_first_names_the_context(cluster, tmp_path, monkeypatch):
    first = cluster.kubeconfig_for(tmp_path / "first", namespace="first")
    config = json.loads(first.read_text())
    other = {"name": "other", "context": config["contexts"][0]["context"] | {"namespace": "second"}}
    (tmp_path / "second").write_text(json.dumps({"current-context": "other", "contexts": [other]}))
    monkeypatch.setenv("KUBECONFIG", f"{first}:{tmp_path / 'absent'}:{tmp_path / 'second'}")
    assert Client(Kubeconfig.find(None, None)).namespace == "first"
    assert Client(Kubeconfig.find(None, "other")).namespace == "second"
