import json
import re
import shutil
import signal
import socket
import time

import pytest
import urllib3
import yaml

from tests.support.cluster import eventually, never
from tests.support.objects import MODE, config_map, deployment
from tests.support.site import Daemon


def test_files_edits_and_deletions_are_answered_by_watches(site):
    site.write("keep.yaml", config_map("keep"))
    daemon = site.daemon("--interval", "1h")
    assert {"server", "directory", "set"} <= daemon.logged()[0].keys()

    site.write("new/deeper/a.yaml", config_map())
    created = daemon.wait_for("created", "settings")
    assert (created["object"], created["file"]) == (
        f"ConfigMap {site.namespace}/settings",
        "new/deeper/a.yaml",
    )

    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    repaired = daemon.wait_for("repaired")
    assert (repaired["fields"], repaired["managers"], site.data()) == (
        ["/data/level"],
        ["kubectl-edit"],
        {"level": "1"},
    )

    site.edit("ConfigMap", "settings", {"metadata": {"labels": {"addonmgr/set": None}}})
    daemon.wait_for("repaired", "addonmgr~1set")
    site.delete("ConfigMap", "settings")
    daemon.wait_for("created", "was deleted")

    shutil.rmtree(site.path / "new")
    daemon.wait_for("pruned", "settings")
    assert site.data() is None


@pytest.mark.parametrize("labels", [{}, {MODE: "EnsureExists"}])
def test_an_ensure_exists_object_that_someone_else_made_is_watched(site, labels):
    site.cluster.create(config_map(data={"level": "0"}, labels=labels, namespace=site.namespace))
    site.write("a.yaml", config_map(mode="EnsureExists"))
    daemon = site.daemon("--interval", "1h")
    site.delete("ConfigMap", "settings")
    daemon.wait_for("created")
    assert site.data() == {"level": "1"}


def test_at_rest_it_writes_and_says_nothing(site):
    site.cluster.create(config_map("theirs", namespace=site.namespace))
    site.write("a.yaml", config_map(), deployment(), config_map("theirs", mode="EnsureExists"))
    daemon = site.daemon("--interval", "1s")
    time.sleep(1)
    mark, lines = site.cluster.mark(), len(daemon.lines)
    site.edit("Deployment", "web", {"status": {"collisionCount": 1}}, subresource="status")
    daemon.send(signal.SIGHUP)
    time.sleep(4)
    assert site.cluster.writes(mark) == []
    assert [line["event"] for line in daemon.logged()[lines:]] == ["resync"]


def test_only_what_stays_absent_for_the_delay_is_pruned(site):
    site.write("a.yaml", config_map("moved"), config_map("gone"))
    site.write("keep.yaml", config_map("keep"))
    daemon = site.daemon("--prune-delay", "4s")
    uid = site.uid("ConfigMap", "moved")
    site.remove("a.yaml")
    daemon.wait_for("absent", "moved")
    site.write("b.yaml", config_map("moved"))
    never(lambda: not site.data("gone"), 1)
    daemon.wait_for("pruned", "gone")
    assert site.uid("ConfigMap", "moved") == uid and len(daemon.logged("pruned")) == 1


def test_the_delay_starts_when_a_hold_ends(site):
    site.write("a.yaml", config_map("a"))
    site.write("b.yaml", config_map("b"))
    daemon = site.daemon("--prune-delay", "3s")
    site.remove("a.yaml", "b.yaml")
    daemon.wait_for("pruning held", "no addons")
    time.sleep(3.5)
    site.write("a.yaml", config_map("a"))
    never(lambda: not site.data("b"), 1.5)
    daemon.wait_for("pruned", "/b")


def test_a_half_written_file_is_neither_applied_nor_a_reason_to_prune(site):
    documents = [config_map("a", {"x": "1", "y": "1"}), config_map("b")]
    path = site.write("a.yaml", *documents)
    daemon = site.daemon("--interval", "0.5")
    text = yaml.safe_dump_all(documents, sort_keys=False)
    cut = text.index("  y:")
    with path.open("w") as slow:
        slow.write(text[:cut])
        slow.flush()
        time.sleep(3)
        slow.write(text[cut:])
    time.sleep(1.5)
    assert not daemon.logged("updated") and not daemon.logged("pruned")


def test_a_file_that_went_while_it_was_down_is_pruned(site):
    site.write("a.yaml", config_map("a"))
    site.write("b.yaml", config_map("b"))
    assert site.daemon().stop() == 0
    site.remove("a.yaml")
    site.daemon().wait_for("pruned", "/a")


def test_it_follows_the_directory_when_that_is_swapped_or_made_again(site):
    site.write("a.yaml", config_map())
    daemon = site.daemon("--interval", "1h")
    fresh = site.other_node("fresh")
    fresh.write("a.yaml", config_map(data={"level": "2"}))
    site.path.rename(site.path.with_name("old"))
    fresh.path.rename(site.path)
    eventually(lambda: site.data() == {"level": "2"})

    shutil.rmtree(site.path)
    daemon.wait_for("pruning held")
    site.settings()
    site.write("a.yaml", config_map(data={"level": "3"}))
    eventually(lambda: site.data() == {"level": "3"})
    assert not daemon.logged("pruned")


def test_a_standing_error_is_logged_when_it_starts_changes_and_ends(site):
    later = f"{site.namespace}-later"
    site.write("a.yaml", config_map(namespace=later))
    site.write("b.yaml", "a: [")
    daemon = site.daemon("--interval", "0.5")
    mark = site.cluster.mark()
    eventually(lambda: len(site.cluster.writes(mark)) > 5)
    assert len(daemon.logged("failed")) == len(daemon.logged("problem", "b.yaml")) == 1

    site.write(
        "a.yaml",
        config_map(namespace=later, unknown=1)
        | {"metadata": {"name": "settings", "namespace": later, "labels": {MODE: "x"}}},
    )
    daemon.wait_for("failed", times=2)
    site.remove("a.yaml", "b.yaml")
    site.write("c.yaml", config_map("c"))
    daemon.wait_for("resolved", "b.yaml")
    daemon.wait_for("resolved", "settings")


def test_it_backs_off_from_a_fight_and_names_the_other_writer(site):
    site.write("a.yaml", config_map())
    daemon = site.daemon()
    deadline = time.monotonic() + 5
    while time.monotonic() < deadline:
        site.edit("ConfigMap", "settings", {"data": {"level": "9"}}, manager="rival-operator")
        time.sleep(0.02)
    daemon.wait_for("problem", "rival-operator", "ignore")
    assert len(daemon.logged("repaired")) < 12
    eventually(lambda: site.data() == {"level": "1"})
    daemon.wait_for("resolved", "rival-operator")


def test_events_tell_of_failures_and_reverted_edits_once(site):
    site.write("a.yaml", config_map(), deployment(spec={"replicas": -1}))
    daemon = site.daemon()
    for times in (1, 2):
        site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
        daemon.wait_for("repaired", times=times)

    def ours():
        return site.cluster.list("Event", site.namespace, fieldSelector="source=addonmgr")

    eventually(lambda: len(ours()) == 2)
    never(lambda: len(ours()) > 2, 1)
    messages = {event["reason"]: event["message"] for event in ours()}
    assert "spec.replicas" in messages["SyncFailed"]
    assert all(
        word in messages["EditReverted"] for word in ("/data/level", "kubectl-edit", "a.yaml", "ignore")
    )
    assert "EditReverted" in site.kubectl("describe", "configmap", "settings")


def test_it_waits_for_the_kubeconfig_and_the_directory_and_tells_systemd(site, tmp_path):
    site.write("a.yaml", config_map())
    away = site.path.rename(tmp_path / "away")
    site.kubeconfig = tmp_path / "admin.conf"
    address = f"addonmgr-{site.namespace}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{address}")
        systemd.settimeout(30)

        def told(words):
            while words not in (message := systemd.recv(4096).decode()):
                assert message.partition("=")[0] in ("READY", "STATUS", "WATCHDOG", "STOPPING")

        daemon = site.daemon(env={"NOTIFY_SOCKET": f"@{address}", "WATCHDOG_USEC": "1500000"}, until=None)
        told("READY=1")
        told("STATUS=waiting: no kubeconfig")
        told("WATCHDOG=1")
        site.cluster.kubeconfig_for(site.kubeconfig)
        told("is missing")
        away.rename(site.path)
        told("STATUS=leading: 1 object synced")
        told("WATCHDOG=1")
        assert daemon.stop(signal.SIGINT) == 0


def test_probes_and_metrics(site):
    site.write("a.yaml", config_map(), deployment(spec={"replicas": -1}))
    daemon = site.daemon("--listen", "127.0.0.1:0")
    port = daemon.wait_for("listening")["port"]

    def get(path):
        return urllib3.request("GET", f"http://127.0.0.1:{port}{path}")

    def metrics():
        found = re.findall(r"(?m)^addonmgr_(\S+) (\S+)$", get("/metrics").data.decode())
        return {name: float(value) for name, value in found}

    assert [get(path).status for path in ("/healthz", "/readyz", "/other")] == [200, 200, 404]
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    expected = {
        'objects{state="synced"}': 1,
        'objects{state="failed"}': 1,
        'actions_total{action="created"}': 1,
        "drift_repairs_total": 1,
        "failures_total": 1,
        "leader": 1,
        "stale": 0,
        "pruning_held": 0,
        "last_success_timestamp_seconds": 0,
    }
    eventually(lambda: expected.items() <= metrics().items())
    assert metrics()["reconcile_duration_seconds_count"] >= 3 and "settings" not in str(metrics())

    site.write("a.yaml", config_map())
    eventually(lambda: metrics()["last_success_timestamp_seconds"] > 0)
    site.write("a.yaml", "[")
    eventually(lambda: metrics()["pruning_held"] == metrics()["errors"] == 1)


def test_the_console_log_keeps_users_text_on_one_line(site):
    site.write("a.yaml", config_map(labels={MODE: "x\n\x1b[31mforged"}))
    daemon = Daemon(site.args)
    try:
        eventually(lambda: any("watching" in line for line in daemon.lines))
    finally:
        assert daemon.stop() == 0
    assert all(re.match(r"\d{4}-", line) and "\x1b" not in line for line in daemon.lines)
    assert any("forged" in line for line in daemon.lines)


@pytest.mark.parametrize("gap", ["renamed away", "blank", "removed ahead of its folder"])
def test_settings_that_vanish_for_a_moment_cost_no_ensured_object(site, gap):
    site.settings("gpu", mode="EnsureExists")
    site.write("gpu/a.yaml", config_map())
    site.write("keep.yaml", config_map("keep"))
    daemon = site.daemon()
    site.edit("ConfigMap", "settings", {"data": {"level": "raised"}})
    settings = site.path / "gpu/addonmgr.yaml"
    settings.write_text("") if gap == "blank" else settings.rename(settings.with_name("addonmgr.yaml~"))
    time.sleep(0.4)
    if gap == "removed ahead of its folder":
        shutil.rmtree(settings.parent)
        daemon.wait_for("kept")
    else:
        site.settings("gpu", mode="EnsureExists")
    never(lambda: site.data() != {"level": "raised"}, 2.5)


def test_switching_kubectls_context_does_not_move_the_daemon(site, proxy):
    config = json.loads(site.cluster.kubeconfig.read_text())
    (context,), (server,) = config["contexts"], config["clusters"]
    config["clusters"].append({"name": "other", "cluster": server["cluster"] | {"server": proxy.url}})
    config["contexts"].append({"name": "other", "context": context["context"] | {"cluster": "other"}})
    site.kubeconfig.write_text(json.dumps(config))
    daemon = site.daemon()
    site.kubeconfig.write_text(json.dumps(config | {"current-context": "other"}))
    time.sleep(3)
    site.write("a.yaml", config_map())
    daemon.wait_for("created")
    assert proxy.seen == []


STOP_IN_AN_IMPORT = """
import signal, sys

class Stop:
    def __set_name__(self, owner, name):
        signal.raise_signal(signal.SIGTERM)

def stop(event, args):
    if event == "import" and args[0] == "addonmgr.daemon.loop":
        type("Made", (), {"field": Stop()})

sys.addaudithook(stop)
"""


def test_a_stop_while_it_is_still_loading_is_a_clean_one(site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STOP_IN_AN_IMPORT)
    assert site.command("run", env={"PYTHONPATH": str(tmp_path)}).text == ""
