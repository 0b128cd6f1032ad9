"""A preview's report as a table by folder, or as JSON."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import UTC, datetime

from addonmgr.cli.sync_view import document, server_warnings, show_problems
from addonmgr.cli.terminal import console, print_json, say, text
from addonmgr.core.health import Condition
from addonmgr.core.model import Problem
from addonmgr.core.outcome import Outcome, State, shown
from addonmgr.core.text import count, some
from addonmgr.engine.once import Report
from addonmgr.engine.settings import Settings
from addonmgr.engine.status import behind_in_words
from addonmgr.kube.lease import DURATION, Lease

WRONG = (State.FAILED, State.BLOCKED, State.MISSING, State.DRIFTED)
_ORDER = (*WRONG, State.PAUSED, State.KEPT, State.CUSTOMISED, State.SYNCED)


def _split(report: Report) -> tuple[list[Outcome], Report]:
    """An object with no mode is not managed, so it has a warning and no state."""
    skipped = [o for o in report.outcomes if o.state is State.SKIPPED]
    warnings = [Problem(o.file, o.line, f"{o.ref}: {o.message}", error=False) for o in skipped]
    managed = [_with_remedy(o) for o in report.outcomes if o.state is not State.SKIPPED]
    return sorted(managed, key=_rank), replace(report, problems=report.problems + warnings)


def _with_remedy(outcome: Outcome) -> Outcome:
    if outcome.state is State.HELD:
        return outcome._replace(message=f"it has no manifest, but pruning is held, as {outcome.message}")
    if not outcome.action:
        return outcome
    where = f" in {some(outcome.fields)}" if outcome.fields else ""
    who = f" by {some(outcome.editors)}" if outcome.editors else ""
    return outcome._replace(
        message=f"{outcome.message}{where}{who}; `addonmgr sync` would have it {outcome.action}"
    )


def _rank(outcome: Outcome) -> tuple[int, bool]:
    return _ORDER.index(shown(outcome.state)), not _is_unhealthy(outcome)


def _is_unhealthy(outcome: Outcome) -> bool:
    return bool(outcome.health and outcome.health.condition is not Condition.HEALTHY)


def show_json(server: str, settings: Settings, report: Report, lease: Lease | None) -> None:
    outcomes, report = _split(report)
    leader = {"leader": (lease and lease.node) or None, "leaderIsStale": bool(lease and lease.behind)}
    nodes = [
        {
            "name": node.name,
            "present": node.present,
            "behind": bool(node.holdings.behind),
            "behindOn": node.holdings.behind,
        }
        for node in report.nodes
    ]
    print_json(
        document(server, settings, report, outcomes) | leader | {"stale": bool(report.behind), "nodes": nodes}
    )


def show_table(settings: Settings, report: Report, lease: Lease | None) -> None:
    from rich.table import Table

    outcomes, report = _split(report)
    if report.complete:
        say(f"leader: {_leader(lease)}")
    for node in report.nodes:
        state = f"behind on {some(node.holdings.behind)}" if node.holdings.behind else "current"
        say(f"node {node.name}: {state if node.present else 'not present'}")
    if report.behind:
        say(f"this node, {settings.me.node}, {behind_in_words(report.behind)}", "yellow")
    if report.hold:
        say(f"pruning is held, as {report.hold}", "yellow")
    show_problems(report.problems + server_warnings(report))
    if not outcomes:
        return
    folders = defaultdict(list)
    for outcome in outcomes:
        folders[outcome.file.rpartition("/")[0] or "."].append(outcome)
    table = Table(box=None, pad_edge=False)
    for heading in ("FOLDER", "OBJECT", "STATE", "HEALTH", "CAUSE AND REMEDY"):
        table.add_column(heading, overflow="fold", no_wrap=heading in ("STATE", "HEALTH"))
    for folder, rows in sorted(folders.items(), key=lambda item: (_rank(item[1][0]), item[0])):
        for index, row in enumerate(rows):
            state = shown(row.state)
            cause = row.message if row.state is not State.FAILED else f"{row.place}: {row.message}"
            table.add_row(
                text("" if index else folder, "bold"),
                text(str(row.ref)),
                text(state, "red" if state in WRONG else "green" if state is State.SYNCED else "yellow"),
                text(row.health.condition if row.health else "", "yellow" if _is_unhealthy(row) else ""),
                text("; ".join(filter(None, (cause, row.health and row.health.message)))),
            )
    out = console()
    with out.capture() as capture:
        out.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
    say(", ".join(f"{number} {state}" for state, number in Counter(shown(o.state) for o in outcomes).items()))


def _leader(lease: Lease | None) -> str:
    if lease is None:
        return "unknown, as the Lease cannot be read"
    if not lease.holder:
        return "none (no daemon runs for this set, or it has leader election off)"
    age = (datetime.now(UTC) - datetime.fromisoformat(lease.renewed)).total_seconds() if lease.renewed else 0
    silent = (
        f", which by this machine's clock has not renewed its Lease for {age:.0f}s" if age > DURATION else ""
    )
    return (
        lease.node
        + silent
        + (f" (stale for or lacking {count(lease.behind, 'addon')})" if lease.behind else "")
    )
