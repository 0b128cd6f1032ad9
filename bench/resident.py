"""The daemon: how soon it answers, and what it costs at rest."""

import json
import os
import shutil
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue

import urllib3

from addonmgr.core.addon.lifecycle import GOOD_AFTER
from bench import workload
from bench.figures import latency, row
from tests.support.cluster import eventually
from tests.support.nodes import published
from tests.support.site import Site

SAMPLES = 200
PAUSE = 0.1
"""Between samples, so that each finds the daemon at rest."""


def usage(pid):
    """CPU seconds, resident and peak megabytes, threads and open descriptors."""
    times = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return {
        "cpu": sum(map(int, times)) / os.sysconf("SC_CLK_TCK"),
        "resident": int(status["VmRSS"].split()[0]) * 1024 / 1e6,
        "peak": int(status["VmHWM"].split()[0]) * 1024 / 1e6,
        "threads": int(status["Threads"]),
        "descriptors": len(os.listdir(f"/proc/{pid}/fd")),
    }


class Stopwatch:
    """Sees ConfigMaps change through a watch of its own."""

    def __init__(self, site):
        cluster, self._seen = site.cluster, SimpleQueue()
        path = cluster.path("ConfigMap", None, site.namespace)
        version = cluster.request("GET", path, limit=1)["metadata"]["resourceVersion"]
        self._stream = cluster.watch(path, resourceVersion=version)
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with suppress(urllib3.exceptions.ProtocolError):  # It lasts as long as the sandbox.
            for line in self._stream:
                obj = json.loads(line)["object"]
                self._seen.put(
                    (obj["metadata"].get("name"), obj.get("data", {}).get("level"), time.perf_counter())
                )

    def when(self, name, level):
        while (seen := self._seen.get(timeout=120))[:2] != (name, level):
            pass
        return seen[2]


def save(site, stopwatch, size, number, *, new):
    """Changes one object of a file's ten, or adds a file with one."""
    index = number * 7 % (size // workload.PER_FILE)
    documents = list(workload.objects(index, site.namespace))
    file = workload.file_name(index)
    if new:
        file, documents = (
            f"new-{number}.yaml",
            list(workload.objects(number, site.namespace, prefix="new"))[:1],
        )
    documents[0]["data"]["level"] = level = f"saved-{number}"
    text = workload.text(documents)
    started = time.perf_counter()
    site.write(file, text)
    return stopwatch.when(documents[0]["metadata"]["name"], level) - started


def repair(site, stopwatch, name, level):
    """From when the edit shows in the API to when its repair does."""
    site.edit("ConfigMap", name, {"data": {"level": "edited"}})
    edited = stopwatch.when(name, "edited")
    return stopwatch.when(name, level) - edited


def sample(measure, count=SAMPLES):
    return [time.sleep(PAUSE) or measure(number) for number in range(count)]


def at_rest(site, daemon, seconds):
    time.sleep(GOOD_AFTER + 5)
    mark, before = site.cluster.mark(), usage(daemon.process.pid)["cpu"]
    time.sleep(seconds)
    share = (usage(daemon.process.pid)["cpu"] - before) / seconds
    show_rest(site.cluster.requests(mark), len(site.cluster.writes(mark)), share, seconds)


def show_rest(requests, writes, share, seconds):
    verbs = Counter(
        each["verb"] for each in requests if each.get("objectRef", {}).get("resource") != "leases"
    )
    parts = ", ".join(f"{count * 60 / seconds:.1f} {verb}" for verb, count in verbs.most_common())
    row(f"at rest for {seconds} s: CPU", f"{share:.2%} of a core")
    row("requests a minute, Leases aside", f"{verbs.total() * 60 / seconds:.1f} ({parts})")
    row("requests a minute for Leases", f"{(len(requests) - verbs.total()) * 60 / seconds:.1f}")
    row("writes, Leases aside", writes)


def updates(daemon):
    return sum('"event": "updated"' in line for line in list(daemon.lines))


def measure_corpus(site, corpus, rest):
    """The daemon makes the first apply too, so the peak includes that."""
    shutil.copytree(corpus, site.path, copy_function=shutil.copyfile, dirs_exist_ok=True)
    daemon = site.daemon(until=None)
    try:
        daemon.wait_for("watching", timeout=300)
        eventually(lambda: site.command("diff", code=None).code == 0, 120)
        at_rest(site, daemon, rest)
        show_peak(daemon)
    finally:
        daemon.stop()


def show_peak(daemon):
    row("peak resident memory", f"{usage(daemon.process.pid)['peak']:.0f} MB")


def from_follower(site, stopwatch, size):
    """Only the follower gets the files, so the leader has to apply the stored revision."""
    other = Site(site.cluster, site.path.with_name(f"{site.path.name}-follower"), site.namespace, "follower")
    other.name, other.kubeconfig = site.name, site.kubeconfig
    shutil.rmtree(other.path)
    shutil.copytree(site.path, other.path)
    daemon = other.daemon(until=None)
    try:
        daemon.wait_for("following", timeout=300)
        eventually(lambda: len(published(other)) == len(published(site)), 300)
        return sample(lambda n: save(other, stopwatch, size, SAMPLES + n, new=False))
    finally:
        daemon.stop()


def measure(site, size, rest):
    """The set must be synced already."""
    daemon = site.daemon(until=None)
    try:
        daemon.wait_for("watching", timeout=300)
        at_rest(site, daemon, rest)
        stopwatch, maps = Stopwatch(site), size // 2
        row(
            "edit in the cluster, repaired",
            latency(sample(lambda n: repair(site, stopwatch, f"app-{n % maps}", "1"))),
        )
        row(
            "file saved, object changed", latency(sample(lambda n: save(site, stopwatch, size, n, new=False)))
        )
        row("file saved, object created", latency(sample(lambda n: save(site, stopwatch, size, n, new=True))))

        workload.fill(site, size, "2")
        during = []
        while updates(daemon) < SAMPLES + size * 0.9:
            number = len(during) % SAMPLES
            during.append(repair(site, stopwatch, f"new-{number * 5}", f"saved-{number}"))
            time.sleep(size / 20_000)
        row(
            "edit repaired while every file is applied",
            latency(during) if len(during) > 1 else "too quick to sample",
        )
        eventually(lambda: updates(daemon) >= SAMPLES + size, 300)
        show_peak(daemon)
        row("file saved on a follower, object changed", latency(from_follower(site, stopwatch, size)))
    finally:
        daemon.stop()
        site.remove(*(path.name for path in site.path.glob("new-*.yaml")))
        workload.fill(site, size)
