"""Follows the README's walk-through, a commented step at a time."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.cluster import eventually
from tests.support.objects import container_of
from tests.support.site import addonmgr

README = Path(__file__).parents[2] / "README.md"


def test_the_walk_through(lone_site, tmp_path):
    site, cluster = lone_site, lone_site.cluster
    site.remove("addonmgr.yaml")
    addonmgr("init", site.path)
    daemon = site.daemon()
    drop, edit, remove, enlarge = re.search(r"(?s)## Try it.*?```sh\n(.*?)```", README.read_text())[1].split(
        "\n\n"
    )

    def follow(step):
        command = ["bash", "-c", step]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | site.variables, capture_output=True, text=True
        ).stdout

    follow(drop)
    daemon.wait_for("created", "hello")
    follow(edit)
    daemon.wait_for("repaired", "/data/greeting", "kubectl-patch")
    follow(remove)
    assert "customised" in follow(enlarge)
    eventually(lambda: not cluster.get("ConfigMap", "hello", "default"))
    plugin = cluster.get("DaemonSet", "nvidia-device-plugin-daemonset", "kube-system")
    assert container_of(plugin)["resources"]["requests"]["memory"] == "256Mi"
