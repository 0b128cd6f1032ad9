"""Runs the shell blocks of docs/recipes.md as they are written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cluster import eventually
from tests.support.git import commit
from tests.support.manual import documented
from tests.support.objects import config_map, container_of
from tests.support.site import addonmgr

# Each node is a folder of this machine. This stands in for ssh, and puts that folder in the paths.
SSH = """#!{python}
import os, re, subprocess, sys
words = sys.argv[1:]
at = next(index for index, word in enumerate(words) if re.fullmatch("(root@)?cp-[123]", word))
node = words[at].removeprefix("root@")
root = "{nodes}/" + node
os.environ.update(ADDON_PATH=root + "/addons", ADDONMGR_NODE_NAME=node)
command = " ".join(words[at + 1 :]).replace("/etc/kubernetes/", root + "/")
sys.exit(subprocess.run(command, shell=True).returncode)
"""


def run_block(block, cwd, env, code=0):
    done = subprocess.run(
        ["bash", "-ec", block], cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("beside_a_daemon", [False, True], ids=["alone", "beside a daemon"])
def test_the_recipes(lone_site, corpus, tmp_path, beside_a_daemon):
    site, cluster = lone_site, lone_site.cluster
    site.remove("addonmgr.yaml")
    addonmgr("init", site.path)
    for release, version in (("older", "1.13"), ("current", "1.15")):
        (tmp_path / f"ingress-nginx-{version}.yaml").write_bytes(
            (corpus / release / "ingress-nginx/deploy.yaml").read_bytes()
        )
    env = os.environ | site.variables
    if beside_a_daemon:
        site.daemon()

    def follow(heading):
        return run_block(documented("recipes", heading), tmp_path, env)

    def controller():
        return cluster.get("Deployment", "ingress-nginx-controller", "ingress-nginx")

    follow("Add a vendor's manifest")
    uid = controller()["metadata"]["uid"]
    assert ":v1.13" in container_of(controller())["image"]

    follow("Upgrade it")
    assert ":v1.15" in container_of(controller())["image"] and controller()["metadata"]["uid"] == uid
    versions = [
        job["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/version"]
        for job in cluster.list("Job")
    ]
    assert versions == ["1.15.1"] * 2

    assert re.search(
        r"(?ms)^-.*controller:v1.15.*^\+.*controller:v1.13.* is rolled back", follow("Roll back")
    )
    assert ":v1.13" in container_of(controller())["image"]
    assert "uploads time out" in site.sync(code=1).text
    assert ":v1.13" in container_of(controller())["image"]
    follow("Try the upgrade again")
    assert ":v1.15" in container_of(controller())["image"]
    follow("Stay on the old release")
    assert ":v1.13" in container_of(controller())["image"]

    old = container_of(controller())["image"]

    assert "is paused" in follow("Hot-fix an addon in an incident")
    site.sync()
    assert container_of(controller())["image"] == "mirror.example/hotfix:1"
    assert re.search(r"(?m)^-.* image: mirror.example/hotfix:1$", follow("End the pause"))
    assert container_of(controller())["image"] == old

    follow("Delete an addon's folder")
    eventually(lambda: not controller())
    run_block("addonmgr rollback ingress-nginx", tmp_path, env)
    assert container_of(controller())["image"] == old

    follow("Remove an addon completely")
    eventually(lambda: not cluster.get("Namespace", "ingress-nginx"))
    for kind in ("ClusterRole", "ClusterRoleBinding", "IngressClass", "ValidatingWebhookConfiguration"):
        assert not cluster.list(kind, labelSelector="app.kubernetes.io/name=ingress-nginx")


@pytest.mark.parametrize(
    ("heading", "program"), [("With rsync", "rsync"), ("With Ansible", "ansible-playbook")]
)
def test_a_rollout_to_three_nodes(site, tmp_path, heading, program):
    if not (shutil.which(program) and shutil.which("rsync")):
        pytest.skip("apt-get install rsync ansible-core")
    (ssh := tmp_path / "bin/ssh").parent.mkdir()
    ssh.write_text(SSH.format(python=sys.executable, nodes=tmp_path))
    ssh.chmod(0o755)
    env = os.environ | site.variables | dict.fromkeys(("RSYNC_RSH", "ANSIBLE_SSH_EXECUTABLE"), str(ssh))
    env |= {"PATH": f"{ssh.parent}:{env['PATH']}", "LC_ALL": "C.UTF-8"}
    env["ANSIBLE_REMOTE_TMP"] = str(tmp_path / "ansible")
    assert shutil.which("ssh", path=env["PATH"]) == str(ssh)
    nodes = [site.other_node(f"cp-{number}") for number in (1, 2, 3)]
    for node in nodes:
        node.path = tmp_path / node.node / "addons"
        node.settings()
        node.write("dns/a.yaml", config_map())
        node.write("old/a.yaml", *(config_map(f"old-{number}") for number in range(12)))
        shutil.copy(site.kubeconfig, node.path.with_name("admin.conf"))
        node.daemon(until="watching" if node is nodes[0] else "following")
    site.write("dns/a.yaml", config_map(data={"level": "2"}))

    run_block(documented("recipes", heading), tmp_path, env)

    assert site.data() == {"level": "2"}
    eventually(lambda: not any(site.data(f"old-{number}") for number in range(12)))
    assert not any((node.path / "old").exists() for node in nodes)
    eventually(lambda: [each["behind"] for each in nodes[2].status().json["nodes"]] == [False] * 3)


def test_a_review_with_no_cluster(site, tmp_path):
    site.write("dns/a.yaml", config_map())
    commit(tmp_path)
    site.write("dns/a.yaml", config_map(data={"level": "2"}))
    env = os.environ | {"PATH": site.variables["PATH"]}

    assert "dns  1 updated" in run_block(documented("recipes", "With no cluster"), tmp_path, env)


def test_a_pull_request_check(site, tmp_path):
    node = site.other_node("cp-1")
    for each in (site, node):
        each.write("dns/a.yaml", config_map())
    node.write("web/a.yaml", config_map("web"))
    node.sync()
    env = os.environ | site.variables | {"SET": site.name}
    del env["ADDONMGR_NAME"], env["ADDON_PATH"]
    block = documented("recipes", "Check a pull request against a cluster")

    assert f"web  1 pruned\n  pruned    ConfigMap {site.namespace}/web\n" in run_block(block, tmp_path, env)
    assert "would be pruned" in (tmp_path / "addons.diff").read_text() and site.data("web")
    site.write("dns/a.yaml", config_map(unknown=1))
    assert ".unknown" in run_block(block, tmp_path, env, code=1)
