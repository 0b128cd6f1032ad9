"""The README's walk-through and docs/recipes.md, beside the daemon and with pods that really run."""

import re

import pytest

from tests.node.machine import ADDONS, soon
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


def running_images(node):
    pods = node.get("-n ingress-nginx pods -l app=controller")["items"]
    return [pod["spec"]["containers"][0]["image"] for pod in pods if pod["status"]["phase"] == "Running"]


def test_the_readmes_walk_through(node):
    drop, edit, remove, enlarge = documented("../README", "Try it").split("\n\n")

    # A person takes longer than a script to get from one line to the next.
    node.sh(f"cd {ADDONS}/..\n{drop}", None)
    soon(lambda: node.get("configmap hello"))
    node.sh(edit)
    soon(lambda: node.get("configmap hello")["data"] == {"greeting": "hi"})
    node.sh(f"cd {ADDONS}/..\n{remove}")
    soon(lambda: not node.get("configmap hello"))
    assert "customised" in node.sh(enlarge).out


def test_an_addon_from_its_first_release_to_its_removal(node):
    old, new = (f"registry.k8s.io/{CONTROLLER}:v{version}" for version in ("1.13", "1.15"))
    mirrored, hotfix = f"mirror.example/{CONTROLLER}:v1.13", "mirror.example/hotfix:1"
    node.sh(f"ctr -n k8s.io images tag localhost/busybox:1 {old} {new} {mirrored} {hotfix}")
    for image in (old, new):
        node.write(f"/root/ingress-nginx-{image[-4:]}.yaml", MANIFEST.replace("IMAGE", image))

    node.follow("recipes", "Recipes")
    for heading, image in (
        ("Add a vendor's manifest", old),
        ("Upgrade it", new),
        ("Roll back", old),
        ("Point images at a mirror", mirrored),
        ("Hot-fix an addon in an incident", hotfix),
        ("End the pause", mirrored),
    ):
        print(node.follow("recipes", heading).text)
        soon(lambda image=image: running_images(node) == [image])

    node.follow("recipes", "Remove an addon completely")
    soon(lambda: not node.get("namespace ingress-nginx"))


def test_a_pull_request_check(node):
    header, row = soon(lambda: node.sh("kubectl get addon web -o wide", None).out).splitlines()
    name = row[re.search(r"\bSET\b", header).start() :].split()[0]
    node.sh(f"cp -r {ADDONS} /root; sed -i 's/replicas: 2/replicas: 3/' /root/addons/web/web.yaml")

    node.follow("recipes", "Check a pull request", SET=name, ADDONMGR_NODE_NAME="ci")

    assert re.search(r"(?m)^\+ +replicas: 3$", node.path("/root/addons.diff").read_text())
    assert node.get("-n kube-system deployment web")["spec"]["replicas"] == 2
