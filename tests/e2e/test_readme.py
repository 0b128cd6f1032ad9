"""Follows the README's first screen and the tutorial, and compares what they show with what is printed."""

import os
import re
import subprocess
import time

import pytest

from tests.source.samples import chart, write
from tests.support.cluster import eventually
from tests.support.manual import DOCS, documented
from tests.support.objects import container_of, deployment
from tests.support.site import Daemon, addonmgr
from tests.support.workloads import running, set_pod, waiting

VARYING = re.compile(r"\bweb-\w+-\w{5}\b|\b[0-9a-f]{10}\b|\b\d{4}-\S+Z|\b(\d+[sm])+\b")
"""The names of pods, revisions, times and ages."""


def shows(printed, shown):
    """Whether each line that is shown was printed, in that order. `...` stands for any text."""

    def lines(text):
        return (" ".join(VARYING.sub("X", line).split()) for line in text.splitlines() if line)

    rest = lines(printed)
    patterns = (".*".join(re.escape(part.strip()) for part in line.split("...")) for line in lines(shown))
    return all(any(re.fullmatch(pattern, line) for line in rest) for pattern in patterns)


def commands(console):
    """Each with the output that is shown below it."""
    return re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", console)


def run(script, cwd, env):
    return subprocess.run(
        ["bash", "-ec", script], cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def expect(command, shown, cwd, env):
    """Asks again until the daemon has caught up, as it would have for a person."""
    deadline = time.monotonic() + 30
    while not shows(printed := run(command, cwd, env).stdout, shown):
        assert time.monotonic() < deadline, f"$ {command}\n{printed}"
        time.sleep(0.3)
    print(f"$ {command}\n{printed}")


def test_the_first_screen(lone_site, programs, tmp_path):
    site = lone_site
    site.namespace = "default"
    site.settings(namespace=None)
    write(tmp_path, chart({"a.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: dns}\n"}))
    (tmp_path / "app").rename(site.path / "dns")
    site.settings("dns", helm={"chart": "chart"})
    site.write("web/web.yaml", deployment(image="nginx:1.27"))
    site.daemon()
    set_pod(site, "web", running())
    site.sync("--wait")
    env = os.environ | site.variables
    upgrade, status, rollback = commands(documented("../README", "addonmgr", "console"))

    expect(*upgrade, tmp_path, env)
    set_pod(site, "web", waiting("ImagePullBackOff"), "nginx:1.72")
    expect(*status, tmp_path, env)
    expect(*rollback, tmp_path, env)

    assert container_of(site.get("Deployment", "web"))["image"] == "nginx:1.27"


@pytest.mark.slow
def test_the_tutorial(tmp_path, request):
    addonmgr("init", tmp_path / "addons")
    places = ["--addon-path", tmp_path / "addons", "--admission-path", tmp_path / "none"]
    daemon = Daemon(["--sandbox", *places, "--prune-delay", "1s"])
    request.addfinalizer(daemon.stop)
    export = eventually(lambda: re.search(r"export KUBECONFIG=.*\n.*\n", "".join(daemon.lines)), 120)[0]

    blocks = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (DOCS / "tutorial.md").read_text())
    assert {language for language, _ in blocks} == {"sh", "console"}
    for language, text in blocks:
        if language == "sh":
            done = run(export + text, tmp_path, os.environ)
            assert done.returncode == 0, done.stdout
        else:
            for command, shown in commands(text):
                expect(export + command, shown, tmp_path, os.environ)

    assert re.search(r"repaired.*/data/currency.*kubectl-patch", "".join(daemon.lines))
