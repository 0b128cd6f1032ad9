"""examples/, used as its README and its workflow say."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from addonmgr.sandbox.programs import CHANNEL, _fetch
from tests.support.cluster import eventually
from tests.support.git import commit, git
from tests.support.objects import container_of
from tests.support.site import ADDONMGR
from tests.support.workloads import running

ROOT = Path(__file__).parents[2]
WORKFLOW = ".github/workflows/addons.yaml"


@pytest.fixture
def copy(tmp_path, programs):
    return shutil.copytree(ROOT / "examples", tmp_path / "repository")


def shell(script, cwd, code=0, **variables):
    path = f"{cwd.parent / 'bin'}:{Path(ADDONMGR).parent}:{os.environ['PATH']}"
    env = os.environ | {"PATH": path, "ADDONMGR_ADMISSION_PATH": str(cwd / "none")} | variables
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def step(repository, name, code=0, **variables):
    workflow = yaml.safe_load((repository / WORKFLOW).read_text())
    (found,) = (
        each for job in workflow["jobs"].values() for each in job["steps"] if each.get("name") == name
    )
    assert found.get("env", {}).keys() <= variables.keys()
    return shell(found["run"], repository, code, **workflow["env"], **variables)


def test_the_gpu_plugin_is_the_shipped_one():
    file = "addons/nvidia-device-plugin/daemonset.yaml"
    assert (ROOT / "examples" / file).read_bytes() == (ROOT / file).read_bytes()


def test_actionlint_passes_the_workflow(copy):
    programs = _fetch("actionlint", "actionlint", ["actionlint", "shellcheck"], CHANNEL)
    commit(copy)
    assert shell(f"PATH={programs}:$PATH actionlint -verbose", copy).count("Found total 0 errors") == 1


def test_the_readme_and_the_review_of_its_change(copy, tmp_path, kubernetes_version):
    script, printed, _ = re.findall(r"(?ms)^```\w+\n(.*?)^```", (copy / "README.md").read_text())
    author = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
    said = shell(script, copy, ADDONMGR_KUBE_VERSION=kubernetes_version, **author)
    assert printed in said and "k8s-device-plugin" in said and "0 errors, 0 warnings" in said

    git(copy, "update-ref", "refs/remotes/origin/main", "main")
    (gh := tmp_path / "bin/gh").parent.mkdir()
    gh.write_text('#!/bin/sh\necho "$@"; cat review.md\n')
    gh.chmod(0o755)
    step(copy, "Compare", GITHUB_BASE_REF="main", GITHUB_STEP_SUMMARY=str(tmp_path / "summary"))
    comment = step(copy, "Comment", GH_TOKEN="none", PULL_REQUEST="7")
    assert comment.startswith("pr comment 7 ") and "`whoami` with `profile staging`" in comment
    assert (tmp_path / "summary").read_text() in comment

    values = copy / "addons/whoami/addonmgr.yaml"
    values.write_text(values.read_text().replace("replicas: 2", "replicas: two"))
    said = step(copy, "Validate", 1, ADDONMGR_KUBE_VERSION=kubernetes_version, ADDONMGR_PROFILE="prod")
    assert re.search(r"addons/whoami/addonmgr.yaml:3: Deployment whoami/whoami .*replicas", said)


def test_the_delivery(copy, fresh_cluster, tmp_path):
    cluster, head = fresh_cluster, commit(copy)
    given = {"KUBECONFIG_TEXT": cluster.kubeconfig.read_text(), "RUNNER_TEMP": str(tmp_path)}

    with ThreadPoolExecutor() as pool:
        delivery = pool.submit(step, copy, "Deliver", PROFILE="prod", GITHUB_RUN_NUMBER="1", **given)
        eventually(lambda: delivery.done() or len(cluster.list("Pod", "whoami")) == 2)
        for pod in cluster.list("Pod", "whoami"):
            cluster.patch(
                "Pod", pod["metadata"]["name"], "whoami", {"status": running()}, subresource="status"
            )
        assert "3 of 3 addons ready" in delivery.result()
    live = cluster.get("Deployment", "whoami", "whoami")
    assert live["spec"]["replicas"] == 2 and "prod" in container_of(live)["args"]
    assert live["spec"]["template"]["spec"]["tolerations"][0]["key"] == "dedicated"
    assert cluster.get("DaemonSet", "nvidia-device-plugin-daemonset", "kube-system")
    assert head[:7] in shell(f"addonmgr history --kubeconfig {cluster.kubeconfig}", copy)

    # dev's environment has prod's kubeconfig by mistake.
    assert "the set uses profile prod" in step(
        copy, "Deliver", 1, PROFILE="dev", GITHUB_RUN_NUMBER="2", **given
    )
