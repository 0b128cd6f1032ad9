"""Each object's health as it was last read, so that one which has not changed costs no request."""

from collections.abc import Callable, Iterable

from addonmgr.core.health.conditions import HEALTHY, Health, has_status
from addonmgr.core.model import Ref, within
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.live import Live
from addonmgr.engine.outcomes import Result
from addonmgr.engine.settings import Purpose, Settings


class HealthCache:
    def __init__(self, settings: Settings, catalog: Catalog, awaited: Callable[[], Iterable[str]]) -> None:
        """`awaited` gives the folders that something depends on."""
        self._settings, self._catalog = settings, catalog
        self._awaited = awaited
        self._read: dict[Ref, tuple[str, Health]] = {}
        """With the resourceVersion at which it was read."""

    def is_wanted(self, want: Desired) -> bool:
        if self._settings.wait or self._settings.purpose in (Purpose.STATUS, Purpose.RUN):
            return True
        return self.is_awaited(want) or want.manifest.policy.rolls_back

    def is_awaited(self, want: Desired) -> bool:
        return any(
            within(each.file, folder)
            for folder in self._awaited()
            for each in (want.manifest, *self._catalog.claims(want.ref))
        )

    def get(self, ref: Ref, live: Live | None) -> Health | None:
        """None if the object has to be read."""
        if not live or not has_status(ref.group_kind):
            return HEALTHY
        version, health = self._read.get(ref, ("", None))
        return health if version == live.resource_version else None

    def store(self, result: Result) -> None:
        if result.live and result.outcome.health:
            self._read[result.outcome.ref] = result.live.resource_version, result.outcome.health

    def forget(self, ref: Ref) -> None:
        self._read.pop(ref, None)
