"""Whether a revision that has been applied is healthy, and whether that has lasted."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from addonmgr.core.addon.lifecycle import GOOD_AFTER, Observed
from addonmgr.core.addon.value import Addon
from addonmgr.core.health.conditions import has_status
from addonmgr.core.model import Ref
from addonmgr.engine.addons.progress import Progress
from addonmgr.engine.cluster.cache import Cache


class _Proof(NamedTuple):
    good_at: float
    seen: int | None = None
    """The version of the addon's outcomes at which it was last found healthy."""


class Verification:
    def __init__(self, progress: Progress, cache: Cache, *, watching: bool) -> None:
        """Only a process that is `watching` can tell that health has lasted, while its watches work."""
        self._progress, self._running, self._watching = progress, progress.running, watching
        self._cache = cache
        self._proofs: dict[tuple[str, int], _Proof] = {}
        """Of those that are healthy, and have yet to be good."""
        self._culprits: dict[str, Ref] = {}

    def __contains__(self, name: str) -> bool:
        return self._key(name) in self._proofs

    def _key(self, name: str) -> tuple[str, int]:
        return name, self._running.state.addon(name).serial

    def deadlines(self) -> Iterator[float]:
        return (each.good_at for each in self._proofs.values())

    def vouch_for(self, names: Iterable[str]) -> None:
        self._proofs |= dict.fromkeys(map(self._key, names), _Proof(-math.inf))

    def keep_only(self, names: Iterable[str]) -> None:
        self._proofs = {key: self._proofs[key] for key in map(self._key, names) if key in self._proofs}

    def only_needs_time(self, name: str, now: float) -> bool:
        addon, proof = self._running.state.addon(name), self._proofs.get(self._key(name))
        is_unchanged = proof and proof.seen == self._progress.outcomes.versions.get(name, 0)
        stored = addon.stored(addon.target)
        return bool(proof and is_unchanged and now < proof.good_at and stored and stored.was_healthy)

    def observe(self, addon: Addon, now: float) -> Observed:
        old = self._proofs.pop(key := self._key(addon.name), None)
        if not self._is_healthy(addon):
            return Observed()
        # In whole seconds, so that addons which came up together share a write.
        good_at = old.good_at if old else math.ceil(now + GOOD_AFTER) if self._watching else math.inf
        if self._watching:
            failed_at = self._cache.failed_at(filter(has_status, {each.group_kind for each in addon.objects}))
            good_at = max(good_at, failed_at + GOOD_AFTER)
        self._proofs[key] = _Proof(good_at, self._progress.outcomes.versions.get(addon.name, 0))
        return Observed(is_healthy=True, has_stayed_healthy=now >= good_at)

    def _is_healthy(self, addon: Addon) -> bool:
        """What was last in the way is asked first, so that a large addon is not gone through each time."""
        progress = self._progress

        def is_in_the_way(ref: Ref) -> bool:
            outcome = progress.outcomes.get(ref)
            is_fine = outcome and outcome.health and not (outcome.is_unhealthy or outcome.is_put_off)
            return ref in progress.running.catalog and not (is_fine and progress.is_applied(ref))

        if (culprit := self._culprits.pop(addon.name, None)) is None or not is_in_the_way(culprit):
            culprit = next(filter(is_in_the_way, map(self._running.catalog.locate, addon.objects)), None)
        self._culprits |= {addon.name: culprit} if culprit else {}
        return not culprit
