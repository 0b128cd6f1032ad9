from addonmgr.core.addon.lifecycle import GOOD_AFTER
from addonmgr.kube.errors import Refused
from tests.simulation.editions import Edition
from tests.simulation.incident_rules import Watched


def test_health_counts_as_lasting_only_while_it_is_watched(tmp_path, monkeypatch):
    site = Watched(tmp_path, 1, names="a")
    handle = site.server.handle

    def refusing(who, method, path, *rest):
        if path.endswith("/v1/deployments"):
            raise Refused(403, "forbidden")
        return handle(who, method, path, *rest)

    def revision():
        return site.stories["dns"].stored["revisions"][-1]

    monkeypatch.setattr(site.server, "handle", refusing)
    site.give("a", "dns", Edition("dns"))
    site.start("a")
    site.wait(5 * GOOD_AFTER)
    assert revision()["was_healthy"] and not revision().get("is_good")

    monkeypatch.setattr(site.server, "handle", handle)
    site.wait(GOOD_AFTER - 5)
    assert not revision().get("is_good")
    site.wait(15)
    assert revision()["is_good"]
