"""What a one-off command shows while it works."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from addonmgr.cli.terminal import console, say
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.text import count, printable
from addonmgr.engine.engine import Engine


class Waits:
    """Says, once each, what would otherwise look like a hang."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self.said: set[str] = set()
        self.watch: Callable[[Engine], None] = self._tell_of_an_obstacle
        self._write = write

    def tell(self, outcome: Outcome) -> None:
        self._say(f"{outcome.ref}: {outcome.health.message if outcome.health else ''}")

    def _tell_of_an_obstacle(self, engine: Engine) -> None:
        if obstacle := engine.obstacle:
            self._say(str(obstacle))

    def _say(self, words: str) -> None:
        if words not in self.said:
            self.said.add(words)
            self._write(f"waiting: {words}")


@contextmanager
def progress() -> Iterator[Waits]:
    if not sys.stderr.isatty():
        waits, started = Waits(partial(say, stderr=True)), time.monotonic()
        yield waits
        if waits.said:
            say(f"the wait ended after {time.monotonic() - started:.0f}s", stderr=True)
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

        waits = Waits(lambda line: bar.console.print(printable(line), soft_wrap=True))
        waits.watch = watch
        yield waits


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
