"""The commands of docs/running.md and docs/sources.md that need a node, and the daemon at rest on it."""

import json
import time

import pytest

from bench.resident import show_rest, usage
from tests.node.machine import ADDONS, soon
from tests.support.manual import documented

pytestmark = pytest.mark.timeout(2400)

SECRET = """
apiVersion: v1
kind: Secret
metadata: {name: pull, namespace: default, labels: {addonmanager.kubernetes.io/mode: Reconcile}}
stringData: {word: sesame}
"""


@pytest.fixture
def settings(node):
    """Puts the service's settings back afterwards."""
    before = (path := node.path("/etc/default/addonmgr")).read_text()
    yield
    path.write_text(before)
    node.sh("systemctl restart addonmgr")


def restart(node):
    node.sh("systemctl restart addonmgr")
    soon(lambda: node.unit("StatusText").startswith("leading"))


def audited(node):
    events = map(json.loads, node.path("/etc/kubeadm/audit.log").read_text().split("\n")[:-1])
    return [event for event in events if event.get("userAgent") == "addonmgr"]


def test_the_daemon_works_as_the_user_that_the_manual_makes(node, settings):
    node.sh(documented("running", "RBAC"))
    node.sh(f"cat >> /etc/default/addonmgr <<EOF\n{documented('running', 'Settings')}EOF")
    restart(node)

    node.sh("kubectl -n kube-system delete configmap cni")

    soon(lambda: node.get("-n kube-system configmap cni"))
    assert audited(node)[-1]["user"]["username"] == "addonmgr"
    soon(lambda: node.sh("busybox wget -qO- 127.0.0.1:9440/readyz", None).code == 0)


def test_a_file_that_is_encrypted_as_the_manual_says_is_applied(node, settings):
    node.write("/root/pull-secret.yaml", SECRET)
    node.follow("sources", "SOPS")
    restart(node)

    node.sh(f"grep -q ENC /root/pull-secret.yaml; mv /root/pull-secret.yaml {ADDONS}")

    assert soon(lambda: node.get("secret pull"))["data"] == {"word": "c2VzYW1l"}
    node.path(f"{ADDONS}/pull-secret.yaml").unlink()
    soon(lambda: not node.get("secret pull"))


def test_the_manuals_commands_for_looking_at_the_service(node):
    assert "ADDONMGR_LISTEN" in node.sh("addonmgr run --help").out
    soon(lambda: 'Status: "leading: ' in node.sh("systemctl status addonmgr").out)
    assert "watching" in node.sh("journalctl -u addonmgr").out
    assert "addonmgr.service: 1.7 " in node.sh("systemd-analyze security addonmgr").out


def test_at_rest_with_pods_running_it_writes_nothing(node):
    node.sh("addonmgr sync --wait --timeout 5m")
    restart(node)
    soon(lambda: node.sh("busybox wget -qO- 127.0.0.1:9440/readyz", None).code == 0)
    time.sleep(20)
    process, seconds = f"{node.init}/root/proc/{node.unit('MainPID')}", 180
    mark, before = len(audited(node)), usage(process)["cpu"]

    time.sleep(seconds)

    requests, after = audited(node)[mark:], usage(process)
    verbs = [each["verb"] for each in requests if each.get("objectRef", {}).get("resource") != "leases"]
    writes = [verb for verb in verbs if verb not in ("get", "list", "watch")]
    show_rest(requests, len(writes), (after["cpu"] - before) / seconds, seconds)
    print(f"peak {after['peak']:.0f} MB")
    assert writes == [] and 0 < len(verbs) <= 40 * seconds / 60
