"""The causes that only the log of NVIDIA's plugin tells."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from addonmgr.core.text import some
from addonmgr.gpu.advice import Finding, Log
from addonmgr.gpu.nodes import Node
from addonmgr.gpu.report import GpuReport, NodeReport
from addonmgr.kube.client import Client
from addonmgr.kube.errors import KubeError
from addonmgr.kube.kubectl import Kubectl
from addonmgr.kube.resource import PODS

MOST_NODES = 64
"""Each log is a request that a kubelet has to answer, and thousands of nodes may have the same trouble."""
_AT_ONCE, _SECONDS = 16, 5.0
# An Xid may be followed by many that the plugin skips, so this is about all that a kubelet keeps.
_QUERY = {"tailLines": "50000", "limitBytes": str(16 * 1024 * 1024)}

_NO_LIBRARY = re.compile(
    r"initialize NVML: ERROR_LIBRARY_NOT_FOUND"  # From 0.19.1 on
    r"|Incompatible strategy detected"  # From 0.16
    r"|Incompatible platform detected"  # From 0.14
    r"|initialize NVML: could not load NVML library"
    r"|options are only supported on NVML-based systems"  # With CDI
)
# The first is not logged for an Xid that the plugin skips. The second is for a GPU that no longer answers.
_XID = re.compile(
    r"XidCriticalError: Xid=(\d+)(?: on Device=([\w:/-]+))?"
    r"|Failed to determine uuid for event \{.* (\d+) \d+ \d+\}"
)
_START = "Starting Plugins."


def with_logs(report: GpuReport, client: Client, kubectl: Kubectl) -> GpuReport:
    """A finding gives way to the one that its log names."""

    def explained(node: Node, finding: Finding) -> Finding:
        if not finding.log:
            return finding
        if node.name not in chosen:
            return _unread(finding, f"only those of {MOST_NODES} nodes are")
        try:
            return cause_in(_read(client, finding.log), finding.log, node, kubectl) or finding
        except KubeError as error:
            return _unread(finding, str(error))

    def revised(entry: NodeReport) -> NodeReport:
        return replace(entry, findings=tuple(explained(entry.node, each) for each in entry.findings))

    troubled = [entry.node.name for entry in report.nodes if any(each.log for each in entry.findings)]
    chosen = set(troubled[:MOST_NODES])
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return replace(report, nodes=list(pool.map(revised, report.nodes)))


def _unread(finding: Finding, reason: str) -> Finding:
    return replace(finding, remedy=f"{finding.remedy}\nThat log was not read: {reason}")


def _read(client: Client, log: Log) -> str:
    """Between a container's runs, the kubelet gives the log of the last."""
    path, query = f"{PODS.path(log.pod.namespace, log.pod.name)}/log", {"container": log.container, **_QUERY}
    with client.stream("GET", path, query, timeout=_SECONDS) as response:
        return response.data.decode(errors="replace")


def cause_in(text: str, log: Log, node: Node, kubectl: Kubectl) -> Finding | None:
    pod = log.pod
    # The plugin starts afresh within its container whenever the kubelet does.
    text = text.rpartition(_START)[2]
    restart = kubectl("-n", pod.namespace, "delete", f"pod/{pod.name}")
    if _NO_LIBRARY.search(text):
        return Finding(
            "no-driver-library",
            f"the container runtime gives the plugin {pod.workload} no driver library (libnvidia-ml.so.1)",
            "On the node, check that nvidia-smi lists the GPUs, and that NVIDIA's container toolkit is "
            "installed. Give the plugin the RuntimeClass nvidia, or make that runtime the default:\n"
            "  nvidia-ctk runtime configure --runtime=containerd --set-as-default "
            "&& systemctl restart containerd\n"
            f"Then have the plugin's pod made again:\n  {restart}",
        )
    is_running = not any(each.stopped for each in pod.containers if each.name == log.container)
    if is_running and (errors := _XID.findall(text)):
        xids = ", ".join(map(str, sorted({int(xid or of_lost_gpu) for xid, _, of_lost_gpu in errors})))
        devices = some(dict.fromkeys(device or "every GPU" for _, device, _ in errors), 8)
        return Finding(
            "xid",
            f"{node.gpus} of {node.capacity} GPUs can be used; the rest are unhealthy after Xid {xids}",
            f"The plugin keeps {devices} unhealthy until it restarts. NVIDIA's catalog of Xid errors says "
            "whether a GPU needs a reset, a reboot or repair: drain the node for those. "
            f"Then restart the plugin, which leaves running pods their GPUs:\n  {restart}",
        )
    return None
