"""A preview's report by addon, by object, or as JSON."""

import shlex
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from addonmgr.cli.report_json import document
from addonmgr.cli.status_sources import StatusResult, StatusSource
from addonmgr.cli.sync_view import health_words, place_of, server_warnings
from addonmgr.cli.terminal import Row, print_json, say, show_problems, table
from addonmgr.core.addon.status import PUT_OFF, WORST_FIRST, WRONG, AddonStatus, Wait, is_hook
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.grouping import (
    folded,
    grouped,
    is_refused_upgrade,
    is_withheld,
    subject,
    with_count,
    withheld_by,
)
from addonmgr.core.object.outcome import Outcome, State, shown
from addonmgr.core.text import age, some
from addonmgr.core.timestamps import seconds
from addonmgr.engine.report.orphans import REMEDY as ORPHAN_REMEDY
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Settings
from addonmgr.engine.status import behind_in_words
from addonmgr.kube.kubectl import Kubectl
from addonmgr.store.leader import DURATION, Lease

_COLOURS: dict[str, str] = {
    **dict.fromkeys((*WORST_FIRST, Condition.PROGRESSING), "yellow"),
    **dict.fromkeys(WRONG, "red"),
    **dict.fromkeys((State.SYNCED, Condition.HEALTHY), "green"),
}
_HEADINGS = ("ADDON", "STATE", "HEALTH", "READY", "VERSION", "REVISION", "SINCE", "WANTED")
_WANTED_WIDTH = 14


def is_wrong(report: Report) -> bool:
    """The Addon objects tell of no single object."""
    return (
        report.has_errors
        or any(shown(each.state) in WRONG or _has_failed(each) for each in report.outcomes)
        or any(
            each.state in WRONG or each.health is Condition.FAILED or each.rollback
            for each in report.addons
            if not report.complete
        )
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
    if outcome.is_put_off:
        return outcome._replace(message=f"{PUT_OFF}: {outcome.message}")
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


def show_json(found: StatusResult) -> None:
    (outcomes, report), lease = _split(found.report), found.lease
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
        "source": found.source,
        "stale": bool(report.behind),
        "nodes": nodes,
        "orphans": [ref._asdict() for ref in report.orphans],
    }
    whole = document(found.client.server, found.settings, report, outcomes)
    for entry, outcome in zip(whole["objects"], outcomes, strict=True):
        entry["images"] = [each._asdict() for each in outcome.other_images]
        entry["remedy"] = _set_image(found, outcome) if outcome.other_images else None
    print_json(whole | leader | more)


def show_addons(found: StatusResult) -> None:
    report = found.report
    _show_the_set(found.settings, report, found.lease)
    _show_rows(report.addons, found.client.server_time())
    waiting = {each.name for each in report.addons if each.wanted and each.revision}
    parts = (part for each in report.outcomes for part in _health_and_wait(each))
    problems, outcomes = folded(report.problems, parts)
    # The line about the hold speaks for the objects that it keeps.
    outcomes = [_with_remedy(o) for o in outcomes if o.state not in (State.SKIPPED, State.HELD, State.GONE)]
    notable = [
        each for each in outcomes if each.state is not State.SYNCED or each.is_unhealthy or health_words(each)
    ]
    notable.sort(key=lambda e: (not (e.addon in waiting and e.state is State.SYNCED), _rank(e), e.addon))
    said = [each for each in report.addons if each.message and found.source is StatusSource.ADDON_OBJECTS]
    if notable or report.orphans or said:
        say("")
    for group in grouped(notable, lambda outcome: f"{_word(outcome)} {_cause(outcome)}"):
        first = group[0]
        word, where = _word(first), place_of(group) if first.state is State.FAILED else _addons_of(group)
        line = ": ".join(filter(None, (where, subject(group, 2), _cause(first))))
        say(f"{word:<11} {line}", _COLOURS.get(word))
    for each in said:
        say(f"{each.name}: {each.message}")
    _show_orphans(report.orphans, 10)
    _show_upgrades(found)
    show_problems(problems + _skipped(report) + server_warnings(report))


def _health_and_wait(outcome: Outcome) -> list[Outcome]:
    """How an object runs, and why its next manifest waits, are two pieces of news."""
    waits = outcome.state is State.BLOCKED or outcome.is_put_off or is_refused_upgrade(outcome)
    if not (waits and outcome.is_unhealthy) or is_hook(outcome):
        return [outcome]
    runs = outcome._replace(state=State.SYNCED, message="", block=None, is_put_off=False)
    return [runs, outcome._replace(health=None, remedy="")]


def show_objects(found: StatusResult, *, with_rows: bool) -> None:
    report = found.report
    _show_the_set(found.settings, report, found.lease)
    if with_rows:
        _show_rows(report.addons, found.client.server_time())
        say("")
    withheld, _ = withheld_by(report.problems, report.outcomes)
    outcomes = _split(report)[0]
    problems = [with_count(problem, withheld.get(problem, ())) for problem in report.problems]
    show_problems(problems + _skipped(report) + server_warnings(report))
    explained = {each.ref for group in withheld.values() for each in group if is_withheld(each)}
    folders = defaultdict(list)
    for outcome in outcomes:
        folders[outcome.file.rpartition("/")[0] or "."].append(outcome)
    rows = [
        _object_row("" if index else folder, each, is_explained=each.ref in explained)
        for folder, members in sorted(folders.items(), key=lambda item: (_rank(item[1][0]), item[0]))
        for index, each in enumerate(members)
    ]
    if rows:
        table(("FOLDER", "OBJECT", "STATE", "HEALTH"), rows, _COLOURS, ("FOLDER", "OBJECT"))
        say(", ".join(f"{n} {state}" for state, n in Counter(shown(o.state) for o in outcomes).items()))
    _show_orphans(report.orphans, len(report.orphans))
    _show_upgrades(found)


def _object_row(folder: str, outcome: Outcome, *, is_explained: bool) -> Row:
    cause = f"{outcome.source}: {outcome.message}" if outcome.state is State.FAILED else outcome.message
    cells = folder, str(outcome.ref), shown(outcome.state), outcome.health.condition if outcome.health else ""
    return Row(cells, [health_words(outcome), "" if is_explained else cause])


def _show_the_set(settings: Settings, report: Report, lease: Lease | None) -> None:
    if report.complete:
        say(f"leader: {_leader(lease)}")
    if report.before.profiles:
        say(f"profile: {','.join(report.before.profiles)}")
    for node in sorted(report.nodes, key=lambda node: node.name):
        lags = {
            "behind on": [addon for addon in node.behind if addon not in node.lacking],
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
        return addon.health is not Condition.FAILED, WORST_FIRST.index(shown(addon.state)), addon.is_ready

    headings = _HEADINGS if any(each.wanted for each in addons) else _HEADINGS[:-1]
    rows = [Row(_cells(each, now)[: len(headings)]) for each in sorted(addons, key=rank)]
    if rows:
        table(headings, rows, _COLOURS, ("ADDON", "VERSION"))


def _cells(addon: AddonStatus, now: float) -> tuple[str, ...]:
    return (
        addon.name,
        addon.state,
        addon.health or "-",
        "-" if addon.state is State.UNKNOWN and not addon.objects else f"{addon.ready}/{addon.objects}",
        addon.version or "-",
        addon.revision or "-",
        age(now - seconds(addon.since)) if addon.since else "-",
        _wanted(addon),
    )


def _wanted(addon: AddonStatus) -> str:
    if not (wanted := addon.wanted):
        return "-"
    tells_apart = wanted.version != addon.version and len(wanted.version) <= _WANTED_WIDTH
    name = wanted.version if tells_apart else ""
    nameless = "removal" if wanted.reason is Wait.ROLLED_BACK else "upgrade"
    return f"{name or wanted.revision or nameless} ({wanted.reason})"


def _show_orphans(orphans: Sequence[Ref], most: int) -> None:
    if orphans:
        say(f"{'orphan':<11} {some([str(ref) for ref in orphans], most)}: {ORPHAN_REMEDY}", "yellow")


def _show_upgrades(found: StatusResult) -> None:
    """Apart from the table, which would wrap the commands."""
    if outdated := [each for each in found.report.outcomes if each.other_images]:
        say("")
        say("To run the images in the files, and keep every other change:")
        for outcome in outdated:
            say(f"  {_set_image(found, outcome)}")


def _set_image(found: StatusResult, outcome: Outcome) -> str:
    ref, kubeconfig = outcome.ref, found.client.kubeconfig
    # Several files come from KUBECONFIG, which kubectl reads too.
    kubectl = Kubectl(kubeconfig.paths[0] if len(kubeconfig.paths) == 1 else None, kubeconfig.context)
    images = (f"{each.container}={each.file}" for each in outcome.other_images)
    return kubectl("-n", ref.namespace, "set", "image", f"{ref.kind.lower()}/{ref.name}", *images)


def _word(outcome: Outcome) -> str:
    """Its state, unless its health is the greater news."""
    if outcome.health and outcome.is_unhealthy and (outcome.state is State.SYNCED or _has_failed(outcome)):
        return outcome.health.condition
    return "note" if outcome.state is State.SYNCED else shown(outcome.state)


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
