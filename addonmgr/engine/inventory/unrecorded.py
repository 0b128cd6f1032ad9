"""While the inventory cannot be written, the timeline says what was applied, so that nobody undoes it."""

import itertools
from collections import defaultdict

from addonmgr.core.model import Ref
from addonmgr.core.object.record import Record
from addonmgr.core.rollout import Rollout
from addonmgr.core.timeline import UNRECORDED, Unrecorded
from addonmgr.engine.inventory.store import Inventory


def share_unrecorded(inventory: Inventory, rollout: Rollout, node: str) -> None:
    """For the node that writes. It also records what an earlier one could not, which would be orphans."""
    shared, news = rollout.timeline.unrecorded, rollout.news.unrecorded
    for addon, (_, by, objects) in shared.items():
        for ref, (file, plural, mode) in objects.items():
            if not inventory.holds(ref) and addon not in news:
                record = Record(file, plural, mode, nodes=(by,), addon=addon)
                inventory.update(ref, lambda old: record._replace(replaced=old.replaced if old else ()))  # noqa: B023
        is_over = not inventory.unsaved and not rollout.verdict(addon).behind and rollout.is_applied(addon)
        if is_over and not inventory.write_error:
            news[addon] = None
    unstored: defaultdict[str, dict[Ref, tuple[str, str, str]]] = defaultdict(dict)
    for ref, record in inventory.unstored().items() if inventory.write_error else ():
        if record.digest and record.by == node:
            unstored[record.addon][ref] = record.file, record.plural, record.mode
    for addon, applied in unstored.items():
        earlier = shared[addon].objects if addon in shared else {}
        objects = dict(itertools.islice({**earlier, **applied}.items(), UNRECORDED))
        entry = Unrecorded(rollout.revision(addon), node, objects)
        if entry.revision and entry != shared.get(addon) and not rollout.verdict(addon).behind:
            news[addon] = entry
