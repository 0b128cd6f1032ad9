"""No file and no addon can starve the others."""

import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.admission import Webhook
from tests.support.cluster import eventually
from tests.support.forks import UNFORKED
from tests.support.objects import level


@contextmanager
def repeating(work, pause):
    done = threading.Event()

    def repeat():
        for number in itertools.takewhile(lambda _: not done.wait(pause), itertools.count(2)):
            work(number)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
    running.result()


def test_pruning_goes_on_beside_a_file_that_is_rewritten_and_a_log_that_grows(site):
    for name in ("busy", "a", "b", "c"):
        site.write(f"{name}.yaml", level(1, name))
    daemon = site.daemon()
    with repeating(lambda number: site.write("busy.yaml", level(number, "busy")), 0.05):
        daemon.wait_for("updated", times=3)
        site.remove("a.yaml")
        daemon.wait_for("pruned", "a.yaml")

    def append(number):
        with (site.path / "events.json").open("a") as reopened:
            print(json.dumps({"event": number}), file=reopened)

    with repeating(append, 0.05):
        daemon.wait_for("problem", "events.json")
        site.remove("b.yaml")
        daemon.wait_for("pruned", "b.yaml")
    with (
        (site.path / "open.json").open("a", buffering=1) as log,
        repeating(lambda _: log.write("{}\n"), 0.05),
    ):
        time.sleep(0.2)
        site.remove("c.yaml")
        eventually(lambda: daemon.logged("pruned", "c.yaml") or daemon.logged("pruning held", "open.json"))
    daemon.wait_for("pruned", "c.yaml")


def test_an_addon_whose_webhook_hangs_holds_up_no_other(site):
    arrived, answer = threading.Event(), threading.Event()

    def review(request):
        if request["name"].startswith("slow"):
            arrived.set()
            answer.wait(60)

    site.write("old.yaml", level(1, "old"))
    daemon = site.daemon()
    with Webhook(site.cluster, site.namespace, review):
        try:
            site.write("slow/a.yaml", *(level(1, f"slow{number}") for number in range(80)))
            assert arrived.wait(30)
            site.write("new.yaml", level(1, "new"))
            site.remove("old.yaml")
            daemon.wait_for("created", "new.yaml")
            daemon.wait_for("pruned", "old.yaml")
            # The server gives each call 10 s, so most of the 80 have yet to be tried.
            assert len(daemon.logged("failed")) < 40
        finally:
            answer.set()
        eventually(lambda: len(site.levels()) == 81, 60)


def test_a_large_stray_file_costs_one_warning_and_little_memory(site):
    site.write("a.yaml", level(1, "a"))
    site.write("b.yaml", level(1, "b"))
    site.write("was.yaml", level(1, "was"))
    daemon = site.daemon(env=UNFORKED)
    site.write("log.json", '{"level": "info", "kind": "audit"}\n' * 120_000)
    site.write("was.yaml", "records:\n" + "- {apiVersion: 1, kind: 2, metadata: 3}\n" * (54 * 2**20 // 40))
    site.remove("a.yaml")
    daemon.wait_for("pruned", "a.yaml", timeout=90)
    daemon.wait_for("kept", "was.yaml", timeout=90)
    assert [len(daemon.logged("problem", file)) for file in ("log.json", "was.yaml")] == [1, 1]
    assert site.levels().keys() == {"b", "was"} and daemon.memory("VmHWM") < 250
