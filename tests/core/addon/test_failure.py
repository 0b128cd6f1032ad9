import pytest

from addonmgr.core.addon.failure import PodState, PodTrend

PODS = {
    "o": PodState(False, True),
    "x": PodState(False, False),
    "n": PodState(True, True),
    "s": PodState(True, False),
    "c": PodState(True, False, "CrashLoopBackOff"),
    "u": PodState(True, False, "Unschedulable"),
}


@pytest.mark.parametrize(
    ("looks", "has_failed", "old_pods_fail"),
    [
        ("oc oc", False, False),
        ("oc oc oc oc", True, False),
        ("oc os oc oc", True, False),
        ("os os os os os", False, False),
        ("ou ou ou ou ou", False, False),
        ("ooc ocn ocnn cnnn cnnnn", False, False),
        ("oc ocn ocn ocn ocn", True, False),
        ("oc os os os oc", False, False),
        ("xc xc xc xc", True, True),
    ],
)
def test_a_rollout_that_is_looked_at_every_40_seconds(looks, has_failed, old_pods_fail):
    """Old pods are ready (o) or not (x). New ones are ready (n), starting, crashing or unschedulable."""
    rollout = PodTrend()
    for number, look in enumerate(looks.split()):
        rollout = rollout.seeing([PODS[each] for each in look], 40.0 * number)
    assert (rollout.has_failed(120), rollout.old_pods_fail) == (has_failed, old_pods_fail)
