"""From a Chart, through the text that helm prints, to objects and hooks."""

import gzip
import re
from bisect import bisect
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from addonmgr.core.addon import hooks
from addonmgr.core.model import CRD, Mode, SourceFile
from addonmgr.source.interface import NOT_RENDERED_YET, Failed, Parsed, failure
from addonmgr.source.manifests import Builder
from addonmgr.source.render import helm
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.rendered import parse_rendering
from addonmgr.source.settings.scope import Rule
from addonmgr.source.yaml.documents import Document
from addonmgr.source.yaml.objects import Found

_CRD_FILE = r"crds/.*\.(ya?ml|json)"
_SOURCE = b"# Source: "
_IN_CRDS = re.compile(r"([^/]+/)?(charts/[^/]+/)*crds/")


class Rendered(NamedTuple):
    file: SourceFile
    matched: frozenset[Rule]
    packed: bytes = b""
    """What helm printed, gzipped."""
    failure: Failed | None = None
    needs_crds: bool = False
    """It was made before its CRDs were served, so it is good for applying those and no more."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartFile(SourceFile):
    """A chart that the scan has read, and has left for the engine to render against the cluster."""

    chart: Chart
    open_rules: tuple[Rule, ...] = ()
    """The rules over it that select nothing, unless they select an object of a chart."""

    @classmethod
    def of(cls, chart: Chart) -> "ChartFile":
        origin = chart.origin
        return cls(
            doubt=NOT_RENDERED_YET,
            unknown=True,
            addon=origin.addon,
            covers=origin.folder,
            pending=True,
            inputs=chart.inputs,
            version=chart.version,
            namespace=chart.namespace,
            depends_on=origin.scope.dependencies,
            substitutes=origin.scope.substitute,
            chart=chart,
        )

    def render(self, cluster: helm.Cluster, *, upgrade: bool, is_first: bool) -> Rendered:
        """Helm installs CRDs before it renders, so a chart that brings new ones is rendered twice."""
        lacks_kinds = False
        try:
            try:
                text = helm.template(self.chart, cluster, upgrade=upgrade)
            except helm.KindsMissing:
                if not is_first:
                    raise
                lacks_kinds = True
                text = helm.template(self.chart, replace(cluster, kubeconfig=None), upgrade=upgrade)
        except Failed as error:
            if is_first and self.chart.asks_the_cluster and _brings_kinds(crds := self._crds(), cluster):
                return Rendered(crds, frozenset(self.open_rules), needs_crds=True)
            return Rendered(self.failed(error), frozenset(self.open_rules), failure=error)
        made = self.parse(text)
        needs_crds = is_first and (lacks_kinds or _brings_kinds(made.file, cluster))
        return Rendered(made.file, made.matched, gzip.compress(text, 3), needs_crds=needs_crds)

    def unpack(self, packed: bytes) -> Rendered:
        made = self.parse(gzip.decompress(packed))
        return Rendered(made.file, made.matched, packed)

    def parse(self, text: bytes) -> Parsed:
        """The objects and hooks in what helm printed, now or earlier, under the folder's present settings."""
        try:
            return parse(self.chart, text)
        except Failed as error:
            return Parsed(self.failed(error), frozenset(self.open_rules))

    def failed(self, error: Failed) -> SourceFile:
        return replace(failure(self.chart.origin, error).file, inputs=self.inputs, version=self.version)

    def _crds(self) -> SourceFile:
        """Those in crds/, which need no rendering."""
        texts = (data for name, data in sorted(self.chart.files.items()) if re.fullmatch(_CRD_FILE, name))
        return replace(self.parse(b"\n---\n".join(texts)).file, doubt=NOT_RENDERED_YET, unknown=True)


def _brings_kinds(file: SourceFile, cluster: helm.Cluster) -> bool:
    return any(each.defines and not cluster.serves(*each.defines[0]) for each in file.manifests)


def hand_over(files: dict[str, SourceFile], unmatched: list[Rule]) -> list[Rule]:
    """Leaves open the rules that a chart's objects could match. Returns the others."""
    handed: set[Rule] = set()
    for key, file in files.items():
        if isinstance(file, ChartFile):
            rules = tuple(rule for rule in unmatched if rule in file.chart.origin.scope.rules)
            files[key] = replace(file, open_rules=rules) if rules else file
            handed.update(rules)
    return [rule for rule in unmatched if rule not in handed]


def parse(chart: Chart, text: bytes) -> Parsed:
    """Raises Failed."""
    parsed = parse_rendering(text, _ChartBuilder(chart, text), "helm", chart.templates)
    file = replace(parsed.file, inputs=chart.inputs, version=chart.version, namespace=chart.namespace)
    return replace(parsed, file=file)


class _ChartBuilder(Builder):
    """Variables went into the values, so they are not filled in again."""

    def __init__(self, chart: Chart, text: bytes) -> None:
        super().__init__(chart.origin, fills_variables=False)
        self.chart_namespace = chart.namespace
        self._release, self._version = chart.release, chart.version
        self._sources = [
            (number, line.removeprefix(_SOURCE))
            for number, line in enumerate(text.split(b"\n"), 1)
            if line.startswith(_SOURCE)
        ]

    def _template(self, line: int) -> str:
        """Helm names the file above each document. With no name, crds/ was read without helm."""
        above = bisect(self._sources, line, key=lambda source: source[0])
        return self._sources[above - 1][1].decode(errors="replace").strip() if above else "crds/"

    def add_all(self, found: Iterable[Document]) -> None:
        super().add_all(filter(self._prepare, found))

    def _prepare(self, document: Document) -> bool:
        """False for a hook that never runs."""
        body = document.value
        if (events := hooks.events(body)) and not events & hooks.KEPT:
            return False
        metadata = body.get("metadata") if isinstance(body, dict) else None
        if (
            events
            and isinstance(metadata, dict)
            and not metadata.get("name")
            and metadata.get("generateName")
        ):
            # A hook must be found again after a restart, so the server cannot be left to name it.
            metadata["name"] = f"{metadata.pop('generateName')}hook"
        return True

    def add(self, found: Found) -> None:
        body = found.body
        if (events := hooks.events(body)) and not events & hooks.KEPT:
            return
        as_made, was_blank = deepcopy(body) if events else body, self.is_blank
        manifest = self.build(found)
        if events and not events & hooks.RUN:
            # A chart with nothing to install may be half copied.
            self.is_blank = was_blank
        if manifest:
            manifest = replace(manifest, template=self._template(found.line))
            if events:
                # A hook is not reconciled, so it needs no mode.
                manifest = replace(manifest, mode=manifest.mode or Mode.RECONCILE)
                self.hooks.append(hooks.as_hook(manifest, manifest.body() if manifest.digest else as_made))
            elif manifest.group_kind == CRD and _IN_CRDS.match(manifest.template):
                self.manifests.append(replace(manifest, chart_version=self._version))
            else:
                self.manifests.append(replace(manifest, chart_release=self._release))
