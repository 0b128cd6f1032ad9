"""addonmgr is there before the cluster, and brings up its network."""

import shutil

import pytest

from tests.node.machine import soon

pytestmark = pytest.mark.timeout(2400)


def assert_pods_answer(machine):
    pods = machine.get("-n kube-system pods -l app=web")["items"]
    answers = [
        machine.sh(f"busybox timeout 5 busybox wget -qO- {pod['status']['podIP']}").out for pod in pods
    ]
    assert answers == ["hello\n"] * 2


def assert_the_daemon_repairs(machine):
    machine.sh("kubectl -n kube-system delete configmap cni")
    soon(lambda: machine.get("-n kube-system configmap cni"))


@pytest.mark.parametrize("way", ["unit", "static Pod"])
def test_waiting_ends_when_pods_really_run_also_after_a_reboot(new_machine, way, request):
    machine = new_machine
    if way == "static Pod":
        shutil.copy(request.getfixturevalue("image_archive"), machine.path("/images"))
        machine.sh("install -D -t /etc/kubernetes/manifests /deploy/static-pod.yaml")

    with machine.booted():
        if way == "unit":
            machine.enable_unit()
            soon(lambda: machine.unit("StatusText").startswith("waiting: no kubeconfig"))
        machine.bootstrap()
        assert_pods_answer(machine)
        assert " Ready " in machine.sh("kubectl get nodes").out
        assert_the_daemon_repairs(machine)
        if way == "static Pod":
            machine.sh("kubectl -n kube-system wait --for=condition=Ready --timeout=2m pod/addonmgr-node-1")

        machine.reboot()
        # Redirected, as in a bootstrap script's log.
        log = machine.sh("addonmgr sync --wait --timeout 10m 2>&1").out
        assert_pods_answer(machine)
        assert log.endswith("3 of 3 addons ready\n")
        assert_the_daemon_repairs(machine)
