import base64
import json
import tempfile
from urllib.parse import urlsplit

import pytest

from addonmgr.kube import kubeconfig
from addonmgr.kube.client import Client
from addonmgr.kube.errors import NoKubeconfig
from addonmgr.kube.kubeconfig import Kubeconfig


def test_in_a_pod_it_uses_the_service_account_and_its_renewed_token(cluster, tmp_path, monkeypatch):
    token, authority = tmp_path / "token", tmp_path / "ca.crt"
    token.write_text("expired")
    cluster.sandbox.authority.cert_pem.write_to_path(authority)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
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


def written(path, user=None, **cluster):
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "https://server.example/", **cluster}}],
        "users": [{"name": "it", "user": user}],
    }
    path.write_text(json.dumps(config))
    return Kubeconfig((str(path),))


_CLAIMS = base64.urlsafe_b64encode(b'{"exp": 32503680000}').decode().rstrip("=")
ID_TOKEN = f"e30.{_CLAIMS}.c2ln"


@pytest.mark.parametrize(
    ("user", "header"),
    [
        (None, ""),
        ({"token": "inline"}, "Bearer inline"),
        ({"token": "inline", "tokenFile": "token"}, "Bearer renewed"),
        ({"token": "inline", "tokenFile": "", "exec": {"command": "absent"}}, "Bearer inline"),
        ({"username": "me", "password": "pw"}, "Basic bWU6cHc="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": ID_TOKEN}}}, f"Bearer {ID_TOKEN}"),
    ],
)
def test_the_credentials_are_those_that_kubectl_picks(user, header, tmp_path):
    (tmp_path / "token").write_text("renewed\r\n")
    access = written(tmp_path / "config", user).load()
    assert (access.server, access.authorization) == ("https://server.example", header)
    assert not header or header not in repr(access)


@pytest.mark.parametrize(
    ("user", "cluster", "words"),
    [
        ({"tokenFile": "empty"}, {}, "its token file gave no credentials"),
        ({"client-certificate": "empty"}, {}, "its client-certificate is empty"),
        (None, {"certificate-authority": "empty"}, "its certificate-authority is empty"),
        (None, {"certificate-authority": "absent"}, "No such file or directory"),
    ],
)
def test_a_file_that_is_cut_short_never_means_no_credentials_or_any_ca(user, cluster, words, tmp_path):
    (tmp_path / "empty").touch()
    with pytest.raises(NoKubeconfig, match=words):
        written(tmp_path / "config", user, **cluster).load()


def test_a_path_starts_at_the_file_that_names_it(tmp_path):
    for folder in ("users", "clusters"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file.pem").write_text(folder)
    user = {"name": "it", "user": {"client-certificate": "file.pem", "client-key": "file.pem"}}
    (tmp_path / "users/config").write_text(json.dumps({"users": [user]}), encoding="utf-8-sig")
    (tmp_path / "empty").touch()
    last = written(tmp_path / "clusters/config", {"token": "later"}, **{"certificate-authority": "file.pem"})
    access = Kubeconfig((str(tmp_path / "empty"), str(tmp_path / "users/config"), *last.paths)).load()
    assert (access.authority, access.certificate, access.authorization) == (b"clusters", b"users\nusers", "")


def test_an_embedded_key_is_never_written_to_disk(cluster, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    path = cluster.kubeconfig_for(tmp_path / "config", user=cluster.certificate("someone"))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert Client(Kubeconfig((str(path),))).get("/api/v1/namespaces/default")["kind"] == "Namespace"
    assert not list(scratch.iterdir())
