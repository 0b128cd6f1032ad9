"""What could not be read is no sign of health."""

import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import eventually
from tests.support.nodes import stored_state
from tests.support.objects import obj, pod_template
from tests.support.proxy import HANG_UP, PASS, status
from tests.support.site import ADDONMGR
from tests.support.workloads import running, set_pod, stateful_set

FORBIDDEN = status(403, 'it is forbidden: User "admin" cannot list resource "it"')


@pytest.fixture
def site(site):
    """With a workload whose status says that it is ready."""
    site.write("a.yaml", stateful_set())
    site.sync()
    set_pod(site, "db", running())
    eventually(lambda: site.get("StatefulSet", "db")["status"].get("readyReplicas"))
    return site


def is_good(site):
    return stored_state(site)["addons"]["a.yaml"]["revisions"][-1].get("is_good", False)


def fail(proxy, words, fault):
    proxy.fault = lambda _, path: fault if words in path else PASS


@pytest.mark.parametrize(
    ("words", "fault", "said"),
    [
        ("/pods?", FORBIDDEN, "cannot list resource.*deploy/rbac.yaml"),
        ("/events?", FORBIDDEN, "cannot list resource.*deploy/rbac.yaml"),
        ("/nodes/", status(503, "starting"), "starting"),
        ("/pods?", HANG_UP, "127.0.0.1"),
    ],
    ids=["pods refused", "events refused", "node unavailable", "no answer"],
)
def test_a_wait_fails_if_it_cannot_check_the_pods(site, proxy, words, fault, said):
    if words == "/nodes/" and not Path("/etc/machine-id").exists():
        pytest.skip("only a machine with an id can be a node")
    fail(proxy, words, fault)

    done = site.command("sync", "--wait", "--timeout", "1s", code=1)

    assert re.search(f"not ready: .*its pods cannot be checked: .*{said}", done.err)
    assert done.out.endswith("0 of 1 addon ready (not a.yaml)\n")
    assert not is_good(site)


def test_a_wait_says_what_is_refused_and_ends_once_it_is_allowed(site, proxy):
    fail(proxy, "/events?", FORBIDDEN)
    command = [ADDONMGR, "sync", *site.args, "--wait", "--timeout", "60s"]

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as sync:
        assert re.match("waiting: StatefulSet .*cannot list resource", sync.stderr.readline())
        assert sync.poll() is None
        proxy.heal()
        assert sync.wait(60) == 0
    assert is_good(site)


def test_a_wait_distrusts_a_workload_whose_controller_has_yet_to_hear_of_its_pods(site):
    # The controller counts no pod that it does not control, so the status stays as it is.
    owner = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": "db",
        "uid": site.uid("StatefulSet", "db"),
    }
    pod = obj("v1", "Pod", "db-late", spec=pod_template("db", "app:1")["spec"])
    pod["metadata"] |= {"namespace": site.namespace, "labels": {"app": "db"}, "ownerReferences": [owner]}
    site.cluster.create(pod)

    assert "pod db-late is not ready" in site.command("sync", "--wait", "--timeout", "1s", code=1).err
