"""How the daemon stands, for systemd's status line, the probes and the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.model import Problem
from addonmgr.core.object.outcome import State
from addonmgr.core.text import count

_TROUBLE = (State.FAILED, State.BLOCKED, State.WAITING, State.DRIFTED)


@dataclass(frozen=True)
class DaemonStatus:
    waiting_for: str = ""
    leading: bool = False
    leader: str = ""
    """The other node that leads."""
    idle: bool = False
    ready: bool = False
    states: Mapping[State, int] = field(default_factory=dict)
    problems: Sequence[Problem] = ()
    hold: str = ""
    behind: int = 0
    addons: Mapping[str, AddonStatus] = field(default_factory=dict)
    """On the leader. The deciding thread goes on changing it."""
    unrepaired: Sequence[str] = ()
    """The addons whose running revision the cluster has not stored."""
    waiting: Mapping[str, str] = field(default_factory=dict)
    """For each addon that waits, a word for what it waits for."""

    @property
    def converged(self) -> bool:
        troubled = self.hold or any(p.error for p in self.problems) or any(map(self.states.get, _TROUBLE))
        return self.leading and self.idle and not troubled and not self.waiting_for

    def __str__(self) -> str:
        if self.waiting_for:
            return f"waiting: {self.waiting_for}"
        stale = [f"behind on {count(self.behind, 'addon')}"] if self.behind else []
        if not self.leading:
            return "; ".join(
                [f"following {self.leader}" if self.leader else "waiting: for the Lease", *stale]
            )
        counts = [f"{count(self.states.get(State.SYNCED, 0), 'object')} synced"]
        counts += [
            f"{n} {state}"
            for state, n in self.states.items()
            if n and state not in (State.SYNCED, State.GONE)
        ]
        errors = [str(problem) for problem in self.problems if problem.error]
        held = [f"pruning held: {self.hold}"] if self.hold else []
        return "; ".join([f"leading: {', '.join(counts)}", *stale, *errors[:1], *held])
