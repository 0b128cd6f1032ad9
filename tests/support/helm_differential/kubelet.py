"""No kubelet runs in a sandbox, so this ends the hooks' pods."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

from tests.support.cluster import ApiError
from tests.support.helm_differential.story import ENDS, NAME


@contextmanager
def ending_pods(cluster, namespace):
    """Yields a list, which gets the time at which each pod ended, and the name of its hook."""
    ended, stop = [], threading.Event()

    def end(pod):
        metadata = pod["metadata"]
        patch = {"status": {"phase": metadata["annotations"][ENDS]}}
        ended.append((datetime.now(UTC), metadata["annotations"][NAME]))
        try:
            cluster.patch("Pod", metadata["name"], namespace, patch, "kubelet", "status")
        except ApiError as error:
            assert error.status == 404

    def run():
        seen = set()
        while not stop.wait(0.1):
            for pod in cluster.list("Pod", namespace, fieldSelector="status.phase=Pending"):
                # Not at first sight, so that a tool that does not wait for it has time to go on.
                if pod["metadata"]["uid"] in seen and ENDS in pod["metadata"].get("annotations", {}):
                    end(pod)
                seen.add(pod["metadata"]["uid"])

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run)
        try:
            yield ended
        finally:
            stop.set()
        running.result()
