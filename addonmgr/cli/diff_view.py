"""A preview's changes as a unified diff, as counts, or as JSON."""

import difflib
from collections import Counter, defaultdict

from addonmgr.cli.sync_view import document
from addonmgr.cli.terminal import print_json, say
from addonmgr.cli.yaml_lines import yaml_lines
from addonmgr.core.block import BlockKind
from addonmgr.core.model import CRD, Json
from addonmgr.core.object.outcome import Action, Outcome, State
from addonmgr.core.text import count
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Settings

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LONG = 100
_DELETES = (Action.PRUNED, Action.RECREATED)
_PAUSED = "is paused, and ending the pause would do this:"
_NO_ADDON = "(left by kube-addon-manager)"


def left_out(report: Report) -> list[Outcome]:
    """What is not changed or pruned only because of other nodes."""
    kinds = BlockKind.BEHIND, BlockKind.OTHER_NODES
    return [each for each in report.outcomes if each.block and each.block.kind in kinds]


def refused_upgrades(report: Report) -> list[str]:
    """The running addons that have both changes and objects that the server refuses."""
    refused = {each.addon for each in report.outcomes if each.state is State.FAILED and not each.block}
    changed = {each.addon for each in report.outcomes if each.action and not each.drift}
    return sorted(name for name in refused & changed if report.before.addon(name).running)


def _has_a_diff(outcome: Outcome) -> bool:
    return bool(outcome.action or outcome.after)


def _lines(outcome: Outcome) -> list[str]:
    old = f"cluster: {outcome.ref}" if outcome.before else "/dev/null"
    new = f"{outcome.source}: {outcome.ref}" if outcome.after else "/dev/null"
    return list(
        difflib.unified_diff(yaml_lines(outcome.before), yaml_lines(outcome.after), old, new, lineterm="")
    )


def show_diffs(report: Report, *, fold: bool) -> None:
    for outcome in filter(_has_a_diff, report.outcomes):
        what = f"would be {outcome.action}: {outcome.message}" if outcome.action else _PAUSED
        heading, lines = f"# {outcome.ref} {what}", _lines(outcome)
        is_whole_crd = outcome.ref.group_kind == CRD and not (outcome.before and outcome.after)
        if fold and is_whole_crd and len(lines) > _LONG:
            heading, lines = f"{heading} ({len(lines) - 3} lines, which --full shows)", []
        say(heading, "yellow")
        for line in lines:
            say(line, _COLOURS.get(line[:1]))


def show_stat(report: Report) -> None:
    changes = defaultdict(list)
    for outcome in report.outcomes:
        if outcome.action:
            changes[outcome.addon or _NO_ADDON].append(outcome)
    width = max(map(len, changes), default=0)
    for addon, outcomes in sorted(changes.items()):
        counts = Counter(each.action for each in outcomes)
        say(f"{addon:<{width}}  " + ", ".join(f"{counts[each]} {each}" for each in Action if counts[each]))
        for outcome in outcomes:
            if outcome.action in _DELETES:
                say(f"  {outcome.action:<9} {outcome.ref}", "red")
    if changes:
        objects = sum(map(len, changes.values()))
        say(f"{count(objects, 'object')} in {count(len(changes), 'addon')} would change")


def with_diffs(result: Json, report: Report) -> Json:
    for each, outcome in zip(result["objects"], report.outcomes, strict=True):
        each["diff"] = "\n".join(_lines(outcome)) + "\n" if _has_a_diff(outcome) else None
    return result


def show_json(server: str, settings: Settings, report: Report) -> None:
    result = with_diffs(document(server, settings, report, report.outcomes), report)
    print_json({"changed": report.has_changes, "leftOut": len(left_out(report))} | result)
