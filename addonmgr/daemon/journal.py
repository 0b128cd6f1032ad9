"""The daemon's log: one line per action, and a line when a trouble starts, changes or ends."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import structlog

from addonmgr.core.addon.commands import rollback_words
from addonmgr.core.addon.state import ON_FAILURE, AddonState, Verb
from addonmgr.core.addon.status import AddonStatus, Wait, Wanted
from addonmgr.core.health.conditions import Condition
from addonmgr.core.model import CHART, Problem
from addonmgr.core.object.grouping import (
    LEAST,
    gist,
    grouped,
    is_news,
    is_refused_upgrade,
    with_count,
    withheld_by,
)
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.text import file_and_line, printable
from addonmgr.core.timestamps import timestamp
from addonmgr.daemon.events import Events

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
_COMMANDS = {
    Verb.ROLLBACK: "addon rolled back",
    Verb.RETRY: "addon retried",
    Verb.PAUSE: "addon paused",
    Verb.RESUME: "addon resumed",
    Verb.REMOVE: "addon removed",
}
_NAMED = 10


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


class Journal:
    """Actions are logged at once. Troubles are gathered for a moment, so that each cause is told once."""

    def __init__(self, log: Any) -> None:
        self.events: Events | None = None
        self._log = log
        self._standing: dict[Problem, Problem] = {}
        self._hold = ""
        self._troubles: list[Outcome] = []
        self._resolved: list[Outcome] = []
        self._warnings: list[Outcome] = []
        self._told: dict[str, tuple[Condition, str]] = {}
        """The health and the revision that were last logged for each addon."""
        self._waits: dict[str, Wanted] = {}
        self._refusals: set[Problem] = set()
        """Those that have had their Event."""
        self._unapplied: list[dict[str, str]] = []
        self._addons: list[tuple[int, str, dict[str, str]]] = []

    def outcome(self, old: Outcome | None, new: Outcome) -> None:
        for warning in new.warnings:
            if not old or warning not in old.warnings:
                self._warnings.append(new._replace(message=warning))
        if new.action:
            details = {"fields": list(new.fields[:20]), "managers": list(new.editors)}
            self._line(logging.INFO, new.action, [new], **{k: v for k, v in details.items() if v})
            if self.events and new.drift and new.fields:
                self.events.reverted(new)
        elif not is_news(old, new):
            return
        elif new.state in _LEVELS:
            self._troubles.append(new)
        elif old and old.state in _LEVELS and not old.action and new.state in (State.SYNCED, State.GONE):
            # A chart has an outcome only while it waits.
            now = "no longer is" if new.ref.group_kind == CHART else f"is now {new.state}"
            self._resolved.append(new._replace(message=f"it was {old.state}, and {now}"))
        else:
            self._line(logging.DEBUG, new.state, [new])

    def _line(self, level: int, event: str, group: Sequence[Outcome], **details: object) -> None:
        first = group[0]
        about = {"object": str(first.ref), "addon": first.addon, "file": first.place}
        about |= {"template": first.template} if first.template else {}
        self._log.log(level, str(event), **about, reason=first.message, **details, **_others(group))

    def command(self, name: str, addon: AddonState, about: Outcome | None) -> None:
        """`about` is the object on which to record an Event."""
        command = addon.command
        assert command
        details = {
            "by": command.by,
            "reason": command.reason,
            "until": command.until and timestamp(command.until),
        }
        if command.verb in (Verb.ROLLBACK, Verb.RETRY):
            stored = addon.stored(addon.target)
            details |= {"version": stored.version if stored else "", "revision": addon.target}
        if command.verb is Verb.ROLLBACK:
            details["wanted"] = addon.wanted
        level = logging.WARNING if command.verb is Verb.ROLLBACK else logging.INFO
        self._log.log(level, _COMMANDS[command.verb], addon=name, **{k: v for k, v in details.items() if v})
        if self.events and about and addon.rollback and command.by == ON_FAILURE:
            self.events.rolled_back(about, f"Addon {name}: {rollback_words(name, addon)}")

    def addon(self, name: str, new: AddonStatus | None) -> None:
        if not new:
            self._told.pop(name, None)
            self._waits.pop(name, None)
            return
        about = {"addon": name, "version": new.version, "revision": new.revision}
        if wanted := new.wanted:
            about |= {"wanted": wanted.revision, "wantedVersion": wanted.version}
        self._health(new, about)
        if wanted and new.waits(Wait.BLOCKED, Wait.PAUSED) and self._waits.get(name) != wanted:
            self._waits[name] = wanted
            self._addons.append((logging.INFO, "addon waits", about | {"reason": new.message}))
        elif not wanted:
            self._waits.pop(name, None)

    def _health(self, new: AddonStatus, about: dict[str, str]) -> None:
        health = Condition.FAILED if new.waits(Wait.HOOK_FAILED) else new.health
        was, revision = self._told.get(new.name, (None, ""))
        # Without a revision, its files are gone, and its objects have yet to be pruned.
        is_well = new.revision and (new.is_ready or (was is Condition.FAILED and new.rollback))
        if (
            not health
            or health is Condition.PROGRESSING
            or (health is Condition.HEALTHY and not is_well)
            # Broken settings leave an addon without a revision, a moment after they have failed it.
            or (health, new.revision or revision) == (was, revision)
        ):
            return
        self._told[new.name] = health, new.revision
        if health is Condition.HEALTHY:
            event = "addon recovered" if was is Condition.FAILED else "addon ready"
            self._addons.append((logging.INFO, event, about))
        elif new.state is State.FAILED and not new.waits(Wait.REFUSED):
            self._unapplied.append(about)
        else:
            reason = "; ".join(filter(None, (new.message, new.culprit and new.culprit.remedy)))
            self._addons.append((logging.ERROR, "addon failed", about | {"reason": reason}))
            if self.events:
                self.events.unhealthy(new)

    def flush(self, problems: Sequence[Problem], hold: str, *, leading: bool) -> None:
        withheld, troubles = withheld_by(problems, self._troubles)
        # What the files are warned for is the leader's to say.
        self._standing = {key: p for key, p in self._standing.items() if leading or p.error or not p.file}
        told = self._problems([p for p in problems if leading or p.error or not p.file], withheld)
        self._refusals.intersection_update(problems)
        for problem, group in withheld.items():
            self._withheld(problem, group, is_new=problem in told)
        troubles = [each for each in troubles if not is_refused_upgrade(each)]
        for group in grouped(self._warnings):
            self._line(logging.WARNING, "warning", group)
        for group in grouped(troubles, lambda outcome: gist(outcome.message)):
            first = group[0]
            self._line(_LEVELS[first.state], first.state, group)
            if self.events and first.state is State.FAILED:
                self.events.failed(group, f"{first.source}: {first.message}")
        for group in grouped(self._resolved):
            self._line(logging.INFO, "resolved", group)
        self._troubles, self._resolved, self._warnings = [], [], []
        self._flush_addons()
        if gist(hold) != gist(self._hold):
            if hold:
                self._log.warning("pruning held", reason=hold)
            else:
                self._log.info("pruning resumed")
        self._hold = hold

    def _withheld(self, problem: Problem, group: list[Outcome], *, is_new: bool) -> None:
        """A refused upgrade's problem names each refusal, whenever the objects' outcomes come."""
        failed, is_refused = (
            [each for each in group if each.state is State.FAILED],
            is_refused_upgrade(group[0]),
        )
        if not (is_new or is_refused):
            self._line(_LEVELS[group[0].state], group[0].state, group)
        if not (self.events and failed):
            return
        if not is_refused:
            self.events.failed(failed, str(problem))
        elif problem not in self._refusals:
            self._refusals.add(problem)
            self.events.refused(failed, str(problem))

    def _flush_addons(self) -> None:
        for level, event, about in self._addons:
            self._log.log(level, event, **about)
        # Another line has the cause, which may be one mistake in the root's settings.
        unapplied, names = self._unapplied, [about["addon"] for about in self._unapplied]
        together = {"count": len(names), "others": names[1:_NAMED]} if len(names) >= LEAST else {}
        for about in unapplied[:1] if together else unapplied:
            self._log.error("addon failed", **about, reason="not all of it can be applied", **together)
        self._addons, self._unapplied = [], []

    def _problems(self, problems: Iterable[Problem], withheld: dict[Problem, list[Outcome]]) -> list[Problem]:
        """Returns those that are new."""
        standing = {Problem(p.file, p.line, gist(p.message), p.error): p for p in problems}
        for key, problem in self._standing.items():
            if key not in standing and not any(
                (p.file, p.error) == (key.file, key.error) and p not in self._standing for p in standing
            ):
                self._log.info("resolved", **_place(problem), was=problem.message)
        new = [problem for key, problem in standing.items() if key not in self._standing]
        for problem in new:
            level, group = logging.ERROR if problem.error else logging.WARNING, withheld.get(problem, ())
            counted = {"count": len(group)} if group else {}
            self._log.log(
                level, "problem", **_place(problem), reason=with_count(problem, group).message, **counted
            )
        self._standing = standing
        return new


def _others(group: Sequence[Outcome]) -> dict[str, object]:
    return {"count": len(group), "others": [str(each.ref) for each in group[1:_NAMED]]} if group[1:] else {}


def _place(problem: Problem) -> dict[str, str]:
    return {"file": file_and_line(problem.file, problem.line)} if problem.file else {}
