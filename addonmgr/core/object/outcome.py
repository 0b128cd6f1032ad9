"""What became of one object. Logs, tables, metrics and Events are all views of this."""

from enum import StrEnum
from typing import NamedTuple

from addonmgr.core.block import Block
from addonmgr.core.health.conditions import Condition, Health
from addonmgr.core.model import Json, Ref


class State(StrEnum):
    SYNCED = "synced"
    MISSING = "missing"
    DRIFTED = "drifted"
    CUSTOMISED = "customised"
    FAILED = "failed"
    BLOCKED = "blocked"
    WAITING = "waiting"
    """For something that comes by itself: a CRD to be served, or a deletion to finish."""
    PAUSED = "paused"
    STALE = "stale"
    SKIPPED = "skipped"
    ABSENT = "absent"
    """Its manifest is gone, and the prune delay is running."""
    HELD = "held"
    KEPT = "kept"
    GONE = "gone"
    UNKNOWN = "unknown"
    """For `status`: this user may not read it."""


_SHOWN_AS = {
    State.WAITING: State.MISSING,
    State.STALE: State.KEPT,
    State.ABSENT: State.KEPT,
    State.HELD: State.KEPT,
}


def shown(state: State) -> State:
    """JSON output and metrics promise fewer states than the engine tells apart."""
    return _SHOWN_AS.get(state, state)


class Action(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    ADOPTED = "adopted"
    REPAIRED = "repaired"
    RELABELLED = "relabelled"
    RECREATED = "recreated"
    PRUNED = "pruned"


class OtherImage(NamedTuple):
    """A container of an EnsureExists object that does not run the image in its file."""

    container: str
    running: str
    file: str


class Outcome(NamedTuple):
    ref: Ref
    state: State
    message: str = ""
    """The reason for the action, or the cause of the state and its remedy."""
    action: Action | None = None
    """In a preview, what would be done."""
    file: str = ""
    line: int = 0
    mode: str = ""
    uid: str = ""
    fields: tuple[str, ...] = ()
    """Pointers to what the action changed."""
    editors: tuple[str, ...] = ()
    """The field managers whose edits were undone."""
    drift: bool = False
    """The action undid an edit or a deletion."""
    health: Health | None = None
    before: Json | None = None
    after: Json | None = None
    """Both only in a preview, with a Secret's values hidden. If it is paused: once the pause has ended."""
    addon: str = ""
    warnings: tuple[str, ...] = ()
    """What the server warned of when it took this manifest."""
    images: tuple[tuple[str, str], ...] = ()
    """Those that the action changed, each before and after."""
    other_images: tuple[OtherImage, ...] = ()
    """Only `status` looks for them."""
    remedy: str = ""
    """For its health, where its pods have given a reason."""
    runs: bool = False
    """It is as a stored revision asks. The state and the message are about this node's files."""
    block: Block | None = None
    """What it comes from, if that is a block."""
    is_put_off: bool = False
    """It is paused, and its manifest has yet to be applied."""
    template: str = ""
    """For a chart's object: the file in the chart that made it."""

    @property
    def has_failed_health(self) -> bool:
        return bool(self.health and self.health.condition is Condition.FAILED)

    @property
    def is_unhealthy(self) -> bool:
        return bool(self.health and self.health.condition is not Condition.HEALTHY)

    @property
    def is_behind(self) -> bool:
        """It is not changed or pruned only because of other nodes."""
        return bool(self.block and self.block.is_about_other_nodes)

    @property
    def place(self) -> str:
        return (
            f"{self.file}:{self.line}"
            if self.line and self.state in (State.FAILED, State.SKIPPED)
            else self.file
        )

    @property
    def source(self) -> str:
        """Its place, and the template that made it."""
        return with_template(self.place, self.template)


def with_template(place: str, template: str) -> str:
    return f"{place} ({template})" if template else place
