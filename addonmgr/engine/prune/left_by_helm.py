"""Finds the objects of a Helm release that its takeover has left. This runs on a worker thread."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from addonmgr.core.model import Json, Ref, release_id
from addonmgr.core.object.live import Live, summarise
from addonmgr.kube import helm_release
from addonmgr.kube.client import METADATA
from addonmgr.kube.discovery import Served
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.source.yaml.documents import Unreadable, documents
from addonmgr.store import helm_leftovers
from addonmgr.store.store import Store


class Takeover(NamedTuple):
    release: tuple[str, str]
    """Its namespace and its name."""
    addon: str
    file: str
    has_record: bool
    """Helm's own may still be there."""
    sensitive: bool


def is_left_by(release: tuple[str, str], obj: Json) -> bool:
    """Not if a set, another release or a controller has taken it since."""
    live = summarise(obj)
    return live.helm_release == release and not (live.set_name or obj["metadata"].get("ownerReferences"))


@dataclass
class HelmSearch:
    store: Store
    served: Served
    takeovers: Collection[Takeover]
    wanted: Collection[Ref]
    preview: bool

    def run(self) -> dict[Ref, tuple[Takeover, Live]]:
        stored, version = helm_leftovers.read(self.store.documents)
        known = {id_: each for id_, each in stored.items() if id_ in self.store.state.state.releases}
        found: dict[Ref, tuple[Takeover, Live]] = {}
        for takeover in self.takeovers:
            before = known.pop(id_ := release_id(*takeover.release), {})
            left, unknown = self._look(takeover, before)
            found |= {ref: (takeover, live) for ref, live in left.items()}
            uids = {ref: live.uid for ref, live in left.items()}
            uids |= {ref: before[ref] for ref in unknown if ref in before}
            known |= {id_: uids} if uids else {}
        if known != stored and not self.preview:
            # The next search tries again.
            with suppress(KubeError):
                helm_leftovers.write(self.store.documents, known, version)
        return found

    def _look(self, takeover: Takeover, before: Mapping[Ref, str]) -> tuple[dict[Ref, Live], list[Ref]]:
        """The objects that are left, and those that cannot be read."""
        listed = set(self._listed(*takeover.release)) if takeover.has_record else set()
        left: dict[Ref, Live] = {}
        unknown: list[Ref] = []
        for ref in sorted(ref for ref in {*listed, *before} if ref not in self.wanted):
            if not (resource := self.served.preferred(ref.group_kind)):
                if ref.group in self.served.failing:
                    unknown.append(ref)
                continue
            try:
                obj = self.store.client.find(resource.path(ref.namespace, ref.name), accept=METADATA)
            except Refused:
                unknown.append(ref)
                continue
            if obj and is_left_by(takeover.release, obj) and not (live := summarise(obj)).terminating:
                left |= {ref: live} if ref in listed or live.uid == before[ref] else {}
        return left, unknown

    def _listed(self, namespace: str, name: str) -> Iterator[Ref]:
        """An upgrade that failed has removed nothing, and may have added some."""
        for record in reversed(helm_release.records(self.store.client, namespace, name)):
            text = str(helm_release.read(self.store.client, record).get("manifest", ""))
            with suppress(Unreadable):
                for document in documents(text.encode(errors="replace")):
                    yield from self._refs(document.value, namespace)
            if helm_release.status(record) == "deployed":
                return

    def _refs(self, body: Any, default_namespace: str) -> Iterator[Ref]:
        if not isinstance(body, dict):
            return
        kind = str(body.get("apiVersion")).rpartition("/")[0], str(body.get("kind"))
        resource, metadata = self.served.preferred(kind), body.get("metadata")
        if resource and isinstance(metadata, dict) and metadata.get("name"):
            namespace = str(metadata.get("namespace") or default_namespace) if resource.namespaced else ""
            yield Ref(*kind, namespace, str(metadata["name"]))
        elif isinstance(body.get("items"), list):
            for item in body["items"]:
                yield from self._refs(item, default_namespace)
