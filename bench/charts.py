"""A chart's value, from an edit until the cluster has it: the daemon against `helm upgrade`."""

import os
import shutil
import statistics
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from addonmgr.sandbox.programs import fetch_renderers
from bench.figures import latency, row, spread
from bench.resident import Stopwatch, repair
from tests.support.cluster import eventually
from tests.support.objects import config_map

CHART = Path(__file__).with_name("chart")
PAUSE = 1.0
"""Between samples, so that each finds the daemon and the server at rest."""


def set_level(site, level):
    site.settings("agent", helm={"chart": "chart", "releaseName": "ours", "values": {"level": level}})


def edit(site, stopwatch, level):
    started = time.perf_counter()
    set_level(site, level)
    return stopwatch.when("ours", level) - started


def helm(site, *args):
    place = [f"--kubeconfig={site.kubeconfig}", f"--namespace={site.namespace}"]
    home = {"PATH": os.environ["PATH"], "HOME": str(site.path.with_name("helm-home"))}
    subprocess.run(["helm", *args, *place], check=True, stdout=subprocess.DEVNULL, env=home)


def upgrade(site, stopwatch, level):
    """Until the cluster has the value, and until the command has ended."""
    started = time.perf_counter()
    helm(site, "upgrade", "--install", "theirs", CHART, f"--set-string=level={level}")
    ended = time.perf_counter()
    return stopwatch.when("theirs", level) - started, ended - started


def is_rendering(daemon):
    with suppress(OSError):
        lists = Path(f"/proc/{daemon.process.pid}/task").glob("*/children")
        return any(path.read_text() for path in lists)
    return False


def repair_while_rendering(site, daemon, stopwatch, level):
    """None if the rendering was over before the edit could be made."""
    set_level(site, level)
    while not is_rendering(daemon):
        if site.data("ours") == {"level": level}:
            return None
        time.sleep(0.005)
    seconds = repair(site, stopwatch, "plain", "1")
    eventually(lambda: site.data("ours") == {"level": level})
    return seconds


def measure(site, samples):
    os.environ["PATH"] = f"{fetch_renderers()}:{os.environ['PATH']}"
    shutil.copytree(CHART, site.path / "agent/chart")
    set_level(site, "1")
    site.write("plain.yaml", config_map("plain"))
    daemon, stopwatch = site.daemon(), Stopwatch(site)
    try:
        eventually(lambda: site.data("ours"), 60)
        upgrade(site, stopwatch, "1")
        ours, theirs, repairs = [], [], []
        for number in range(samples):
            time.sleep(PAUSE)
            ours.append(edit(site, stopwatch, f"edit-{number}"))
            time.sleep(PAUSE)
            theirs.append(upgrade(site, stopwatch, f"edit-{number}"))
            time.sleep(PAUSE)
            repairs.append(repair_while_rendering(site, daemon, stopwatch, f"during-{number}"))
    finally:
        daemon.stop()
    arrived, ended = zip(*theirs, strict=True)
    ratio = statistics.median(ours) / statistics.median(arrived)
    row("value saved, object changed: addonmgr", f"{spread(ours)}, {ratio:.2f}x")
    row("command started, object changed: helm upgrade", spread(arrived))
    row("the whole of helm upgrade", spread(ended))
    repairs = list(filter(None, repairs))
    row("edit repaired during a rendering", latency(repairs) if len(repairs) > 1 else "too quick to sample")
