"""What the cluster remembers of one chart's release: its renderings, and how far their hooks have come."""

from collections.abc import Collection
from typing import Any, NamedTuple

from addonmgr.core.model import Hook, Json, Ref

INSTALL = ("pre-install", "post-install")
UPGRADE = ("pre-upgrade", "post-upgrade")


class Attempt(NamedTuple):
    """At one hook."""

    hook: Ref
    token: str
    """It tells the hook's object from that of an earlier run. After a failure, it is the hook's digest."""
    uid: str = ""
    """Empty until the object has been created."""
    failure: str = ""

    def is_failure_of(self, ref: Ref, hook: Hook) -> bool:
        """A hook that has been patched since deserves another try."""
        return bool(self.failure) and (self.hook, self.token) == (ref, hook.manifest.digest)


class Rendering(NamedTuple):
    """The names of these fields are the stored format."""

    id: str
    inputs: str
    parts: int
    """How many Secrets hold its text."""
    objects: tuple[Ref, ...]
    revision: str
    node: str
    events: tuple[str, ...] = ()
    """Those whose hooks have yet to pass."""
    passed: tuple[Ref, ...] = ()
    """The hooks of the first event that have."""
    attempt: Attempt | None = None
    unknown: tuple[tuple[str, Any], ...] = ()


class Release(NamedTuple):
    current: Rendering | None = None
    """The last one that was applied whole. A node that still has its inputs goes on repairing from it."""
    next: Rendering | None = None
    """The one that is being applied."""
    taken_over: bool = False
    """From Helm, whose own record may still be there."""
    installing: bool = False
    """The next rendering is the first install."""
    unknown: tuple[tuple[str, Any], ...] = ()

    @property
    def latest(self) -> Rendering | None:
        return self.next or self.current

    @property
    def renderings(self) -> list[Rendering]:
        return [each for each in (self.next, self.current) if each]

    def needs_install(self, *, exists: bool) -> bool:
        """`exists` says that the chart's objects do."""
        return self.installing or not (self.latest or exists)

    def find(self, inputs: str) -> Rendering | None:
        return next((each for each in self.renderings if each.inputs == inputs), None)

    def due_event(self, rendering: Rendering) -> str:
        """The event whose hooks are to run now, or "". Post hooks wait until their rendering is current."""
        event = rendering.events[0] if rendering.events and rendering == self.latest else ""
        return event if event.startswith("pre") or not self.next else ""

    def with_latest(self, rendering: Rendering) -> "Release":
        return self._replace(next=rendering) if self.next else self._replace(current=rendering)


def events_for(release: Release, hooked: Collection[str], *, exists: bool, upgrades: bool) -> tuple[str, ...]:
    """For a new rendering. `hooked` are the events that have a hook, and `exists` says that objects do.

    An install that did not finish still owes its hooks, so they take the place of the upgrade's.
    """
    owed = set(release.latest.events if release.latest else ())
    if release.needs_install(exists=exists):
        owed.update(INSTALL[1:] if exists else INSTALL)
    elif not release.latest:
        return ()
    events = (one if one in owed else other for one, other in zip(INSTALL, UPGRADE, strict=True))
    return tuple(event for event in events if event in hooked and (upgrades or event in INSTALL))


def to_json(value: Release | Rendering) -> Json:
    fields = value._asdict()
    unknown = dict(fields.pop("unknown"))
    return unknown | {
        key: to_json(each) if isinstance(each, Rendering) else each for key, each in fields.items()
    }


def from_json(stored: Json) -> Release:
    current, next_ = (each and _rendering(each) for each in (stored.pop("current"), stored.pop("next")))
    return Release(current, next_, stored.pop("taken_over"), stored.pop("installing"), tuple(stored.items()))


def _rendering(stored: Json) -> Rendering:
    known = {key: stored.pop(key) for key in Rendering._fields[:-1]}
    for key in ("objects", "passed"):
        known[key] = tuple(Ref(*ref) for ref in known[key])
    known["events"] = tuple(known["events"])
    if attempt := known["attempt"]:
        known["attempt"] = Attempt(Ref(*attempt[0]), *attempt[1:4])
    return Rendering(**known, unknown=tuple(stored.items()))
