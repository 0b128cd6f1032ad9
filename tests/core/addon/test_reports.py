"""The rules behind an addon's status, its version and its history."""

import json
import math
from collections import Counter

import pytest

from addonmgr.core.addon import history, pod_reasons
from addonmgr.core.addon.history import HistoryUpdate
from addonmgr.core.addon.state import Command, Verb
from addonmgr.core.addon.status import AddonStatus, Tally, addon_status
from addonmgr.core.addon.status_throttle import BURST, REFILL, StatusThrottle
from addonmgr.core.addon.version import version_of
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.columns import cut, width, wrapped
from addonmgr.core.health.conditions import HEALTHY, Condition, Health
from addonmgr.core.model import Manifest, Mode, Problem, Ref, SourceFile
from addonmgr.core.object.grouping import folded, grouped
from addonmgr.core.object.images import changed_images
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.timestamps import seconds
from addonmgr.daemon.addon_object import is_valid_name, own_name
from tests.support.objects import config_map, deployment
from tests.support.workloads import ago, ended, pod_status, running, waiting

SLOW, BROKEN = Health(Condition.PROGRESSING, "slow"), Health(Condition.FAILED, "broken")
LABEL = "app.kubernetes.io/version"


def outcome(name, state=State.SYNCED, message="", health=None, **more):
    return Outcome(Ref("", "ConfigMap", "n", name), state, message, health=health, **more)


@pytest.mark.parametrize(
    ("second", "state", "health", "counts"),
    [
        (outcome("b", health=HEALTHY), "synced", "healthy", (2, 2)),
        (outcome("b", health=SLOW), "synced", "progressing", (1, 2)),
        (outcome("b", health=BROKEN), "synced", "failed", (1, 2)),
        (outcome("b", State.FAILED), "failed", "failed", (1, 2)),
        (outcome("b", State.BLOCKED, health=HEALTHY), "blocked", "progressing", (1, 2)),
        (outcome("b", State.CUSTOMISED, health=HEALTHY), "customised", "healthy", (2, 2)),
        (outcome("b", State.PAUSED), "paused", None, (1, 2)),
        (outcome("b", State.PAUSED, health=HEALTHY, is_put_off=True), "paused", "progressing", (1, 2)),
        (outcome("b", State.UNKNOWN), "unknown", None, (1, 2)),
        (outcome("b", State.KEPT), "kept", "healthy", (1, 1)),
        (outcome("b", State.SKIPPED), "synced", "healthy", (1, 1)),
        (outcome("a", State.GONE), "gone", None, (0, 0)),
    ],
)
def test_an_addon_stands_as_its_worst_object(second, state, health, counts):
    tally = Tally()
    for each in (outcome("a", health=HEALTHY), second):
        tally.add(each)
    status = addon_status("dns", "r", tally)
    assert (status.state, status.health, (status.ready, status.objects)) == (state, health, counts)


def test_a_flap_waits_after_a_burst_but_other_news_and_a_new_revision_do_not():
    throttle = StatusThrottle()

    def offer(health, revision="r", ready=0):
        status = AddonStatus("dns", revision, State.SYNCED, 99, ready, health)
        throttle.offer("dns", status)
        return list(throttle.take(0)) == [("dns", status)]

    flaps = [Condition.PROGRESSING, Condition.HEALTHY] * BURST
    assert [offer(each) for each in flaps[: BURST + 1]] == [True] * BURST + [False]
    assert throttle.due == REFILL
    assert not offer(Condition.PROGRESSING) and throttle.due == math.inf
    assert [offer(Condition.PROGRESSING, ready=n + 1) for n in range(BURST + 1)] == [True] * BURST + [False]
    assert offer(Condition.FAILED) and offer(Condition.HEALTHY, "next")
    throttle.offer("dns", None)
    assert list(throttle.take(0)) == [("dns", None)]


def source(*bodies, version="", sensitive=False):
    manifests = tuple(
        Manifest(
            *(body["apiVersion"], body["kind"], body["metadata"]["name"], "", "a.yaml", 1, Mode.RECONCILE),
            json.dumps(body).encode(),
            sensitive=sensitive,
        )
        for body in bodies
    )
    return SourceFile(manifests, version=version)


@pytest.mark.parametrize(
    ("file", "version"),
    [
        (source(deployment(labels={LABEL: "2"}), version="0.3.0"), "0.3.0"),
        (source(deployment(labels={LABEL: "2"}), config_map(labels={LABEL: "3"})), "2"),
        (source(deployment(), config_map(labels={LABEL: "3"})), "3"),
        (source(deployment("autoscaler", "a:1"), deployment("coredns", "r:5000/dns:v2@sha256:ab")), "v2"),
        (source(deployment(image="r:5000/dns")), "latest"),
        (source(deployment(image="auto")), ""),
        (source(deployment(image=f"dns@sha256:{'a' * 64}")), f"sha256:{'a' * 12}"),
        (source(deployment(spec={"template": {"spec": {"containers": "wrong"}}})), ""),
        (source(deployment(labels={LABEL: "2"}), sensitive=True), ""),
        (source(config_map(data={LABEL: "text"})), ""),
    ],
)
def test_the_version_is_the_charts_the_labels_or_the_main_images(file, version):
    assert version_of("dns", [file]) == version


@pytest.mark.parametrize(
    ("before", "after", "pairs"),
    [
        (["a:1", "b:1", "c:1"], ["c:2", "b:1", "a:2"], {("a:1", "a:2"), ("c:1", "c:2")}),
        (["quay.io/a:1"], ["mirror/a:1"], {("quay.io/a:1", "mirror/a:1")}),
        (["a:1"], ["a:1", "b:1"], {("", "b:1")}),
        (["a:1", "b:1"], ["a:2"], {("a:1", "a:2"), ("b:1", "")}),
    ],
)
def test_changed_images_are_paired(before, after, pairs):
    assert set(changed_images(before, after)) == pairs


def test_refusals_that_differ_only_in_the_objects_name_are_one_group():
    refused = [outcome(name, State.FAILED, f'configmaps "{name}" is forbidden: quota') for name in "abc"]
    odd = [outcome(name, State.FAILED, "something else") for name in "de"]
    assert grouped(refused + odd) == [refused, odd[:1], odd[1:]]


def test_withheld_objects_count_for_the_error_that_they_name():
    errors = [Problem("a/addonmgr.yaml", line, "bad") for line in (1, 12)] + [
        Problem("addonmgr.yaml", 1, "x")
    ]
    by_patch = outcome("a", State.FAILED, block=Block(BlockKind.SETTINGS, "", "a/addonmgr.yaml", 12))
    by_root = [
        outcome(name, State.FAILED, block=Block(BlockKind.SETTINGS, "", "addonmgr.yaml")) for name in "bc"
    ]
    other = outcome("d", State.FAILED, "refused", file="addonmgr.yaml")
    problems, rest = folded(errors, [by_patch, *by_root, other])
    assert [problem.message for problem in problems] == [
        "bad",
        "bad; this withholds ConfigMap n/a",
        "x; this withholds 2 objects (ConfigMap n/b and 1 more)",
    ]
    assert rest == [other]


def test_objects_that_a_doubt_keeps_count_for_the_error_behind_it():
    def kept(name, kind, cause):
        return outcome(name, State.KEPT, block=Block(kind, "", cause))

    errors = [Problem("a/s.yaml", 0, "no key"), Problem("b", 0, "no vars")]
    locked, blank = kept("a", BlockKind.UNREADABLE, "a/s.yaml"), kept("z", BlockKind.DOUBT, "a/s.yaml")
    substituting = [kept(name, BlockKind.SETTINGS, "b") for name in "bc"]
    problems, rest = folded(errors, [locked, blank, *substituting])
    assert rest == [blank] and [problem.message for problem in problems] == [
        "no key; this leaves in place ConfigMap n/a",
        "no vars; this leaves in place 2 objects (ConfigMap n/b and 1 more)",
    ]


def change(revision, time, addon="dns", **more):
    return HistoryUpdate(addon, revision, f"{time:04}", "a", "", **more)


def test_a_history_keeps_20_entries_and_tells_a_rollback_from_a_late_report():
    addons = {}
    history.add(addons, [change(str(number), number) for number in range(25)])
    addons["dns"][-2]["later"] = "kept"
    assert history.add(addons, [change("23", 23, counts=Counter(pruned=1)), change("23", 30)])
    assert [entry["revision"] for entry in addons["dns"]] == [*map(str, range(6, 25)), "23"]
    assert (addons["dns"][-3]["pruned"], addons["dns"][-3]["later"]) == (1, "kept")
    assert not history.add(addons, [change("23", 31), change("other", 32, in_force=False)])
    assert not history.add(addons, [change("", 32, "never-heard-of")])

    history.add(addons, [change("23", 33, health="healthy"), change("23", 34, health="failed")])
    assert (addons["dns"][-1]["healthyAt"], history.since(addons["dns"], "23")) == ("0033", "0034")


@pytest.mark.parametrize("health", ["healthy", "failed"])
def test_the_wait_for_the_next_revision_does_not_rewrite_the_health_of_the_last(health):
    addons = {}
    history.add(addons, [change("1", 0), change("1", 1, health="progressing", in_force=False)])
    assert addons["dns"][0]["health"] == "progressing"
    history.add(addons, [change("1", 2, health=health)])
    assert not history.add(addons, [change("1", 3, health="progressing", in_force=False)])
    assert addons["dns"][0]["health"] == health


def test_a_command_has_one_entry_and_the_failure_that_it_undoes_gets_no_second():
    command = Command(Verb.ROLLBACK, "ana", 9.0)
    told, addons = change("1", 9, command=command, in_force=False), {}
    history.add(addons, [change("1", 0), change("2", 1), told, change("2", 9, health="failed"), told])
    assert [(each["revision"], each["health"], each.get("by")) for each in addons["dns"]] == [
        ("1", "", None),
        ("2", "failed", None),
        ("1", "", "ana"),
    ]


@pytest.mark.parametrize("text", ["a-long-name" * 9, "日本語" * 20, "see `kubectl get pods -A` " * 5])
def test_text_is_cut_or_wrapped_to_its_width_on_a_terminal(text):
    lines = list(wrapped(text, 25))
    assert max(map(width, [cut(text, 25), *lines])) <= 25 and cut(text, 200) == text
    assert "".join(lines).replace(" ", "") == text.replace(" ", "")
    assert all(line.count("`") % 2 == 0 for line in lines)


def test_a_history_that_grows_too_large_keeps_each_addons_latest():
    addons = {}
    for time in range(20):
        history.add(addons, [change(str(time), time, str(number)) for number in range(600)])
    history.trim(addons)
    assert sum(map(len, addons.values())) == 10_000
    assert [entries[-1]["revision"] for entries in addons.values()] == ["19"] * 600


@pytest.mark.parametrize("addon", ["net/cni", "My_Addon.yaml", "日本語", "a" * 300, "-", "bad\udcff", "a..b"])
def test_any_path_gets_a_valid_name_of_its_own(addon):
    assert not is_valid_name(addon) and is_valid_name(own_name("one", addon))
    assert len({own_name("one", addon), own_name("two", addon), own_name("one", f"{addon}/")}) == 3


@pytest.mark.parametrize(
    ("status", "reason", "is_overdue"),
    [
        (lambda: waiting("ContainerCreating"), None, False),
        (lambda: running(60, ended(1)), None, False),
        (lambda: running(0, ended(1)), "CrashLoopBackOff", False),
        (lambda: running(0, ended(255) | {"startedAt": ago(9000)}), None, False),
        (lambda: pod_status({"terminated": ended(1)}), "CrashLoopBackOff", False),
        (lambda: pod_status({"terminated": ended(0, "Completed")}), None, False),
        (lambda: waiting("ErrImagePull", since=590), "ImagePullBackOff", False),
        (lambda: waiting("ErrImagePull", since=610), "ImagePullBackOff", True),
        (
            lambda: waiting("CrashLoopBackOff", ended(1), "back-off 5m0s ", restarts=9),
            "CrashLoopBackOff",
            True,
        ),
        (
            lambda: waiting("CrashLoopBackOff", ended(1), "back-off 20s ", restarts=9),
            "CrashLoopBackOff",
            False,
        ),
    ],
)
def test_a_pods_reason_and_whether_its_time_is_up(status, reason, is_overdue):
    spec = {"containers": [{"name": "main", "image": "hidden-image"}]}
    pod = {
        "metadata": {"name": "p", "namespace": "n"},
        "spec": spec,
        "status": status() | {"startTime": ago(900)},
    }
    trouble = pod_reasons.trouble_of(pod, now := seconds(ago(0)))
    assert (trouble and trouble.reason) == reason
    for kind in ("DaemonSet", "Deployment") if trouble else ():
        slow = Outcome(Ref("apps", kind, "n", "w"), State.SYNCED, health=SLOW)
        found = pod_reasons.explained(slow, trouble, now, sensitive=True).health
        assert (found.condition is Condition.FAILED) == (is_overdue and kind == "DaemonSet")
        assert "hidden-image" not in found.message
