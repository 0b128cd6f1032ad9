"""How the set stands, as opposed to one object."""

from collections.abc import Iterator

from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.core.text import count, some
from addonmgr.engine.engine import Engine
from addonmgr.engine.settings import Purpose


def problems(engine: Engine) -> Iterator[Problem]:
    """All that stands and is not one object's outcome."""
    reading, settings = engine.reading, engine.settings
    yield from engine.file_problems()
    if error := engine.obstacle:
        yield Problem("", 0, str(error))
    else:
        yield from engine.persistence.problems()
        yield from engine.nodes.problems()
    if reading and not (reading.hold or engine.catalog or engine.hold):
        yield Problem("", 0, f"the directory {settings.addon_path} holds no addons", error=False)
    if addons := engine.rollout.unrepaired():
        message = (
            f"no node repairs all of {some(addons)}: this one is behind, and no present node is current; "
            "copy the current files here, or run `addonmgr sync --authoritative` if these are right"
        )
        # A set without daemons expects no repairs.
        has_daemons = any(node.present for node in engine.nodes.all)
        is_error = settings.daemon or (settings.purpose is Purpose.STATUS and has_daemons)
        yield Problem("", 0, message, is_error)
    yield from engine.cache.problems() if settings.daemon else ()
    for ref, editors in engine.queue.backoff.fights().items():
        message = (
            f"{ref}: {some(editors) or 'another writer'} keeps undoing it, so repairs are slowed down; "
            f"to leave those fields to it, list them under `ignore` in {SETTINGS_FILE}"
        )
        yield Problem(engine.outcomes[ref].file, 0, message, error=False)


def behind_in_words(addons: set[str] | list[str]) -> str:
    return (
        f"is stale for, or lacks, {count(len(addons), 'addon')} ({some(sorted(addons))}); "
        "update its files, or pass --authoritative if they are right"
    )
