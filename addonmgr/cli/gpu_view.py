"""How `addonmgr gpu` shows what it found."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from rich.table import Column, Table

from addonmgr.cli.terminal import console, print_json, say, text
from addonmgr.core.text import some
from addonmgr.gpu.nodes import GpuState
from addonmgr.gpu.report import GpuReport, fold
from addonmgr.gpu.smoke_pod import NodeResult, SmokeResult, Verdict
from addonmgr.kube.errors import KubeError, Refused, Unreachable

_COLOURS = {GpuState.WAITING: "red", GpuState.READY: "green", GpuState.DRA: "green"}


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """On stderr: a spinner on a terminal, and otherwise a line for each change."""
    if sys.stderr.isatty():
        with console(stderr=True).status(text("Asking the cluster")) as status:
            yield lambda line: status.update(text(line))
        return
    last = ""

    def log(line: str) -> None:
        nonlocal last
        if line != last:
            say(last := line, stderr=True)

    yield log


def show_report(report: GpuReport, server: str, waited: float | None) -> None:
    say(f"GPUs of {server}")
    if report.nodes:
        console().print(_table(report))
    _show_remedies(report)
    say("")
    say(report.summary, None if report.failures else "green")
    if report.failures:
        verdict = "Failed" if waited is None else f"Gave up after {waited:g} s (--timeout)"
        say(f"{verdict}: {'; '.join(report.failures)}.", "red")


def _table(report: GpuReport) -> Table:
    columns = [Column(header, overflow="fold") for header in ("STATE", "NODES", "GPUS EACH", "PROBLEMS")]
    table = Table(*columns, box=None, pad_edge=False)
    for group in fold(report.nodes):
        first = group[0]
        table.add_row(
            text(first.state, _COLOURS.get(first.state, "dim")),
            text(some([entry.node.name for entry in group], most=3)),
            text(str(first.node.gpus)),
            text(", ".join(finding.cause for finding in first.findings)),
        )
    return table


def _show_remedies(report: GpuReport) -> None:
    """Below the table, which would wrap their commands. Each is worded for its first node."""
    problems: dict[str, tuple[str, list[str]]] = {}
    for entry in report.nodes:
        for finding in entry.findings:
            problems.setdefault(finding.message, (finding.remedy, []))[1].append(entry.node.name)
    for message, (remedy, names) in problems.items():
        say("")
        say(f"{some(names, most=1)}: {message}", "yellow")
        for line in remedy.split("\n"):
            say(f"  {line}")


def _show_rows(rows: Sequence[NodeResult]) -> None:
    """Not as a table, which would wrap a command or a log's lines."""
    width = max(len("NODE"), *(len(row.name) for row in rows))
    say("")
    say(f"{'NODE':<{width}}  RESULT   DETAIL")
    for row in rows:
        first, *rest = row.message.split("\n")
        say(f"{row.name:<{width}}  {row.result:<7}  {first}", "red" if row.result is Verdict.FAILED else None)
        for line in rest:
            say(f"    {line}")


def show_outcome(outcome: SmokeResult) -> None:
    if outcome.nodes:
        _show_rows(outcome.nodes)
    for line in f"Smoke test {'passed' if outcome.passed else 'failed'}: {outcome.message}".split("\n"):
        say(line, "green" if outcome.passed else "red")


def show_json(report: GpuReport, outcome: SmokeResult | None, passed: bool) -> None:
    nodes = [
        {
            "name": entry.node.name,
            "state": entry.state,
            "gpus": entry.node.gpus,
            "problems": [
                {"cause": each.cause, "message": each.message, "remedy": each.remedy}
                for each in entry.findings
            ],
        }
        for entry in report.nodes
    ]
    smoke = outcome and {key: value for key, value in asdict(outcome).items() if value is not None}
    print_json(
        {"ok": passed, "usable": report.usable, "failures": report.failures, "smoke": smoke, "nodes": nodes}
    )


def with_remedy(error: KubeError) -> str:
    if isinstance(error, Unreachable):
        return f"{error}; check --kubeconfig and --context, or use --wait for a cluster that is starting"
    if isinstance(error, Refused) and error.status == 403:
        return (
            f"{error}; this user must be able to list nodes, pods, events, daemonsets and resourceslices, "
            "and to get nodes"
        )
    return str(error)
