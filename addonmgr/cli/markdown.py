"""A preview as a comment for a pull request. All that comes from the files stands in code, as text."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from addonmgr.cli.diff_view import Section, has_a_diff, heading, is_whole_crd, summary_lines, total, unified
from addonmgr.core.addon.changes import DELETIONS, is_version_only
from addonmgr.core.model import Problem
from addonmgr.core.text import count, printable

LIMIT = 65_000
"""In bytes. GitHub takes 65,536 characters, and a workflow may want to add a line."""

_LONGEST_LINE = 500
_ROOM_FOR_NOTES = 400
_CUTS = ((30, None), (5, None), (1, 200), (1, 20), (1, 3))
"""Ever fewer lines on each topic, and on deletions."""
_SEE_ALL = "`addonmgr diff` shows"


def comment(sections: Sequence[Section], problems: Sequence[Problem], base: str, *, diffs: bool) -> str:
    """The errors come first, and then each addon's summary. The diffs get the room that is left."""
    errors = [each for each in problems if each.error]
    verdict = total(sections) if sections else "nothing would change"
    verdict = f"{count(len(errors), 'error')}, so this may not be all" if errors else verdict
    blocks = [f"### addonmgr: {verdict}\n\nAgainst {_code(base)}.\n", _problems("Errors", errors)]
    warnings = _problems("Warnings", [each for each in problems if not each.error])
    room = LIMIT - _ROOM_FOR_NOTES - _size(*blocks, warnings)
    for most, most_deleted in _CUTS:
        summaries = [_summary(each, most, most_deleted) for each in sections]
        if _size(*summaries) <= room:
            break
    # Of addons that do not all fit, those that delete something are shown.
    order = sorted(
        range(len(sections)), key=lambda at: sections[at].changes.summary().keys().isdisjoint(DELETIONS)
    )
    fitting = _fitting([summaries[at] for at in order], room)
    blocks += (each for each in summaries if each in fitting)
    if left_out := len(summaries) - len(fitting):
        blocks.append(f"There is no room for {count(left_out, 'more addon')}, which {_SEE_ALL}.\n")
    blocks.append(warnings)
    if diffs and (parts := [part for each in sections for part in _diffs(each)]):
        shown = _fitting(parts, room - _size(*fitting))
        if left_out := len(parts) - len(shown):
            shown.append(f"There is no room for {count(left_out, 'more diff')}, which {_SEE_ALL}.\n")
        blocks += "<details><summary>Diff</summary>\n", *shown, "</details>\n"
    return "\n".join(filter(None, blocks))


def _problems(title: str, problems: Sequence[Problem], most: int = 10) -> str:
    lines = [f"- {_code(str(each))}\n" for each in problems[:most]]
    if len(problems) > most:
        lines.append(f"- and {len(problems) - most} more\n")
    return f"**{title}**\n\n{''.join(lines)}" if lines else ""


def _summary(section: Section, most: int, most_deleted: int | None) -> str:
    changes = section.changes
    profiles = f" with {_code(section.profiles)}" if section.profiles else ""
    text = f"#### {_code(changes.name)}{profiles}\n\n{changes.counts}\n\n"
    for topic, group in groupby(summary_lines(changes, most, most_deleted), lambda each: each[0]):
        first, *rest = (_code(line) for _, line in group)
        items = "".join(f"\n  - {each}" for each in (first, *rest)) if rest else f" {first}"
        text += f"- **{topic}**{items}\n"
    return text


def _diffs(section: Section) -> Iterator[str]:
    for outcome in section.changes.outcomes:
        if has_a_diff(outcome) and not (is_version_only(outcome) or is_whole_crd(outcome)):
            lines = [
                *([f"# with {section.profiles}"] if section.profiles else []),
                heading(outcome),
                *unified(outcome)[2:],
            ]
            text = "\n".join(map(_line, lines))
            fence = _backticks(text, 3)
            yield f"{fence}diff\n{text}\n{fence}\n"


def _fitting(blocks: Sequence[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        if (size := _size(block)) <= room:
            kept.append(block)
            room -= size
    return kept


def _size(*blocks: str) -> int:
    return sum(len(each.encode()) + 1 for each in blocks)


def _line(text: str) -> str:
    line = printable(text)
    return line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}..."


def _code(text: str) -> str:
    ticks = _backticks(line := _line(text), 1)
    return f"{ticks} {line} {ticks}" if "`" in line else f"`{line}`"


def _backticks(text: str, least: int) -> str:
    """More in a row than the text has."""
    return "`" * max([least, *(len(each) + 1 for each in re.findall("`+", text))])
