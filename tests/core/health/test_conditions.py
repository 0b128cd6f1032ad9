import pytest

from addonmgr.core.health.conditions import health
from addonmgr.core.model import CRD, JOB

DEPLOYMENT, STATEFUL, DAEMON = (("apps", kind) for kind in ("Deployment", "StatefulSet", "DaemonSet"))
CUSTOM, CLAIM, API = (
    ("example.com", "Widget"),
    ("", "PersistentVolumeClaim"),
    ("apiregistration.k8s.io", "APIService"),
)
ON_DELETE = {"updateStrategy": {"type": "OnDelete"}}
UP = {
    "observedGeneration": 2,
    "replicas": 1,
    "updatedReplicas": 1,
    "readyReplicas": 1,
    "availableReplicas": 1,
}
ON_ONE_NODE = {"observedGeneration": 2} | dict.fromkeys(
    (
        "desiredNumberScheduled",
        "currentNumberScheduled",
        "updatedNumberScheduled",
        "numberAvailable",
        "numberReady",
    ),
    1,
)


def when(name, status="True", reason="Why", **more):
    return {"conditions": [{"type": name, "status": status, "reason": reason, **more}]}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "condition", "words"),
    [
        (DEPLOYMENT, {}, UP, "healthy", ""),
        (DEPLOYMENT, {"replicas": 0}, {}, "progressing", "generation 2"),
        (DEPLOYMENT, {"replicas": 0}, {"observedGeneration": 2}, "healthy", ""),
        (DEPLOYMENT, {}, UP | {"observedGeneration": 1}, "progressing", "generation 2"),
        (DEPLOYMENT, {}, UP | {"updatedReplicas": 0}, "progressing", "0 of 1 pods are updated"),
        (DEPLOYMENT, {}, UP | {"replicas": 2}, "progressing", "1 old pod has"),
        (DEPLOYMENT, {}, UP | {"replicas": 3}, "progressing", "2 old pods have"),
        (
            DEPLOYMENT,
            {},
            UP | when("Progressing", reason="ReplicaSetUpdated"),
            "progressing",
            "ReplicaSetUpdated",
        ),
        (DEPLOYMENT, {}, UP | when("Progressing", "False", "ProgressDeadlineExceeded"), "failed", "Deadline"),
        (STATEFUL, {}, UP, "healthy", ""),
        (STATEFUL, {}, UP | {"updatedReplicas": 0}, "progressing", "updated"),
        (
            STATEFUL,
            {"updateStrategy": {"rollingUpdate": {"partition": 1}}},
            UP | {"updatedReplicas": 0},
            "healthy",
            "",
        ),
        (STATEFUL, ON_DELETE, UP | {"updatedReplicas": 0}, "healthy", "1 of 1 pods are old"),
        (STATEFUL, ON_DELETE, UP | {"readyReplicas": 0}, "progressing", "0 of 1 pods are ready"),
        (DAEMON, ON_DELETE, ON_ONE_NODE | {"updatedNumberScheduled": 0}, "healthy", "1 of 1 pods are old"),
        (DAEMON, ON_DELETE, ON_ONE_NODE | {"numberAvailable": 0}, "progressing", "available"),
        (DAEMON, {}, ON_ONE_NODE | {"updatedNumberScheduled": 0}, "progressing", "updated"),
        (CUSTOM, {}, when("Ready", observedGeneration=1), "progressing", "generation 2"),
        (CUSTOM, {}, when("Stalled", observedGeneration=1), "progressing", "generation 2"),
        (CUSTOM, {}, when("Ready", observedGeneration=2), "healthy", ""),
        (("", "Pod"), {}, when("Ready", observedGeneration=1), "healthy", ""),
        (DAEMON, {}, ON_ONE_NODE, "healthy", ""),
        (DAEMON, {}, {"observedGeneration": 2}, "healthy", ""),
        (DAEMON, {}, ON_ONE_NODE | {"numberAvailable": 0}, "progressing", "0 of 1 pods are available"),
        (JOB, {}, {"active": 1, "startTime": "x"}, "progressing", "not completed"),
        (JOB, {}, when("Complete"), "healthy", ""),
        (JOB, {}, when("Failed", reason="BackoffLimitExceeded"), "failed", "BackoffLimitExceeded"),
        (CLAIM, {}, {"phase": "Pending"}, "progressing", "Pending"),
        (CLAIM, {}, {"phase": "Bound"}, "healthy", ""),
        (CRD, {}, {"conditions": None}, "progressing", "not established"),
        (CRD, {}, when("Established"), "healthy", ""),
        (CRD, {}, when("NamesAccepted", "False"), "failed", "NamesAccepted"),
        (API, {}, when("Available", "False", "MissingEndpoints"), "progressing", "MissingEndpoints"),
        (API, {}, when("Available"), "healthy", ""),
        (
            ("", "Pod"),
            {},
            {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]},
            "failed",
            "crash",
        ),
        (CUSTOM, {}, None, "healthy", ""),
        (CUSTOM, {}, "a string", "healthy", ""),
        (CUSTOM, {}, when("Ready", "Unknown"), "progressing", "Ready is Unknown: Why"),
        (CUSTOM, {}, when("Ready") | {"observedGeneration": 1}, "progressing", "generation"),
        (CUSTOM, {}, when("Reconciling"), "progressing", "Reconciling"),
        (CUSTOM, {}, when("Stalled"), "failed", "Stalled"),
    ],
)
def test_health(kind, spec, status, condition, words):
    found = health(kind, {"metadata": {"generation": 2}, "spec": spec, "status": status})
    assert found.condition == condition and words in found.message
