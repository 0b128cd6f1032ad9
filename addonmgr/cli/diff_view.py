"""A preview's changes as a unified diff, as a summary, or as JSON."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from addonmgr.cli.terminal import say
from addonmgr.cli.yaml_lines import yaml_lines
from addonmgr.core.addon.changes import DELETIONS, AddonChanges
from addonmgr.core.model import CRD, Json
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.text import count
from addonmgr.source.render import stand_ins

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LONG = 100
_MOST = 15
"""Lines on one topic, but for deletions."""


class Section(NamedTuple):
    changes: AddonChanges
    profiles: str = ""
    """In words, those under which the addon changes in this way."""

    @property
    def title(self) -> str:
        return f"{self.changes.name} ({self.profiles})" if self.profiles else self.changes.name


def has_a_diff(outcome: Outcome) -> bool:
    return bool(outcome.action or outcome.before or outcome.after)


def heading(outcome: Outcome) -> str:
    if outcome.action:
        return f"# {outcome.ref} would be {outcome.action}: {outcome.message}"
    if outcome.state is State.GONE:
        return f"# {outcome.ref} is a hook, and is {outcome.message}"
    if outcome.state is State.PAUSED:
        return f"# {outcome.ref} is paused, and ending the pause would do this:"
    what = "is kept" if outcome.state is State.KEPT else "would be refused"
    return f"# {outcome.ref} {what}: {outcome.message}"


def unified(outcome: Outcome, base: str = "cluster") -> list[str]:
    old = f"{base}: {outcome.ref}" if outcome.before else "/dev/null"
    new = f"{outcome.source}: {outcome.ref}" if outcome.after else "/dev/null"
    lines = difflib.unified_diff(yaml_lines(outcome.before), yaml_lines(outcome.after), old, new, lineterm="")
    return list(map(stand_ins.named, lines))


def is_whole_crd(outcome: Outcome) -> bool:
    return outcome.ref.group_kind == CRD and not (outcome.before and outcome.after)


def show_diffs(outcomes: Iterable[Outcome], *, fold: bool, base: str = "cluster") -> None:
    for outcome in filter(has_a_diff, outcomes):
        first, lines = heading(outcome), unified(outcome, base)
        if fold and is_whole_crd(outcome) and len(lines) > _LONG:
            first, lines = f"{first} ({len(lines) - 3} lines, which --full shows)", []
        say(first, "yellow")
        for line in lines:
            say(line, _COLOURS.get(line[:1]))


def summary_lines(
    changes: AddonChanges, most: int | None, most_deleted: int | None = None
) -> Iterator[tuple[str, str]]:
    for topic, lines in changes.summary().items():
        shown = lines[: most_deleted if topic in DELETIONS else most]
        yield from ((topic, line) for line in shown)
        if shown != lines:
            yield topic, f"and {len(lines) - len(shown)} more"


def total(sections: Sequence[Section]) -> str:
    objects = {each.ref for section in sections for each in section.changes.outcomes if each.action}
    addons = {section.changes.name for section in sections}
    if not objects:
        return f"no object would be written, but there are changes to {count(len(addons), 'addon')}"
    return f"{count(len(objects), 'object')} in {count(len(addons), 'addon')} would change"


def show_stat(sections: Sequence[Section], *, full: bool) -> None:
    width = max((len(each.title) for each in sections if not each.profiles), default=0)
    for section in sections:
        say(f"{section.title:<{width}}  {section.changes.counts}")
        for topic, line in summary_lines(section.changes, None if full else _MOST):
            say(f"  {topic:<9} {line}", "red" if topic in DELETIONS else None)
    if sections:
        say(total(sections))


def as_text(outcome: Outcome, base: str = "cluster") -> str | None:
    return "\n".join(unified(outcome, base)) + "\n" if has_a_diff(outcome) else None


def with_diffs(result: Json, outcomes: Iterable[Outcome]) -> Json:
    for each, outcome in zip(result["objects"], outcomes, strict=True):
        each["diff"] = as_text(outcome)
    return result
