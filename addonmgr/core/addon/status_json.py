"""The keys that `-o json` and the Addon objects share."""

from addonmgr.core.addon.state import ON_FAILURE, Command
from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.model import Json
from addonmgr.core.timestamps import timestamp


def what_waits(status: AddonStatus) -> Json:
    """With None for whatever is absent."""
    wanted, rollback, pause = status.wanted, status.rollback, status.pause
    return {
        "wanted": wanted and {key: str(value) or None for key, value in wanted._asdict().items()},
        "rollback": rollback and _command(rollback) | {"automatic": rollback.by == ON_FAILURE},
        "pause": pause and _command(pause) | {"until": timestamp(pause.until) if pause.until else None},
        "whyNoRollback": status.why_no_rollback or None,
    }


def _command(command: Command) -> Json:
    return {"by": command.by, "time": timestamp(command.at), "reason": command.reason or None}
