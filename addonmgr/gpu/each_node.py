"""The smoke test on every node that has GPUs, a few at a time."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from addonmgr.core.text import count
from addonmgr.gpu.nodes import GpuState
from addonmgr.gpu.report import GpuReport, NodeReport
from addonmgr.gpu.smoke import SmokeTest
from addonmgr.gpu.smoke_pod import NodeResult, SmokeResult, Verdict, resource_for


def on_each_node(test: SmokeTest, report: GpuReport, at_once: int) -> SmokeResult:
    ended, rows = threading.Event(), []
    entries = [entry for entry in report.nodes if entry.state is GpuState.WAITING or entry.node.has_gpus]
    each = replace(test, interrupted=lambda: ended.is_set() or test.interrupted())
    with ThreadPoolExecutor(at_once) as pool:
        try:
            for future in as_completed([pool.submit(_row, each, entry) for entry in entries]):
                rows.append(row := future.result())
                if not test.interrupted():
                    test.progress(f"Smoke test: {row.name} {row.result} ({len(rows)} of {len(entries)})")
        finally:
            # Leaving the pool waits for each pod's removal.
            ended.set()
    rows.sort(key=lambda row: (list(Verdict).index(row.result), row.name))
    tally = Counter(row.result for row in rows)
    counts = (f"{count(number, 'node')} {result}" for result, number in tally.items())
    message = ", ".join(counts) or "no node has a GPU"
    if test.interrupted():
        return SmokeResult(False, f"interrupted; {message}", tuple(rows))
    return SmokeResult(Verdict.PASSED in tally and Verdict.FAILED not in tally, message, tuple(rows))


def _row(test: SmokeTest, entry: NodeReport) -> NodeResult:
    node = entry.node
    if entry.state is GpuState.SKIPPED:
        return NodeResult(node.name, Verdict.SKIPPED, "it is cordoned")
    if entry.state is GpuState.DRA:
        return NodeResult(node.name, Verdict.SKIPPED, "GPUs under DRA cannot be tested")
    if entry.state is not GpuState.READY:
        causes = ", ".join(finding.cause for finding in entry.findings) or entry.state
        return NodeResult(node.name, Verdict.FAILED, f"it has no usable GPU ({causes})")
    if not resource_for([node], test.image):
        return NodeResult(node.name, Verdict.SKIPPED, "other makers' GPUs need --image")
    if test.interrupted():
        return NodeResult(node.name, Verdict.SKIPPED, "interrupted")
    outcome = test.run([node], on=node.name)
    return NodeResult(node.name, Verdict.PASSED if outcome.passed else Verdict.FAILED, outcome.message)
