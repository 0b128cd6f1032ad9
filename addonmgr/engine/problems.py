"""Puts into words what is wrong with the set, as opposed to one object."""

from collections.abc import Iterator

from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.core.text import some
from addonmgr.engine.reader import Reading
from addonmgr.engine.workshop import Workshop
from addonmgr.kube.errors import Refused


def standing_problems(shop: Workshop, reading: Reading | None, hold: str) -> Iterator[Problem]:
    yield from reading.problems if reading else ()
    yield from shop.link.problems()
    if reading and not (reading.hold or shop.catalog or hold):
        yield Problem("", 0, f"the directory {shop.settings.addon_path} holds no addons", error=False)
    for (_, kind), error in shop.mirror.errors().items():
        if shop.settings.daemon and isinstance(error, Refused) and error.status == 403:
            yield Problem("", 0, f"edits to a {kind} are found only by the resync: {error}", error=False)
    for ref, editors in shop.pacing.fights().items():
        message = (
            f"{ref}: {some(editors) or 'another writer'} keeps undoing it, so repairs are slowed down; "
            f"to leave those fields to it, list them under `ignore` in {SETTINGS_FILE}"
        )
        yield Problem(shop.ledger.outcomes[ref].file, 0, message, error=False)
