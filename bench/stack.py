"""A cluster's charts, installed and then upgraded: one `sync` against `helm upgrade --install` of each."""

import os
import re
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from addonmgr.sandbox.plane import Sandbox
from addonmgr.sandbox.programs import fetch_renderers
from bench import stack_charts
from bench.figures import row, spread
from tests.support.cluster import Cluster
from tests.support.site import ADDONMGR, Site

OURS, IN_TURN, AT_ONCE = "addonmgr sync", "helm, in turn", "helm, all at once"
PHASES = ("install", "upgrade")
PAUSE = 3.0
"""Before each phase. The server goes on with its OpenAPI documents after its start, and after a new CRD."""


def lay_out(site, charts):
    """Each folder of `charts` is a chart, and NAME.yaml beside it may hold its values."""
    for chart in filter(os.path.isdir, sorted(charts.iterdir())):
        shutil.copytree(chart, site.path / chart.name / "chart")
        values = chart.with_name(f"{chart.name}.yaml")
        site.write(f"{chart.name}/values.yaml", values.read_text() if values.exists() else "{}")
        site.settings(
            chart.name, namespace=chart.name, helm={"chart": "chart", "valuesFiles": ["values.yaml"]}
        )


def next_version(site):
    """Most objects have the chart's version in a label."""
    for path in site.path.glob("*/chart/Chart.yaml"):
        path.write_text(re.sub(r"(?m)^version:.*", "version: 99.0.0", path.read_text()))


def run(command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stdout}{done.stderr}")


def helm(site, folder, phase):
    verb = ["install", "--create-namespace"] if phase == "install" else ["upgrade"]
    place = [f"--kubeconfig={site.kubeconfig}", f"--namespace={folder.name}"]
    home = {"PATH": os.environ["PATH"], "HOME": str(site.path.with_name("helm-home"))}
    run(["helm", *verb, folder.name, folder / "chart", f"--values={folder}/values.yaml", *place], env=home)


def deliver(site, way, phase):
    folders = sorted(filter(os.path.isdir, site.path.iterdir()))
    if way == OURS:
        run([ADDONMGR, "sync", *site.args])
    else:
        with ThreadPoolExecutor(len(folders) if way == AT_ONCE else 1) as pool:
            list(pool.map(lambda folder: helm(site, folder, phase), folders))


def measure(folder, charts, runs, version, set_user):
    """On a new control plane for each trial. Without `charts`, on those of `stack_charts`."""
    os.environ["PATH"] = f"{fetch_renderers()}:{os.environ['PATH']}"
    if not charts:
        stack_charts.write(charts := folder / "stack-charts")
    seconds, counts = defaultdict(list), {}
    for number in range(runs):
        for index, way in enumerate((IN_TURN, OURS, AT_ONCE)):
            with Sandbox(version, controllers=False, audit=True, durable=True) as sandbox:
                site = Site(Cluster(sandbox), folder / f"stack-{number}-{index}/addons", "default")
                set_user(site)
                lay_out(site, charts)
                for phase in PHASES:
                    time.sleep(PAUSE)
                    mark, started = site.cluster.mark(), time.perf_counter()
                    deliver(site, way, phase)
                    seconds[phase, way].append(time.perf_counter() - started)
                    if way == OURS:
                        counts[phase] = len(site.cluster.requests(mark)), len(site.cluster.writes(mark))
                    next_version(site)
    for phase in PHASES:
        for way in (OURS, IN_TURN, AT_ONCE):
            ratio = statistics.median(seconds[phase, way]) / statistics.median(seconds[phase, IN_TURN])
            sent = ", {} requests, {} writes".format(*counts[phase]) if way == OURS else ""
            row(f"{phase}: {way}", f"{spread(seconds[phase, way])}, {ratio:.2f}x{sent}")
