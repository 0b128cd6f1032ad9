"""What a worker needs to know in order to apply one object."""

from collections.abc import Callable
from typing import NamedTuple

from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.kube.resource import Resource


class Job(NamedTuple):
    want: Desired
    resource: Resource
    check: Callable[[float], None]
    """Raises unless its revision was still wanted at some time after the one given."""
    planned: float
    blocker: str = ""
    assume_absent: bool = False
    """Skip the read. The create is refused if that was wrong."""
    previous: Desired | None = None
    """The manifest that was last applied, if this is another."""
    wants_health: bool = False
    namespace_is_coming: bool = False
    is_rollback: bool = False


def outcome_of(want: Desired, state: State, message: str = "") -> Outcome:
    manifest = want.manifest
    return Outcome(
        want.ref,
        state,
        message,
        None,
        manifest.file,
        manifest.line,
        manifest.mode or "",
        addon=manifest.addon,
        template=manifest.template,
    )
