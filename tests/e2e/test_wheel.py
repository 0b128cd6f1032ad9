"""The built wheel, installed with only its own dependencies and used away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
pytestmark = pytest.mark.slow


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def addonmgr(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", CHECKOUT, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=folder)
    run(*pip, "--python", "venv/bin/python", "install", "--no-compile", wheel, cwd=folder)
    return folder / "venv/bin/addonmgr"


def test_help_lists_the_commands(addonmgr, tmp_path):
    assert {"run", "sync", "init"} <= set(run(addonmgr, "--help", cwd=tmp_path).split())


def test_init_writes_the_shipped_addons(addonmgr, tmp_path):
    run(addonmgr, "init", "mine", cwd=tmp_path)

    assert contents(tmp_path / "mine") == contents(CHECKOUT / "addons")


def test_sync_needs_none_of_the_extras(addonmgr, cluster, namespace, tmp_path):
    (tmp_path / "addonmgr.yaml").write_text(f"mode: Reconcile\nnamespace: {namespace}\n")
    (tmp_path / "one.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: one}}\n")
    paths = ("--addon-path", tmp_path, "--admission-path", tmp_path / "none")

    run(addonmgr, "sync", *paths, "--kubeconfig", cluster.kubeconfig, cwd=tmp_path)

    assert cluster.get("ConfigMap", "one", namespace)
