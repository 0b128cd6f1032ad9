"""Output for people: coloured on a terminal, plain in a pipe and with NO_COLOR."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import click

from addonmgr.core.text import printable

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

_NEVER_WRAP = 100_000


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


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], colours: Mapping[str, str]) -> None:
    """As kubectl prints one: a row is one line, however long. `colours` are for cells by their text."""
    lines = [[printable(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            _styled(cell, colours.get(cell)) + " " * (width - len(cell))
            for cell, width in zip(line, widths, strict=True)
        )
        click.echo("  ".join(cells).rstrip())


def _styled(words: str, colour: str | None) -> str:
    return click.style(words, fg=colour) if colour and not os.environ.get("NO_COLOR") else words


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def fail(error: object, code: int = 1) -> NoReturn:
    for line in f"error: {error}".splitlines():
        say(line, "red", stderr=True)
    sys.exit(code)
