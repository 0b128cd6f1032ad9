"""From the start of the command until the cluster has the old value: `rollback` against `helm rollback`."""

import os
import shutil
import statistics
import subprocess
import time

from addonmgr.sandbox.programs import fetch_renderers
from bench.charts import CHART, PAUSE, helm, set_level, upgrade
from bench.figures import row, spread
from bench.resident import Stopwatch
from tests.support.cluster import eventually
from tests.support.site import ADDONMGR


def timed(stopwatch, name, run):
    """Until the cluster has the old value, and until the command has ended."""
    time.sleep(PAUSE)
    started = time.perf_counter()
    run()
    ended = time.perf_counter()
    return stopwatch.when(name, "old") - started, ended - started


def ours(site, verb):
    command = [ADDONMGR, verb, "agent", f"--kubeconfig={site.kubeconfig}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compare(site, stopwatch, samples, setting):
    mine, theirs = [], []
    for _ in range(samples):
        mine.append(timed(stopwatch, "ours", lambda: ours(site, "rollback")))
        ours(site, "retry")
        stopwatch.when("ours", "new")
        theirs.append(timed(stopwatch, "theirs", lambda: helm(site, "rollback", "theirs")))
        upgrade(site, stopwatch, "new")
    (arrived, ended), (helm_arrived, helm_ended) = zip(*mine, strict=True), zip(*theirs, strict=True)
    ratio = statistics.median(arrived) / statistics.median(helm_arrived)
    row(f"rollback, object changed: {setting}", f"{spread(arrived)}, {ratio:.2f}x")
    row("the whole of it", spread(ended))
    row("helm rollback, object changed", spread(helm_arrived))
    row("the whole of it", spread(helm_ended))


def measure(site, samples):
    os.environ["PATH"] = f"{fetch_renderers()}:{os.environ['PATH']}"
    shutil.copytree(CHART, site.path / "agent/chart")
    stopwatch = Stopwatch(site)
    for level in ("old", "new"):
        set_level(site, level)
        site.sync()
        upgrade(site, stopwatch, level)
    compare(site, stopwatch, samples, "no daemon")
    daemon = site.daemon()
    try:
        eventually(site.leader)
        compare(site, stopwatch, samples, "with a daemon")
    finally:
        daemon.stop()
