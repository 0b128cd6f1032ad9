"""What a command for an incident has done, as lines or as JSON."""

import shlex
from collections.abc import Sequence

from addonmgr.cli import report_json, sync_view
from addonmgr.cli.terminal import print_json, say, show_problems
from addonmgr.core.addon.state import AddonState, Verb
from addonmgr.core.block import BlockKind
from addonmgr.core.model import Json
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.text import count, some
from addonmgr.core.timestamps import timestamp
from addonmgr.engine.report.run import Report
from addonmgr.engine.settings import Settings


def _states(settings: Settings, report: Report) -> tuple[AddonState, AddonState]:
    return report.before.addon(settings.only), report.after.addon(settings.only)


def _headline(settings: Settings, report: Report, is_done: bool) -> str:
    assert settings.request
    (before, after), name, verb = _states(settings, report), settings.only, settings.request.verb
    quoted, old, new = shlex.quote(name), before.named(before.target), after.named(after.target)
    be = "would be" if settings.preview else "is"
    if verb is Verb.ROLLBACK:
        holds = f"that holds until its manifests change, or you run `addonmgr retry {quoted}`"
        if before.rollback and before.target == after.target:
            return f"{name} was rolled back to {new} already, and --to goes further; {holds}"
        if before.running == after.target:
            return f"{name} stays at {new}, and {old} {be} no longer tried; {holds}"
        be += "" if is_done or settings.preview else " being"
        return f"{name} {be} rolled back from {old or 'its removal'} to {new}; {holds}"
    if verb is Verb.RETRY:
        return f"{name}: {new or 'its removal'} {be} tried again"
    if verb is Verb.REMOVE:
        return (
            f"{name} is removed, with its stored revisions" if is_done else f"{name} is not yet all removed"
        )
    if pause := after.pause:
        until = f"{timestamp(pause.until)}, or " if pause.until else ""
        return f"{name} is paused on every node until {until}`addonmgr resume {quoted}`"
    if not before.pause:
        return f"{name} is not paused by `addonmgr pause`, so there is nothing to resume"
    return f"{name} {be} resumed"


def show_text(settings: Settings, report: Report, unready: Sequence[Outcome], is_done: bool) -> None:
    assert settings.request
    if report.complete:
        say(_headline(settings, report, is_done))
    if settings.request.verb is Verb.PAUSE or not (report.complete and report.outcomes):
        show_problems(report.problems)
    elif settings.preview:
        from addonmgr.cli.diff_view import show_diffs

        show_diffs(report.outcomes, fold=False)
        sync_view.show_troubles(report)
    else:
        sync_view.show_text(report, unready, waited=settings.wait)
    awaits_hook = any(each.block and each.block.kind is BlockKind.HOOK for each in report.outcomes)
    if awaits_hook and settings.request.verb is Verb.ROLLBACK:
        say("note: to go on without the chart's rollback hooks, run this again with --no-hooks", stderr=True)
    if report.left:
        say(
            f"note: left as they are, being EnsureExists: {some(list(map(str, report.left)), 50)}",
            stderr=True,
        )


def show_plan(settings: Settings, report: Report, hooks: Sequence[str], *, stderr: bool) -> None:
    assert settings.request
    addon = report.before.addon(settings.only)
    for hook in hooks:
        say(f"{'run' if settings.request.runs_hooks else 'skip':<7} {hook}", "yellow", stderr=stderr)
    for each in sorted(report.outcomes, key=lambda each: not each.action):
        if each.action:
            is_holder = each.ref.kind in ("Namespace", "CustomResourceDefinition")
            say(f"{'delete':<7} {each.ref}" + f": {each.message}" * is_holder, "red", stderr=stderr)
        elif each.state is not State.GONE:
            say(f"{'keep':<7} {each.ref}: {each.message}", stderr=stderr)
    if stored := len(addon.revisions):
        has_chart = any(each.render_keys for each in addon.revisions)
        lost = ", and any password that its chart generated is lost" if has_chart else ""
        say(
            f"{'drop':<7} {count(stored, 'stored revision')}, so it cannot be rolled back{lost}",
            stderr=stderr,
        )
    nodes = [node for node, copy in sorted(addon.copies.items()) if copy.lacks is not None]
    # A pipeline's runners do not come back.
    if nodes and not report.before.is_delivered:
        say(f"note: node {some(nodes)} had its files when last heard of", "yellow", stderr=True)


def _revision(addon: AddonState) -> Json | None:
    stored = addon.stored(addon.target)
    return stored and {"revision": stored.revision, "version": stored.version or None}


def show_json(
    server: str,
    settings: Settings,
    report: Report,
    is_done: bool,
    *,
    dry_run: bool,
    hooks: Sequence[str] = (),
) -> None:
    from addonmgr.cli.diff_view import with_diffs

    assert settings.request
    before, after = _states(settings, report)
    result = {
        "done": is_done,
        "command": settings.request.verb,
        "addon": settings.only,
        "by": settings.request.by,
        "dryRun": dry_run,
        "from": _revision(before),
        "to": _revision(after),
        "paused": bool(after.pause),
        "left": [ref._asdict() for ref in report.left],
        "hooks": hooks,
    }
    document = report_json.document(server, settings, report, report.outcomes)
    print_json(
        result | (with_diffs(document, report.outcomes) if dry_run else document) | {"directory": None}
    )
