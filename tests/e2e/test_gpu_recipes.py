"""The runbooks of docs/gpu.md, with `sync` applying the addons."""

import os
import shutil
import subprocess

import pytest

from tests.gpu.fleet import ADDONMGR, Fleet
from tests.gpu.objects import OOM_KILLED, PLUGIN, RUNNING, SUCCEEDED, waiting
from tests.gpu.stand_ins import STAND_IN_CHART
from tests.source.samples import write
from tests.support.manual import documented
from tests.support.site import addonmgr

INSTALLER = "nvidia-driver-installer"


@pytest.fixture
def fleet(fresh_cluster):
    return Fleet(fresh_cluster)


@pytest.fixture
def addons(tmp_path):
    subprocess.run([ADDONMGR, "init", tmp_path / "addons"], check=True, capture_output=True)
    return tmp_path / "addons"


def sync(fleet, addons):
    done = fleet.run("--addon-path", addons, "--name", "gpu", command="sync")
    assert done.returncode == 0, done.stdout + done.stderr


def follow(fleet, addons, heading):
    variables = {
        "PATH": f"{ADDONMGR.parent}:{fleet.cluster.sandbox.kubectl.parent}:{os.environ['PATH']}",
        "KUBECONFIG": fleet.cluster.kubeconfig,
        "ADDON_PATH": addons,
        "ADDONMGR_NAME": "gpu",
    }
    command = ["bash", "-ec", documented("gpu", heading)]
    return subprocess.check_output(command, cwd=addons.parent, env=os.environ | variables, text=True)


def container(fleet):
    return fleet.cluster.get("DaemonSet", PLUGIN, "kube-system")["spec"]["template"]["spec"]["containers"][0]


def memory(fleet):
    return container(fleet)["resources"]["requests"]["memory"]


def limit_memory(addons):
    manifest = addons / "nvidia-device-plugin/daemonset.yaml"
    limit = "            limits: {memory: 64Mi}\n"
    manifest.write_text(
        manifest.read_text().replace("          resources:\n", f"          resources:\n{limit}")
    )


def oom_remedy(fleet):
    fleet.join("gpu-1")
    fleet.run_plugin("gpu-1", "Running", OOM_KILLED)
    (problem,) = fleet.nodes()["gpu-1"]["problems"]
    return problem["remedy"]


def test_the_printed_raise_sticks_with_the_shipped_plugin(fleet, addons):
    limit_memory(addons)
    sync(fleet, addons)
    remedy = oom_remedy(fleet)

    fleet.paste(remedy)
    sync(fleet, addons)

    assert "will stick" in remedy
    assert memory(fleet) == "256Mi"


def test_under_reconcile_the_raise_sticks_only_with_the_printed_setting(fleet, addons):
    limit_memory(addons)
    manifest = addons / "nvidia-device-plugin/daemonset.yaml"
    manifest.write_text(manifest.read_text().replace("mode: EnsureExists", "mode: Reconcile"))
    sync(fleet, addons)
    remedy = oom_remedy(fleet)

    fleet.paste(remedy)
    sync(fleet, addons)
    assert "will be reverted" in remedy
    assert memory(fleet) == "64Mi"

    manifest.with_name("addonmgr.yaml").write_text(remedy.splitlines()[-1].strip())
    fleet.paste(remedy)
    sync(fleet, addons)
    assert memory(fleet) == "256Mi"


def test_either_way_to_upgrade_keeps_a_raise(fleet, addons):
    sync(fleet, addons)
    said = follow(fleet, addons, "Upgrade the plugin")
    shown = documented("gpu", "Upgrade the plugin", "console")
    own = f"{fleet.cluster.kubeconfig} --context=sandbox"
    assert said.endswith(shown.replace("/etc/kubernetes/admin.conf --context=prod", own))

    fleet.paste(said)
    sync(fleet, addons)
    assert container(fleet)["image"].endswith(":v0.20.1") and memory(fleet) == "256Mi"

    manifest = addons / "nvidia-device-plugin/daemonset.yaml"
    manifest.write_text(manifest.read_text().replace("v0.20.1", "v0.20.2"))
    settings = documented("gpu", "Have every change reach the plugin", "yaml")
    manifest.with_name("addonmgr.yaml").write_text(settings)
    sync(fleet, addons)
    assert container(fleet)["image"].endswith(":v0.20.2") and memory(fleet) == "256Mi"


def test_the_move_to_a_chart_leaves_one_plugin_and_validate_warns_of_two(fleet, addons, tmp_path, programs):
    subprocess.run(["helm", "package", write(tmp_path / "chart", STAND_IN_CHART)], cwd=tmp_path, check=True)
    sync(fleet, addons)

    follow(fleet, addons, "Move to NVIDIA's chart, with time-slicing")

    assert [each["metadata"]["name"] for each in fleet.cluster.list("DaemonSet")] == ["nvidia-device-plugin"]
    config = fleet.cluster.get("ConfigMap", "nvidia-device-plugin-configs", "kube-system")
    assert "timeSlicing" in config["data"]["default"]
    assert "0 warnings" in addonmgr("validate", "--addon-path", addons).err
    addonmgr("init", addons)
    assert "two device plugins" in addonmgr("validate", "--addon-path", addons).out


@pytest.mark.parametrize("namespace", ["kube-system", "gpu-driver"])
def test_a_driver_installer_is_one_more_addon_in_any_namespace(fleet, addons, corpus, namespace):
    folder = addons / "gpu-driver"
    folder.mkdir()
    for source in (corpus / "current/gce-gpu-driver").iterdir():
        copy = shutil.copyfile(source, folder / source.name)
        if namespace != "kube-system":
            copy.write_text(copy.read_text().replace("  namespace: kube-system\n", ""))
    (folder / "addonmgr.yaml").write_text("mode: Reconcile\nnamespace: gpu-driver\n")
    (folder / "namespace.yaml").write_text(
        "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: gpu-driver\n"
        "  labels: {pod-security.kubernetes.io/enforce: privileged}\n"
    )
    sync(fleet, addons)
    fleet.join("gpu-1", {"cloud.google.com/gke-accelerator": "nvidia-l4"})
    pod = fleet.pod_for("gpu-1", INSTALLER)

    fleet.run_pod(pod, "gpu-1", "Pending", waiting("PodInitializing"), init=RUNNING)
    first = fleet.nodes()["gpu-1"]["problems"][0]
    assert first["message"] == f"the driver installer {namespace}/{INSTALLER} has not finished (Pending)"

    fleet.run_pod(pod, "gpu-1", "Running", RUNNING, init=SUCCEEDED)
    assert "driver-installing" not in fleet.causes()["gpu-1"]

    fleet.advertise("gpu-1", 1)
    assert fleet.run("--min-gpus", "1").returncode == 0
