"""What one run of `sync`, `diff` or `status` found."""

from dataclasses import dataclass, field, replace

from addonmgr.core.addon.changes import AddonChanges
from addonmgr.core.addon.state import SetState
from addonmgr.core.addon.status import AddonStatus
from addonmgr.core.model import Problem, Ref, within
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.engine.status import NodeStatus

_NO_ADDON = "(left by kube-addon-manager)"


@dataclass
class Report:
    outcomes: list[Outcome] = field(default_factory=list)
    """Each object's last, with the action taken on the way."""
    problems: list[Problem] = field(default_factory=list)
    hold: str = ""
    behind: list[str] = field(default_factory=list)
    """The addons that this node is behind on, or lacks."""
    complete: bool = True
    """False if the cluster or the inventory could not be read."""
    addons: list[AddonStatus] = field(default_factory=list)
    nodes: list[NodeStatus] = field(default_factory=list)
    """Those that run a daemon."""
    orphans: list[Ref] = field(default_factory=list)
    """Only `status` looks for them."""
    has_lower_release: bool = False
    is_outsider: bool = False
    """The set has nodes, and this machine is none of them."""
    before: SetState = field(default_factory=SetState)
    after: SetState = field(default_factory=SetState)
    """The set's state. In a preview, what it would be."""
    known: set[str] = field(default_factory=set)
    """Every addon of the directory and of the cluster."""
    left: list[Ref] = field(default_factory=list)
    """The EnsureExists objects that a rollback has left as they are."""
    would_run_hooks: dict[str, list[str]] = field(default_factory=dict)
    """By addon. Only `diff` fills it."""

    @property
    def has_changes(self) -> bool:
        return bool(self.would_run_hooks) or any(each.action for each in self.outcomes)

    @property
    def has_errors(self) -> bool:
        return any(p.error for p in self.problems) or any(o.state is State.FAILED for o in self.outcomes)

    def changes(self) -> list[AddonChanges]:
        """Of a preview, for each addon that has something to show."""
        by_addon: dict[str, list[Outcome]] = {name: [] for name in self.would_run_hooks}
        for each in self.outcomes:
            if each.action or each.after:
                by_addon.setdefault(each.addon, []).append(each)
        return [
            AddonChanges(name or _NO_ADDON, self._versions(name), each, self.would_run_hooks.get(name, ()))
            for name, each in sorted(by_addon.items())
        ]

    def _versions(self, name: str) -> tuple[str, str]:
        after = self.after.addon(name)
        before = self.before.as_it_was(name, after)
        old, new = before.stored(before.running), after.stored(after.target)
        return old.version if old else "", new.version if new else ""

    def only(self, addon: str) -> "Report":
        """With the problems that are in no other addon."""
        names = {*(each.name for each in self.addons), *self.known}

        def concerns(problem: Problem) -> bool:
            around = (name for name in names if problem.file == name or within(problem.file, name))
            return max(around, key=len, default=addon) == addon

        outcomes = [each for each in self.outcomes if each.addon == addon]
        return replace(
            self,
            outcomes=outcomes,
            problems=list(filter(concerns, self.problems)),
            hold=self.hold if any(each.state is State.HELD for each in outcomes) else "",
            behind=[name for name in self.behind if name == addon],
            addons=[each for each in self.addons if each.name == addon],
            orphans=[],
            would_run_hooks={name: each for name, each in self.would_run_hooks.items() if name == addon},
        )

    @property
    def unready(self) -> list[Outcome]:
        return [o for o in self.outcomes if o.is_unhealthy or o.is_put_off]

    @property
    def has_converged(self) -> bool:
        return not (self.has_errors or self.hold or any(o.state is State.BLOCKED for o in self.outcomes))
