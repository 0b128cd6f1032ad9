"""What runs and what waits, in every view: after a refusal, a rollback or a pause, and without the files."""

import os
import pty
import re
import subprocess
from contextlib import suppress

from tests.e2e.test_charts import WORD, install
from tests.e2e.test_reports import history, metrics, published, ready
from tests.e2e.test_status import addons, rows
from tests.support.cluster import eventually
from tests.support.objects import config_map, deployment, level, secret, service
from tests.support.site import ADDONMGR, addonmgr
from tests.support.workloads import running, set_pod, stateful_set, waiting

VERSION = "app.kubernetes.io/version"


def version(number, name="settings"):
    return level(number, name, labels={VERSION: f"v{number}"})


def events(site, reason):
    return site.cluster.list("Event", site.namespace, fieldSelector=f"source=addonmgr,reason={reason}")


def said(site, addon):
    return published(site).get(addon, {}).get("status", {})


def entries(site, *keys):
    return [tuple(each[key] for key in keys) for each in history(site)]


def test_what_runs_and_how_it_is_comes_before_what_waits(site):
    site.write("web/a.yaml", deployment(image="app:1"))
    site.sync()
    set_pod(site, "web", waiting("ImagePullBackOff"))
    first = addons(site.status())["web"]
    assert first["wanted"] is None

    site.write("web/a.yaml", deployment(image="app:2"), config_map("new"))
    row = addons(site.status(code=1))["web"]
    assert (row["revision"], row["version"], row["objects"]) == (first["revision"], "1", 1)
    assert (row["wanted"]["version"], row["wanted"]["reason"]) == ("2", "not-synced")
    asked = addons(site.command("diff", "-o", "json", code=1))["web"]
    assert (asked["revision"], asked["version"]) == (row["wanted"]["revision"], "2")

    site.write("db/a.yaml", stateful_set())
    site.settings("web", dependsOn=["db"])
    daemon = site.daemon()
    done = site.command("status", code=1)
    assert rows(done)["web"][:4] == ["blocked", "progressing", "0/1", "1"]
    assert rows(done)["web"][-2:] == ["2", "(blocked)"]
    assert re.search(r"\n\nprogressing web: .*ImagePullBackOff.*app:1.*\nblocked +web: .*on db", done.out)
    eventually(lambda: re.search("ImagePullBackOff.*does not run yet.*on db", said(site, "web")["message"]))
    assert (said(site, "web")["version"], said(site, "web")["wanted"]["version"]) == ("1", "2")
    line = daemon.wait_for("addon waits", '"addon": "web"')
    assert (line["version"], line["wantedVersion"]) == ("1", "2")

    set_pod(site, "web", running())
    eventually(lambda: said(site, "web")["health"] == "healthy")
    assert ready(site, "web") == ("False", "Blocked") and not daemon.logged("addon ready")
    eventually(lambda: [(e["version"], e["health"]) for e in history(site, "web")] == [("1", "healthy")])


def test_a_refused_upgrade_is_one_error_and_one_event(site):
    def ship(label, image):
        workload = deployment(image=image, spec={"selector": {"matchLabels": {"app": label}}})
        workload["spec"]["template"]["metadata"]["labels"] = {"app": label}
        site.write("web/a.yaml", workload, service(spec={"selector": {"app": label}}))

    ship("old", "app:1")
    daemon = site.daemon()
    set_pod(site, "old", running())
    first = daemon.wait_for("addon ready")["revision"]
    ship("new", "app:2")
    eventually(lambda: ready(site, "web") == ("False", "Refused"))
    shown = said(site, "web")
    assert (shown["revision"], shown["health"], shown["wanted"]["reason"]) == (first, "healthy", "refused")
    done = site.command("status", code=1)
    assert rows(done)["web"][:4] == ["failed", "healthy", "2/2", "1"]
    assert done.text.count("spec.selector") == 1 == len(done.err.splitlines())
    assert "spec.selector" in eventually(lambda: events(site, "UpgradeRefused"))[0]["message"]

    ship("old", "app:1")
    eventually(lambda: ready(site, "web") == ("True", "Healthy"))
    assert len(site.cluster.list("Event", site.namespace, fieldSelector="source=addonmgr")) == 1
    assert [each["event"] for each in daemon.logged() if each["level"] != "info"] == ["problem"]
    assert entries(site, "version", "health") == [("1", "healthy")]


def test_a_rollback_shows_everywhere_while_it_holds_and_each_command_once(site):
    site.write("web/a.yaml", version(1))
    site.sync()
    site.write("web/a.yaml", version(2))
    daemon = site.daemon("--listen", "127.0.0.1:0")
    site.command("rollback", "web", "--reason", "[bold]it drops queries")
    eventually(lambda: ready(site, "web") == ("False", "RolledBack") and said(site, "web")["version"] == "v1")
    assert (said(site, "web")["health"], said(site, "web")["rollback"]["automatic"]) == ("healthy", False)
    assert metrics(daemon)['addon_rolled_back{addon="web",automatic="false"}'] == 1
    done = site.command("status", code=1)
    assert rows(done)["web"][3] == "v1" and rows(done)["web"][-2:] == ["v2", "(rolled-back)"]
    by = addons(site.status(code=1))["web"]["rollback"]["by"]
    assert by in done.err and daemon.wait_for("addon rolled back")["by"] == by
    assert f"rollback by {by}: [bold]it drops queries" in site.command("history").out

    assert daemon.stop() == 0
    site.write("web/a.yaml", version(3))
    assert by in site.command("status", code=1).err
    site.write("web/a.yaml", version(2))
    second = site.daemon("--listen", "127.0.0.1:0")
    assert not second.logged("addon rolled back") and not second.logged("addon ready")
    site.command("retry", "web")
    second.wait_for("addon retried")
    eventually(lambda: ready(site, "web") == ("True", "Healthy"))

    site.command("pause", "web", "--for", "2h", "--reason", "a hot-fix")
    assert (
        second.wait_for("addon paused")["until"]
        == eventually(lambda: said(site, "web").get("pause"))["until"]
    )
    assert metrics(second)['addon_paused{addon="web"}'] == 1 and ready(site, "web")[0] == "True"
    assert re.search(r"has paused its addon until \S+ \(a hot-fix\)", site.command("status").out)
    site.command("resume", "web")
    second.wait_for("addon resumed")
    eventually(lambda: "pause" not in said(site, "web"))
    assert not any("paused" in name or "rolled" in name for name in metrics(second))
    assert entries(site, "version", "command", "canRollBackTo") == [
        ("v1", None, True),
        ("v2", None, False),
        ("v1", "rollback", True),
        *(("v2", command, False) for command in ("retry", "pause", "resume")),
    ]


def test_without_a_daemon_each_command_has_one_entry_and_a_paused_upgrade_none(site):
    site.write("other.yaml", config_map("other"))
    for number in (1, 2):
        site.write("web/a.yaml", version(number))
        site.sync()
    for command in ("rollback", "retry", "pause"):
        site.command(command, "web")
    site.write("web/a.yaml", version(3))
    site.sync()
    row = addons(site.status())["web"]
    assert (row["version"], row["wanted"]["version"], row["wanted"]["reason"]) == ("v2", "v3", "paused")
    site.command("resume", "web")
    site.remove("web/a.yaml")
    site.command("remove", "web", "--yes")
    assert [(each["version"], each["command"], each["changed"]) for each in history(site, "web")] == [
        ("v1", None, 0),
        ("v2", None, 1),
        ("v1", "rollback", 1),
        ("v2", "retry", 1),
        ("v2", "pause", 0),
        ("v3", "resume", 1),
        (None, "remove", 0),
    ]


def test_an_automatic_rollback_has_a_line_an_event_a_metric_and_an_entry(site):
    site.settings("web", onFailure="rollback", failAfter="1s")
    site.write("web/a.yaml", deployment(image="app:1"))
    site.sync()
    set_pod(site, "web", running())
    site.sync("--wait")
    daemon = site.daemon("--listen", "127.0.0.1:0")

    set_pod(site, "web", waiting("CrashLoopBackOff"))
    site.write("web/a.yaml", deployment(image="app:2"))
    set_pod(site, "web", waiting("ImagePullBackOff"), image="app:2")
    assert "old pods" in eventually(lambda: said(site, "web").get("whyNoRollback"))
    assert "old pods" in addons(site.status(code=None))["web"]["whyNoRollback"]

    set_pod(site, "web", running(), image="app:1")
    line = daemon.wait_for("addon rolled back")
    assert (line["by"], line["version"]) == ("onFailure", "1") and "ImagePullBackOff" in line["reason"]
    (event,) = eventually(lambda: events(site, "RolledBack"))
    assert event["involvedObject"]["name"] == "web" and "automatically" in event["message"]
    eventually(lambda: metrics(daemon).get('addon_rolled_back{addon="web",automatic="true"}'))
    eventually(lambda: entries(site, "version", "by") == [("1", None), ("2", None), ("1", "onFailure")])
    assert (
        history(site)[1]["health"] != "healthy" and "automatic rollback: new" in site.command("history").out
    )


def test_a_paused_object_that_lacks_its_manifest_is_not_called_applied(site):
    site.write("web/a.yaml", version(1), version(1, "other"))
    daemon = site.daemon("--listen", "127.0.0.1:0")
    daemon.wait_for("addon ready")
    site.edit("ConfigMap", "settings", {"metadata": {"annotations": {"addonmgr/paused": "true"}}})
    eventually(lambda: metrics(daemon).get('addon_paused{addon="web"}'))
    site.write("web/a.yaml", version(2), version(2, "other"))
    eventually(lambda: entries(site, "version", "health") == [("v1", "healthy"), ("v2", "progressing")])
    eventually(lambda: ready(site, "web") == ("False", "Paused"))
    assert "its manifest is not applied" in site.command("status").out
    assert len(daemon.logged("addon ready")) == 1 and not history(site)[-1]["healthyAt"]


def test_a_paused_folder_stays_ready_until_it_holds_a_change_back(site):
    site.write("web/a.yaml", version(1))
    site.daemon()
    site.settings("web", paused=True)
    eventually(lambda: said(site, "web")["state"] == "paused")
    assert ready(site, "web") == ("True", "Healthy")
    site.write("web/a.yaml", version(2))
    eventually(lambda: ready(site, "web") == ("False", "Paused"))
    assert said(site, "web")["version"] == "v1" and entries(site, "version", "health") == [("v1", "healthy")]


def test_a_chart_that_waits_to_be_rendered_shows_what_runs(site, programs):
    install(site, {"a.yaml": WORD})
    first = addons(site.sync())["app"]["revision"]
    site.write("db/a.yaml", stateful_set())
    settings = site.path / "app/addonmgr.yaml"
    settings.write_text(f"{settings.read_text()}dependsOn: [db]\n")
    site.write("app/chart/templates/b.yaml", config_map("more"))
    row = addons(site.status(code=1))["app"]
    assert (row["revision"], row["health"], row["wanted"]["reason"]) == (first, "healthy", "blocked")


def test_a_healthy_objects_note_is_shown(site):
    on_delete = {"updateStrategy": {"type": "OnDelete"}}
    site.write("a.yaml", stateful_set(spec=on_delete))
    site.daemon()
    set_pod(site, "db", running())
    site.write("a.yaml", stateful_set(image="app:2", spec=on_delete))
    eventually(
        lambda: (
            "1 of 1 pods are old" in said(site, "a.yaml")["message"] and ready(site, "a.yaml")[0] == "True"
        )
    )
    assert re.search(r"\nnote +a.yaml: .*1 of 1 pods are old", site.command("status").out)


def test_a_kubeconfig_is_enough_and_what_cannot_be_read_is_unknown(lone_site, tmp_path, programs):
    site, cluster = lone_site, lone_site.cluster
    install(site, {"a.yaml": WORD})
    site.write("web/a.yaml", version(1, "web"), secret(data={"password": "hunter2"}))
    site.sync()
    own = addons(site.status())

    def elsewhere(*args, kubeconfig=site.kubeconfig, **options):
        return addonmgr(*args, "--kubeconfig", kubeconfig, "--addon-path", tmp_path / "none", **options)

    done = elsewhere("status", "-o", "json")
    assert addons(done) == own and (done.json["source"], done.json["directory"]) == ("cluster", None)
    assert "set lone, the only one" in done.err and "none does not exist" in done.err
    assert len(elsewhere("history", "-o", "json").json["history"]) == 2

    def as_user(name, *grant):
        cluster.kubectl("create", *grant, f"--user={name}")
        return cluster.kubeconfig_for(tmp_path / name, user=cluster.certificate(name, "none"))

    viewer = as_user("viewer", "clusterrolebinding", "viewer", "--clusterrole=view")
    cluster.kubectl("-n", "kube-system", "create", "role", "reader", "--verb=get,list", "--resource=secrets")
    reader = as_user("reader", "-n", "kube-system", "rolebinding", "reader", "--role=reader")
    eventually(lambda: elsewhere("history", kubeconfig=reader, code=None).code == 0)
    for view in ((), ("--all",), ("web",)):
        assert "unknown" in elsewhere("status", *view, kubeconfig=reader, code=1).out
    found = elsewhere("status", "-o", "json", kubeconfig=reader, code=1)
    assert {each["state"] for each in (*found.json["addons"], *found.json["objects"])} == {"unknown"}
    assert "forbidden" in elsewhere("status", kubeconfig=viewer, code=1).err
    with_files = ("--kubeconfig", viewer)
    assert {each["state"] for each in site.status(*with_files, code=1).json["addons"]} == {"unknown"}

    site.daemon()
    eventually(lambda: "True" in cluster.kubectl("get", "addons", "--as=viewer", check=False))
    for done in (elsewhere("status", "-o", "json", kubeconfig=viewer), site.status(*with_files)):
        assert done.json["source"] == "addon-objects"
        assert addons(done) == {name: each | {"since": None} for name, each in own.items()}
    site.write("web/a.yaml", version(2, "web"))
    site.sync()
    site.command("rollback", "web")
    eventually(lambda: ready(site, "web") == ("False", "RolledBack"))
    done = elsewhere("status", "web", kubeconfig=viewer, code=1)
    assert "Addon objects" in done.err and "v2 (rolled-back)" in done.out and "hunter2" not in done.text


def on_a_terminal(site, columns, *args):
    (ours, theirs), seen = pty.openpty(), b""
    env = os.environ | {"COLUMNS": str(columns)}
    with subprocess.Popen([ADDONMGR, *args, *site.args], stdout=theirs, stderr=subprocess.DEVNULL, env=env):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while more := terminal.read(4096):
                seen += more
    return re.sub(r"\x1b\[[\d;]*m|\r", "", seen.decode())


def test_tables_fit_120_columns(lone_site):
    site, name = lone_site, "node-feature-discovery-operator"
    site.node = "ip-10-0-113-201.eu-central-1.compute.internal"

    def ship(tag):
        image = f"registry.example.com/sig-storage/{name}-controller:{tag}@sha256:{'a' * 64}"
        workloads = (deployment(f"{name}-{name[:25]}-{number}", f"{number}{image}") for number in range(6))
        site.write(f"{name}/a/rather/deep/folder/of/manifests/a.yaml", *workloads)
        site.sync()

    ship("v1.15.1-eksbuild.1-minimal-20261201")
    ship("v1.16.0-eksbuild.1-minimal-20261224")
    site.command("rollback", name, "--reason", "it drops queries " * 20)
    set_pod(site, f"{name}-{name[:25]}-0", waiting("ImagePullBackOff"))
    site.daemon()
    assert max(map(len, site.cluster.kubectl("get", "addons").splitlines())) <= 120
    assert "it drops queries" in site.cluster.kubectl("get", "addons", "-o", "wide")
    for args in (["history"], ["status"], ["status", name], ["status", "--all"]):
        for out in (site.command(*args, code=None).out, on_a_terminal(site, 120, *args)):
            # What follows the table of addons is sentences, which stay whole so that commands can be pasted.
            shown = out.partition("\n\n")[0] if args == ["status"] else out
            assert max(map(len, shown.splitlines()[1:])) <= 120
