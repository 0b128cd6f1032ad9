"""Surveying again and again until the cluster passes."""

import time
from collections.abc import Callable

from addonmgr.gpu.report import GpuReport
from addonmgr.kube.errors import KubeError

POLL_SECONDS = 1.0


def wait_until_usable(
    look: Callable[[], GpuReport], timeout: float, progress: Callable[[str], None]
) -> GpuReport:
    """The last report. An error is raised only if it stands at the end: a new cluster passes through many."""
    deadline = time.monotonic() + timeout
    while True:
        started = time.monotonic()
        try:
            report = look()
        except KubeError as error:
            if time.monotonic() >= deadline:
                raise
            progress(f"Waiting: {error}")
        else:
            if not report.failures or time.monotonic() >= deadline:
                return report
            progress(f"Waiting: {'; '.join(report.failures)}. {report.summary}")
        now = time.monotonic()
        # Resting as long as the survey took keeps a large cluster's API server from serving only us.
        time.sleep(max(0.0, min(max(POLL_SECONDS, now - started), deadline - now)))
