"""From the start of the command until the cluster has the old value: `rollback` against `helm rollback`."""

import json
import os
import shutil
import statistics
import subprocess
import time

from addonmgr.sandbox.programs import fetch_renderers
from bench.charts import CHART, PAUSE, helm
from bench.figures import row, spread
from bench.resident import Stopwatch
from tests.support.cluster import eventually
from tests.support.site import ADDONMGR


def values(level, components):
    """Each component is 5 objects. The upgrade changes a ConfigMap, and the image of each Deployment."""
    names = [f"part{number}" for number in range(components)]
    return {"level": level, "image": f"registry.example/agent:{level}", "components": names}


def upgrade(site, stopwatch, level, components):
    file = site.path.with_name("values.json")
    file.write_text(json.dumps(values(level, components)))
    helm(site, "upgrade", "--install", "theirs", CHART, f"--values={file}")
    stopwatch.when("theirs", level)


def timed(stopwatch, name, run):
    """Until the ConfigMap has the old value, and until the command has ended."""
    time.sleep(PAUSE)
    started = time.perf_counter()
    run()
    ended = time.perf_counter()
    return stopwatch.when(name, "old") - started, ended - started


def ours(site, verb):
    command = [ADDONMGR, verb, "agent", f"--kubeconfig={site.kubeconfig}"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def compare(site, stopwatch, samples, components, setting):
    mine, theirs = [], []
    for _ in range(samples):
        mine.append(timed(stopwatch, "ours", lambda: ours(site, "rollback")))
        ours(site, "retry")
        stopwatch.when("ours", "new")
        theirs.append(timed(stopwatch, "theirs", lambda: helm(site, "rollback", "theirs")))
        upgrade(site, stopwatch, "new", components)
    (arrived, ended), (helm_arrived, helm_ended) = zip(*mine, strict=True), zip(*theirs, strict=True)
    for what, one, other in (("ConfigMap", arrived, helm_arrived), ("all of it", ended, helm_ended)):
        ratio = statistics.median(one) / statistics.median(other)
        row(f"{what} is back, {setting}", f"{spread(one)}, {ratio:.2f}x helm's {spread(other)}")


def measure(site, samples, components):
    os.environ["PATH"] = f"{fetch_renderers()}:{os.environ['PATH']}"
    shutil.copytree(CHART, site.path / "agent/chart")
    stopwatch = Stopwatch(site)
    for level in ("old", "new"):
        chart = {"chart": "chart", "releaseName": "ours", "values": values(level, components)}
        site.settings("agent", helm=chart)
        site.sync()
        upgrade(site, stopwatch, level, components)
    compare(site, stopwatch, samples, components, "no daemon")
    daemon = site.daemon()
    try:
        eventually(site.leader)
        compare(site, stopwatch, samples, components, "with a daemon")
    finally:
        daemon.stop()
