"""A preview's report by addon, by object, or as JSON."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from addonmgr.cli.sync_view import document, health_words, place_of, server_warnings, show_problems
from addonmgr.cli.terminal import console, print_json, say, table, text
from addonmgr.core.addon.status import WORST_FIRST, WRONG, AddonStatus
from addonmgr.core.causes import folded, grouped, is_withheld, subject, with_count, withheld_by
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.outcome import Outcome, State, shown
from addonmgr.core.text import age, some
from addonmgr.core.timestamps import seconds
from addonmgr.engine.report.orphans import REMEDY as ORPHAN_REMEDY
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Settings
from addonmgr.engine.status import behind_in_words
from addonmgr.store.leader import DURATION, Lease

_COLOURS: dict[str, str] = {
    **dict.fromkeys((*WORST_FIRST, Condition.PROGRESSING), "yellow"),
    **dict.fromkeys(WRONG, "red"),
    **dict.fromkeys((State.SYNCED, Condition.HEALTHY), "green"),
}


def is_wrong(report: Report) -> bool:
    return report.has_errors or any(
        shown(each.state) in WRONG or _has_failed(each) for each in report.outcomes
    )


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


def _rank(outcome: Outcome) -> tuple[bool, int, bool]:
    return not _has_failed(outcome), WORST_FIRST.index(shown(outcome.state)), not outcome.is_unhealthy


def _has_failed(outcome: Outcome) -> bool:
    return outcome.state is State.FAILED or outcome.has_failed_health


def _skipped(report: Report) -> list[Problem]:
    return [
        Problem(place_of(group), 0, f"{subject(group)}: {group[0].message}", error=False)
        for group in grouped(each for each in report.outcomes if each.state is State.SKIPPED)
    ]


def show_json(server: str, settings: Settings, report: Report, lease: Lease | None) -> None:
    outcomes, report = _split(report)
    is_stale = any(lease and node.name == lease.node and node.behind for node in report.nodes)
    leader = {"leader": (lease and lease.node) or None, "leaderIsStale": is_stale}
    nodes = [
        {
            "name": node.name,
            "present": node.present,
            "behind": bool(node.behind),
            "behindOn": node.behind,
            "cannotBuild": node.blocked,
        }
        for node in report.nodes
    ]
    more = {
        "stale": bool(report.behind),
        "nodes": nodes,
        "orphans": [ref._asdict() for ref in report.orphans],
    }
    print_json(document(server, settings, report, outcomes) | leader | more)


def show_addons(settings: Settings, report: Report, lease: Lease | None, now: float) -> None:
    _show_the_set(settings, report, lease)
    _show_rows(report.addons, now)
    problems, outcomes = folded(report.problems, report.outcomes)
    # The line about the hold speaks for the objects that it keeps.
    outcomes = [_with_remedy(o) for o in outcomes if o.state not in (State.SKIPPED, State.HELD, State.GONE)]
    notable = [each for each in outcomes if each.state is not State.SYNCED or each.is_unhealthy]
    notable.sort(key=lambda each: (_rank(each), each.addon))
    if notable or report.orphans:
        say("")
    for group in grouped(notable, lambda outcome: f"{_word(outcome)} {_cause(outcome)}"):
        first = group[0]
        word, where = _word(first), place_of(group) if first.state is State.FAILED else _addons_of(group)
        line = ": ".join(filter(None, (where, subject(group, 2), _cause(first))))
        say(f"{word:<11} {line}", _COLOURS.get(word))
    _show_orphans(report.orphans, 10)
    show_problems(problems + _skipped(report) + server_warnings(report))


def show_objects(settings: Settings, report: Report, lease: Lease | None, now: float | None = None) -> None:
    """With `now`, under the addons' own rows."""
    from rich.table import Table

    _show_the_set(settings, report, lease)
    if now is not None:
        _show_rows(report.addons, now)
        say("")
    withheld, _ = withheld_by(report.problems, report.outcomes)
    outcomes = _split(report)[0]
    problems = [with_count(problem, withheld.get(problem, ())) for problem in report.problems]
    show_problems(problems + _skipped(report) + server_warnings(report))
    explained = {each.ref for group in withheld.values() for each in group if is_withheld(each)}
    folders = defaultdict(list)
    for outcome in outcomes:
        folders[outcome.file.rpartition("/")[0] or "."].append(outcome)
    rows = Table(box=None, pad_edge=False)
    for heading in ("FOLDER", "OBJECT", "STATE", "HEALTH", "CAUSE AND REMEDY"):
        rows.add_column(heading, overflow="fold", no_wrap=heading in ("STATE", "HEALTH"))
    for folder, members in sorted(folders.items(), key=lambda item: (_rank(item[1][0]), item[0])):
        for index, row in enumerate(members):
            state, health = shown(row.state), row.health.condition if row.health else ""
            cause = row.message if row.state is not State.FAILED else f"{row.place}: {row.message}"
            rows.add_row(
                text("" if index else folder, "bold"),
                text(str(row.ref)),
                text(state, _COLOURS.get(state, "")),
                text(health, _COLOURS.get(health, "")),
                text("" if row.ref in explained else "; ".join(filter(None, (cause, health_words(row))))),
            )
    if outcomes:
        out = console()
        with out.capture() as capture:
            out.print(rows)
        print("\n".join(line.rstrip() for line in capture.get().splitlines()))
        say(", ".join(f"{n} {state}" for state, n in Counter(shown(o.state) for o in outcomes).items()))
    _show_orphans(report.orphans, len(report.orphans))


def _show_the_set(settings: Settings, report: Report, lease: Lease | None) -> None:
    if report.complete:
        say(f"leader: {_leader(lease)}")
    for node in sorted(report.nodes, key=lambda node: node.name):
        lags = {
            "behind on": node.behind,
            "cannot build": node.blocked,
            "may not yet remove objects of": node.lacking,
        }
        state = "; ".join(f"{words} {some(addons)}" for words, addons in lags.items() if addons) or "current"
        say(f"node {node.name}: {state if node.present else 'not present'}")
    if report.behind:
        say(f"this node, {settings.me.node}, {behind_in_words(report.behind)}", "yellow")
    if report.hold:
        held = [str(each.ref) for each in report.outcomes if each.state is State.HELD]
        say(f"pruning is held, as {report.hold}" + (f" (kept: {some(held, 3)})" if held else ""), "yellow")


def _show_rows(addons: Sequence[AddonStatus], now: float) -> None:
    def rank(addon: AddonStatus) -> tuple[bool, int, bool]:
        return addon.health is not Condition.FAILED, WORST_FIRST.index(addon.state), addon.is_healthy

    rows = [
        (
            each.name,
            each.state,
            each.health or "-",
            f"{each.ready}/{each.objects}",
            each.version or "-",
            each.revision or "-",
            age(now - seconds(each.since)) if each.since else "-",
        )
        for each in sorted(addons, key=rank)
    ]
    if rows:
        table(("ADDON", "STATE", "HEALTH", "READY", "VERSION", "REVISION", "SINCE"), rows, _COLOURS)


def _show_orphans(orphans: Sequence[Ref], most: int) -> None:
    if orphans:
        say(f"{'orphan':<11} {some([str(ref) for ref in orphans], most)}: {ORPHAN_REMEDY}", "yellow")


def _word(outcome: Outcome) -> str:
    """Its state, unless its health is the greater news."""
    if outcome.health and outcome.is_unhealthy and (outcome.state is State.SYNCED or _has_failed(outcome)):
        return outcome.health.condition
    return shown(outcome.state)


def _cause(outcome: Outcome) -> str:
    cause = "; ".join(filter(None, (outcome.message, health_words(outcome))))
    is_unexplained = outcome.health and _has_failed(outcome) and not outcome.remedy
    return f"{cause}; {_describe(outcome)}" if is_unexplained else cause


def _describe(outcome: Outcome) -> str:
    ref = outcome.ref
    words = ["kubectl", *(("-n", ref.namespace) if ref.namespace else ()), "describe"]
    return f"see `{shlex.join([*words, f'{ref.kind.lower()}.{ref.group}'.rstrip('.'), ref.name])}`"


def _addons_of(group: Sequence[Outcome]) -> str:
    return some(dict.fromkeys(each.addon for each in group if each.addon), 3)


def _leader(lease: Lease | None) -> str:
    if lease is None:
        return "unknown, as the Lease cannot be read"
    if not lease.holder:
        return "none (no daemon runs for this set, or it has leader election off)"
    words = lease.node
    if lease.renewed and (silence := time.time() - seconds(lease.renewed)) > DURATION:
        words += f", which by this machine's clock has not renewed its Lease for {silence:.0f}s"
    return words
