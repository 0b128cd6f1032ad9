"""The ways to reach a cluster."""

import base64
import json
import os
import subprocess
import sys

import pytest

from tests.support.objects import config_map
from tests.support.proxy import PASS, status
from tests.support.site import addonmgr


def plugin(token):
    """A kubeconfig's user, whose exec plugin gives this token or fails."""
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
    script = f"print({answer!r})" if token else "raise SystemExit(1)"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script]}}


def test_an_exec_plugin(site, tmp_path):
    site.write("a.yaml", config_map())
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "config", user=plugin(site.cluster.token))
    assert site.sync().actions == {"settings": "created"}


@pytest.mark.parametrize("form", ["embedded", "absolute", "relative"])
def test_a_plugin_learns_of_the_cluster_what_kubectl_tells_it(site, tmp_path, form):
    told, authority = tmp_path / "told", tmp_path / "clusters" / "ca.crt"
    user = plugin(site.cluster.token)
    user["exec"] |= {"provideClusterInfo": True, "interactiveMode": "Never"}
    user["exec"]["args"][1] += (
        f"; import os; open({str(told)!r}, 'w').write(os.environ['KUBERNETES_EXEC_INFO'])"
    )
    config = json.loads(site.cluster.kubeconfig_for(tmp_path / "users", user=user).read_text())
    (entry,) = config.pop("clusters")
    data = entry["cluster"]["certificate-authority-data"]
    entry["cluster"]["disable-compression"] = True
    authority.parent.mkdir()
    authority.write_bytes(base64.b64decode(data))
    if form != "embedded":
        del entry["cluster"]["certificate-authority-data"]
        entry["cluster"]["certificate-authority"] = str(authority) if form == "absolute" else authority.name
    files = {tmp_path / "users": config, authority.with_name("config"): {"clusters": [entry]}}
    for file, content in files.items():
        file.write_text(json.dumps(content))
    env = {"KUBECONFIG": os.pathsep.join(map(str, files))}

    def cluster_info():
        info = json.loads(told.read_text())["spec"]["cluster"]
        told.unlink()
        return {key: value for key, value in info.items() if value is not None}

    subprocess.run([site.cluster.sandbox.kubectl, "get", "--raw", "/api"], env=env, check=True)
    expected = cluster_info()
    addonmgr("gpu", env=env)
    assert cluster_info() == expected and expected["certificate-authority-data"] == data


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (plugin(None), "gave no credentials"),
        ({"tokenFile": "empty"}, "gave no credentials"),
        ({"token": "x", "as": "someone"}, "impersonates"),
        ({"token": "two\nlines"}, "line break"),
    ],
)
def test_nothing_is_sent_under_another_identity_than_was_meant(site, tmp_path, user, words):
    (tmp_path / "empty").touch()
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "config", user=user)
    mark = site.cluster.mark()
    assert words in site.command("sync", code=1).err
    assert site.cluster.requests(mark) == []


def test_the_environments_proxy_is_not_for_loopback(site, dead_url):
    site.write("a.yaml", config_map())
    env = {"HTTPS_PROXY": dead_url, "https_proxy": dead_url, "NO_PROXY": "", "no_proxy": ""}
    assert site.sync(env=env).actions == {"settings": "created"}


@pytest.mark.parametrize("body", ["down", None, {"details": ["x"]}])
def test_a_gateways_own_error_is_only_an_outage(site, proxy, body):
    site.write("a.yaml", config_map())
    proxy.fault = lambda method, path: (502, body, {})
    daemon = site.daemon(until="problem")
    proxy.fault = lambda method, path: PASS
    daemon.wait_for("created")


def test_a_server_may_have_a_path(site, proxy, tmp_path):
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "config", server=f"{proxy.url}/clusters/a/")
    site.command("status", code=None)
    assert proxy.seen and all(path.startswith("/clusters/a/api") for _, path, _ in proxy.seen)


def test_the_kubeconfigs_proxy_is_used(site, proxy, dead_url, tmp_path):
    server = dead_url.replace("https", "http")
    config = json.loads(site.cluster.kubeconfig_for(tmp_path / "config", server=server).read_text())
    config["clusters"][0]["cluster"]["proxy-url"] = proxy.url
    site.kubeconfig.write_text(json.dumps(config))
    proxy.fault = lambda method, path: status(400, "the proxy answers")
    assert "the proxy answers" in site.command("status", code=None).err
    assert all(path.startswith(f"{server}/api") for _, path, _ in proxy.seen)


@pytest.mark.parametrize("server", ["https://127.0.0.1:port", "https://", "https://[::1"])
def test_a_server_that_is_no_url_is_named(site, tmp_path, server):
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "config", server=server)
    assert "server" in site.command("sync", code=1).err


@pytest.mark.parametrize(("command", "code"), [("diff", 1), ("status", 1), ("gpu", 0)])
def test_a_429_is_waited_out(site, proxy, command, code):
    site.write("a.yaml", config_map())
    throttled = set()

    def once(method, path):
        is_first = (method, path) not in throttled
        throttled.add((method, path))
        return status(429, Retry_After=0) if is_first else PASS

    proxy.fault = once
    args = ["--kubeconfig", site.kubeconfig] if command == "gpu" else site.args
    done = addonmgr(command, *args, code=code)
    assert throttled and "injected" not in done.text
