"""A chart's hook, a bad upgrade and its rollback, with pods that really run."""

import shutil

import pytest

from tests.node.machine import ADDONS, soon
from tests.source.samples import chart, write

pytestmark = pytest.mark.timeout(2400)

GOOD, BAD = "localhost/busybox:1", "localhost/absent:2"
TEMPLATES = {
    "hook.yaml": """
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: prepare
          image: localhost/busybox:1
          command: [sh, -c, "sleep 2; echo {{ .Values.image }} >> /pages/index.html"]
          volumeMounts: [{name: pages, mountPath: /pages}]
      volumes: [{name: pages, hostPath: {path: /srv/pages, type: DirectoryOrCreate}}]
""",
    "deployment.yaml": """
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: shop
          image: {{ .Values.image }}
          command: [sh, -c, "test -s /pages/index.html && exec httpd -f -h /pages"]
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 1}
          volumeMounts: [{name: pages, mountPath: /pages}]
      volumes: [{name: pages, hostPath: {path: /srv/pages}}]
""",
}


def settings(image):
    return f"mode: Reconcile\nnamespace: default\nhelm: {{chart: chart, values: {{image: '{image}'}}}}\n"


def views(node):
    """What `status`, the metric and `kubectl get addons` say of the addon."""
    addons = node.sh("addonmgr status -o json", None).json["addons"]
    (status,) = (each for each in addons if each["name"] == "shop")
    metrics = node.sh("busybox wget -qO- 127.0.0.1:9440/metrics").out
    metric = metrics.partition('addonmgr_addon_healthy{addon="shop"} ')[2][:1]
    return status, metric, node.sh("kubectl get addons shop --no-headers -o wide", None).out


def is_healthy_everywhere(node):
    status, metric, row = views(node)
    return status["health"] == "healthy" and metric == "1" and row.split()[1:2] == ["True"]


def test_the_hook_runs_first_and_a_bad_upgrade_shows_everywhere_until_it_is_rolled_back(node):
    write(node.path("/root"), chart(TEMPLATES, settings(GOOD), "shop"))
    node.sh(f"mv /root/shop {ADDONS}")
    soon(lambda: is_healthy_everywhere(node))
    (pod,) = node.get("pods -l app=shop")["items"]
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
    assert node.sh(f"busybox wget -qO- {pod['status']['podIP']}").out == f"{GOOD}\n"

    node.write(f"{ADDONS}/shop/addonmgr.yaml", settings(BAD))

    soon(lambda: BAD in views(node)[2])
    status, metric, row = views(node)
    assert status["health"] != "healthy" and BAD in status["message"] and metric == "0"
    assert row.split()[1] == "False"
    print(node.sh("addonmgr status; kubectl get addons", None).out)
    node.sh("addonmgr sync --wait --timeout 5s", code=1)

    node.write(f"{ADDONS}/shop/addonmgr.yaml", settings(GOOD))

    node.sh("addonmgr sync --wait --timeout 5m")
    soon(lambda: is_healthy_everywhere(node))
    assert node.path("/srv/pages/index.html").read_text().split() == [GOOD, BAD, GOOD]

    shutil.rmtree(node.path(f"{ADDONS}/shop"))
    soon(lambda: not node.get("deployment shop") and not node.get("addon shop"))
    node.sh("kubectl delete job prepare --ignore-not-found")
