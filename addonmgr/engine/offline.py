"""The first half of the engine's path, which needs no cluster."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from addonmgr.core.causes import folded
from addonmgr.core.model import Problem, Ref, SourceFile, within
from addonmgr.core.object.catalog import Catalog, Desired
from addonmgr.core.object.outcome import Outcome, State, with_template
from addonmgr.source.directory import DirectoryScanner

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


@dataclass(frozen=True)
class Contents:
    """What the directories ask for, with each chart rendered as if for an empty cluster."""

    objects: list[Desired]
    """Those that would be sent, and then the charts' hooks."""
    problems: list[Problem]
    files: dict[str, SourceFile]
    declared: int
    """How many objects there are, with those that are skipped or withheld."""

    @property
    def addons(self) -> set[str]:
        return {file.addon for file in self.files.values()}

    def only(self, addon: str) -> "Contents":
        def concerns(path: str) -> bool:
            if path in self.files and self.files[path].addon == addon:
                return True
            folders = [name for name in self.addons if within(path, name) or path == name]
            return max(folders, key=len, default=addon) == addon

        objects = [want for want in self.objects if want.manifest.addon == addon]
        return replace(self, objects=objects, problems=[p for p in self.problems if concerns(p.file)])


def directories(
    addon_path: Path,
    admission_path: Path | None,
    vars_file: Path | None = None,
    *,
    renders_charts: bool = True,
) -> list[DirectoryScanner]:
    directory = partial(DirectoryScanner, vars_file=vars_file, renders_charts=renders_charts)
    # The same files twice would make every object an admission control, which is never pruned.
    if (
        not admission_path
        or admission_path.is_relative_to(addon_path)
        or addon_path.is_relative_to(admission_path)
    ):
        return [directory(addon_path)]
    return [directory(addon_path), directory(admission_path, admission=True)]


def read(addon_path: Path, admission_path: Path | None, vars_file: Path | None = None) -> Contents:
    catalog, problems = Catalog(default_namespace=""), []
    files: dict[str, SourceFile] = {}
    catalog.learn_scopes({(group, kind): False for group, kinds in _CLUSTER_SCOPED.items() for kind in kinds})
    for directory in directories(addon_path, admission_path, vars_file):
        catalog.update({path: file.manifests if file else () for path, file in directory.scan().items()})
        problems += [problem for problem in directory.problems() if problem not in problems]
        files |= directory.files
    wanted = sorted(filter(None, map(catalog.desired, catalog)), key=lambda want: want.manifest.file)
    for manifest in (hook.manifest for file in files.values() for hook in file.hooks):
        group, kind = manifest.group_kind
        namespace = "" if kind in _CLUSTER_SCOPED.get(group, ()) else manifest.namespace
        wanted.append(Desired(Ref(group, kind, namespace, manifest.name), manifest))
    left_out = [
        Outcome(
            want.ref,
            State.FAILED if p.error else State.SKIPPED,
            p.message,
            file=p.file,
            line=p.line,
            block=want.block,
            template=want.manifest.template,
        )
        for want in wanted
        if (p := want.problem)
    ]
    problems, rest = folded(problems, left_out)
    for each in rest:
        message = f"{with_template(str(each.ref), each.template)}: {each.message}"
        problems.append(Problem(each.file, each.line, message, each.state is State.FAILED))
    return Contents([want for want in wanted if not want.problem], sorted(problems), files, len(catalog))


def check(
    addon_path: Path, admission_path: Path | None, vars_file: Path | None = None
) -> tuple[int, list[Problem]]:
    """How many objects there are, and what is wrong. CI has no keys, so what is encrypted gives a warning."""
    from addonmgr.gpu.conflicts import competing_plugins

    contents = read(addon_path, admission_path, vars_file)
    locked = {problem for file in contents.files.values() if file.locked for problem in file.problems}
    return contents.declared, [
        replace(problem, message=f"not checked, as {problem.message}", error=False)
        if problem in locked
        else problem
        for problem in sorted([*contents.problems, *competing_plugins(contents.objects)])
    ]
