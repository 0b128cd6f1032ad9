"""Which cause a log names, and how many logs are read."""

from dataclasses import replace

import pytest

from addonmgr.gpu.advice import Log
from addonmgr.gpu.logs import MOST_NODES, cause_in, with_logs
from addonmgr.gpu.nodes import read_node
from addonmgr.gpu.report import GpuReport
from addonmgr.kube.errors import Unreachable
from addonmgr.kube.kubectl import Kubectl
from tests.gpu.objects import RUNNING, node, waiting
from tests.gpu.plugin_logs import NO_LIBRARY, SKIPPED, START, XID, event, line
from tests.gpu.test_causes import plugin, pod, report_on


def named(text, report=RUNNING):
    running = pod(plugin(), "Running", report)
    return cause_in(text, Log(running, running.main), read_node(node(gpus=1, capacity=2)), Kubectl())


@pytest.mark.parametrize(
    "text",
    [
        NO_LIBRARY,
        line("Incompatible strategy detected auto"),
        line("Incompatible platform detected"),
        line("Failed to initialize NVML: could not load NVML library."),
        line("CDI --device-list-strategy options are only supported on NVML-based systems"),
    ],
)
def test_each_version_has_its_own_words_for_a_missing_library(text):
    assert named(text).cause == "no-driver-library"


@pytest.mark.parametrize(
    ("text", "xids", "devices"),
    [
        (START + XID + SKIPPED, "48", "GPU-0a1b-2c3d"),
        (
            XID + XID + XID.replace("48", "119").replace("0a1b", "ffff"),
            "48, 119",
            "GPU-0a1b-2c3d, GPU-ffff-2c3d",
        ),
        (line("XidCriticalError: Xid=79, All devices will go unhealthy."), "79", "every GPU"),
        (
            line("Failed to determine uuid for event {{0x7f00} 8 79 4294967295 4294967295}: lost"),
            "79",
            "every GPU",
        ),
    ],
)
def test_an_xid_is_named_with_its_gpu(text, xids, devices):
    found = named(text)

    assert found.message.endswith(f"after Xid {xids}") and f"keeps {devices} unhealthy" in found.remedy


@pytest.mark.parametrize(
    "text",
    [
        "",
        SKIPPED,
        line(f"Skipping non-nvmlEventTypeXidCriticalError event: {event(0)}"),
        line("Ignoring the following XIDs for health checks: map[13:true 31:true]"),
        line(f"Processing event {event(48)}") + line("Ignoring event for unexpected device: GPU-1"),
        line("Failed to initialize NVML: Driver Not Loaded."),
        XID + START,
        NO_LIBRARY + START,
    ],
)
def test_what_the_plugin_skips_or_has_put_behind_it_is_no_cause(text):
    assert named(text) is None


def test_an_xid_does_not_explain_a_crash():
    assert named(XID, waiting("CrashLoopBackOff", exitCode=1)) is None


def test_the_log_is_not_the_sidecars():
    containers = [{"name": f"nvidia-device-plugin-{name}", "image": "plugin"} for name in ("sidecar", "ctr")]

    assert pod(plugin(containers=containers), "Running", RUNNING).main == "nvidia-device-plugin-ctr"


def test_the_logs_of_only_so_many_nodes_are_asked_for():
    asked = []

    class Silent:
        def stream(self, _method, path, _query, **_options):
            asked.append(path)
            raise Unreachable("no answer")

    entry = report_on(node(), [plugin()], [pod(plugin(), "Running", RUNNING)])
    entries = [replace(entry, node=replace(entry.node, name=str(index))) for index in range(MOST_NODES + 1)]

    report = with_logs(GpuReport(entries, []), Silent(), Kubectl())

    reasons = [each.findings[0].remedy.rpartition("not read: ")[2] for each in report.nodes]
    assert reasons == ["no answer"] * MOST_NODES + [f"only those of {MOST_NODES} nodes are"]
    assert len(asked) == MOST_NODES
