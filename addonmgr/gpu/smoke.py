"""Running the smoke test's pod, and removing it on every way out."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from addonmgr.core.model import Json
from addonmgr.gpu.advice import Kubectl
from addonmgr.gpu.nodes import GpuState
from addonmgr.gpu.report import GpuReport
from addonmgr.gpu.smoke_pod import SmokeResult, outcome_of, progress_of, smoke_pod
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import EVENTS, PODS

POLL_SECONDS = 0.5
REMOVAL_SECONDS = 10.0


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

    def run(self, report: GpuReport) -> SmokeResult:
        # Not generateName: if the answer to the create is lost, the name must be known all the same.
        name = f"addonmgr-gpu-smoke-{secrets.token_hex(4)}"
        nodes = [entry.node for entry in report.nodes if entry.state is GpuState.READY]
        if (pod := smoke_pod(name, nodes, self.image, self.cap, self.timeout, self.runtime_class)) is None:
            return SmokeResult(
                False,
                "no ready node has an nvidia.com resource to ask for; "
                "other makers' GPUs need --image, and those under DRA cannot be tested",
            )
        may_exist = True
        try:
            self.client.create(PODS.path(self.namespace), pod)
            outcome = self._follow(name)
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

    def _follow(self, name: str) -> SmokeResult:
        deadline = time.monotonic() + self.timeout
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
            if time.monotonic() >= deadline:
                return SmokeResult(False, f"after {self.timeout:g} s (--timeout), {standing}")
            self.progress(f"Smoke test: {standing}")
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
