"""A kubeconfig's credential plugins: `exec`, and the older `auth-provider`."""

import base64
import json
import os
import subprocess

from addonmgr.core.model import Json
from addonmgr.kube.errors import NoKubeconfig

TIME_LIMIT = 20.0
INTERACTIVE_TIME_LIMIT = 300.0
_CLUSTER_FACTS = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


def credentials(plugin: Json, cluster: Json, folder: str) -> Json:
    """What it prints, as the keys of a kubeconfig's user. `folder` is that of the kubeconfig."""
    try:
        status = json.loads(_run(plugin, cluster, folder))["status"]
        if status.get("token"):
            return {"token": status["token"]}
        return {
            "client-certificate-data": base64.b64encode(status["clientCertificateData"].encode()).decode(),
            "client-key-data": base64.b64encode(status["clientKeyData"].encode()).decode(),
        }
    except (AttributeError, LookupError, TypeError, ValueError):
        raise _failure(plugin, "it printed no ExecCredential with a token or a certificate") from None


def provided(provider: Json) -> str:
    """The Authorization header that the kubernetes client gets from an `auth-provider`, or ""."""
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, load_kube_config_from_dict

    config = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    try:
        load_kube_config_from_dict(config, "it", loaded := Configuration(), persist_config=False)
    except ConfigException as error:
        raise NoKubeconfig(f"the kubeconfig's auth-provider gave no credentials: {error}") from None
    return str(loaded.api_key.get("BearerToken", ""))


def _run(plugin: Json, cluster: Json, folder: str) -> bytes:
    mode = plugin.get("interactiveMode")
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise _failure(plugin, "it has `interactiveMode: Always`, and standard input is no terminal")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
    limit = INTERACTIVE_TIME_LIMIT if interactive else TIME_LIMIT
    try:
        done = subprocess.run(
            [plugin["command"], *(plugin.get("args") or ())],
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            cwd=folder,
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            timeout=limit,
        )
    except subprocess.TimeoutExpired:
        raise _failure(plugin, f"it did not finish in {limit:g} s") from None
    except OSError as error:
        raise _failure(plugin, f"{error.strerror}. {plugin.get('installHint') or ''}".strip(". \n")) from None
    if done.returncode:
        said = (done.stderr or b"").decode(errors="replace").strip()[-300:]
        raise _failure(plugin, f"it exited with {done.returncode}" + (f" ({said})" if said else ""))
    return done.stdout


def _cluster_info(cluster: Json) -> Json:
    info = {key: cluster[key] for key in _CLUSTER_FACTS if key in cluster}
    for each in cluster.get("extensions") or ():
        if each["name"] == "client.authentication.k8s.io/exec":
            info["config"] = each["extension"]
    return info


def _failure(plugin: Json, why: str) -> NoKubeconfig:
    return NoKubeconfig(
        f"the kubeconfig's exec plugin {plugin['command']} gave no credentials: {why}; try it by hand"
    )
