"""The tutorial and the manual's recipes, with pods that really run."""

import re

import pytest

from tests.e2e.test_source_recipes import RECIPES
from tests.node.machine import ADDONS, soon
from tests.source.samples import chart, write
from tests.support.manual import documented

pytestmark = pytest.mark.timeout(2400)

CONTROLLER = "ingress-nginx/controller"
# Stands in for the vendor's manifest. Its images are other names for busybox.
MANIFEST = """
apiVersion: v1
kind: Namespace
metadata: {name: ingress-nginx}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: ingress-nginx-controller, namespace: ingress-nginx}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      terminationGracePeriodSeconds: 1
      containers: [{name: controller, image: "IMAGE", imagePullPolicy: Never, command: [sleep, "86400"]}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: ingress-nginx-admission-create, namespace: ingress-nginx}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: create, image: "IMAGE", imagePullPolicy: Never}]
"""
CHART_TEMPLATE = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}"}
spec:
  replicas: {{ .Values.replicas | default 1 }}
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec: {containers: [{name: main, image: "registry.k8s.io/demo:1"}]}
"""


def running_images(node, namespace="ingress-nginx"):
    pods = node.get(f"-n {namespace} pods -l app=controller")["items"]
    return [pod["spec"]["containers"][0]["image"] for pod in pods if pod["status"]["phase"] == "Running"]


def name_of_the_set(node):
    header, row = soon(lambda: node.sh("kubectl get addon web -o wide", None).out).splitlines()
    return row[re.search(r"\bSET\b", header).start() :].split()[0]


def test_the_tutorial(node):
    def follow(heading):
        node.sh(f"cd {ADDONS}/..\n{documented('tutorial', heading)}")

    follow("Add an addon")
    soon(lambda: node.get("configmap shop"))
    follow("Edit it in the cluster")
    soon(lambda: node.get("configmap shop")["data"] == {"currency": "EUR"})
    follow("Remove it")
    soon(lambda: not node.get("configmap shop"))


def test_an_addon_from_its_first_release_to_its_removal(node):
    old, new = (f"registry.k8s.io/{CONTROLLER}:v{version}" for version in ("1.13", "1.15"))
    hotfix = "mirror.example/hotfix:1"
    node.sh(f"ctr -n k8s.io images tag localhost/busybox:1 {old} {new} {hotfix}")
    for image in (old, new):
        node.write(f"/root/ingress-nginx-{image[-4:]}.yaml", MANIFEST.replace("IMAGE", image))

    for heading, image in (
        ("Add a vendor's manifest", old),
        ("Upgrade it", new),
        ("Roll back", old),
        ("Try the upgrade again", new),
        ("Stay on the old release", old),
        ("Hot-fix an addon in an incident", hotfix),
        ("End the pause", old),
        ("Delete an addon's folder", None),
    ):
        print(node.follow("recipes", heading).text)
        soon(lambda image=image: running_images(node) == ([image] if image else []))

    node.sh("addonmgr rollback ingress-nginx")
    soon(lambda: running_images(node) == [old])
    node.follow("recipes", "Remove an addon completely")
    soon(lambda: not node.get("namespace ingress-nginx"))


def test_a_pull_request_check(node):
    name = name_of_the_set(node)
    node.sh(f"cp -r {ADDONS} /root; sed -i 's/replicas: 2/replicas: 3/' /root/addons/web/web.yaml")

    node.follow("recipes", "Check a pull request against a cluster", SET=name, ADDONMGR_NODE_NAME="ci")

    assert re.search(r"(?m)^\+ +replicas: 3$", node.path("/root/addons.diff").read_text())
    assert node.get("-n kube-system deployment web")["spec"]["replicas"] == 2


def test_dropping_the_set_removes_its_records_and_keeps_its_pods(node):
    def pods():
        return {pod["metadata"]["uid"] for pod in node.get("-n kube-system pods -l app=web")["items"]}

    def records():
        return re.findall(r"\S*addonmgr\S*", node.sh("kubectl get secrets,leases,addons -A -o name").out)

    name, before = name_of_the_set(node), pods()
    node.sh("systemctl stop addonmgr")
    assert records()

    node.sh(documented("nodes", "Dropping a set").replace("SET", name))

    assert records() == []
    node.sh("systemctl start addonmgr; addonmgr sync --wait --timeout 5m")
    assert pods() == before


def test_the_recipes_for_charts_profiles_secrets_and_a_mirror(node):
    """In a directory of their own, because the daemon has neither their profiles nor their key."""
    mirrored = "mirror.example/k8s/demo:1"
    node.sh(f"ctr -n k8s.io images tag localhost/pause:1 registry.k8s.io/demo:1 {mirrored}")
    write(node.path("/srv/recipes"), chart({"deployment.yaml": CHART_TEMPLATE}))
    setup = """
        cd /srv/recipes; mkdir addons; export ADDON_PATH=$PWD/addons PASSWORD=sesame
        helm package app/chart; cp demo-1.0.0.tgz metrics-server.tgz; mv demo-1.0.0.tgz ingress-nginx.tgz
        helm install web ingress-nginx.tgz -n ingress --create-namespace
    """

    node.sh(f"{setup}\n{RECIPES}addonmgr sync --wait --timeout 5m")

    soon(lambda: running_images(node, "monitoring") == [mirrored] * 3)
    soon(lambda: running_images(node, "ingress") == [mirrored])
    assert node.get("-n monitoring secret pull")
    node.sh("kubectl delete namespace monitoring ingress")
