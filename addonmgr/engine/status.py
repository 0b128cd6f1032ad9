"""How the set stands, as opposed to one object."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from addonmgr.core.addon.commands import rollback_words
from addonmgr.core.addon.lifecycle import Phase
from addonmgr.core.addon.state import AddonState, Copy, Position, SetState, is_lower
from addonmgr.core.block import BlockKind
from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.core.text import count, some
from addonmgr.engine.addons.case import Case
from addonmgr.engine.engine import Engine
from addonmgr.engine.settings import Purpose


class NodeStatus(NamedTuple):
    name: str
    present: bool
    behind: list[str]
    """The addons that it is behind on, or lacks."""
    blocked: list[str]
    """Those that it cannot build."""
    lacking: list[str]
    """Those of which it lacks objects that have to stay for now."""


def file_problems(engine: Engine) -> Iterator[Problem]:
    yield from engine.directory.problems()
    yield from engine.proposer.review.problems if engine.proposer.review else ()
    yield from engine.rollouts.hooks.problems()


def problems(engine: Engine) -> Iterator[Problem]:
    """All that stands and is not one object's outcome."""
    directory, settings = engine.directory, engine.settings
    yield from file_problems(engine)
    if error := engine.obstacle:
        yield Problem("", 0, str(error))
    else:
        yield from engine.persistence.problems()
        yield from engine.presence.problems()
    yield from upgrade_problems(engine)
    if (
        settings.has_files
        and directory.is_read
        and not (directory.reading.hold or directory.files or engine.hold or directory.is_unused)
    ):
        yield Problem("", 0, f"the directory {settings.addon_path} holds no addons", error=False)
    if settings.release is not None and is_lower(settings.release, release := engine.running.state.release):
        message = (
            f"release {settings.release} has come too late: the cluster has {release}, and nothing is undone"
        )
        yield Problem("", 0, message, error=False)
    if addons := unrepaired(engine):
        message = (
            f"no node repairs {some(addons)}, as the cluster has not stored the revision that runs; "
            "start addonmgr on a node that has its files, "
            "or run `addonmgr sync --authoritative` if these are right"
        )
        # A set without daemons expects no repairs.
        is_error = settings.daemon or (
            settings.purpose is Purpose.STATUS and any(n.present for n in nodes(engine))
        )
        yield Problem("", 0, message, is_error or bool(engine.running.lost))
    if engine.store.is_migrating and not engine.active and engine.proposer.review:
        message = "the set is in format 1, so this node's changes wait until a node with this version leads"
        yield Problem("", 0, message, error=False)
    yield from engine.cache.problems() if settings.daemon else ()
    for ref, editors in engine.queue.backoff.fights().items():
        message = (
            f"{ref}: {some(editors) or 'another writer'} keeps undoing it, so repairs are slowed down; "
            f"to leave those fields to it, list them under `ignore` in {SETTINGS_FILE}"
        )
        yield Problem(engine.outcomes[ref].file, 0, message, error=False)


def upgrade_problems(engine: Engine) -> Iterator[Problem]:
    """Each has its addon for a file."""
    settings = engine.settings
    yield from engine.dry_runs.problems()
    files = engine.directory.addons.get(settings.only, {}).values()
    if settings.renewal and files and not any(file.inputs or file.unknown for file in files):
        yield Problem(
            settings.only, 0, f"it has no chart, so there is nothing for {settings.renewal.value} to do"
        )
    for name, addon in engine.running.state.addons.items():
        if addon.why_no_rollback:
            yield Problem(name, 0, addon.why_no_rollback, error=False)
        if addon.rollback and not (settings.request or settings.daemon):
            yield Problem(name, 0, rollback_words(name, addon), error=settings.purpose is not Purpose.DIFF)


def behind(engine: Engine) -> list[str]:
    """The addons that this node is behind on, or lacks."""
    me = engine.settings.me.node

    def lags(case: Case) -> bool:
        is_own_trouble = case.waits_for and case.waits_for.kind is BlockKind.DIRECTORY
        return _lags(case.stored, me, Position.BLOCKED if is_own_trouble else case.position)

    return sorted(case.local for case in engine.proposer.cases if lags(case))


def why_not_taken(engine: Engine) -> Iterator[Problem]:
    """For the log. An error has a problem of its own, and a leader names each object that it keeps."""
    stale = set(behind(engine))
    for case in engine.proposer.cases:
        block = case.waits_for
        if block and block.kind is BlockKind.OTHER_NODES and not (case.block or engine.active):
            stale.discard(case.local)
            yield Problem("", 0, f"a removal from {case.local} waits: {block.message}", error=False)
        elif case.position is Position.BLOCKED:
            stale.discard(case.local)
    if stale:
        yield Problem("", 0, f"this node {behind_in_words(stale)}", error=False)


def _lags(addon: AddonState, node: str, position: Position) -> bool:
    """Files that are broken or missing on every node put none of them behind."""
    if position is Position.BLOCKED:
        others = addon.copies.keys() - {node}
        return bool(addon.wanted) and any(addon.position(other) is Position.CURRENT for other in others)
    return position in (Position.BEHIND, Position.LACKING)


def unrepaired(engine: Engine) -> list[str]:
    """The addons whose revision is lost, is from format 1, or was applied while Secrets were refused."""
    review = engine.proposer.review
    if not review or (engine.store.is_migrating and engine.settings.daemon and not engine.active):
        return []
    unstored = (
        case.name
        for case in review.cases.values()
        if case.position.is_stuck
        and (
            review.is_contested(case)
            or (case.stored.added and not case.stored.inputs and not case.stored.has_run)
        )
    )
    return sorted({*engine.running.lost, *unstored})


def waiting(engine: Engine) -> dict[str, str]:
    """For each addon that waits, a word for what it waits for."""
    at_rest = (Phase.READY, Phase.VERIFYING, Phase.APPLYING, Phase.DRY_RUN)
    words = {name: phase.value for name, phase in engine.rollouts.phases.items() if phase not in at_rest}
    words |= {name: "rollback-held" for name, e in engine.running.state.addons.items() if e.why_no_rollback}
    blocks = ((case.local, case.waits_for) for case in engine.proposer.cases)
    return {name: block.kind.name.lower().replace("_", "-") for name, block in blocks if block} | words


def nodes(engine: Engine) -> list[NodeStatus]:
    """Those that run a daemon, as they have told the cluster."""
    state = engine.found or SetState()

    def addons(node: str) -> Iterable[tuple[str, AddonState]]:
        has_files = any(each.copies.get(node, Copy()).files for each in state.addons.values())
        return state.addons.items() if has_files or not state.is_delivered else ()

    def at(node: str, position: Position) -> list[str]:
        return sorted(name for name, addon in addons(node) if addon.position(node) is position)

    return [
        NodeStatus(
            name,
            engine.presence.is_present(name),
            sorted(addon for addon, each in addons(name) if _lags(each, name, each.position(name))),
            at(name, Position.BLOCKED),
            at(name, Position.LACKING),
        )
        for name, node in sorted(state.nodes.items())
        if node.has_lease
    ]


def behind_in_words(addons: Collection[str]) -> str:
    return (
        f"is stale for, or lacks, {count(len(addons), 'addon')} ({some(sorted(addons))}); "
        "update its files, or pass --authoritative if they are right"
    )
