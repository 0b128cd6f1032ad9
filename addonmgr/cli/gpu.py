"""`addonmgr gpu`: whether the GPUs are usable, and if not, why."""

import re
import signal
import sys
from typing import Any

import click

from addonmgr.cli.addon_manager_env import with_kubectl_opts
from addonmgr.cli.options import DURATION, cluster_options, connect, option, output_option
from addonmgr.cli.terminal import fail, say

_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL = rf"([a-z0-9][-a-z0-9.]*/)?{_WORD}(=({_WORD})?)?"
_EXAMPLES = """\b
Examples:
  addonmgr gpu
  addonmgr gpu --wait --min-gpus 8 --timeout 20m
  addonmgr gpu --gpu-label pool=gpu -o json
  addonmgr gpu --smoke --each-node
  addonmgr gpu --smoke --runtime-class nvidia
"""


def _check_labels(_ctx: click.Context, _param: click.Parameter, labels: tuple[str, ...]) -> tuple[str, ...]:
    for label in labels:
        if not re.fullmatch(_LABEL, label, re.ASCII):
            raise click.BadParameter(f"{label!r} is not a label; write KEY or KEY=VALUE, once for each")
    return labels


def _check_namespace(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} must be 1 to 63 lower-case letters, digits and inner hyphens")
    return name


def _check_runtime_class(_ctx: click.Context, _param: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", name):
        raise click.BadParameter(f"{name!r} is not a name; `kubectl get runtimeclasses` lists them")
    return name


@click.command(epilog=_EXAMPLES)
@cluster_options
@option(
    "--gpu-label",
    "gpu_labels",
    multiple=True,
    metavar="KEY[=VALUE]",
    callback=_check_labels,
    help="One more node label that means a GPU. May be repeated.",
)
@option(
    "--min-gpus",
    type=click.IntRange(min=0),
    metavar="N",
    help="Fail if fewer GPUs are usable. By default 0, or 1 with --wait.",
)
@option("--all-nodes", is_flag=True, help="Fail for a node without a GPU too.")
@option("--wait", is_flag=True, help="Wait until it would exit 0, and each node's plugin is running.")
@option(
    "--timeout", type=DURATION, default="10m", show_default=True, help="For --wait, and again for --smoke."
)
@option("--smoke", is_flag=True, help="Run CUDA's vector addition in a pod, and then remove the pod.")
@option("--each-node", is_flag=True, help="Run --smoke on every node that has GPUs, with a row for each.")
@option(
    "--parallel",
    type=click.IntRange(1, 64),
    default=4,
    show_default=True,
    metavar="N",
    help="How many nodes --each-node tests at a time.",
)
@option("--image", help="The image for --smoke, in place of NVIDIA's sample.")
@option(
    "--gpus",
    also="TEST_MAX_GPU_COUNT",
    type=click.IntRange(min=1),
    metavar="N",
    help="Cap the GPUs for --smoke, which takes two if a node has two.",
)
@option("--namespace", callback=_check_namespace, help="The namespace for --smoke. By default the context's.")
@option(
    "--runtime-class",
    metavar="NAME",
    callback=_check_runtime_class,
    help="The RuntimeClass for --smoke, where NVIDIA's runtime is not the default.",
)
@output_option
def gpu(
    gpu_labels: tuple[str, ...],
    min_gpus: int | None,
    all_nodes: bool,
    wait: bool,
    timeout: float,
    smoke: bool,
    each_node: bool,
    parallel: int,
    image: str | None,
    gpus: int | None,
    namespace: str | None,
    runtime_class: str | None,
    output: str,
    **cluster: Any,
) -> None:
    """Say whether the GPUs are usable, and if not, why.

    Exits 1 if a node is waiting for its GPUs, too few are usable, or the smoke test fails.
    """
    if each_node and not smoke:
        raise click.UsageError("--each-node needs --smoke")

    from addonmgr.cli import gpu_view
    from addonmgr.gpu.each_node import on_each_node
    from addonmgr.gpu.logs import with_logs
    from addonmgr.gpu.nodes import GpuState, Label
    from addonmgr.gpu.report import Criteria, GpuReport, assess
    from addonmgr.gpu.smoke import SmokeTest
    from addonmgr.gpu.survey import survey
    from addonmgr.gpu.waiting import wait_until_usable
    from addonmgr.kube.errors import KubeError
    from addonmgr.kube.kubectl import Kubectl

    labels = tuple(Label(*label.split("=")) for label in gpu_labels)
    criteria = Criteria(int(wait) if min_gpus is None else min_gpus, all_nodes, labels, confirmed=wait)
    kubectl = Kubectl(*with_kubectl_opts(**cluster)[:2])

    def look() -> GpuReport:
        return assess(survey(client), criteria, kubectl)

    try:
        client = connect(**cluster)
        with gpu_view.progress() as progress:
            report = wait_until_usable(look, timeout, progress) if wait else look()
            report = with_logs(report, client, kubectl)
    except KubeError as error:
        fail(gpu_view.with_remedy(error))
    for warning in report.unchecked:
        say(f"warning: {warning}", "yellow", stderr=True)
    if output == "text":
        gpu_view.show_report(report, client.server, timeout if wait else None)
    outcome, signals = None, []
    if smoke and not (wait and report.failures):
        signals = _deferred_signals()
        with gpu_view.progress() as progress:
            test = SmokeTest(
                client,
                namespace or client.namespace,
                image,
                cap=gpus,
                timeout=timeout,
                kubectl=kubectl,
                progress=progress,
                interrupted=lambda: bool(signals),
                runtime_class=runtime_class,
            )
            ready = [entry.node for entry in report.nodes if entry.state is GpuState.READY]
            outcome = on_each_node(test, report, parallel) if each_node else test.run(ready)
    passed = not report.failures and (outcome is None or outcome.passed)
    if output == "json":
        gpu_view.show_json(report, outcome, passed)
    elif outcome:
        gpu_view.show_outcome(outcome)
    sys.exit(128 + signals[0] if signals else int(not passed))


def _deferred_signals() -> list[int]:
    """From now on these only go on the list, so that the smoke test can remove its pods."""
    received: list[int] = []
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        # nohup ignores SIGHUP on purpose.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda caught, _frame: received.append(caught))
    return received
