"""How long a set is without a leader."""

import signal
import time

from bench.figures import row, spread
from tests.support.objects import config_map
from tests.support.site import Site


def measure(cluster, folder, runs):
    nodes = [Site(cluster, folder / f"handover-{node}", "kube-public", node) for node in "ab"]
    for node in nodes:
        node.write("a.yaml", config_map())
    leader = nodes[0].daemon()
    for name, ending in (("a clean stop", signal.SIGTERM), ("a crash", signal.SIGKILL)):
        exits, handovers = [], []
        for run in range(runs):
            nodes.reverse()
            follower = nodes[0].daemon(until="following")
            # At different points between two renewals.
            time.sleep(1 + run * 0.7)
            started = time.perf_counter()
            leader.stop(ending)
            exits.append(time.perf_counter() - started)
            follower.wait_for("watching")
            handovers.append(time.perf_counter() - started)
            leader = follower
        if ending == signal.SIGTERM:
            row("SIGTERM to exit", spread(exits))
        row(f"{name} to the next leader's first pass", spread(handovers))
    leader.stop()
