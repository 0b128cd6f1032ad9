"""Runs the recipes for charts, profiles, secrets and mirrors as they are written, with charts of our own."""

import base64
import os
import subprocess

from tests.source.samples import chart, write
from tests.support.manual import documented
from tests.support.objects import container_of

WORKLOAD = """apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }} }
spec:
  replicas: {{ .Values.replicas | default 1 }}
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: main, image: registry.k8s.io/demo:1}]}
"""
RECIPES = (
    documented("recipes", "Add a chart")
    + documented("migrating", "From Helm")
    + documented("recipes", "Share one directory between dev and prod")
    + documented("recipes", "Keep a pull secret in git")
    + documented("recipes", "Run without the internet, from a mirror")
)


def test_the_recipes(lone_site, programs, tmp_path):
    site, cluster = lone_site, lone_site.cluster
    write(tmp_path, chart({"a.yaml": WORKLOAD}))
    setup = """helm package app/chart
cp demo-1.0.0.tgz metrics-server.tgz
mv demo-1.0.0.tgz ingress-nginx.tgz
helm install web ingress-nginx.tgz -n ingress --create-namespace
kubectl -n ingress get deployment web -o 'jsonpath={.metadata.uid}' > uid
"""
    script = setup + RECIPES
    env = os.environ | site.variables | {"PASSWORD": "hunter2"}
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    first, taken = (
        cluster.get("Deployment", "demo", "monitoring"),
        cluster.get("Deployment", "web", "ingress"),
    )
    assert first["spec"]["replicas"] == 3 and container_of(first)["image"] == "mirror.example/k8s/demo:1"
    assert taken["metadata"]["uid"] == (tmp_path / "uid").read_text() and not cluster.list(
        "Secret", "ingress"
    )
    assert b"hunter2" in base64.b64decode(
        cluster.get("Secret", "pull", "monitoring")["data"][".dockerconfigjson"]
    )
    assert "hunter2" not in (site.path / "registry/pull.yaml").read_text() + done.stdout + done.stderr
    assert (tmp_path / "fill-mirror.sh").read_text().split()[3:] == [
        "docker://registry.k8s.io/demo:1",
        "docker://mirror.example/k8s/demo:1",
    ]
