"""Whole commands, start-up included, against kubectl doing the same work."""

import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from addonmgr.sandbox.plane import Sandbox
from bench import workload
from bench.figures import row, spread
from tests.support.cluster import Cluster
from tests.support.objects import MODE
from tests.support.releases import FIRST
from tests.support.site import ADDONMGR, Site

FLOOR, EARLIER = "bare script", f"addonmgr sync of {FIRST}"
OURS, SERVER_SIDE, PRUNE = "addonmgr sync", "kubectl apply --server-side", "kubectl apply --prune"


def commands(site):
    cache = site.kubeconfig.with_name("kubectl-cache")
    apply = [
        site.cluster.sandbox.kubectl,
        f"--kubeconfig={site.kubeconfig}",
        f"--cache-dir={cache}",
        "apply",
        "-Rf",
    ]
    return {
        OURS: [ADDONMGR, "sync", *site.args],
        EARLIER: ["env", f"PYTHONPATH={site.path.with_name(FIRST)}", ADDONMGR, "sync", *site.args],
        FLOOR: [sys.executable, Path(__file__).with_name("floor.py"), site.kubeconfig, site.path],
        SERVER_SIDE: [*apply, site.path, "--server-side"],
        PRUNE: [*apply, site.path, "--prune", "-l", f"{MODE}=Reconcile"],
    }


def unpack_earlier(folder):
    """The first release, which stored no revisions. It runs with today's dependencies."""
    root = Path(__file__).parents[1]
    archive = subprocess.check_output(["git", "-C", root, "archive", f"--prefix={FIRST}/", FIRST, "addonmgr"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / FIRST], check=True)


def timed(command, check=True):
    started = time.perf_counter()
    code = subprocess.run(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=check
    ).returncode
    return time.perf_counter() - started, code


class Trials:
    def __init__(self):
        self.seconds, self.requests = defaultdict(list), {}

    def run(self, cluster, phase, name, command):
        """A command that fails is run again, as kubectl must be for a CRD and its objects together."""
        mark, agent, total = cluster.mark(), name.split()[0], 0
        for tries_left in (2, 1, 0):
            seconds, code = timed(command, check=not tries_left or name == OURS)
            total += seconds
            if not code:
                break
        self.seconds[phase, name].append(total)
        self.requests[phase, name] = len(cluster.requests(mark, agent)), len(cluster.writes(mark, agent))

    def show(self):
        for (phase, name), seconds in sorted(self.seconds.items()):
            peer = self.seconds.get((phase, SERVER_SIDE))
            ratio = f", {statistics.median(seconds) / statistics.median(peer):.2f}x" if peer else ""
            if name == OURS and len(seconds) > 1:
                by_round = [ours / theirs for ours, theirs in zip(seconds, peer, strict=True)]
                ratio += f" ({min(by_round):.2f}-{max(by_round):.2f})"
            if name == OURS and (earlier := self.seconds.get((phase, EARLIER))):
                ratio += f", {statistics.median(seconds) / statistics.median(earlier):.2f}x of {FIRST}"
            requests, writes = self.requests[phase, name]
            row(f"{phase}: {name}", f"{spread(seconds)}{ratio}, {requests} requests, {writes} writes")


def compare(site, size, runs, peers, slow_up_to):
    """Ours goes last in each round, so the set is left synced."""
    trials = Trials()
    for number in range(runs):
        for name in (SERVER_SIDE, OURS) if number and size > slow_up_to else (*peers, OURS):
            workload.empty(site)
            # With nothing to change, --prune takes over a minute for each 1,000 objects.
            is_slow = name == PRUNE and (number or size > slow_up_to)
            for phase in ("first",) if is_slow else ("first", "unchanged"):
                trials.run(site.cluster, phase, name, commands(site)[name])
    trials.show()


def compare_on_corpus(corpus, folder, runs, version, set_user):
    """A control plane per trial, as CRDs, namespaces and webhooks do not go without a trace."""
    trials, plain = Trials(), folder / "corpus-plain"
    shutil.copytree(corpus, plain, copy_function=shutil.copyfile)
    for number in range(runs):
        for name in (SERVER_SIDE, OURS):
            with Sandbox(version, controllers=False, audit=True, durable=True) as sandbox:
                site = Site(Cluster(sandbox), folder / f"corpus-{number}", "default")
                set_user(site)
                if name == OURS:
                    (site.path / "vendors").symlink_to(plain)
                else:
                    site.path = plain
                for phase in ("first", "unchanged"):
                    trials.run(site.cluster, phase, name, commands(site)[name])
    trials.show()


def start_up(runs=20):
    both = {
        "addonmgr --help": [ADDONMGR, "--help"],
        "Python and click alone": [sys.executable, "-c", "import click"],
    }
    rounds = [[timed(command)[0] * 1000 for command in both.values()] for _ in range(runs)]
    for name, times in zip(both, zip(*rounds, strict=True), strict=True):
        row(name, spread(times, "ms", 0))
