"""The installed unit, under real systemd and against a real API server."""

import re
import shutil

import pytest

from tests.packaging import host
from tests.packaging.node import Node
from tests.packaging.samples import (
    PLUGIN,
    are_rendered,
    write_admin_conf,
    write_config_map,
    write_rendered_addons,
)
from tests.support.cluster import eventually, never

pytestmark = pytest.mark.timeout(1200)

ADDONS = "/etc/kubernetes/addons"
KUBECONFIG = "/etc/kubernetes/admin.conf"
UNIT = "/usr/local/lib/systemd/system/addonmgr.service"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("unit") / "node")
    host.run("cp", "-a", host.debian(), node.root)
    node.make("install")
    node.run("systemctl", "enable", UNIT)
    yield node
    shutil.rmtree(node.root)


@pytest.fixture
def node(installed, tmp_path):
    node = Node(tmp_path / "node")
    host.run("cp", "-a", installed.root, node.root)
    yield node
    shutil.rmtree(node.root)


@pytest.fixture
def leading(node, fresh_cluster):
    write_admin_conf(fresh_cluster, node.path(KUBECONFIG))
    with node.booted():
        wait_for_status(node, "leading: 1 object synced")
        yield node


def wait_for_status(node, start):
    eventually(lambda: node.unit("StatusText").startswith(start), timeout=60)


def has_reloaded(node):
    """That can cut running containers off from their GPUs."""
    return "Reloading" in node.run("journalctl", "--boot", "--output=cat", "_PID=1")


def watchdog_seconds(node):
    return int(node.unit("WatchdogUSec").removesuffix("s"))


def test_systemd_finds_no_fault_and_scores_it_at_2_or_better(installed):
    faults = installed.run("systemd-analyze", "verify", "--recursive-errors=no", "addonmgr.service")
    assert "addonmgr.service" not in faults

    report = installed.run("systemd-analyze", "security", "--offline=true", "addonmgr.service")

    assert float(re.search(r"Overall exposure level for addonmgr.service: (\S+)", report)[1]) <= 2.0


def test_it_boots_before_the_kubeconfig_the_server_and_the_directory(node, fresh_cluster, tmp_path):
    port = host.free_port()
    with node.path("/etc/default/addonmgr").open("a") as settings:
        settings.write(f"ADDONMGR_LISTEN=127.0.0.1:{port}\n")
    shutil.move(node.path(ADDONS), tmp_path / "addons")
    node.path("/etc/kubernetes").rmdir()
    fresh_cluster.sandbox.stop_apiserver()

    with node.booted():
        assert node.unit("ActiveState") == "active"
        wait_for_status(node, f"waiting: no kubeconfig at {KUBECONFIG}")
        assert host.fetch(port, "/healthz")
        assert not host.fetch(port, "/readyz")

        write_admin_conf(fresh_cluster, node.path(KUBECONFIG))
        eventually(lambda: re.match("waiting: (?!no kubeconfig)", node.unit("StatusText")))

        fresh_cluster.sandbox.start_apiserver()
        eventually(lambda: re.match(f"waiting: .*{ADDONS}", node.unit("StatusText")))

        shutil.move(tmp_path / "addons", node.path(ADDONS))
        wait_for_status(node, "leading: 1 object synced")
        assert fresh_cluster.get(*PLUGIN)
        eventually(lambda: host.fetch(port, "/readyz"))
        assert node.unit("NRestarts") == "0"


def test_confined_it_applies_repairs_prunes_reloads_and_stops(leading, fresh_cluster):
    node, pid = leading, leading.unit("MainPID")
    status = host.process_status(node.run("cat", f"/proc/{pid}/status"))
    assert (int(status["CapEff"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    assert "Read-only" in node.run("touch", f"/proc/{pid}/root{ADDONS}/file", check=False)

    def live():
        return fresh_cluster.get("ConfigMap", "dropped", "default")

    file = write_config_map(node.path(ADDONS), "dropped")
    eventually(live)
    fresh_cluster.delete("ConfigMap", "dropped", "default")
    eventually(live)
    file.unlink()
    eventually(lambda: not live())

    node.run("systemctl", "reload", "addonmgr")
    eventually(lambda: re.search("resync.*SIGHUP", node.journal()))
    assert node.unit("MainPID") == pid

    # As the manual has a bootstrap script wait.
    node.run("addonmgr", "sync", "--wait", "--timeout", "5m", "--kubeconfig", KUBECONFIG)

    node.run("systemctl", "stop", "addonmgr")
    assert (node.unit("Result"), node.unit("ExecMainStatus")) == ("success", "0")


def test_the_watchdog_restarts_a_frozen_daemon(leading, fresh_cluster):
    def holder():
        leases = fresh_cluster.list("Lease", "kube-system")
        # The names of the set's other Leases start with that of the election's.
        ours = min(
            (lease for lease in leases if "addonmgr" in lease["metadata"]["name"]),
            key=lambda lease: len(lease["metadata"]["name"]),
        )
        return ours["spec"]["holderIdentity"].rpartition("-")

    neighbours, _, frozen = holder()
    leading.run("systemctl", "kill", "--signal=STOP", "addonmgr")
    write_config_map(leading.path(ADDONS), "meanwhile")

    eventually(lambda: fresh_cluster.get("ConfigMap", "meanwhile", "default"), watchdog_seconds(leading) + 60)

    assert leading.unit("NRestarts") == "1"
    assert "Watchdog timeout" in leading.journal()
    assert "most recent call first" in leading.journal()
    # The same prefix shows that the confined daemon can read what tells it its predecessor's Lease.
    assert holder()[0] == neighbours
    assert holder()[2] != frozen


def test_an_outage_longer_than_the_watchdog_restarts_nothing(leading, fresh_cluster):
    pid = leading.unit("MainPID")

    fresh_cluster.sandbox.stop_apiserver()
    write_config_map(leading.path(ADDONS), "meanwhile")
    never(lambda: leading.unit("MainPID") != pid, watchdog_seconds(leading) + 10)
    assert leading.unit("StatusText").startswith("waiting: ")
    fresh_cluster.sandbox.start_apiserver()

    eventually(lambda: fresh_cluster.get("ConfigMap", "meanwhile", "default"))
    assert leading.unit("MainPID") == pid


def test_uninstall_stops_it_and_leaves_the_directory_and_the_cluster(leading, fresh_cluster):
    leading.make("uninstall")

    assert (leading.unit("ActiveState"), leading.unit("MainPID")) == ("inactive", "0")
    assert not has_reloaded(leading)
    assert leading.run("find", "/usr/local", "/etc/systemd", "-name", "addonmgr*") == ""
    assert leading.path(f"{ADDONS}/nvidia-device-plugin/daemonset.yaml").exists()
    assert fresh_cluster.get(*PLUGIN)


def test_its_next_steps_reload_systemd_only_for_a_changed_unit(node):
    def install():
        said = node.make("install")
        node.run("sh", "-ec", re.search("(?m)^Next: (.*)", said)[1])
        assert (node.unit("ActiveState"), node.unit("NeedDaemonReload")) == ("active", "no")
        return said, node.unit("MainPID")

    node.run("systemctl", "disable", "addonmgr")
    node.make("uninstall")
    node.run("rm", "-r", "/usr/local/lib/systemd")
    with node.booted():
        _, first = install()
        said, second = install()
        assert first != second and "GPU" not in said and not has_reloaded(node)
    with node.booted():
        assert node.unit("ActiveState") == "active"
        with node.path(UNIT).open("a") as unit:
            unit.write("# As another release had it.\n")
        assert "GPU" in install()[0] and has_reloaded(node)


def test_helm_kustomize_and_sops_work_under_the_unit(node, fresh_cluster, programs):
    for name in ("helm", "kustomize", "sops"):
        shutil.copy(programs / name, node.path("/usr/local/bin"))
    write_admin_conf(fresh_cluster, node.path(KUBECONFIG))
    write_rendered_addons(node.path(ADDONS), node.path("/etc/kubernetes/age.key"))
    with node.path("/etc/default/addonmgr").open("a") as settings:
        settings.write("SOPS_AGE_KEY_FILE=/etc/kubernetes/age.key\n")

    with node.booted():
        eventually(lambda: are_rendered(fresh_cluster), timeout=60)
