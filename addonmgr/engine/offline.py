"""The first half of the engine's path, which needs no cluster."""

from dataclasses import replace
from pathlib import Path

from addonmgr.core.catalog import Catalog
from addonmgr.core.model import Problem
from addonmgr.source.directory import Directory

_CLUSTER_SCOPED = {
    "": ("Namespace", "Node", "PersistentVolume"),
    "admissionregistration.k8s.io": (
        "MutatingWebhookConfiguration",
        "ValidatingAdmissionPolicy",
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
    ),
    "apiextensions.k8s.io": ("CustomResourceDefinition",),
    "apiregistration.k8s.io": ("APIService",),
    "flowcontrol.apiserver.k8s.io": ("FlowSchema", "PriorityLevelConfiguration"),
    "networking.k8s.io": ("IngressClass",),
    "node.k8s.io": ("RuntimeClass",),
    "rbac.authorization.k8s.io": ("ClusterRole", "ClusterRoleBinding"),
    "scheduling.k8s.io": ("PriorityClass",),
    "storage.k8s.io": ("CSIDriver", "StorageClass"),
}
"""Without a server to ask. A kind that is missing here only hides a duplicate until the sync."""


def directories(
    addon_path: Path, admission_path: Path | None, vars_file: Path | None = None
) -> list[Directory]:
    # The same files twice would make every object an admission control, which is never pruned.
    if (
        not admission_path
        or admission_path.is_relative_to(addon_path)
        or addon_path.is_relative_to(admission_path)
    ):
        return [Directory(addon_path, vars_file=vars_file)]
    return [
        Directory(addon_path, vars_file=vars_file),
        Directory(admission_path, admission=True, vars_file=vars_file),
    ]


def check(
    addon_path: Path, admission_path: Path | None, vars_file: Path | None = None
) -> tuple[int, list[Problem]]:
    """How many objects there are, and what is wrong."""
    catalog, problems = Catalog(default_namespace=""), []
    catalog.learn_scopes({(group, kind): False for group, kinds in _CLUSTER_SCOPED.items() for kind in kinds})
    for directory in directories(addon_path, admission_path, vars_file):
        catalog.update(directory.scan())
        problems += directory.problems()
    for want in filter(None, map(catalog.desired, catalog)):
        if problem := want.problem:
            problems.append(replace(problem, message=f"{want.ref}: {problem.message}"))
    return len(catalog), sorted(problems)
