"""Running the smoke test's pod, and removing it on every way out."""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from addonmgr.core.model import Json
from addonmgr.gpu.nodes import Node
from addonmgr.gpu.smoke_pod import SmokeResult, is_unschedulable, outcome_of, progress_of, smoke_pod
from addonmgr.gpu.workloads import why_pending
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.kubectl import Kubectl
from addonmgr.kube.resource import EVENTS, PODS

POLL_SECONDS = 0.5
REMOVAL_SECONDS = 10.0
SCHEDULING_SECONDS = 10.0
"""How long a pod waits for its one node. Jobs hold GPUs for hours, and other nodes are due."""


@dataclass(frozen=True, slots=True)
class SmokeTest:
    client: Client
    namespace: str
    image: str | None
    cap: int | None
    timeout: float
    kubectl: Kubectl
    progress: Callable[[str], None]
    interrupted: Callable[[], bool]
    """Asked between requests. An exception in mid-request would leave it unknown whether the pod exists."""
    runtime_class: str | None = None

    def run(self, nodes: Sequence[Node], on: str = "") -> SmokeResult:
        """One pod, for any of these nodes, or only for the one that `on` names."""
        # Not generateName: if the answer to the create is lost, the name must be known all the same.
        name = f"addonmgr-gpu-smoke-{secrets.token_hex(4)}"
        pod = smoke_pod(name, nodes, self.image, self.cap, self.timeout, self.runtime_class, on)
        if pod is None:
            return SmokeResult(
                False,
                "no ready node has an nvidia.com resource to ask for; "
                "other makers' GPUs need --image, and those under DRA cannot be tested",
            )
        may_exist = True
        try:
            self.client.create(PODS.path(self.namespace), pod)
            outcome = self._follow(name, on)
        except KubeError as error:
            may_exist = not (isinstance(error, Refused) and error.status < 500)
            flags = ", --image and --runtime-class" if self.runtime_class else " and --image"
            remedy = "" if may_exist else f"; check --namespace{flags}"
            outcome = SmokeResult(
                False, f"cannot create the pod in namespace {self.namespace}: {error}{remedy}"
            )
        finally:
            left = self._remove(name) if may_exist else ""
        return SmokeResult(False, f"{outcome.message}\n{left}") if left else outcome

    def _follow(self, name: str, on: str) -> SmokeResult:
        started, said = time.monotonic(), ""
        while not self.interrupted():
            try:
                pod = self.client.find(PODS.path(self.namespace, name))
                warning = self._latest_warning(pod) if pod else ""
            except KubeError as error:
                standing = str(error)
            else:
                if pod is None:
                    return SmokeResult(False, "the pod was deleted before it finished")
                if outcome := outcome_of(pod, warning):
                    return outcome
                standing = progress_of(pod, warning)
                if on and is_unschedulable(pod) and time.monotonic() >= started + SCHEDULING_SECONDS:
                    return SmokeResult(False, f"the pod cannot be scheduled there: {why_pending(pod)}")
            if time.monotonic() >= started + self.timeout:
                return SmokeResult(False, f"after {self.timeout:g} s (--timeout), {standing}")
            if standing != said:
                self.progress(f"Smoke test on {on}: {standing}" if on else f"Smoke test: {standing}")
                said = standing
            time.sleep(POLL_SECONDS)
        return SmokeResult(False, "interrupted")

    def _latest_warning(self, pod: Json) -> str:
        if not pod["spec"].get("nodeName") or pod["status"].get("phase") != "Pending":
            return ""
        query = {"fieldSelector": f"involvedObject.uid={pod['metadata']['uid']},type=Warning,source=kubelet"}
        events = self.client.items(EVENTS.path(self.namespace), query)
        latest: Json = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
        return str(latest.get("message", ""))

    def _remove(self, name: str) -> str:
        """What to tell the operator if the pod could not be removed."""
        path = PODS.path(self.namespace, name)
        deadline = time.monotonic() + REMOVAL_SECONDS
        while True:
            try:
                if pod := self.client.find(path):
                    self.client.delete(path, pod["metadata"]["uid"])
                return ""
            except KubeError as error:
                if time.monotonic() >= deadline:
                    command = self.kubectl("-n", self.namespace, "delete", "pod", name)
                    return f"The pod may be left behind: {error}. Remove it with:\n  {command}"
                time.sleep(POLL_SECONDS)
