"""Where a kind lives on the server."""

from dataclasses import dataclass
from urllib.parse import quote

from addonmgr.core.model import GroupKind, Json, Ref


@dataclass(frozen=True, slots=True)
class Resource:
    group: str
    version: str
    kind: str
    plural: str
    namespaced: bool = True

    @property
    def group_kind(self) -> GroupKind:
        return self.group, self.kind

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def ref_of(self, obj: Json) -> Ref:
        return Ref(self.group, self.kind, obj["metadata"].get("namespace", ""), obj["metadata"]["name"])

    @property
    def crd_name(self) -> str:
        """That of its CRD, if it is a custom resource."""
        return f"{self.plural}.{self.group}"

    def path(self, namespace: str = "", name: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        parts.append(self.plural)
        if name:
            parts.append(quote(name, safe=""))
        return "/".join(parts)


SECRETS = Resource("", "v1", "Secret", "secrets")
EVENTS = Resource("", "v1", "Event", "events")
LEASES = Resource("coordination.k8s.io", "v1", "Lease", "leases")
CRDS = Resource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions", False)
STORAGE_CLASSES = Resource("storage.k8s.io", "v1", "StorageClass", "storageclasses", namespaced=False)
PODS = Resource("", "v1", "Pod", "pods")
JOBS = Resource("batch", "v1", "Job", "jobs")
