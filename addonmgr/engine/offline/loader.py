"""Loads the sources that need a program, with no cluster and perhaps with no key."""

import gzip
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from addonmgr.core.generated.texts import Place
from addonmgr.core.lookup import mappings_at
from addonmgr.core.model import Manifest, Rendering, SourceFile, release_id
from addonmgr.core.text import some
from addonmgr.source.interface import Failed, Parsed, Source
from addonmgr.source.render import helm
from addonmgr.source.render.chart_file import ChartFile
from addonmgr.source.render.helm import Chart, Cluster
from addonmgr.source.render.release import KNOWS_AN_INSTALL, KNOWS_ITS_REVISION, Occasion, Renderer
from addonmgr.source.render.stand_ins import encrypted_keys, with_stand_ins


class RenderedChart(NamedTuple):
    """A chart's rendering."""

    chart: Chart
    rendering: Rendering
    generated: Sequence[Place] = ()
    """These were given their earlier values, and a real upgrade may renew them."""


class _Target(NamedTuple):
    """What a chart is rendered for."""

    version: str
    apis: tuple[str, ...]
    number: int
    """`.Release.Revision`."""
    earlier: Rendering | None = None
    is_sensitive: bool = False
    """The earlier one was made from decrypted values, which it may pass on."""


RenderCache = dict[tuple[str, _Target], RenderedChart]
"""By render key. A chart that two profiles or two directories share is rendered once."""


@dataclass
class Loader:
    """A chart is first loaded as a ChartFile. Once `show` has named it, it is loaded as what it renders."""

    stands_in: bool = False
    is_running: bool = False
    cache: RenderCache = field(default_factory=dict)
    made: dict[str, RenderedChart] = field(default_factory=dict)
    encrypted: dict[str, Mapping[str, bytes]] = field(default_factory=dict)
    sealed: set[str] = field(default_factory=set)
    _cluster: Cluster = field(default_factory=lambda: Cluster(helm.OFFLINE_VERSION))
    _charts: dict[str, tuple[Source, ChartFile]] = field(default_factory=dict)
    _targets: dict[str, _Target] = field(default_factory=dict)

    def __call__(self, source: Source) -> Parsed:
        """On a thread for each source. Raises Failed."""
        key = source.origin.file
        self.made.pop(key, None)
        try:
            if key in self._targets and self._charts[key][0] == source:
                return self._render(self._charts[key][1], self._targets[key])
            for known in (self._charts, self._targets):
                known.pop(key, None)
            self.encrypted[key] = source.encrypted
            self.sealed.discard(key)
            parsed = self._load(source)
        except Failed as error:
            raise self._blamed(key, error) from None
        if isinstance(parsed.file, ChartFile):
            self._charts[key] = source, parsed.file
        return parsed

    def _load(self, source: Source) -> Parsed:
        try:
            return source.load()
        except Failed as error:
            if not (error.locked and self.stands_in):
                raise
        self.sealed.add(source.origin.file)
        sealed = self.encrypted[source.origin.file]
        return source.holding({file: with_stand_ins(data, file) for file, data in sealed.items()}).load()

    def _blamed(self, key: str, error: Failed) -> Failed:
        """A value that we made up may not fit the chart's schema, and that is no error in the files."""
        if error.locked or key not in self.sealed:
            return error
        words = f"with stand-ins for the values of {some(sorted(self.encrypted[key]))}, {error}"
        made_up = {word for data in self.encrypted[key].values() for word in encrypted_keys(data)}
        is_ours = bool(error.invalid_values) and made_up.issuperset(error.invalid_values)
        return Failed(
            f"there is no key, and {words}" if is_ours else words, error.file, error.line, locked=is_ours
        )

    def crds(self, files: Mapping[str, SourceFile], *, for_charts: bool) -> list[Manifest]:
        """With those in the crds/ of a chart that has yet to render, if some chart could tell."""
        charts = {key: self._charts[key][1] for key in files if key in self._charts}
        if for_charts and not any(each.chart.asks_the_cluster for each in charts.values()):
            return []
        known = (
            charts[key].crds() if key in charts and file.unknown else file for key, file in files.items()
        )
        return [each for file in known for each in file.manifests if each.defines and each.mode]

    def show(
        self,
        keys: Iterable[str],
        cluster: Cluster,
        crds: Sequence[Manifest],
        earlier: Mapping[str, RenderedChart],
    ) -> list[str]:
        """Returns those of the charts among these sources that now see something else."""
        self._cluster, old = cluster, dict(self._targets)
        for key in filter(self._charts.__contains__, keys):
            chart = self._charts[key][1].chart
            apis = sorted({*cluster.apis, *_custom_apis(chart, crds)}) if chart.asks_the_cluster else ()
            before = earlier.get(release_id(chart.namespace, chart.release))
            target = _Target(cluster.version, tuple(apis), 1)
            if (before or self.is_running) and any(map(chart.uses, (KNOWS_AN_INSTALL, KNOWS_ITS_REVISION))):
                target = target._replace(number=3 if before and before.chart.inputs != chart.inputs else 2)
            if before:
                target = target._replace(earlier=before.rendering, is_sensitive=before.chart.origin.sensitive)
            self._targets[key] = target
        return [key for key, target in self._targets.items() if target != old.get(key)]

    def _render(self, file: ChartFile, target: _Target) -> Parsed:
        if target.is_sensitive:
            file = replace(file, chart=replace(file.chart, origin=replace(file.chart.origin, sensitive=True)))
        chart, alone = file.chart, self.cache.get((file.inputs, _Target(*target[:3])))
        made = alone if alone and alone.rendering == target.earlier else self.cache.get((file.inputs, target))
        made = self.cache[file.inputs, target] = made or self._make(chart, target)
        self.made[chart.origin.file] = made._replace(chart=chart)
        return Parsed(*file.unpack(made.rendering)[:2])

    def _make(self, chart: Chart, target: _Target, *, connects: bool = True) -> RenderedChart:
        cluster = Cluster(
            target.version, target.apis, self._cluster.kubeconfig if target.apis and connects else None
        )
        try:
            if target.earlier:
                renderer = Renderer(chart, Occasion(cluster, target.number, lambda *_: None, tuple))
                return RenderedChart(
                    chart, renderer.refreshed(target.earlier, lambda _: False), renderer.generated
                )
            text = helm.template(chart, cluster, upgrade=target.number > 1, revision=target.number)
        except helm.KindsMissing:
            # Each such object is reported when it is sent.
            return self._make(chart, target, connects=False)
        except Failed:
            if target.number == 1 or not chart.looks_up:
                raise
            # Many charts refuse an upgrade unless `lookup` finds their Secret.
            return self._make(chart, target._replace(number=1))
        return RenderedChart(
            chart, Rendering(release_id(chart.namespace, chart.release), chart.inputs, gzip.compress(text, 1))
        )


def _custom_apis(chart: Chart, crds: Sequence[Manifest]) -> Iterator[str]:
    """Not those of its own templates, which may make a CRD only while that is missing."""
    own = {each.name for each in crds if each.file == chart.origin.file and not each.is_from_crds}
    groups = {each.defines[0][0] for each in crds if each.defines}
    named = {group for group in groups if chart.mentions(re.compile(re.escape(group).encode()))}
    for crd in crds:
        if crd.defines and crd.name not in own and (group := crd.defines[0][0]) in named:
            for version in mappings_at(crd.body(), "spec", "versions"):
                if version.get("served"):
                    yield from (api := f"{group}/{version.get('name')}", f"{api}/{crd.defines[0][1]}")
