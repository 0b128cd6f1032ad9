"""Runs the shell blocks of docs/recipes.md as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import eventually
from tests.support.objects import container_of

RECIPES = Path(__file__).parents[2] / "docs" / "recipes.md"


@pytest.mark.parametrize("beside_a_daemon", [False, True], ids=["alone", "beside a daemon"])
def test_the_recipes(lone_site, corpus, tmp_path, beside_a_daemon):
    site, cluster = lone_site, lone_site.cluster
    site.remove("addonmgr.yaml")
    for release, version in (("older", "1.13"), ("current", "1.15")):
        (tmp_path / f"ingress-nginx-{version}.yaml").write_bytes(
            (corpus / release / "ingress-nginx/deploy.yaml").read_bytes()
        )
    env = os.environ | site.variables
    blocks = dict(re.findall(r"(?ms)^#+ ([^\n]+)\n.*?^```sh\n(.*?)^```", RECIPES.read_text()))
    if beside_a_daemon:
        site.daemon()

    def follow(heading):
        done = subprocess.run(
            ["bash", "-ec", blocks.pop(heading)], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def controller():
        return cluster.get("Deployment", "ingress-nginx-controller", "ingress-nginx")

    def plugin():
        return container_of(cluster.get("DaemonSet", "nvidia-device-plugin-daemonset", "kube-system"))

    follow("Recipes")
    follow("Add a vendor's manifest")
    uid = controller()["metadata"]["uid"]
    assert ":v1.13" in container_of(controller())["image"]

    follow("Upgrade it")
    assert ":v1.15" in container_of(controller())["image"] and controller()["metadata"]["uid"] == uid
    versions = [
        job["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/version"]
        for job in cluster.list("Job")
    ]
    assert versions == ["1.15.1"] * 2

    follow("Point images at a mirror")
    mirrored = container_of(controller())["image"]
    assert mirrored.startswith("mirror.example/ingress-nginx/controller:v1.15")

    assert "is paused" in follow("Hot-fix an addon in an incident")
    assert container_of(controller())["image"] == "mirror.example/hotfix:1"
    follow("End the pause")
    assert container_of(controller())["image"] == mirrored

    follow("Remove an addon completely")
    eventually(lambda: not cluster.get("Namespace", "ingress-nginx"))
    for kind in ("ClusterRole", "ClusterRoleBinding", "IngressClass", "ValidatingWebhookConfiguration"):
        assert not cluster.list(kind, labelSelector="app.kubernetes.io/name=ingress-nginx")

    assert re.search(
        "customised.*resources/requests/memory", follow("Raise the GPU plugin's memory on one cluster")
    )
    follow("Upgrade the GPU plugin and keep that raise")
    assert plugin()["image"].endswith(":v0.20.1") and plugin()["resources"]["requests"]["memory"] == "256Mi"
    assert blocks == {}
