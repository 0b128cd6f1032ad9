"""Renders one chart against the cluster. This runs on a worker thread."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Collection, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from addonmgr.core.addon.hooks import INSTALL
from addonmgr.core.addon.releases import PriorInstall
from addonmgr.core.model import CRD, GroupKind, Json, Ref, Rendering
from addonmgr.core.text import some
from addonmgr.engine.settings import Renewal
from addonmgr.kube import helm_release
from addonmgr.kube.client import METADATA_LIST
from addonmgr.kube.discovery import Served, discover, discover_for_chart
from addonmgr.kube.helm_marks import ensure_marks
from addonmgr.kube.resource import SECRETS
from addonmgr.source.interface import Failed
from addonmgr.source.render.pool import AT_ONCE
from addonmgr.store.store import Store

if TYPE_CHECKING:
    from addonmgr.source.render.chart_file import ChartFile, Rendered
    from addonmgr.source.render.release import Renderer

_SLOTS = threading.Semaphore(AT_ONCE)


@dataclass(frozen=True)
class RenderTask:
    file: ChartFile
    store: Store
    is_wanted: Callable[[], bool]
    is_first: bool
    """It is not the second rendering, which follows the chart's CRDs."""
    is_preview: bool
    last_number: int
    """Of the release. 0 until its objects exist."""
    is_unfinished: bool
    """Its first install has yet to create some object."""
    regenerated: int
    earlier: Sequence[Rendering]
    has_run: bool
    own_kinds: Sequence[GroupKind]
    unmarked: Collection[Ref]
    renewal: Renewal | None
    stored: Rendering | None
    """For the same inputs."""
    unserved: Set[tuple[str, str]]
    """The API versions and kinds for whose sake the stored one is to be replaced."""

    def run(self, helm_records: Sequence[Json], found: PriorInstall) -> Rendered:
        file, stored = self.file, self.stored
        # Renderings with no Kubernetes version are from when the files that Helm ignores were inputs.
        old = {each.key: each for each in self.earlier if not (each.kubernetes or stored or self.renewal)}
        if old and (former := old.get(file.chart.former_inputs())):
            return file.unpack(former._replace(key=file.inputs))._replace(former_key=former.key)
        result = self._render(helm_records, found)
        if not stored:
            return result or file.failed(Failed("it is no longer needed"))
        if not result:
            return file.unpack(stored).noting("its chart generates no value, so nothing is regenerated")
        has = {(each.api_version, each.kind) for each in result.file.declared}
        if self.renewal or (result.rendering and not result.file.unknown and self.unserved - has):
            return result
        # Rendering again has not helped, so the objects go on failing with the server's reason.
        if not result.failure:
            return file.unpack(stored)
        note = f"it uses an API that is not served, and cannot be rendered again: {result.failure}"
        return file.unpack(stored).noting(note)._replace(failure=result.failure)

    def _render(self, helm_records: Sequence[Json], found: PriorInstall) -> Rendered | None:
        """None if there is nothing new."""
        from addonmgr.source.render.helm import Cluster
        from addonmgr.source.render.release import Occasion

        client, chart = self.store.client, self.file.chart
        number = self._number(helm_records, found)
        installs = number == 1 and self.is_first and not (self.stored or self.is_preview)
        # Before any turn at helm, so that the server establishes them while other charts are rendered.
        may_go_first = installs and chart.asks_the_cluster and self.file.has_only_its_own_crds
        if may_go_first and (crds := self.file.lacking_crds(Cluster("", discover(client).apis))):
            return crds
        with _SLOTS:
            if not self.is_wanted():
                return None
            # An upgrade would drop what the chart makes for a kind that a starting server has yet to list.
            served = (
                discover_for_chart(client) if self.has_run and chart.asks_the_cluster else discover(client)
            )
            # Before the rendering, a template's CRD looks like one from crds/. Only `lookup` needs it now.
            refs = [ref for ref in self.unmarked if ref.group_kind != CRD or chart.looks_up]
            ensure_marks(client, served, refs, self.store.documents.set_name, chart.release, chart.namespace)
            version, kubeconfig = client.get("/version")["gitVersion"], client.kubeconfig
            occasion = Occasion(
                Cluster(version, served.apis, kubeconfig.paths, kubeconfig.context or ""),
                number,
                self._read_secret,
                self._list_secrets,
                self.earlier,
                self.has_run,
                self.own_kinds,
                number if self.renewal is Renewal.REGENERATE else self.regenerated,
            )
            render = partial(
                self.file.render, make=lambda each: self._make(each, served), is_first=self.is_first
            )
            result = render(occasion)
            if result and result.failure and self.is_unfinished and not self.stored:
                # Many charts refuse an upgrade until their Secret exists.
                result = render(replace(occasion, number=1))
            return result and self._unless_in_doubt(result, served)

    def _unless_in_doubt(self, result: Rendered, served: Served) -> Rendered:
        """To helm, an API that is down is absent. What drops nothing goes on, as it may be the cure."""
        chart = self.file.chart
        if result.failure or not (self.has_run and self.earlier and chart.asks_the_cluster):
            return result
        asked = [each for each in served.failing if chart.uses(re.compile(re.escape(f'"{each}/').encode()))]
        if asked and (dropped := _objects(self.file.unpack(self.earlier[0])) - _objects(result)):
            message = (
                f"it asks for the API group {min(asked)}, which does not answer, and would drop "
                f"{some(sorted(map(str, dropped)))}; mend that group's APIService, or delete it"
            )
            return self.file.failed(Failed(message, retry=True))
        return result

    def _number(self, helm_records: Sequence[Json], found: PriorInstall) -> int:
        if self.stored and self.renewal is not Renewal.REGENERATE:
            return self.stored.number
        last = self.last_number
        if helm_records and not last and (found.is_other_version or INSTALL[0] not in found.owed):
            last = max(1, helm_release.number(helm_records[-1]))
        return max(last, self.regenerated * (self.renewal is Renewal.REGENERATE)) + 1

    def _make(self, renderer: Renderer, served: Served) -> Rendering | None:
        def stays(body: Json) -> bool:
            """Nobody has asked for a deletion. Even `--refresh` must not lose a password."""
            kind = body["apiVersion"].rpartition("/")[0], body["kind"]
            is_served = served.exactly(kind, body["apiVersion"]) or kind[0] in served.failing
            return kind == SECRETS.group_kind or bool(is_served and not self.renewal)

        if self.renewal is Renewal.REGENERATE:
            return renderer.regenerated() or (None if self.stored else renderer.first())
        return renderer.refreshed(self.stored, stays) if self.stored else renderer.first()

    def _list_secrets(self) -> list[str]:
        found = self.store.client.items(SECRETS.path(self.file.namespace), accept=METADATA_LIST)
        return [each["metadata"]["name"] for each in found]

    def _read_secret(self, namespace: str, name: str) -> Json | None:
        """A refusal is not taken for its absence, or the password would be replaced."""
        secret = self.store.client.find(SECRETS.path(namespace, name))
        return secret and {"kind": SECRETS.kind, "data": secret.get("data") or {}}


def _objects(rendered: Rendered) -> set[Ref]:
    return {Ref(*each.group_kind, each.namespace, each.name) for each in rendered.file.manifests}
