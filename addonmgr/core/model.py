"""The values that every layer shares: identity, modes, manifests and problems."""

import hashlib
import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.text import file_and_line

Json = dict[str, Any]
GroupKind = tuple[str, str]

MODE_LABEL = "addonmanager.kubernetes.io/mode"
CLUSTER_SERVICE_LABEL = "kubernetes.io/cluster-service"
SET_LABEL = "addonmgr/set"
PRUNE_ANNOTATION = "addonmgr/prune"
KEEP_POLICY = "helm.sh/resource-policy"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
RELEASE_NAME_ANNOTATION = "meta.helm.sh/release-name"
RELEASE_NAMESPACE_ANNOTATION = "meta.helm.sh/release-namespace"
PAUSED_ANNOTATION = "addonmgr/paused"
LAST_APPLIED_ANNOTATION = "kubectl.kubernetes.io/last-applied-configuration"
FIELD_MANAGER = "addonmgr"
SETTINGS_FILE = "addonmgr.yaml"
PROFILE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"

NAMESPACE: GroupKind = ("", "Namespace")
SECRET: GroupKind = ("", "Secret")
CONFIG_MAP: GroupKind = ("", "ConfigMap")
SERVICE: GroupKind = ("", "Service")
POD: GroupKind = ("", "Pod")
CRD: GroupKind = ("apiextensions.k8s.io", "CustomResourceDefinition")
CLAIM: GroupKind = ("", "PersistentVolumeClaim")
JOB: GroupKind = ("batch", "Job")
CHART: GroupKind = ("helm.sh", "Chart")
"""No server has this kind. It stands in reports for a chart as a whole."""
ROLLED = frozenset(("apps", kind) for kind in ("Deployment", "DaemonSet", "StatefulSet"))
"""The kinds that replace their pods when their template changes."""
SYSTEM_NAMESPACES = ("default", "kube-system", "kube-public", "kube-node-lease")

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode
"""Stored digests are made from this, so its spacing and order are part of the format."""


class Mode(StrEnum):
    RECONCILE = "Reconcile"
    ENSURE_EXISTS = "EnsureExists"


class Ref(NamedTuple):
    """An object's identity. The API version and the file are no part of it."""

    group: str
    kind: str
    namespace: str
    name: str

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True)
class Policy:
    """What the settings of its folder, and of those above, say about one object."""

    ignore: tuple[str, ...] = ()
    """JSON pointers to the fields that are left to others after creation."""
    revert_hand_edits: bool = False
    recreate: bool = False
    paused: bool = False
    depends_on: tuple[str, ...] = ()
    """Folders, as paths from the directory's root."""
    rolls_back: bool = False
    """`onFailure: rollback`."""
    fail_after: float = 0.0
    """In seconds. 0 stands for the default."""
    rolls_back_past_hooks: bool = False
    restarts_on_change: bool = False


@dataclass(frozen=True, slots=True)
class Manifest:
    """One object as a file declares it, patched and normalised."""

    api_version: str
    kind: str
    name: str
    namespace: str
    """Its own, else its folder's, else empty. Only the server knows whether the kind takes one."""
    file: str
    line: int
    mode: Mode | None
    """Without one the object is skipped, or withheld if there is an error."""
    content: bytes = b"{}"
    """The body as JSON, a tenth of its size as a dict. It has the mode label and no namespace."""
    digest: str = ""
    """Of the content and the ignored fields."""
    policy: Policy = Policy()
    error: Block | None = None
    """Why it must not be applied, and the remedy."""
    admission: bool = False
    """From the admission directory: applied first and never pruned."""
    runs_once: bool = False
    """It is not created again: a Job that deletes itself, or what a chart renders only at the install."""
    scales: tuple[str, str, str] | None = None
    """For a HorizontalPodAutoscaler: its target's group, kind and name."""
    defines: tuple[GroupKind, bool] | None = None
    """For a CRD: the kind that it defines, and whether that is namespaced."""
    addon: str = ""
    sensitive: bool = False
    """It is a Secret, or an encrypted input may have flowed into it. No output shows its values."""
    chart_namespace: str = ""
    """For a chart's object: the release's namespace, which is created if it is missing."""
    chart_release: str = ""
    """The release whose ownership marks it gets. Empty for a hook, and for what comes from crds/."""
    chart_version: str = ""
    """For what comes from crds/: the version of the chart that brings it."""
    template: str = ""
    """For a chart's object: the file that made it, such as `dns/templates/service.yaml`."""
    set_once: tuple[str, ...] = ()
    """Pointers to the fields that its chart renders only at the install."""
    mirrored: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Each image that the `images` setting covers, before and after."""

    @property
    def group_kind(self) -> GroupKind:
        return self.api_version.rpartition("/")[0], self.kind

    @property
    def is_from_crds(self) -> bool:
        return bool(self.chart_namespace and not self.chart_release) and self.group_kind == CRD

    def body(self) -> Json:
        """A copy that the caller may change."""
        body: Json = json.loads(self.content)
        return body

    @property
    def marks(self) -> dict[str, dict[str, str]]:
        """What Helm would add to its metadata. They are no part of the content or the digest."""
        return helm_marks(self.chart_release, self.chart_namespace) if self.chart_release else {}

    def marked_body(self) -> Json:
        body = self.body()
        body["metadata"] = merge_metadata(body["metadata"], self.marks)
        return body


@dataclass(frozen=True, slots=True)
class Hook:
    """An object that a chart wants created around some event, such as an upgrade. It is not reconciled."""

    manifest: Manifest
    events: frozenset[str]
    """Such as pre-install or post-delete."""
    weight: int
    delete_policies: frozenset[str]


class Rendering(NamedTuple):
    """What helm printed for one chart."""

    release: str
    """A digest of the release's `namespace/name`."""
    key: str
    """The render key: a digest of the chart's files and values. helm runs only for a new one."""
    text: bytes
    """Gzipped."""
    file: str = ""
    line: int = 0
    policy: Policy = Policy()
    upgrades: bool = True
    """Whether its upgrade hooks run."""
    namespace: str = ""
    name: str = ""
    number: int = 0
    """`.Release.Revision`. It is 1 for an install, and 0 if that is not known."""
    kubernetes: str = ""
    """The server's version at the time."""
    versions: str = ""
    """A digest of the Chart.yaml of the chart and of each subchart."""
    generated: tuple[tuple[str, int], ...] = ()
    """Each value that is known to be generated, and how long the chart makes it. 0 is any length."""
    regenerated: int = 0
    """The number of the last rendering that `--regenerate` made."""
    set_once: tuple[tuple[str, str], ...] = ()
    """What an upgrade would not render: each object, and a pointer to the field. "" is the whole object."""


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    """Something to tell the operator about a file, a folder or the whole set."""

    file: str
    line: int
    """From 1; 0 when it concerns no line."""
    message: str
    error: bool = True
    """False for a warning."""
    kind: BlockKind | None = field(default=None, compare=False)
    """DOUBT for a document that is no manifest."""

    def __str__(self) -> str:
        place = file_and_line(self.file, self.line)
        return f"{place}: {self.message}" if place else self.message


@dataclass(frozen=True, slots=True)
class SourceFile:
    """What one file holds."""

    manifests: tuple[Manifest, ...] = ()
    problems: tuple[Problem, ...] = ()
    """All but a manifest's own `error` and its lack of a mode."""
    unreadable: bool = False
    """It could hold anything, so all pruning is held."""
    doubt: Block | None = None
    """Why it keeps the objects that it last held. The message follows its name, as in "is blank"."""
    unknown: bool = False
    """Its objects cannot be told, so it may hold any, and nothing is pruned. `doubt` says why."""
    addon: str = ""
    inputs: str = ""
    """For a chart: its render key."""
    rendering: Rendering | None = None
    version: str = ""
    """For a chart: the one in its Chart.yaml."""
    namespace: str = ""
    """For a chart: its release's."""
    depends_on: tuple[str, ...] = ()
    """For a chart: the folders that have to be healthy before it is rendered."""
    substitutes: bool = False
    """Its folder has `substitute: true`, so what it asks for may depend on the vars file."""
    may_be_cut: bool = False
    """It ends where a full disk would cut it. Only the inventory can tell whether it has lost objects."""
    hooks: tuple[Hook, ...] = ()
    """A chart's, in the order in which they run."""
    may_have_pre_hooks: bool = False
    """For a chart, whether it is rendered or not."""
    pending: bool = False
    """It has yet to be rendered or decrypted, so its objects are unknown, and its addon is not whole."""
    covers: str = ""
    """The folder of a chart or a kustomization. Its doubt extends to what any file there last held."""
    locked: bool = False
    """Its one error is that an input is encrypted, and the key or sops is not here."""

    @property
    def declared(self) -> tuple[Manifest, ...]:
        """With its hooks."""
        return (*self.manifests, *(hook.manifest for hook in self.hooks))


def group_kind_of(obj: Json) -> GroupKind:
    """Also of a reference to an object, such as an owner's."""
    return obj["apiVersion"].rpartition("/")[0], obj["kind"]


def helm_marks(release: str, namespace: str) -> dict[str, dict[str, str]]:
    return {
        "labels": {MANAGED_BY_LABEL: "Helm"},
        "annotations": {RELEASE_NAME_ANNOTATION: release, RELEASE_NAMESPACE_ANNOTATION: namespace},
    }


def merge_metadata(metadata: Json, more: dict[str, dict[str, str]]) -> Json:
    """A copy, with more labels and annotations."""
    return metadata | {key: (metadata.get(key) or {}) | added for key, added in more.items()}


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=10).hexdigest()


def release_id(namespace: str, name: str) -> str:
    return digest(f"{namespace}/{name}".encode())


def short_hash(text: str, key: bytes = b"") -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=5, key=key[:64]).hexdigest()


def within(file: str, folder: str) -> bool:
    """Whether a path from the directory's root lies in this folder or below. The root is ""."""
    return not folder or file.startswith(folder + "/")


def overlaps(addon: str, folder: str) -> bool:
    """Whether a folder holds this addon, or is a part of it."""
    return within(f"{addon}/", folder) or within(folder, addon)
