"""Which new manifests of an addon wait for a chart's pre hooks, and which go ahead of them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator

from addonmgr.core.addon.hooks import AWAITED
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Hook, Manifest, Ref, Rendering, within
from addonmgr.core.object.order import is_custom, is_foundation

_WORKLOADS = ("CronJob", "DaemonSet", "Deployment", "Job", "Pod", "ReplicaSet", "StatefulSet")
_NEEDED_BY_NAME = ("ConfigMap", "HorizontalPodAutoscaler", "Ingress", "PodDisruptionBudget", "Service")
"""A hook can need an object of another kind without naming it, as it does a RoleBinding."""


def waiting_and_ahead(
    addon: Addon,
    chart: Rendering,
    event: str,
    locate: Callable[[Manifest], Ref],
    exists: Callable[[Ref], bool],
) -> tuple[list[Ref], list[Ref]]:
    """The objects that wait for the hooks, and those that the hooks wait for."""
    hooks = addon.hooks_of(chart, event)
    also_hooks = {locate(hook.manifest) for hook in hooks if hook.manifest.group_kind not in AWAITED}
    waiting: list[Ref] = []
    ahead: list[Ref] = []
    for each in addon.objects:
        if each.file == chart.file:
            ref = locate(each)
            # A hook may have to migrate the objects of a template's CRD before that changes.
            is_needed = is_foundation(each.group_kind) and not (each.chart_release and exists(ref))
            (ahead if is_needed or ref in also_hooks else waiting).append(ref)
    plain = (each for each in addon.objects if all(each.file != other.file for other in addon.charts))
    for each in beside(chart.file, plain, [e.policy.depends_on for e in addon.objects]):
        if is_workload(each) or (each.kind in _NEEDED_BY_NAME and not _is_named(each, hooks)):
            waiting.append(locate(each))
        elif not is_custom(each.group_kind) and set(each.policy.depends_on) <= set(chart.policy.depends_on):
            ahead.append(locate(each))
    return waiting, ahead


def beside(
    chart: str, plain: Iterable[Manifest], dependencies: Iterable[Collection[str]]
) -> Iterator[Manifest]:
    """Without those in a folder that the chart may depend on, as that has to be healthy first."""
    folders = {folder for each in dependencies for folder in each if not within(chart, folder)}
    return (each for each in plain if not any(within(each.file, folder) for folder in folders))


def is_workload(manifest: Manifest) -> bool:
    return manifest.kind in _WORKLOADS and not is_custom(manifest.group_kind)


def _is_named(manifest: Manifest, hooks: Iterable[Hook]) -> bool:
    name = re.compile(rb"(?<![\w-])%b(?![\w-])" % re.escape(manifest.name.encode()))
    return any(name.search(hook.manifest.content) for hook in hooks)
