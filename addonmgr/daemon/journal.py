"""The daemon's log: one line per action, and a line when a trouble starts, changes or ends."""

import logging
import os
import re
import sys
from collections.abc import Iterable
from typing import Any

import structlog

from addonmgr.core.model import Problem
from addonmgr.core.outcome import Outcome, State
from addonmgr.core.text import printable

_LEVELS = {
    State.FAILED: logging.ERROR,
    State.BLOCKED: logging.WARNING,
    State.STALE: logging.WARNING,
    State.SKIPPED: logging.WARNING,
    State.KEPT: logging.WARNING,
    State.PAUSED: logging.INFO,
    State.ABSENT: logging.INFO,
    State.WAITING: logging.INFO,
}
_PASSING_DETAIL = re.compile(r"(?<=\d|\]):\d{4,5}\b")
"""A connection's own port, which differs at each try."""


def make_logger(log_format: str, level: str) -> Any:
    processors: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    if log_format == "json":
        processors.append(structlog.processors.JSONRenderer())
    else:
        colours = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        renderer = structlog.dev.ConsoleRenderer(colors=colours, pad_event_to=10, sort_keys=False)
        processors += [_escape, renderer]
    wrapper = structlog.make_filtering_bound_logger(level)
    return structlog.wrap_logger(structlog.WriteLogger(sys.stderr), processors, wrapper).bind()


def _escape(_logger: object, _method: str, event: dict[str, Any]) -> dict[str, Any]:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}


def gist(message: str) -> str:
    return _PASSING_DETAIL.sub("", message)


def is_news(old: Outcome | None, new: Outcome) -> bool:
    return not old or (old.state, gist(old.message)) != (new.state, gist(new.message))


class Journal:
    def __init__(self, log: Any) -> None:
        self._log = log
        self._standing: dict[Problem, Problem] = {}
        self._hold = ""

    def outcome(self, old: Outcome | None, new: Outcome) -> None:
        for warning in new.warnings:
            if not old or warning not in old.warnings:
                self._line(logging.WARNING, "warning", new, warning)
        if new.action:
            details = {"fields": list(new.fields[:20]), "managers": list(new.editors)}
            self._line(logging.INFO, new.action, new, new.message, **{k: v for k, v in details.items() if v})
        elif not is_news(old, new):
            return
        elif new.state in _LEVELS:
            self._line(_LEVELS[new.state], new.state, new, new.message)
        elif old and old.state in _LEVELS and not old.action and new.state in (State.SYNCED, State.GONE):
            self._line(logging.INFO, "resolved", new, f"it was {old.state}, and is now {new.state}")
        else:
            self._line(logging.DEBUG, new.state, new, new.message)

    def _line(self, level: int, event: str, outcome: Outcome, reason: str, **details: object) -> None:
        about = {"object": str(outcome.ref), "addon": outcome.addon, "file": outcome.place}
        self._log.log(level, str(event), **about, reason=reason, **details)

    def problems(self, problems: Iterable[Problem], hold: str) -> None:
        standing = {Problem(p.file, p.line, gist(p.message), p.error): p for p in problems}
        for key, problem in self._standing.items():
            if key not in standing and not any(
                (p.file, p.error) == (key.file, key.error) and p not in self._standing for p in standing
            ):
                self._log.info("resolved", **_place(problem), was=problem.message)
        for key, problem in standing.items():
            if key not in self._standing:
                level = logging.ERROR if problem.error else logging.WARNING
                self._log.log(level, "problem", **_place(problem), reason=problem.message)
        self._standing = standing
        if gist(hold) != gist(self._hold):
            if hold:
                self._log.warning("pruning held", reason=hold)
            else:
                self._log.info("pruning resumed")
        self._hold = hold


def _place(problem: Problem) -> dict[str, str]:
    return (
        {"file": f"{problem.file}:{problem.line}" if problem.line else problem.file} if problem.file else {}
    )
