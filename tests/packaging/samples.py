"""Files as a control-plane node has them."""

import json
from pathlib import Path

from tests.source.samples import chart, encrypted, manifest, new_key, write
from tests.support.cluster import Cluster

PLUGIN = ("DaemonSet", "nvidia-device-plugin-daemonset", "kube-system")


def write_config_map(folder: Path, name: str) -> Path:
    labels = {"addonmanager.kubernetes.io/mode": "Reconcile"}
    metadata = {"name": name, "namespace": "default", "labels": labels}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.json"
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"key": "value"}}
    path.write_text(json.dumps(manifest))
    return path


def write_rendered_addons(folder: Path, key: Path) -> None:
    """A chart and a kustomization that each have an encrypted input."""
    recipient, settings = new_key(key), "mode: Reconcile\nnamespace: default\n"
    template = manifest("charted", "data: {word: {{ .Values.word }}}")
    files = chart({"a.yaml": template}, settings + "helm: {chart: chart, valuesFiles: [v.yaml]}") | {
        "app/v.yaml": encrypted("word: secret", recipient),
        "built/addonmgr.yaml": settings + "kustomize: .",
        "built/kustomization.yaml": "resources: [a.yaml]",
        "built/a.yaml": encrypted(manifest("built", "data: {word: secret}"), recipient),
    }
    write(folder, files)


def are_rendered(cluster: Cluster) -> bool:
    found = (cluster.get("ConfigMap", name, "default") or {} for name in ("charted", "built"))
    return all(each.get("data") == {"word": "secret"} for each in found)


def write_admin_conf(cluster: Cluster, path: Path) -> None:
    """As kubeadm does: with an embedded client certificate, and for root alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = cluster.kubeconfig_for(path.with_suffix(".draft"), user=cluster.certificate("kubernetes-admin"))
    draft.chmod(0o600)
    draft.rename(path)
