import base64
import gzip
import json
import random

import pytest

from addonmgr.core.timeline import REVISIONS, News, Timeline, Unrecorded, from_json, to_json, updated
from tests.core.values import REF


def heard(*revisions, timeline=None, node="a", addon="dns"):
    return updated(timeline or Timeline(), News(held=dict.fromkeys(revisions, addon)), node)


def test_a_revision_keeps_the_place_where_it_was_first_heard_of():
    timeline = heard("v3", "v1", timeline=heard("v1", "v2"), node="b")
    assert [timeline.place_of(each) for each in ("", "v1", "v2", "v3", "unheard of")] == [0, 1, 2, 3, 4]
    assert timeline.entries["v1"].holders == ("a", "b")
    assert heard("v1", timeline=timeline) == timeline


def test_what_the_inventory_has_is_earlier_than_what_a_directory_brings():
    timeline = updated(Timeline(), News(held={"v2": "dns"}, applied={"v1": "dns"}), "a")
    assert list(timeline.entries) == ["v1", "v2"]


def test_a_rollback_becomes_the_latest():
    timeline = updated(heard("v1", "v2"), News(rollbacks={"v1": "dns"}), "b")
    assert timeline.place_of("v1") > timeline.place_of("v2") and timeline.entries["v1"].rollback


@pytest.mark.parametrize(
    ("stored", "resets", "told", "expected"),
    [(None, False, 0, 0), (2, False, 3, 3), (2, False, 1, 2), (2, True, 1, 1), (2, True, None, None)],
)
def test_the_release_only_rises_unless_it_is_reset(stored, resets, told, expected):
    assert updated(Timeline(release=stored), News(release={resets: told}), "a").release == expected


def test_an_addon_that_keeps_changing_costs_no_other_its_history_and_all_fits_an_annotation():
    dice = random.Random(1)
    revisions = [dice.randbytes(5).hex() for _ in range(REVISIONS + 10)]
    timeline = heard("v1", "v2")
    for node in range(3):
        timeline = heard(*revisions, timeline=timeline, node=f"control-{node}.example.com", addon="busy.yaml")
    assert len(timeline.entries) == REVISIONS and {"v1", "v2"} < timeline.entries.keys()
    assert len(base64.b64encode(gzip.compress(json.dumps(to_json(timeline)).encode(), 3))) < 256 * 1024 / 2


def test_it_survives_the_round_trip_with_what_a_later_release_added():
    unrecorded = {"dns": Unrecorded("v2", "a", {REF: ("a.yaml", "configmaps", "Reconcile")})}
    timeline = updated(heard("v1", "v2"), News(refused={"v2": "dns"}, unrecorded=unrecorded), "a")
    stored = json.loads(json.dumps(to_json(timeline)))
    assert from_json(dict(stored)) == timeline
    stored["later"] = 1
    stored["revisions"][0].append("more")
    again = to_json(heard("v3", timeline=from_json(stored)))
    assert again["later"] == 1 and again["revisions"][0][-1] == "more"


def test_news_that_came_during_a_write_is_still_to_be_sent():
    news = News(held={"v1": "dns"}, release={False: 1})
    sent = news.copy()
    news.held["v2"], news.release[False] = "dns", 2
    news.discard(sent)
    assert news == News(held={"v2": "dns"}, release={False: 2})
