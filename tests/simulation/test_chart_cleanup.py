"""The cleanup of stored renderings. The charts themselves need helm, and are tested on a real server."""

import pytest

from addonmgr.engine.sources.charts.progress import Progress
from addonmgr.kube import releases
from tests.simulation.fleet import Fleet
from tests.simulation.world import SET


@pytest.mark.parametrize("cause", ["held", "follower"])
def test_a_cleanup_that_has_failed_does_not_wake_a_daemon_that_cannot_run_it(tmp_path, monkeypatch, cause):
    monkeypatch.setattr(Progress, "has_had_charts", lambda _: True)
    fleet = Fleet(tmp_path, 1, names="a")
    metadata = {"name": "corrupt", "namespace": "kube-system", "labels": {releases.CHART_LABEL: SET}}
    fleet.server.store(None, "secrets", None, {"metadata": metadata | {"uid": "1"}, "data": {}})
    fleet.put("a", {"anchor.yaml": {"anchor": 1}})
    fleet.start("a")
    daemon = fleet.nodes["a"].daemon
    assert "corrupt" in str(daemon.engine.charts._stored._cleanup.error)

    if cause == "held":
        fleet.remove_directory("a")
    else:
        monkeypatch.setattr(daemon.election, "leads", lambda: False)
    fleet.wait(10)
    assert daemon.engine.due > fleet.time
