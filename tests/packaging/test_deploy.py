"""What reads each file of deploy/ accepts it."""

from pathlib import Path

import pytest

from tests.packaging import host

DEPLOY = host.CHECKOUT / "deploy"


@pytest.mark.parametrize(("name", "objects"), [("static-pod.yaml", 1), ("rbac.yaml", 4)])
def test_the_server_accepts(cluster, name, objects):
    said = cluster.kubectl("create", "--dry-run=server", "--validate=strict", "-f", DEPLOY / name)

    assert said.count("created (server dry run)") == objects


def test_promtool_accepts_the_alerts():
    assert "SUCCESS" in host.run("promtool", "check", "rules", "--lint-fatal", DEPLOY / "alerts.yaml")


def test_the_alerts_fire_when_they_should():
    assert "SUCCESS" in host.run("promtool", "test", "rules", Path(__file__).with_name("alerts_cases.yaml"))
