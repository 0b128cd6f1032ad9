"""One mistake, one message: objects that have the same thing to say are told of together."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem
from addonmgr.core.object.outcome import Outcome, State, with_template
from addonmgr.core.text import count, some

LEAST = 3
"""Fewer objects than this keep a line each, with their own file and line."""
_PASSING_DETAIL = re.compile(r"(?<=\d|\]):\d{4,5}\b| \(and \d+ more\)")
"""A connection's own port, which differs at each try, and a count that grows with a file."""


def gist(message: str) -> str:
    return _PASSING_DETAIL.sub("", message)


def is_news(old: Outcome | None, new: Outcome) -> bool:
    return not old or (old.state, gist(old.message)) != (new.state, gist(new.message))


def grouped(
    outcomes: Iterable[Outcome], words: Callable[[Outcome], str] = lambda outcome: outcome.message
) -> list[list[Outcome]]:
    """By state and by what they say, in the order of each group's first object."""
    groups: defaultdict[tuple[State, str], list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        groups[outcome.state, _without_names(words(outcome), outcome)].append(outcome)
    return [
        part
        for group in groups.values()
        for part in ([group] if len(group) >= LEAST else ([each] for each in group))
    ]


def _without_names(message: str, outcome: Outcome) -> str:
    """The server names the object that it refuses, as in `configmaps "a" is forbidden`."""
    name = f'"{outcome.ref.name}"'
    return re.sub(r"^[\w.]+ \0", "", message.replace(name, "\0")) if name in message else message


def subject(group: Sequence[Outcome], most: int = 3) -> str:
    if len(group) == 1:
        return str(group[0].ref)
    return f"{count(len(group), 'object')} ({some([str(each.ref) for each in group], most)})"


def _is(outcome: Outcome, state: State, *kinds: BlockKind) -> bool:
    return outcome.state is state and outcome.block is not None and outcome.block.kind in kinds


def is_withheld(outcome: Outcome) -> bool:
    """Not for a fault of its own, but for one in a file that bears on it."""
    return _is(outcome, State.FAILED, BlockKind.SETTINGS) or is_refused_upgrade(outcome)


def is_refused_upgrade(outcome: Outcome) -> bool:
    return outcome.block is not None and outcome.block.kind is BlockKind.REFUSED


def _is_kept_in_doubt(outcome: Outcome) -> bool:
    return _is(outcome, State.KEPT, BlockKind.UNREADABLE, BlockKind.SETTINGS)


def is_failed_hook(outcome: Outcome) -> bool:
    return _is(outcome, State.FAILED, BlockKind.HOOK_FAILED)


def withheld_by(
    problems: Iterable[Problem], outcomes: Iterable[Outcome]
) -> tuple[dict[Problem, list[Outcome]], list[Outcome]]:
    """The objects that each error in a file keeps from being applied or pruned, and then the rest."""
    withheld: defaultdict[Problem, list[Outcome]] = defaultdict(list)
    errors = [each for each in problems if each.error and each.file]
    rest: list[Outcome] = []
    causes: dict[Block | None, Problem | None] = {}
    for outcome in outcomes:
        block = outcome.block if is_withheld(outcome) or _is_kept_in_doubt(outcome) else None
        if block and block not in causes:
            causes[block] = _cause(block, errors)
        (withheld[cause] if (cause := causes.get(block)) else rest).append(outcome)
    return dict(withheld), rest


def _cause(block: Block, errors: list[Problem]) -> Problem | None:
    in_file = [each for each in errors if each.file == block.file]
    return min(in_file, key=lambda each: each.line != block.line, default=None)


def with_count(problem: Problem, withheld: Sequence[Outcome]) -> Problem:
    if not withheld:
        return problem
    verb = "withholds" if any(map(is_withheld, withheld)) else "leaves in place"
    return replace(problem, message=f"{problem.message}; this {verb} {subject(withheld, 1)}")


def folded(problems: Sequence[Problem], outcomes: Iterable[Outcome]) -> tuple[list[Problem], list[Outcome]]:
    """Each problem says how many objects it withholds, and those are left out of the outcomes."""
    withheld, rest = withheld_by(problems, outcomes)
    return [with_count(problem, withheld.get(problem, ())) for problem in problems], rest


def as_problem(outcome: Outcome, *, error: bool) -> Problem:
    """At the object's own line."""
    about = with_template(str(outcome.ref), outcome.template)
    return Problem(outcome.file, outcome.line, f"{about}: {outcome.message}", error)
