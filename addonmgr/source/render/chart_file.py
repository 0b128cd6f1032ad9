"""A chart that waits to be rendered against the cluster, and what becomes of it."""

import gzip
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from addonmgr.core.model import SETTINGS_FILE, Manifest, Problem, Rendering, SourceFile
from addonmgr.source.interface import NOT_RENDERED_YET, Failed, Parsed, failure
from addonmgr.source.render import archive, helm
from addonmgr.source.render.chart_objects import parse
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.release import KNOWS_AN_INSTALL, KNOWS_ITS_REVISION, Occasion, Renderer
from addonmgr.source.render.samples import GENERATES
from addonmgr.source.settings.scope import Rule

_CRD_FILE = r"crds/.*\.(ya?ml|json)"
_IN_ANY_CRDS = rf"{archive.IN_ANY_CHART}crds/"
_PRE_HOOK = re.compile(rb"-(?i:(?<=pre-)(install|upgrade))")
"""It starts with a plain character, for which a search is ten times as quick."""
_OCCASION = (GENERATES, KNOWS_AN_INSTALL, KNOWS_ITS_REVISION)


class Rendered(NamedTuple):
    file: SourceFile
    matched: frozenset[Rule]
    rendering: Rendering | None = None
    """Without the folder's settings."""
    failure: Failed | None = None
    crds: SourceFile | None = None
    """What has to be applied before it can be rendered properly."""
    former_key: str = ""
    """The render key under which an earlier addonmgr stored this rendering."""

    def noting(self, *messages: str) -> "Rendered":
        path = f"{self.file.covers}/{SETTINGS_FILE}".removeprefix("/")
        notes = (Problem(path, 0, message, error=False) for message in messages)
        return self._replace(file=replace(self.file, problems=(*self.file.problems, *notes)))


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartFile(SourceFile):
    """A chart that the scan has read, and has left for the engine to render against the cluster."""

    chart: Chart
    open_rules: tuple[Rule, ...] = ()
    """The rules over it that select nothing, unless they select an object of a chart."""
    is_pure: bool = False
    """Nothing but its inputs decides what it renders."""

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
            may_have_pre_hooks=chart.mentions(_PRE_HOOK),
            chart=chart,
            is_pure=not (chart.asks_the_cluster or any(map(chart.uses, _OCCASION))),
        )

    @property
    def has_only_its_own_crds(self) -> bool:
        """It has a crds/, and no subchart has. Only a rendering tells which of those are enabled."""
        names = (name for name, _ in archive.all_files(self.chart.files))
        return {found[0] for name in names if (found := re.match(_IN_ANY_CRDS, name))} == {"crds/"}

    def lacking_crds(self, cluster: helm.Cluster) -> Rendered | None:
        """Those in crds/, if one is not served and the chart could tell."""
        if self.chart.asks_the_cluster and _unserved(crds := self.crds(), cluster):
            return Rendered(crds, frozenset(self.open_rules), crds=crds)
        return None

    def render(
        self, occasion: Occasion, make: Callable[[Renderer], Rendering | None], *, is_first: bool
    ) -> Rendered | None:
        """Helm installs crds/ before it renders, so a chart that could tell is rendered again after that."""
        cluster, missing = occasion.cluster, None
        try:
            try:
                rendering = make(renderer := Renderer(self.chart, occasion))
            except helm.KindsMissing as error:
                missing, offline = error, replace(occasion, cluster=replace(cluster, kubeconfig=None))
                rendering = make(renderer := Renderer(self.chart, offline))
        except Failed as error:
            return (self.lacking_crds(cluster) if is_first else None) or self.failed(error)
        if not rendering:
            return None
        made = self.unpack(rendering).noting(*renderer.notes)
        new = _unserved(made.file, cluster)
        if is_first and any(each.is_from_crds for each in new) and self.chart.asks_the_cluster:
            own = tuple(each for each in made.file.manifests if each.is_from_crds)
            early = replace(made.file, manifests=own, doubt=NOT_RENDERED_YET, unknown=True)
            return made._replace(crds=early)
        if missing:
            # Helm 4 cannot look anything up until the templates' CRDs are served too.
            return made._replace(crds=made.file) if new or is_first else self.failed(missing)
        return made

    def unpack(self, rendering: Rendering) -> Rendered:
        made = self._parse(gzip.decompress(rendering.text), rendering.set_once)
        return Rendered(made.file, made.matched, rendering)

    def _parse(self, text: bytes, set_once: Iterable[tuple[str, str]] = ()) -> Parsed:
        """The objects and hooks in what helm printed, now or earlier, under the folder's present settings."""
        try:
            parsed = parse(self.chart, text, set_once)
        except Failed as error:
            return Parsed(*self.failed(error)[:2])
        return replace(parsed, file=self._as_ours(parsed.file))

    def failed(self, error: Failed) -> Rendered:
        file = self._as_ours(failure(self.chart.origin, error).file)
        return Rendered(file, frozenset(self.open_rules), failure=error)

    def _as_ours(self, file: SourceFile) -> SourceFile:
        facts = ("inputs", "version", "depends_on", "may_have_pre_hooks")
        return replace(file, **{name: getattr(self, name) for name in facts})

    def crds(self) -> SourceFile:
        """Those in crds/, which need no rendering."""
        files = (each for each in sorted(self.chart.files.items()) if re.fullmatch(_CRD_FILE, each[0]))
        texts = (f"\n---\n# Source: {name}\n".encode(errors="replace") + data for name, data in files)
        return replace(self._parse(b"".join(texts)).file, doubt=NOT_RENDERED_YET, unknown=True)


def _unserved(file: SourceFile, cluster: helm.Cluster) -> list[Manifest]:
    return [
        each for each in file.manifests if each.defines and each.mode and not cluster.serves(*each.defines[0])
    ]


def hand_over(files: dict[str, SourceFile], unmatched: list[Rule]) -> list[Rule]:
    """Leaves open the rules that a chart's objects could match. Returns the others."""
    handed: set[Rule] = set()
    for key, file in files.items():
        if isinstance(file, ChartFile):
            rules = tuple(rule for rule in unmatched if rule in file.chart.origin.scope.rules)
            files[key] = replace(file, open_rules=rules) if rules else file
            handed.update(rules)
    return [rule for rule in unmatched if rule not in handed]
