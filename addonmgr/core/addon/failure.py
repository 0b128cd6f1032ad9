"""When a new revision has failed, and whether `onFailure: rollback` may then act."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from addonmgr.core.addon.value import Addon

FAIL_AFTER = 120.0
EVIDENCE = ("CrashLoopBackOff", "OOMKilled", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_RECOVERED = 60.0
"""Pods that have had no trouble for this long have got over it."""


class OnFailure(NamedTuple):
    fail_after: float
    past_hooks: bool


def on_failure(addon: Addon) -> OnFailure | None:
    """An addon goes back whole, so where its folders disagree, the more careful setting counts."""
    policies = {each.policy for each in addon.objects if each.policy.rolls_back}
    if not policies:
        return None
    fail_after = max(each.fail_after or FAIL_AFTER for each in policies)
    return OnFailure(fail_after, all(each.rolls_back_past_hooks for each in policies))


class PodState(NamedTuple):
    is_new: bool
    """It has the pod template that the upgrade brought."""
    is_ready: bool
    reason: str = ""


class PodTrend(NamedTuple):
    """What the looks at one workload's pods add up to."""

    most_ready: int = 0
    """Of the new pods. A rollout makes progress while this grows."""
    reason: str = ""
    """Why new pods are failing now."""
    failing_since: float = math.inf
    failed_last: float = -math.inf
    old_pods_fail: bool = False

    def has_failed(self, fail_after: float) -> bool:
        return bool(self.reason) and self.failed_last >= self.failing_since + fail_after

    def seeing(self, pods: Sequence[PodState], now: float) -> "PodTrend":
        ready = sum(pod.is_new and pod.is_ready and not pod.reason for pod in pods)
        reason = next((pod.reason for pod in pods if pod.is_new and pod.reason in EVIDENCE), "")
        is_over = ready > self.most_ready or (not reason and now > self.failed_last + _RECOVERED)
        since = math.inf if is_over else self.failing_since
        return PodTrend(
            max(ready, self.most_ready),
            reason,
            min(since, now) if reason else since,
            now if reason else self.failed_last,
            any(not pod.is_new and (pod.reason or not pod.is_ready) for pod in pods),
        )
