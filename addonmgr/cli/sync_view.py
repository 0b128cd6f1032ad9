"""A report as lines or as JSON."""

from collections import Counter
from collections.abc import Iterable

from addonmgr.cli.terminal import print_json, say
from addonmgr.core.model import Json, Problem
from addonmgr.core.outcome import Action, Outcome, State, shown
from addonmgr.core.text import some
from addonmgr.engine.once import Report
from addonmgr.engine.settings import Settings

_WARNINGS = (State.SKIPPED, State.KEPT, State.STALE, State.PAUSED, State.BLOCKED)


def show_text(report: Report, unhealthy: list[Outcome]) -> None:
    for outcome in report.outcomes:
        if outcome.action:
            fields = f" ({some(outcome.fields, 3)})" if outcome.fields else ""
            reason = "" if outcome.state is State.FAILED else f": {outcome.message}{fields}"
            origin = f" from {outcome.file}" if outcome.file else ""
            say(
                f"{outcome.action:<10} {outcome.ref}{origin}{reason}",
                "red" if outcome.action is Action.PRUNED else "green",
            )
    show_troubles(report)
    for outcome in unhealthy:
        say(
            f"error: {outcome.ref} is not ready: {outcome.health.message if outcome.health else ''}",
            "red",
            stderr=True,
        )
    tally = Counter(
        o.action
        if o.action and o.state is not State.FAILED
        else "unchanged"
        if o.state is State.SYNCED
        else o.state
        for o in report.outcomes
    )
    if report.complete:
        say(", ".join(f"{number} {word}" for word, number in tally.items()) or "nothing to do")


def show_troubles(report: Report) -> None:
    """On standard error: everything that is not as the directory asks, and why."""
    problems = _problems(report)
    for outcome in report.outcomes:
        if outcome.state is State.FAILED or outcome.state in _WARNINGS:
            verb = "" if outcome.state in (State.FAILED, State.SKIPPED) else f" is {outcome.state}"
            is_error = outcome.state in (State.FAILED, State.BLOCKED)
            problems.append(Problem(outcome.place, 0, f"{outcome.ref}{verb}: {outcome.message}", is_error))
    show_problems(problems)
    if report.hold:
        held = [str(outcome.ref) for outcome in report.outcomes if outcome.state is State.HELD]
        say(f"error: pruning is held, as {report.hold} (kept: {some(held)})", "red", stderr=True)


def _problems(report: Report) -> list[Problem]:
    return report.problems + server_warnings(report)


def server_warnings(report: Report) -> list[Problem]:
    return [
        Problem(outcome.file, outcome.line, f"{outcome.ref}: {warning}", error=False)
        for outcome in report.outcomes
        for warning in outcome.warnings
    ]


def show_problems(problems: Iterable[Problem]) -> None:
    for problem in sorted(problems, key=lambda problem: problem.error):
        say(
            f"{'error' if problem.error else 'warning'}: {problem}",
            "red" if problem.error else "yellow",
            stderr=True,
        )


def document(server: str, settings: Settings, report: Report, outcomes: Iterable[Outcome]) -> Json:
    """What `sync` and `status` both print with `-o json`."""
    return {
        "server": server,
        "directory": str(settings.addon_path),
        "set": settings.me.set_name,
        "node": settings.me.node,
        "addons": [
            {
                "name": each.name,
                "revision": each.revision or None,
                "state": each.state,
                "objects": each.objects,
            }
            for each in report.addons
        ],
        "objects": [
            {
                "group": outcome.ref.group,
                "kind": outcome.ref.kind,
                "namespace": outcome.ref.namespace,
                "name": outcome.ref.name,
                "addon": outcome.addon or None,
                "file": outcome.file,
                "mode": outcome.mode,
                "state": shown(outcome.state),
                "action": outcome.action,
                "health": outcome.health and outcome.health.condition,
                "message": "; ".join(
                    filter(None, (outcome.message, outcome.health and outcome.health.message))
                ),
                "fields": outcome.fields,
                "warnings": outcome.warnings,
            }
            for outcome in outcomes
        ],
        "problems": [
            {"level": "error" if p.error else "warning", "file": p.file, "line": p.line, "message": p.message}
            for p in _problems(report)
        ],
        "pruningHeld": report.hold or None,
    }


def show_json(server: str, settings: Settings, report: Report, *, converged: bool) -> None:
    print_json({"converged": converged} | document(server, settings, report, report.outcomes))
