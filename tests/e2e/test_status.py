"""`status` and `sync --wait`, addon by addon, and one message for one mistake."""

import os
import pty
import re
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.cluster import eventually
from tests.support.objects import config_map, deployment, obj, service
from tests.support.proxy import PASS
from tests.support.site import ADDONMGR
from tests.support.workloads import ago, ended, running, set_pod, stateful_set, unschedulable, waiting


def rows(done):
    lines = done.out.split("\n\n")[0].splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith("ADDON "))
    return {line.split()[0]: line.split()[1:] for line in lines[start + 1 :]}


def addons(done):
    return {each["name"]: each for each in done.json["addons"]}


def test_a_row_for_each_addon_and_then_only_what_needs_attention(site):
    site.write("dns/a.yaml", deployment("dns", "dns:1.11"), config_map("corefile"))
    site.write("web/a.yaml", deployment(labels={"app.kubernetes.io/version": "2.0"}), config_map("quiet"))
    site.sync()
    set_pod(site, "dns", running())
    eventually(lambda: site.get("Deployment", "dns")["status"].get("availableReplicas"))

    done = site.command("status")
    found = addons(site.status())
    assert rows(done)["dns"][:5] == ["synced", "healthy", "2/2", "1.11", found["dns"]["revision"]]
    assert rows(done)["web"][:4] == ["synced", "progressing", "1/2", "2.0"]
    assert re.fullmatch(r"\d+[sm]", rows(done)["dns"][5]) and found["dns"]["since"]
    assert done.out.split("\n\n")[1].splitlines() == [
        f"progressing web: Deployment {site.namespace}/web: 0 of 1 pods are available"
    ]

    one = site.command("status", "dns/").out
    assert "corefile" in one and "quiet" not in one
    assert site.status("web").objects.keys() == {"web", "quiet"}
    everything = site.command("status", "--all").out
    assert "\nFOLDER " in everything and everything.endswith("4 synced\n")
    assert "it has dns, web" in site.command("status", "dsn", code=2).err


def test_a_rollout_past_its_deadline_is_exit_1_with_the_pods_reason(site):
    site.write("web/a.yaml", deployment(image="app:typo", spec={"progressDeadlineSeconds": 1}))
    site.write("other.yaml", config_map())
    site.sync()
    set_pod(site, "web", waiting("ErrImagePull"))
    eventually(lambda: "ProgressDeadlineExceeded" in str(site.get("Deployment", "web")["status"]))
    done = site.command("status", code=1)
    assert rows(done)["web"][:2] == ["synced", "failed"]
    assert re.search(r"\nfailed .*ImagePullBackOff.*app:typo.*ProgressDeadlineExceeded.*kubectl -n", done.out)
    site.command("status", "other.yaml")
    assert "ImagePullBackOff" in site.command("sync", "--wait", code=1).err


def test_a_wait_for_a_rollback_does_not_end_on_the_failure_that_it_mends(site):
    site.write("a.yaml", deployment(image="app:1"))
    site.sync()
    set_pod(site, "web", running())
    site.write("a.yaml", deployment(image="app:2", spec={"progressDeadlineSeconds": 1}))
    assert "ProgressDeadlineExceeded" in site.command("sync", "--wait", code=1).err
    site.write("a.yaml", deployment(image="app:1"))
    assert site.sync("--wait").json["addons"][0]["health"] == "healthy"


def test_each_reason_is_named_and_fails_a_workload_without_a_deadline_after_ten_minutes(site):
    statuses = {
        "pull": waiting("ImagePullBackOff"),
        "crash": waiting("CrashLoopBackOff", ended(3)),
        "memory": waiting("CrashLoopBackOff", ended(137, "OOMKilled")),
        "room": unschedulable("0/3 nodes are available: 3 Insufficient cpu."),
        "config": waiting("CreateContainerConfigError", message='secret "login" not found'),
    }
    for name in statuses:
        site.write(f"{name}.yaml", stateful_set(name, "registry.example/db:7"))
    for make, name in ((stateful_set, "refused"), (deployment, "denied")):
        refused = make(name)
        refused["spec"]["template"]["spec"]["priorityClassName"] = "no-such-class"
        site.write(f"{name}.yaml", refused)
    site.sync()
    for name, status in statuses.items():
        set_pod(site, name, status)
    eventually(lambda: "ReplicaFailure" in str(site.get("Deployment", "denied")["status"]))
    selector = "reason=FailedCreate,involvedObject.name=refused"
    eventually(lambda: site.cluster.list("Event", site.namespace, fieldSelector=selector))

    found = site.status().objects
    assert {each["health"] for each in found.values()} == {"progressing"}
    for name, words in {
        "pull": "ImagePullBackOff.*registry.example/db:7",
        "crash": f"CrashLoopBackOff.*exit code 3.*-n {site.namespace} logs crash-0 -c main --previous",
        "memory": "OOMKilled.*memory limit",
        "room": "Unschedulable.*Insufficient cpu",
        "config": 'CreateContainerConfigError.*secret "login" not found',
        "refused": "refused by admission.*no-such-class",
        "denied": "refused by admission.*no-such-class",
    }.items():
        assert re.search(words, found[name]["message"]), found[name]

    set_pod(site, "crash", waiting("CrashLoopBackOff", ended(3), since=660))
    found = addons(site.status(code=1))
    assert [name for name, each in found.items() if each["health"] == "failed"] == ["crash.yaml"]


def wait_in_the_background(site, log, *args):
    with log.open("w") as file:
        return subprocess.Popen(
            [ADDONMGR, "sync", *map(str, site.args), "--wait", *args], stdout=file, stderr=file
        )


def test_a_wait_names_the_reason_outlasts_it_and_ends_with_the_result(site, tmp_path):
    site.write("a.yaml", stateful_set())
    log = tmp_path / "log"
    with wait_in_the_background(site, log, "--timeout", "90s") as sync:
        set_pod(site, "db", waiting("CrashLoopBackOff", ended(1), since=660))
        eventually(lambda: "exit code 1" in log.read_text())
        # Ready for the moment of one more start.
        set_pod(site, "db", running(0, ended(1)))
        eventually(lambda: site.get("StatefulSet", "db")["status"].get("readyReplicas"))
        set_pod(site, "db", running(-60, ended(1)))
        assert "CrashLoopBackOff" in site.command("sync", "--wait", "--timeout", "1s", code=1).err
        assert sync.poll() is None
        set_pod(site, "db", running(60, ended(1)))
        assert sync.wait(30) == 0
    assert log.read_text().endswith("1 created; 1 of 1 addon ready\n")


def test_under_a_progress_bar_the_reason_shows_and_the_redirected_result_is_clean(site, tmp_path):
    site.write("a.yaml", stateful_set(image="[bold]app:1"))
    site.sync()
    set_pod(site, "db", waiting("InvalidImageName"))
    (ours, theirs), seen = pty.openpty(), b""
    command = [ADDONMGR, "sync", *site.args, "--wait", "--timeout", "4s"]
    with (tmp_path / "out").open("w") as out, subprocess.Popen(command, stdout=out, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                seen += more
    assert re.search(rb"waiting: StatefulSet \S+ InvalidImageName.* \[bold\]app:1", seen)
    assert (tmp_path / "out").read_text().splitlines()[1:] == ["1 unchanged; 0 of 1 addon ready (not a.yaml)"]


def test_a_wait_distrusts_a_status_from_before_the_nodes_restart(site):
    pinned, node = stateful_set(), f"{site.namespace}-node"
    pinned["spec"]["template"]["spec"]["nodeName"] = node
    site.cluster.create(obj("v1", "Node", node))
    try:
        site.write("a.yaml", pinned)
        site.sync()
        set_pod(site, "db", running(3600))
        site.sync("--wait")
        about = {"involvedObject": {"kind": "Node", "name": node}, "lastTimestamp": ago(20)}
        site.cluster.create(obj("v1", "Event", node, reason="Rebooted", **about))
        assert "before the restart" in site.command("sync", "--wait", "--timeout", "1s", code=1).err
        set_pod(site, "db", running(15))
        site.sync("--wait")
        if (machine := Path("/etc/machine-id")).exists() and machine.read_text().strip():
            known = {"machineID": machine.read_text().strip(), "bootID": "the-one-before"}
            site.cluster.patch("Node", node, None, {"status": {"nodeInfo": known}}, subresource="status")
            here = site.command("sync", "--wait", "--timeout", "1s", "--node-name", node, code=1)
            assert "before the restart" in here.err
    finally:
        site.cluster.delete("Node", node)


def test_orphans_are_named_and_never_deleted(site):
    ours = {"labels": {"addonmgr/set": site.name}, "namespace": site.namespace}
    endpoints = obj("v1", "Endpoints", "by-hand", subsets=[{"addresses": [{"ip": "192.0.2.1"}]}])
    site.write("a.yaml", config_map(), service(spec={"selector": {"app": "web"}}), endpoints)
    site.sync()
    eventually(lambda: site.get("Endpoints", "web"))
    owned = config_map("owned", **ours)
    owner = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "settings",
        "uid": site.uid("ConfigMap", "settings"),
    }
    owned["metadata"]["ownerReferences"] = [owner]
    for each in (config_map("restored", **ours), owned, obj("v1", "ServiceAccount", "unused-kind", **ours)):
        site.cluster.create(each)

    assert [(each["kind"], each["name"]) for each in site.status().json["orphans"]] == [
        ("ConfigMap", "restored")
    ]
    assert re.search(r"\norphan +ConfigMap \S+/restored: .*add its manifest", site.command("status").out)
    assert site.sync().actions == {} and site.data("restored")


def test_one_mistake_is_one_message_everywhere(site):
    for number in range(13):
        site.write(f"big/{number}.yaml", *(config_map(f"c-{number}-{each}") for each in range(10)))
    site.settings("big", namspace="x")
    for command, code in (("sync", 1), ("diff", 2), ("status", 1)):
        done = site.command(command, code=code)
        (said,) = done.err.splitlines()[command == "diff" :]
        assert "namspace" in said and "130 objects" in said and len(done.out.splitlines()) < 6
    assert len(site.status(code=1).objects) == len(site.sync(code=1).objects) == 130

    daemon = site.daemon()
    (problem,) = daemon.logged("problem")
    assert problem["count"] == 130 and "namspace" in problem["reason"] and not daemon.logged("failed")
    (event,) = eventually(lambda: site.cluster.list("Event", site.namespace, fieldSelector="source=addonmgr"))
    assert "130 objects" in event["message"] and "namspace" in event["message"]

    site.settings("big", enabled=False)
    assert daemon.wait_for("resolved", '"count"')["count"] == 130


@pytest.mark.parametrize("slow", ["POST /leases", "GET /leases", "GET /apis?"])
def test_a_mistake_is_one_line_in_the_log_whichever_answer_comes_last(site, proxy, slow):
    site.write("app/a.yaml", *(config_map(name) for name in "abc"))
    site.settings("app", namspace="x")
    verb, part = slow.split()
    proxy.fault = lambda method, path: time.sleep(0.2 * (method == verb and part in f"{path}?")) or PASS
    daemon = site.daemon()
    (problem,) = daemon.logged("problem")
    assert problem["count"] == 3 and not daemon.logged("failed")


def test_the_vendors_corpus_takes_at_most_40_lines(lone_site, corpus, kubernetes_version):
    site = lone_site
    shutil.copytree(corpus / "current", site.path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    for folder in (site.path, site.path / "calico"):
        folder.chmod(0o755)
    site.settings(namespace=None)
    site.settings("calico", enabled=kubernetes_version != "1.29")
    site.cluster.create(obj("v1", "Node", "worker", labels={"kubernetes.io/os": "linux"}))
    assert len(site.command("status", code=1).text.splitlines()) <= 40
    site.sync()
    for pod in site.cluster.list("Pod"):
        status = {"status": unschedulable(f"no room for {pod['metadata']['name']}")}
        site.cluster.patch(
            "Pod", pod["metadata"]["name"], pod["metadata"]["namespace"], status, subresource="status"
        )
    done = site.command("status")
    assert len(done.text.splitlines()) <= 40 and "Unschedulable" in done.out
    versions = {name: row[3] for name, row in rows(done).items()}
    assert (versions["ingress-nginx"], versions["flannel"], versions["gce-defaults"]) == (
        "1.15.1",
        "v0.28.9",
        "-",
    )


def test_a_first_install_that_lacks_a_part_is_not_ready_on_a_leader_without_its_files(site):
    leader, other = site.daemon(), site.other_node("b")
    other.write("app/a.yaml", config_map("a"))
    other.write("app/b.yaml", "[")
    other.sync(code=1)
    (addon,) = site.status().json["addons"]
    assert (addon["health"], addon["message"]) == ("progressing", "only a part of it is installed so far")

    other.remove("app/b.yaml")
    other.sync()
    leader.wait_for("addon ready")
    assert site.status().json["addons"][0]["health"] == "healthy"
