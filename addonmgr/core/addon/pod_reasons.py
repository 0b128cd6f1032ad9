"""Why a workload is not ready, in its pods' own words."""

import math
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from addonmgr.core.health.conditions import Condition, Health
from addonmgr.core.model import Json, Ref
from addonmgr.core.object.outcome import Outcome
from addonmgr.core.timestamps import seconds

DEADLINE = 600.0
"""For the kinds that have none of their own. It is a Deployment's default."""
SETTLED = 10.0
"""A container that crashed before has to run for this long to count as up."""
_NO_DEADLINE = ("DaemonSet", "StatefulSet")
_RESTARTS_IN_DEADLINE = 7
"""The kubelet waits 0, 10, 20, 40, 80, 160 and then 300 seconds between them."""
_SHORT_RUN = 60.0
_SHORT_BACK_OFF = re.compile(r"back-off (\d+s|[12]m\d+s) ")
_PULL_RETRIES = ("ErrImagePull", "ImagePullBackOff")
_PULL_FAILURES = (*_PULL_RETRIES, "ErrImageNeverPull", "InvalidImageName")
_STARTING = ("", "ContainerCreating", "PodInitializing")


class Trouble(NamedTuple):
    reason: str
    detail: str
    remedy: str
    since: float
    """By the cluster's clock."""
    quotes: str = ""
    """The part of the detail that may hold a manifest's values."""
    outlasts_ready: bool = False
    """It stands even while the workload counts the pod as ready."""

    def is_overdue(self, ref: Ref, now: float) -> bool:
        return ref.kind in _NO_DEADLINE and now >= self.since + DEADLINE


def explained(outcome: Outcome, trouble: Trouble, now: float, *, sensitive: bool) -> Outcome:
    """The outcome, with the trouble as part of its health."""
    if not outcome.health or not (outcome.is_unhealthy or trouble.outlasts_ready):
        return outcome
    condition, message, _ = outcome.health
    quotes = "" if sensitive or not trouble.quotes else f" {trouble.quotes}"
    said = f"{trouble.reason}: {trouble.detail}{quotes}".removesuffix(":")
    if trouble.is_overdue(outcome.ref, now):
        condition, said = Condition.FAILED, f"{said}, for more than {DEADLINE / 60:.0f} minutes"
    elif condition is Condition.FAILED:
        # Of a condition's type, reason and message, the reason adds all that is new.
        said = f"{said} ({message.split(': ')[:2][-1]})"
    else:
        condition = Condition.PROGRESSING
    return outcome._replace(health=Health(condition, said), remedy=trouble.remedy)


def trouble_of(pod: Json, now: float) -> Trouble | None:
    status, name = pod["status"], pod["metadata"]["name"]
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return Trouble(
            scheduled.get("reason") or "Unschedulable",
            f"pod {name} is not scheduled:",
            f"free or add a node, or change its requests, selectors or tolerations; see {_describe(pod)}",
            seconds(scheduled.get("lastTransitionTime")) or _started(pod),
            scheduled.get("message", ""),
        )
    unready_since = seconds(conditions.get("Ready", {}).get("lastTransitionTime")) or _started(pod)
    found = (_container_trouble(pod, each, unready_since, now) for each in _containers(status))
    return next(filter(None, found), None)


def _containers(status: Json) -> Iterator[Json]:
    yield from status.get("initContainerStatuses", ())
    yield from status.get("containerStatuses", ())


def _started(pod: Json) -> float:
    return seconds(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])


def _container_trouble(pod: Json, container: Json, since: float, now: float) -> Trouble | None:
    """A reason keeps its words while the kubelet cycles through trying and waiting."""
    state, name = container.get("state", {}), pod["metadata"]["name"]
    waiting = state.get("waiting", {})
    reason = waiting.get("reason", "")
    if reason in _PULL_FAILURES:
        specs = (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"])
        image = next((each.get("image") for each in specs if each["name"] == container["name"]), None)
        return Trouble(
            "ImagePullBackOff" if reason in _PULL_RETRIES else reason,
            f"pod {name} cannot get its image",
            f"check the image's name, the registry and the pull secret; see {_describe(pod)}",
            since,
            image or container.get("image", ""),
        )
    if reason not in (*_STARTING, "CrashLoopBackOff", "RunContainerError"):
        detail = f"pod {name} cannot start:"
        return Trouble(reason, detail, f"see {_describe(pod)}", since, waiting.get("message", ""))
    ended = state.get("terminated") or container.get("lastState", {}).get("terminated") or {}
    if not (reason == "CrashLoopBackOff" or (ended.get("exitCode") and _is_down(container, ended, now))):
        return None
    # Each restart makes a pod without probes Ready for a moment, which starts its condition's clock anew.
    is_long_loop = container.get("restartCount", 0) >= _RESTARTS_IN_DEADLINE
    if is_long_loop and not _SHORT_BACK_OFF.search(waiting.get("message", "")):
        since = min(since, _started(pod))
    return _crash(pod, container, ended, since)


def _is_down(container: Json, ended: Json, now: float) -> bool:
    """For a container whose last run ended in an error."""
    if not (running := container.get("state", {}).get("running")):
        return True
    was_short = seconds(ended.get("finishedAt")) - seconds(ended.get("startedAt")) < _SHORT_RUN
    return was_short and now < seconds(running.get("startedAt")) + SETTLED


def _crash(pod: Json, container: Json, ended: Json, since: float) -> Trouble:
    which = f"container {container['name']} of pod {pod['metadata']['name']}"
    if ended.get("reason") == "OOMKilled":
        remedy = f"raise its memory limit, or if it has none, free memory on the node; see {_describe(pod)}"
        return Trouble("OOMKilled", f"{which} runs out of memory", remedy, since, outlasts_ready=True)
    restarts = pod["spec"].get("restartPolicy") != "Never"
    logs = _kubectl(pod, "logs", "-c", container["name"], *["--previous"] * restarts)
    detail = f"{which} ends with exit code {ended.get('exitCode', 'unknown')}"
    reason = "CrashLoopBackOff" if restarts else "Error"
    return Trouble(reason, detail, f"see {logs}", since, outlasts_ready=True)


def rejection(pod: Json) -> Trouble | None:
    """By its node, or an eviction."""
    if not (reason := pod["status"].get("reason")):
        return None
    message = pod["status"].get("message", "")
    return Trouble(reason, "its node ends its pods:", f"see {_describe(pod)}", _started(pod), message)


def refusal(event: Json) -> Trouble:
    """From a FailedCreate Event, which is all that tells of it."""
    return Trouble(
        "FailedCreate",
        "its pods are refused by admission:",
        "mend its pod template, or the policy or quota that refuses it",
        seconds(event.get("firstTimestamp") or event["metadata"]["creationTimestamp"]),
        # Each try is for a pod of another name.
        re.sub(r'^.*?pods "[^"]*" is forbidden: ', "", event.get("message", "")),
    )


def outdated(pod: Json, now: float) -> Trouble:
    detail = f"the status of pod {pod['metadata']['name']} is from before the restart of its node"
    return Trouble("Rebooted", detail, f"see {_describe(pod)}", now, outlasts_ready=True)


def is_ready(pod: Json) -> bool:
    return any(e["type"] == "Ready" and e["status"] == "True" for e in pod["status"].get("conditions", ()))


def unready(pod: Json, now: float) -> Trouble:
    """For a workload that still counts it as ready, as it does while its controller is down."""
    detail = f"pod {pod['metadata']['name']} is not ready"
    return Trouble("NotReady", detail, f"see {_describe(pod)}", now, outlasts_ready=True)


def unknown(error: str, *, lacks_rights: bool) -> Trouble:
    """What could not be read is no sign of health, and never adds up to a failure."""
    remedy = "grant the rights in deploy/rbac.yaml" if lacks_rights else "check the API server"
    return Trouble("Unknown", f"its pods cannot be checked: {error}", remedy, math.inf, outlasts_ready=True)


def _describe(pod: Json) -> str:
    return _kubectl(pod, "describe pod")


def _kubectl(pod: Json, verb: str, *more: str) -> str:
    metadata = pod["metadata"]
    return f"`kubectl -n {metadata['namespace']} {verb} {shlex.join([metadata['name'], *more])}`"
