"""Bad upgrades that the daemon undoes by itself, while the old pods answer real requests."""

import shutil
import time
from contextlib import contextmanager

import pytest

from tests.node.machine import ADDONS, soon
from tests.support.manual import documented

pytestmark = pytest.mark.timeout(2400)

FAIL_AFTER = 10
SETTINGS = "mode: Reconcile\nnamespace: default\n" + documented("upgrades", "Automatic rollback", "yaml")
# The node is the only one, so a DaemonSet has to start its new pod beside the old.
STRATEGIES = {
    "Deployment": "replicas: 2",
    "DaemonSet": "updateStrategy: {rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}",
    "StatefulSet": "replicas: 2",
}
MANIFEST = """
apiVersion: v1
kind: ConfigMap
metadata: {name: NAME}
data: {port: "80"}
---
apiVersion: apps/v1
kind: KIND
metadata: {name: NAME}
spec:
  STRATEGY
  selector: {matchLabels: {app: NAME}}
  template:
    metadata: {labels: {app: NAME}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: server
          image: localhost/server:1
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: NAME}}]
"""
CLIENT = """
while [ -e /run/asking ]; do
  for address in {addresses}; do
    busybox timeout 30 busybox wget -qO- $address || echo "$address did not answer"
  done >> /run/answers
  sleep 0.2
done
"""


@pytest.fixture
def name(node, request):
    """Of an addon that no other test has had."""
    yield (name := request.node.callspec.id)
    shutil.rmtree(node.path(f"{ADDONS}/{name}"), ignore_errors=True)
    soon(lambda: not pods_of(node, name))


def install(node, name, kind):
    """Returns its manifest, once that revision is good."""
    manifest = MANIFEST.replace("NAME", name).replace("KIND", kind).replace("STRATEGY", STRATEGIES[kind])
    node.write(f"/root/{name}/addonmgr.yaml", SETTINGS.replace("failAfter: 2m", f"failAfter: {FAIL_AFTER}s"))
    node.write(f"/root/{name}/server.yaml", manifest)
    node.sh(f"mv /root/{name} {ADDONS}; addonmgr sync {name} --wait --timeout 5m")
    return manifest


def pods_of(node, name):
    """By address: what would change if the pod were replaced, restarted or taken out of a Service."""
    return {
        pod["status"].get("podIP"): (
            pod["metadata"]["uid"],
            [each["restartCount"] for each in pod["status"].get("containerStatuses", ())],
            [each for each in pod["status"].get("conditions", ()) if each["type"] == "Ready"],
        )
        for pod in node.get(f"pods -l app={name}")["items"]
    }


@contextmanager
def answering_throughout(node, addresses):
    def answers():
        return node.sh("cat /run/answers").out.splitlines()

    def another_round():
        before = len(answers())
        soon(lambda: len(answers()) >= before + len(addresses))

    node.sh("touch /run/asking; : > /run/answers")
    client = node.start(CLIENT.format(addresses=" ".join(addresses)))
    try:
        another_round()
        yield
        another_round()
    finally:
        node.sh("rm /run/asking")
        node.finish(client)
    print(f"{len(answers())} requests")
    assert set(answers()) == {"hello"}


@pytest.mark.parametrize(
    ("kind", "good", "bad", "reason"),
    [
        pytest.param("Deployment", "server:1", "server:absent", "ImagePullBackOff", id="absent-image"),
        pytest.param("DaemonSet", "server:1", "server:crashes", "CrashLoopBackOff", id="crashing-image"),
        pytest.param("Deployment", 'port: "80"', 'port: "eighty"', "CrashLoopBackOff", id="bad-config"),
    ],
)
def test_a_bad_upgrade_is_undone_while_the_old_pods_serve(node, name, kind, good, bad, reason):
    manifest = install(node, name, kind)
    before, pods = node.get(f"{kind} {name}"), pods_of(node, name)

    def is_back():
        now = node.get(f"{kind} {name}")
        return (
            now["metadata"]["generation"] > before["metadata"]["generation"] and now["spec"] == before["spec"]
        )

    with answering_throughout(node, list(pods)):
        node.write(f"{ADDONS}/{name}/server.yaml", manifest.replace(good, bad))
        start = time.monotonic()
        soon(is_back)
        print(f"rolled back {time.monotonic() - start:.0f}s after the upgrade")
        soon(lambda: pods_of(node, name) == pods)

    assert node.get(f"configmap {name}")["data"] == {"port": "80"}
    told = node.sh(f"addonmgr sync {name} --wait --timeout 5m", code=1).text
    assert "rolled back automatically" in told and f"{reason} for {FAIL_AFTER}s" in told
    assert is_back() and pods_of(node, name) == pods


@pytest.mark.parametrize("bad", [pytest.param("server:crashes", id="stateful")])
def test_a_stateful_sets_failing_pod_is_replaced_while_the_other_serves(node, name, bad):
    """Its controller alone would wait for that pod for ever."""
    manifest = install(node, name, "StatefulSet")
    pods, first = pods_of(node, name), node.get(f"pod {name}-0")["status"]["podIP"]
    last = node.get(f"pod {name}-1")["metadata"]["uid"]

    def is_replaced():
        pod = node.get(f"pod {name}-1")
        is_new = pod and pod["metadata"]["uid"] != last
        return is_new and pod["spec"]["containers"][0]["image"] == "localhost/server:1"

    with answering_throughout(node, [first]):
        node.write(f"{ADDONS}/{name}/server.yaml", manifest.replace("server:1", bad))
        start = time.monotonic()
        soon(is_replaced)
        node.sh(f"kubectl wait --for=condition=Ready --timeout=5m pod/{name}-1")
        print(f"ready again {time.monotonic() - start:.0f}s after the upgrade")

    assert pods_of(node, name)[first] == pods[first]
