"""What the daemon tells of each addon: the log, metrics, Events, Addon objects and the history."""

import json
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import urllib3
import yaml

from tests.e2e.test_charts import WORD, install, set_word
from tests.e2e.test_hooks import end_job, hook
from tests.support.cluster import ApiError, eventually, never
from tests.support.objects import config_map, deployment, obj, secret
from tests.support.proxy import PASS
from tests.support.site import Site, addonmgr
from tests.support.workloads import ended, pod_status, running, set_pod, stateful_set, waiting

RBAC = Path(__file__).parents[2] / "deploy" / "rbac.yaml"


def published(site):
    """The set's Addon objects, by their addon."""
    found = site.cluster.list("Addon", labelSelector=f"addonmgr/reports-on={site.name}")
    return {each["spec"]["addon"]: each for each in found}


def ready(site, addon):
    conditions = published(site).get(addon, {}).get("status", {}).get("conditions", ())
    return next(((each["status"], each["reason"]) for each in conditions if each["type"] == "Ready"), None)


def metrics(daemon):
    text = urllib3.request("GET", f"http://127.0.0.1:{daemon.wait_for('listening')['port']}/metrics").data
    return {
        name: float(value) for name, value in re.findall(r"(?m)^addonmgr_(addon_\S+) (\S+)$", text.decode())
    }


def history(site, *args):
    return site.command("history", "-o", "json", *args).json["history"]


def test_an_upgrade_that_fails_and_is_rolled_back_is_told_everywhere(site):
    def ship(image, **spec):
        site.write("web/a.yaml", deployment(image=image, spec=spec), secret(data={"password": "hunter2"}))

    ship("app:1")
    daemon = site.daemon("--listen", "127.0.0.1:0", "--interval", "1h")
    assert ready(site, "web") == ("False", "Progressing") and not daemon.logged("addon ready")
    set_pod(site, "web", running())
    first = daemon.wait_for("addon ready")
    site.kubectl("wait", "--for=condition=Ready", f"addon/{published(site)['web']['metadata']['name']}")
    assert metrics(daemon) == {
        'addon_healthy{addon="web"}': 1,
        f'addon_info{{addon="web",revision="{first["revision"]}",version="1"}}': 1,
    }

    ship("app:2", progressDeadlineSeconds=1)
    set_pod(site, "web", waiting("ImagePullBackOff"), image="app:2")
    assert "ProgressDeadlineExceeded" in daemon.wait_for("addon failed")["reason"]
    eventually(lambda: re.search("ImagePullBackOff.*app:2", published(site)["web"]["status"]["message"]))
    assert ready(site, "web") == ("False", "Unhealthy") and metrics(daemon)['addon_healthy{addon="web"}'] == 0
    eventually(lambda: "Addon web has failed" in site.kubectl("describe", "deployment", "web"))
    (row,) = site.status(code=1).json["addons"]
    shared = ("health", "version", "revision", "message")
    assert [row[key] for key in shared] == [published(site)["web"]["status"][key] for key in shared]

    ship("app:1")
    daemon.wait_for("addon recovered")
    eventually(lambda: history(site)[-1]["health"] == "healthy")
    assert [
        (each["version"], each["health"], each["created"], each["changed"]) for each in history(site)
    ] == [
        ("1", "healthy", 2, 0),
        ("2", "failed", 0, 1),
        ("1", "healthy", 0, 1),
    ]
    assert len(daemon.logged("addon failed")) == 1 and "hunter2" not in json.dumps(published(site))

    eventually(lambda: ready(site, "web") == ("True", "Healthy"))
    assert daemon.stop() == 0
    mark = site.cluster.mark()
    site.daemon()
    assert site.cluster.writes(mark) == []


def test_addon_objects_are_reports_that_come_back_and_go_with_their_addon(lone_site, tmp_path):
    site, cluster = lone_site, lone_site.cluster
    site.write("dns/a.yaml", config_map())
    site.write("dns/e.yaml", config_map("stays", mode="EnsureExists"))
    site.write("My_Addon.yaml", config_map("odd"))
    site.sync()
    assert not cluster.get("CustomResourceDefinition", "addons.addonmgr.internal")
    site.daemon()
    header, *lines = cluster.kubectl("get", "addons").splitlines()
    assert header.split() == ["NAME", "READY", "VERSION", "REVISION", "OBJECTS", "STATUS", "AGE"]
    assert re.match(r"dns +True +\w{10} +2/2 ", lines[0]) and re.match(r"my-addon-yaml-\w{10} ", lines[1])
    cluster.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=view", "--user=viewer")
    eventually(lambda: "True" in cluster.kubectl("get", "addons", "--as=viewer", check=False))

    def as_published():
        return {
            each["metadata"]["name"]: (each["spec"], each["status"]["ready"])
            for each in published(site).values()
        }

    before, uid = as_published(), site.uid("ConfigMap", "settings")
    conditions = published(site)["dns"]["status"]["conditions"]
    backdated = [each | {"lastTransitionTime": "2001-01-01T00:00:00Z"} for each in conditions]
    cluster.patch("Addon", "dns", None, {"status": {"conditions": backdated}})
    eventually(lambda: published(site)["dns"]["status"]["conditions"] == conditions)
    cluster.patch("Addon", "dns", None, {"spec": {"addon": "x"}, "status": {"ready": "0/0"}})
    eventually(lambda: as_published() == before)
    cluster.patch("Addon", "dns", None, {"metadata": {"labels": {"addonmgr/reports-on": "another"}}})
    eventually(lambda: as_published() == before)
    cluster.delete("Addon", "dns")
    eventually(lambda: as_published() == before)
    deleted = published(site)["dns"]
    cluster.kubectl("delete", "crd", "addons.addonmgr.internal", "--wait=false")
    eventually(
        lambda: (cluster.get("Addon", "dns") or deleted)["metadata"]["uid"] != deleted["metadata"]["uid"]
    )
    eventually(lambda: as_published() == before)
    assert site.uid("ConfigMap", "settings") == uid

    second = Site(cluster, tmp_path / "second", "default", daemons=site._daemons)
    second.write("dns/a.yaml", config_map())
    second.write("mine/a.yaml", config_map("mine"))
    by_hand = cluster.create(obj("addonmgr.internal/v1", "Addon", "mine"))
    daemon = second.daemon()
    assert cluster.get("Addon", "mine") == by_hand and "mine" in published(second)
    name = published(second)["dns"]["metadata"]["name"]
    assert re.fullmatch(r"dns-\w{10}", name)

    site.remove("dns/a.yaml", "dns/e.yaml")
    eventually(lambda: published(site).keys() == {"My_Addon.yaml"})
    assert site.data("stays") and daemon.stop() == 0
    second.daemon()
    assert published(second)["dns"]["metadata"]["name"] == name and not cluster.get("Addon", "dns")


def test_what_went_while_no_daemon_ran_loses_its_object_and_no_publish_writes_none(site):
    site.write("a.yaml", config_map("a"))
    site.write("b.yaml", config_map("b"))
    assert site.daemon().stop() == 0
    site.remove("b.yaml")
    site.sync()
    mark = site.cluster.mark()
    assert site.daemon("--no-publish").stop() == 0
    assert not any("addonmgr.internal" in each["requestURI"] for each in site.cluster.requests(mark))
    site.daemon()
    assert published(site).keys() == {"a.yaml"}


def test_a_flapping_pod_causes_few_writes_and_a_healthy_one_no_requests(site):
    site.write("a.yaml", stateful_set())
    daemon = site.daemon("--interval", "1h", "--listen", "127.0.0.1:0")
    mark = site.cluster.mark()
    for number in range(25):
        set_pod(site, "db", waiting("ContainerCreating") if number % 2 else running())
        eventually(lambda n=number: metrics(daemon)['addon_healthy{addon="a.yaml"}'] == 1 - n % 2)
    written = [each["objectRef"]["resource"] for each in site.cluster.writes(mark)]
    assert written.count("addons") <= 6 and written.count("secrets") <= 6
    assert len(daemon.logged("addon ready")) == 1

    mark = site.cluster.mark()
    never(lambda: [e for e in site.cluster.requests(mark) if "/pods" in e["requestURI"]], 3)


def test_one_failure_and_its_recovery_are_not_taken_for_a_flap(site):
    site.write("a.yaml", stateful_set())
    site.daemon("--interval", "1h")
    for status, expected in (
        (running(), ("True", "Healthy")),
        (waiting("ImagePullBackOff", since=660), ("False", "Unhealthy")),
    ):
        set_pod(site, "db", status)
        eventually(lambda expected=expected: ready(site, "a.yaml") == expected)
    site.delete("StatefulSet", "db")
    eventually(lambda: ready(site, "a.yaml") == ("False", "Progressing"))

    def is_ready():
        for pod in site.cluster.list("Pod", site.namespace):
            with suppress(ApiError):
                site.edit("Pod", pod["metadata"]["name"], {"status": running()}, subresource="status")
        return ready(site, "a.yaml") == ("True", "Healthy")

    eventually(is_ready)


def test_a_crash_loop_fails_when_its_ten_minutes_are_up_though_nothing_changes(site):
    site.write("a.yaml", stateful_set())
    site.sync()
    set_pod(site, "db", waiting("CrashLoopBackOff", ended(2), since=590))
    daemon = site.daemon("--interval", "1h")
    assert "exit code 2" in daemon.wait_for("addon failed")["reason"]
    eventually(
        lambda: ready(site, "a.yaml") == ("False", "Unhealthy") and history(site)[-1]["health"] == "failed"
    )
    assert daemon.stop() == 0
    mark = site.cluster.mark()
    daemon = site.daemon("--interval", "1h")
    assert {each["objectRef"]["resource"] for each in site.cluster.writes(mark)} <= {"events"}
    set_pod(site, "db", running(-60, ended(2)))
    eventually(lambda: site.get("StatefulSet", "db")["status"].get("readyReplicas"))
    never(lambda: daemon.logged("addon recovered"), 3)


def test_the_shipped_rights_suffice_and_lacking_those_to_publish_is_one_warning(lone_site, tmp_path):
    site, cluster = lone_site, lone_site.cluster
    cluster.kubectl("apply", "-f", "-", input=RBAC.read_text().replace("[addonmgr.internal]", "[none]"))
    site.kubeconfig = cluster.kubeconfig_for(
        tmp_path / "config", user=cluster.certificate("addonmgr", "none")
    )
    site.write("a.yaml", config_map())
    daemon = site.daemon("--interval", "0.5")
    mark = cluster.mark()
    site.write("a.yaml", config_map(data={"level": "2"}), stateful_set())
    daemon.wait_for("updated")
    (warning,) = daemon.logged("problem")
    assert warning["level"] == "warning" and "--no-publish" in warning["reason"]
    assert not any("addonmgr.internal" in each["requestURI"] for each in cluster.requests(mark))

    cluster.kubectl("apply", "-f", RBAC)
    eventually(
        lambda: "yes" in cluster.kubectl("auth", "can-i", "list", "addons", "--as=addonmgr", check=False)
    )
    daemon.send(signal.SIGHUP)
    daemon.wait_for("resolved", "not published")
    set_pod(site, "db", waiting("InvalidImageName"))
    eventually(lambda: "InvalidImageName" in published(site)["a.yaml"]["status"]["message"], 90)
    assert cluster.get("ClusterRole", "addonmgr-view") and len(daemon.logged("problem")) == 1


def test_a_follower_says_what_it_is_and_leaves_the_warnings_to_the_leader(site):
    other = site.other_node("b")
    for each in (site, other):
        each.write("a.yaml", config_map())
        each.write("values.yaml", "replicas: 1\n")
    leader = site.daemon()
    follower = other.daemon("--listen", "127.0.0.1:0", until="following")
    never(lambda: len(follower.logged()) > 3, 2)
    assert leader.logged("problem", "values.yaml") and metrics(follower) == {}

    site.write("a.yaml", config_map(data={"level": "2"}))
    follower.wait_for("problem", "stale")
    revision = leader.wait_for("addon ready", times=2)["revision"]
    assert leader.stop() == 0
    follower.wait_for("watching")
    assert follower.logged("problem", "values.yaml")
    assert published(site)["a.yaml"]["status"]["revision"] == revision
    assert [each["revision"] for each in history(site)][1:] == [revision]


def test_a_file_that_is_broken_on_every_node_puts_none_behind(site):
    def behind():
        report = site.status(code=1).json
        return report["stale"], {node["name"]: node["behindOn"] for node in report["nodes"]}

    other = site.other_node("b")
    for each in (site, other):
        each.write("dns/a.yaml", config_map())
        each.write("more.yaml", config_map("more"))
    site.daemon()
    other.daemon(until="following")
    site.write("dns/a.yaml", "a: [")
    eventually(lambda: behind() == (True, {"a": ["dns"], "b": []}))
    other.write("dns/a.yaml", "a: [")
    eventually(lambda: behind() == (False, {"a": [], "b": []}))
    assert site.data()


def test_a_leader_that_is_behind_reports_what_another_node_has_applied(site, proxy, tmp_path):
    other = site.other_node("b")
    site.write("web/a.yaml", deployment(image="app:1"))
    daemon = site.daemon("--listen", "127.0.0.1:0")
    other.write("web/a.yaml", deployment(image="app:2"))
    other.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "slow", proxy.url)
    proxy.fault = lambda method, path: time.sleep(1.5 * (".history" in path)) or PASS
    (applied,) = other.sync().json["addons"]
    eventually(lambda: published(site)["web"]["status"]["revision"] == applied["revision"])
    assert published(site)["web"]["status"]["version"] == "2"
    assert metrics(daemon)['addon_waiting{addon="web",reason="behind"}'] == 1
    assert 'addon_unrepaired{addon="web"}' not in metrics(daemon)
    assert [each["node"] for each in history(site)] == ["a", "b"]


def test_another_nodes_rollback_is_not_blamed_for_the_failure_that_it_mends(site, proxy):
    other = site.other_node("b")
    for each in (site, other):
        each.write("web/a.yaml", deployment(image="app:1"))
    daemon = site.daemon("--interval", "1h")
    set_pod(site, "web", running())
    good = daemon.wait_for("addon ready")["revision"]
    other.write("web/a.yaml", deployment(image="app:2", spec={"progressDeadlineSeconds": 1}))
    other.sync()
    daemon.wait_for("addon failed", '"version": "2"')
    failures = daemon.logged("addon failed")

    rolled_back = threading.Event()

    def hear_of_the_revision_before_the_deployment(method, path):
        if method == "GET":
            rolled_back.wait(8)
            time.sleep(1 if "/deployments/" in path else 0)
        return PASS

    proxy.fault = hear_of_the_revision_before_the_deployment
    other.write("web/a.yaml", deployment(image="app:1"))
    other.sync("--authoritative")
    rolled_back.set()
    assert daemon.wait_for("addon recovered")["revision"] == good
    assert daemon.logged("addon failed") == failures


def test_an_addon_that_goes_with_no_action_is_removed_in_the_history(site):
    def entries():
        return sorted((each["addon"], bool(each["revision"])) for each in history(site))

    site.write("one/a.yaml", config_map())
    site.write("kept.yaml", config_map("kept", mode="EnsureExists"))
    site.sync()
    (site.path / "one").rename(site.path / "two")
    site.remove("kept.yaml")
    assert site.sync().actions == {}
    expected = [(name, is_there) for name in ("kept.yaml", "one", "two") for is_there in (False, True)]
    assert entries() == [each for each in expected if each != ("two", False)]
    site.daemon()
    (site.path / "two").rename(site.path / "zero")
    eventually(lambda: entries() == [*expected, ("zero", True)])


def test_a_chart_has_its_own_version_and_is_ready_only_after_its_hooks(site, programs):
    install(site, {"a.yaml": WORD, "b.yaml": hook("last", "post-install", kind="Job")})
    daemon = site.daemon()
    (pod,) = eventually(lambda: site.cluster.list("Pod", site.namespace))
    site.edit("Pod", pod["metadata"]["name"], {"status": waiting("ErrImagePull")}, subresource="status")
    eventually(lambda: "example.test/hook" in published(site)["app"]["status"]["message"], 90)
    assert ready(site, "app") == ("False", "Progressing") and not daemon.logged("addon ready")
    site.edit("Pod", pod["metadata"]["name"], {"status": {"phase": "Pending"}}, subresource="status")
    end_job(site, "last")
    version = yaml.safe_load((site.path / "app/chart/Chart.yaml").read_text())["version"]
    assert daemon.wait_for("addon ready")["version"] == version
    eventually(lambda: [(each["created"], each["health"]) for each in history(site)] == [(1, "healthy")])
    (row,) = site.status().json["addons"]
    assert (row["version"], row["health"], row["objects"]) == (version, "healthy", 1) and row["since"]


def test_an_upgrade_that_fails_in_a_hook_has_its_pods_reason_and_an_entry_of_its_own(site, programs):
    install(site, {"a.yaml": WORD, "b.yaml": hook("migrate", "pre-upgrade", kind="Job")})
    daemon = site.daemon()
    daemon.wait_for("addon ready")
    before = (site.path / "app/addonmgr.yaml").read_text()
    set_word(site, "new")
    (pod,) = eventually(lambda: site.cluster.list("Pod", site.namespace))
    site.edit("Pod", pod["metadata"]["name"], {"status": waiting("ErrImagePull")}, subresource="status")
    eventually(lambda: "cannot get its image example.test/hook" in site.command("status", code=1).out)
    crashed = pod_status({"terminated": ended(7)}) | {"phase": "Failed"}
    crashed["containerStatuses"][0]["state"]["waiting"] = None
    site.edit("Pod", pod["metadata"]["name"], {"status": crashed}, subresource="status")
    daemon.wait_for("addon failed")
    assert re.search(
        r"\nfailed .*hook failed.*exit code 7.*kubectl -n \S+ logs", site.command("status", code=1).out
    )
    eventually(lambda: "exit code 7" in published(site)["app"]["status"]["message"])
    eventually(lambda: [each["health"] for each in history(site)] == ["healthy", "failed"])
    site.write("app/addonmgr.yaml", before)
    eventually(lambda: [each["health"] for each in history(site)] == ["healthy", "failed", "healthy"])


def test_files_with_an_error_are_no_failure_of_the_revision_that_runs(site):
    site.write("dns/a.yaml", config_map("dns"))
    site.daemon()
    eventually(lambda: [each["health"] for each in history(site)] == ["healthy"])
    site.write("dns/a.yaml", "kind: [")
    eventually(lambda: ready(site, "dns") == ("False", "SyncFailed"))
    site.write("later/a.yaml", config_map("later"))
    eventually(lambda: len(history(site)) == 2)
    assert history(site, "dns")[0]["health"] == "healthy"


def test_a_mistake_in_the_roots_settings_fails_a_chart_too_and_each_addon_once(site, programs):
    install(site, {"a.yaml": WORD})
    site.write("plain.yaml", config_map("plain"))
    daemon = site.daemon()
    daemon.wait_for("addon ready", times=2)
    site.settings(namspace="x")
    eventually(lambda: "namspace" in published(site)["app"]["status"]["message"])
    assert ready(site, "app") == ("False", "SyncFailed")
    assert [each["health"] for each in site.status(code=1).json["addons"]] == ["failed", "failed"]
    site.settings()
    daemon.wait_for("addon recovered", times=2)
    assert sorted(each["addon"] for each in daemon.logged("addon failed")) == ["app", "plain.yaml"]


def test_history_tells_what_changed_from_any_machine(site, tmp_path):
    assert "has no history" in site.command("history").err
    site.write("web/a.yaml", deployment(image="app:1"), config_map("old", {"key": "in-the-manifest"}))
    site.write("keep.yaml", config_map("keep"))
    site.sync()
    site.edit("ConfigMap", "keep", {"data": {"level": "9"}})
    other = site.other_node("b")
    other.write("web/a.yaml", deployment(image="app:2"), config_map("new"))
    other.write("keep.yaml", config_map("keep"))
    other.sync("--authoritative")
    other.remove("web/a.yaml")
    other.sync()

    elsewhere = ["--name", site.name, "--kubeconfig", site.kubeconfig, "--addon-path", tmp_path / "none"]
    found = addonmgr("history", "web", "-o", "json", *elsewhere).json["history"]
    assert [[each[key] for key in ("node", "version", "created", "changed", "pruned")] for each in found] == [
        ["a", "1", 2, 0, 0],
        ["b", "2", 1, 1, 1],
        ["b", None, 0, 0, 2],
    ]
    assert found[1]["images"] == [{"old": "app:1", "new": "app:2"}] and found[1]["health"] is None
    assert len(history(site, "keep.yaml")) == 1
    text = addonmgr("history", *elsewhere).out
    assert (
        re.search(r"\n\S+Z +web +\w{10}\* +2 +b +\+1 ~1 -1 +-\n +app:1 -> 2\n", text) and " removed " in text
    )
    assert "it has keep.yaml, web" in site.command("history", "dns", code=2).err

    name = f"addonmgr.{site.name}.history"
    site.cluster.patch("Secret", name, "kube-system", {"data": {"inventory": "eA=="}})
    assert "is damaged" in site.command("history", code=1).err
    other.write("keep.yaml", config_map("keep", {"level": "2"}))
    other.sync()
    assert [each["changed"] for each in history(site)] == [1]


def test_an_older_crd_is_replaced_and_the_objects_get_the_new_columns(lone_site):
    site, name = lone_site, "addons.addonmgr.internal"
    site.write("a.yaml", deployment(image="app:7"))
    assert site.daemon().stop() == 0
    status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties"
    older = [
        {"op": "replace", "path": "/metadata/annotations/addonmgr~1edition", "value": "1"},
        {"op": "remove", "path": f"{status}/columns"},
    ]
    site.cluster.kubectl("patch", "crd", name, "--type=json", "-p", json.dumps(older))
    eventually(lambda: "columns" not in published(site)["a.yaml"]["status"])
    daemon = site.daemon()
    eventually(
        lambda: re.search(r"\na.yaml +False +7 .* Progressing ", site.cluster.kubectl("get", "addons"))
    )
    assert not daemon.logged("problem")
