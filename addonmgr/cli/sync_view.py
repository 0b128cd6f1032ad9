"""A report as lines."""

from collections import Counter
from collections.abc import Sequence

from addonmgr.cli.terminal import say, show_problems
from addonmgr.core.addon.status import PUT_OFF, Wait
from addonmgr.core.model import Problem
from addonmgr.core.object.grouping import as_problem, folded, grouped, subject
from addonmgr.core.object.outcome import Action, Outcome, State, with_template
from addonmgr.core.text import count, some
from addonmgr.engine.report.run import Report

_WARNINGS = (State.SKIPPED, State.KEPT, State.STALE, State.PAUSED, State.BLOCKED)


def show_text(report: Report, unhealthy: Sequence[Outcome], *, waited: bool = False) -> None:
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
    for group in grouped(unhealthy, _why_unready):
        say(f"error: {subject(group)} {_is(group)} not ready: {_why_unready(group[0])}", "red", stderr=True)
    tally = Counter(
        o.action
        if o.action and o.state is not State.FAILED
        else "unchanged"
        if o.state is State.SYNCED
        else o.state
        for o in report.outcomes
    )
    if report.complete:
        counts = ", ".join(f"{number} {word}" for word, number in tally.items()) or "nothing to do"
        say(f"{counts}; {_readiness(report)}" if waited else counts)


def _readiness(report: Report) -> str:
    # A rollback that holds is an error, except to the commands for an incident.
    is_meant = not report.has_errors
    addons = [each for each in report.addons if each.health]
    unready = [
        each.name
        for each in addons
        if not (each.is_ready or (each.is_healthy and each.waits(Wait.ROLLED_BACK) and is_meant))
    ]
    ready = f"{len(addons) - len(unready)} of {count(len(addons), 'addon')} ready"
    return f"{ready} (not {some(unready)})" if unready else ready


def _why_unready(outcome: Outcome) -> str:
    return PUT_OFF if outcome.is_put_off else health_words(outcome)


def health_words(outcome: Outcome) -> str:
    return "; ".join(filter(None, (outcome.health and outcome.health.message, outcome.remedy)))


def _is(group: Sequence[Outcome]) -> str:
    return "are" if group[1:] else "is"


def show_troubles(report: Report) -> None:
    show_problems(troubles(report))


def troubles(report: Report) -> list[Problem]:
    """Everything that is not as the directory asks, and why."""
    problems, outcomes = folded(report.problems, report.outcomes)
    for group in grouped(o for o in outcomes if o.state is State.FAILED or o.state in _WARNINGS):
        first = group[0]
        verb = "" if first.state in (State.FAILED, State.SKIPPED) else f" {_is(group)} {first.state}"
        is_error = first.state in (State.FAILED, State.BLOCKED)
        problems.append(Problem(place_of(group), 0, f"{subject(group)}{verb}: {first.message}", is_error))
    problems += server_warnings(report)
    if report.hold:
        held = [str(outcome.ref) for outcome in report.outcomes if outcome.state is State.HELD]
        problems.append(Problem("", 0, f"pruning is held, as {report.hold} (kept: {some(held)})"))
    return problems


def place_of(group: Sequence[Outcome]) -> str:
    if not group[1:]:
        return group[0].source
    files = some(dict.fromkeys(each.file for each in group if each.file), 2)
    return with_template(files, some(dict.fromkeys(each.template for each in group if each.template), 2))


def each_warning(report: Report) -> list[Outcome]:
    return [each._replace(message=warning) for each in report.outcomes for warning in each.warnings]


def server_warnings(report: Report) -> list[Problem]:
    return [
        Problem(place_of(group), 0, f"{subject(group)}: {group[0].message}", error=False)
        if group[1:]
        else as_problem(group[0], error=False)
        for group in grouped(each_warning(report))
    ]
