"""What a one-off command shows while it works."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from addonmgr.cli.terminal import console, say
from addonmgr.core.outcome import State
from addonmgr.core.text import count, printable
from addonmgr.engine.engine import Engine


@contextmanager
def progress() -> Iterator[Callable[[Engine], None]]:
    if not sys.stderr.isatty():
        yield _announce_obstacles()
        return

    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn

    columns = (
        SpinnerColumn(),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading", total=None)

        def watch(engine: Engine) -> None:
            outcomes = engine.outcomes
            total = max(len(engine.catalog), len(outcomes))
            pending = len(outcomes.progressing) + sum(
                outcomes.states[s] for s in (State.FAILED, State.WAITING, State.BLOCKED)
            )
            done = max(len(outcomes) - pending, 0)
            bar.update(task, completed=done, total=total or None, description=printable(_doing(engine)))

        yield watch


def _doing(engine: Engine) -> str:
    outcomes = engine.outcomes
    if obstacle := engine.obstacle:
        return f"waiting: {obstacle}"
    if not engine.ready or engine.in_bulk:
        return "working" if engine.ready else "reading"
    if outcomes.progressing:
        first = outcomes[min(outcomes.progressing)]
        return f"waiting for {first.ref}: {first.health.message if first.health else ''}"
    return (
        f"retrying {count(outcomes.states[State.FAILED], 'object')}"
        if outcomes.states[State.FAILED]
        else "working"
    )


def _announce_obstacles() -> Callable[[Engine], None]:
    """In a pipe, only what would otherwise look like a hang."""
    said = set()

    def watch(engine: Engine) -> None:
        if (obstacle := engine.obstacle) and str(obstacle) not in said:
            said.add(str(obstacle))
            say(f"waiting: {obstacle}", stderr=True)

    return watch
