"""Output for people: coloured on a terminal, plain in a pipe and with NO_COLOR."""

import json
import os
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import click

from addonmgr.core.columns import cut, width, wrapped
from addonmgr.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

    from addonmgr.core.model import Problem

_NEVER_WRAP = 100_000
_WIDTH, _NARROWEST = 120, 12
_GAP, _INDENT = "  ", "    "


def console(*, stderr: bool = False) -> "Console":
    """It reads no markup in strings, so users' text stays text."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(
        stderr=stderr,
        markup=False,
        highlight=False,
        emoji=False,
        width=None if is_terminal else _NEVER_WRAP,
        color_system=None if os.environ.get("NO_COLOR") else "auto",
    )


def text(words: str, style: str = "") -> "Text":
    """For a table's cell."""
    from rich.text import Text

    return Text(printable(words), style)


def say(line: str, colour: str | None = None, *, stderr: bool = False) -> None:
    """One line, never wrapped, so that a command in it can be pasted."""
    click.echo(_styled(printable(line), colour), err=stderr)


def show_problems(problems: Iterable["Problem"]) -> None:
    for problem in sorted(problems, key=lambda problem: problem.error):
        say(
            f"{'error' if problem.error else 'warning'}: {problem}",
            "red" if problem.error else "yellow",
            stderr=True,
        )


class Row(NamedTuple):
    cells: Sequence[str]
    notes: Sequence[str] = ()
    """They go below the row."""


def table(
    headings: Sequence[str], rows: Iterable[Row], colours: Mapping[str, str], may_cut: Collection[str]
) -> None:
    """As kubectl prints one, but the columns that `may_cut` names give way. `colours` go by a cell's text."""
    lines = [Row([printable(cell) for cell in row.cells], row.notes) for row in (Row(headings), *rows)]
    widths = [max(map(width, column)) for column in zip(*(line.cells for line in lines), strict=True)]
    most, flexible = _columns(), [index for index, each in enumerate(headings) if each in may_cut]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - most):
        widest = max(flexible, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _NARROWEST
    for line in lines:
        cells = ((cut(cell, room), room) for cell, room in zip(line.cells, widths, strict=True))
        click.echo(
            _GAP.join(_styled(e, colours.get(e)) + " " * (room - width(e)) for e, room in cells).rstrip()
        )
        for note in line.notes:
            for part in wrapped(printable(note), most - len(_INDENT)):
                click.echo(_INDENT + part)


def _columns() -> int:
    return max(shutil.get_terminal_size((_WIDTH, 0)).columns, 80) if sys.stdout.isatty() else _WIDTH


def _styled(words: str, colour: str | None) -> str:
    return click.style(words, fg=colour) if colour and not os.environ.get("NO_COLOR") else words


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def fail(error: object, code: int = 1) -> NoReturn:
    for line in f"error: {error}".splitlines():
        say(line, "red", stderr=True)
    sys.exit(code)
