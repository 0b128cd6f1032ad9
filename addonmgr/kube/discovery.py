"""Which kinds the server serves, and where."""

import time
from dataclasses import dataclass, field

from addonmgr.core.health.conditions import Condition, health
from addonmgr.core.model import CRD, GroupKind, Ref
from addonmgr.core.object.order import is_custom
from addonmgr.kube.client import JSON, METADATA_LIST, Client
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.resource import CRDS, JOBS, Resource

_AGGREGATED = ",".join(
    f"{JSON};g=apidiscovery.k8s.io;v={version};as=APIGroupDiscoveryList" for version in ("v2", "v2beta1")
)


@dataclass(frozen=True)
class Served:
    kinds: dict[GroupKind, dict[str, Resource]] = field(default_factory=dict)
    """By API version, the preferred one first."""
    failing: frozenset[str] = frozenset()
    """Groups whose own API server does not answer, so that what they serve is unknown."""

    @property
    def apis(self) -> list[str]:
        """As a chart's `.Capabilities` has them: both `apps/v1` and `apps/v1/Deployment`."""
        resources = [each for versions in self.kinds.values() for each in versions.values()]
        return sorted({api for e in resources for api in (e.api_version, f"{e.api_version}/{e.kind}")})

    def exactly(self, kind: GroupKind, api_version: str) -> Resource | None:
        return self.kinds.get(kind, {}).get(api_version)

    def preferred(self, kind: GroupKind) -> Resource | None:
        return next(iter(self.kinds.get(kind, {}).values()), None)

    def why_not(self, ref: Ref, api_version: str, crd: Ref | None) -> str:
        """Why this object's kind is not served, with the remedy. `crd` defines it, in the directory."""
        if ref.group in self.failing:
            return f"the API group {ref.group} does not answer; check its APIService"
        if crd:
            return f"the server does not serve {ref.kind} in {api_version} yet; see {crd}"
        others = [each for (_, kind), versions in self.kinds.items() if kind == ref.kind for each in versions]
        remedy = f"set apiVersion to {' or '.join(others[:3])}" if others else "check the spelling"
        add = ", or add its CRD" if "." in ref.group and is_custom(ref.group_kind) else ""
        return f"the server has no kind {ref.kind} in {api_version}; {remedy}{add}"

    def scopes(self) -> dict[GroupKind, bool]:
        return {kind: each.namespaced for kind, versions in self.kinds.items() for each in versions.values()}


def discover(client: Client) -> Served:
    kinds: dict[GroupKind, dict[str, Resource]] = {}
    failing = set()
    for path in ("/api", "/apis"):
        answer = client.get(path, accept=_AGGREGATED)
        if "items" not in answer:
            raise Refused(
                406, f"{client.server} has no aggregated discovery; addonmgr needs Kubernetes 1.29 or later"
            )
        for group in answer["items"] or ():
            name = group["metadata"].get("name", "")
            for version in group.get("versions") or ():
                if version.get("freshness") == "Stale":
                    failing.add(name)
                for entry in version.get("resources") or ():
                    if kind := (entry.get("responseKind") or {}).get("kind"):
                        namespaced = entry["scope"] == "Namespaced"
                        resource = Resource(name, version["version"], kind, entry["resource"], namespaced)
                        kinds.setdefault((name, kind), {}).setdefault(resource.api_version, resource)
    return Served(kinds, frozenset(failing))


def discover_all(client: Client) -> Served:
    """Where a missing kind could lead to a deletion. Raises KubeError if some are left out, as at a start."""
    names = [each["metadata"]["name"] for each in client.items(CRDS.path(), accept=METADATA_LIST)]
    served = discover(client)
    if JOBS.group_kind not in served.kinds:
        raise KubeError("the server does not list all its kinds at the moment")
    lacking = [name for name in _unlisted(names, served) if _is_established(client, name)]
    # Discovery lags behind a CRD that has just been established.
    for _ in range(10 if lacking else 0):
        time.sleep(0.1)
        if not (lacking := _unlisted(lacking, served := discover(client))):
            break
    if lacking:
        raise KubeError(f"the server does not list {lacking[0]} at the moment")
    return served


def discover_for_chart(client: Client) -> Served:
    """`discover_all`, also for a user who may not list CRDs: a server that is ready lists every kind."""
    try:
        return discover_all(client)
    except Refused as refusal:
        if not refusal.lacks_rights:
            raise
    try:
        with client.stream("GET", "/readyz", accept="text/plain") as answer:
            answer.drain_conn()
    except Refused as refusal:
        raise KubeError(
            f"the server does not say that it is ready (/readyz answers {refusal.status}), so it may not "
            "list all its kinds; if that lasts, grant the right to list CRDs"
        ) from None
    return discover(client)


def _unlisted(crds: list[str], served: Served) -> list[str]:
    listed = {e.crd_name for versions in served.kinds.values() for e in versions.values()}
    return [name for name in crds if name not in listed]


def _is_established(client: Client, name: str) -> bool:
    crd = client.find(CRDS.path(name=name))
    is_served = crd and any(each.get("served") for each in crd["spec"]["versions"])
    return bool(crd and is_served and health(CRD, crd).condition is Condition.HEALTHY)
