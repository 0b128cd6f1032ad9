"""A report as `-o json` prints it."""

from collections.abc import Iterable

from addonmgr.cli.sync_view import each_warning, health_words
from addonmgr.cli.terminal import print_json
from addonmgr.core.addon.status_json import what_waits
from addonmgr.core.model import Json, Problem
from addonmgr.core.object.grouping import as_problem
from addonmgr.core.object.outcome import Outcome, shown
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Purpose, Settings


def document(server: str, settings: Settings, report: Report, outcomes: Iterable[Outcome]) -> Json:
    """What `sync`, `diff` and `status` all print with `-o json`."""
    reads_health = settings.wait or settings.purpose is Purpose.STATUS
    return {
        "server": server,
        "directory": str(settings.addon_path) if settings.has_files else None,
        "set": settings.me.set_name,
        "node": settings.me.node,
        "profiles": report.after.profiles,
        "release": report.after.release,
        "addons": [
            {
                "name": each.name,
                "revision": each.revision or None,
                "state": each.state,
                "objects": each.objects,
                "ready": each.ready if reads_health else None,
                "health": each.health if reads_health else None,
                "version": each.version or None,
                "since": each.since or None,
                "message": each.message,
                **what_waits(each),
            }
            for each in report.addons
        ],
        "objects": list(map(object_json, outcomes)),
        "problems": problems_json(
            [*report.problems, *(as_problem(each, error=False) for each in each_warning(report))]
        ),
        "pruningHeld": report.hold or None,
    }


def object_json(outcome: Outcome) -> Json:
    return {
        **outcome.ref._asdict(),
        "addon": outcome.addon or None,
        "file": outcome.file,
        "template": outcome.template or None,
        "mode": outcome.mode,
        "state": shown(outcome.state),
        "action": outcome.action,
        "health": outcome.health and outcome.health.condition,
        "message": "; ".join(filter(None, (outcome.message, health_words(outcome)))),
        "fields": outcome.fields,
        "warnings": outcome.warnings,
    }


def problems_json(problems: Iterable[Problem]) -> list[Json]:
    return [
        {"level": "error" if p.error else "warning", "file": p.file, "line": p.line, "message": p.message}
        for p in problems
    ]


def show_json(server: str, settings: Settings, report: Report, *, converged: bool) -> None:
    print_json({"converged": converged} | document(server, settings, report, report.outcomes))
