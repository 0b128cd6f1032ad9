"""From a Chart, through the text that helm prints, to objects and hooks."""

import gzip
import re
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from addonmgr.core.addon import hooks
from addonmgr.core.model import CRD, SETTINGS_FILE, Manifest, Mode, Problem, Rendering, SourceFile
from addonmgr.source.interface import NOT_RENDERED_YET, Failed, Parsed, failure
from addonmgr.source.manifests import Builder
from addonmgr.source.render import helm
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.output import name_of
from addonmgr.source.render.release import Occasion, Renderer
from addonmgr.source.render.rendered import parse_rendering
from addonmgr.source.settings.scope import Rule
from addonmgr.source.yaml.documents import Document
from addonmgr.source.yaml.objects import Found

_CRD_FILE = r"crds/.*\.(ya?ml|json)"
_SOURCE = b"# Source: "
_IN_CRDS = re.compile(r"([^/]+/)?(charts/[^/]+/)*crds/")
_PRE_HOOK = re.compile(rb"(?i)pre-(install|upgrade)")
_READS_THE_REVISION = re.compile(rb"Release\.Revision\b")
_LONGEST_PREFIX = 56
"""A Job's name is also a label's value."""


class Rendered(NamedTuple):
    file: SourceFile
    matched: frozenset[Rule]
    rendering: Rendering | None = None
    """Without the folder's settings."""
    failure: Failed | None = None
    needs_crds: bool = False
    """It was made before its CRDs were served, so it is good for applying those and no more."""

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
    reads_the_revision: bool = False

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
            reads_the_revision=chart.mentions(_READS_THE_REVISION),
        )

    def render(
        self, occasion: Occasion, make: Callable[[Renderer], Rendering | None], *, is_first: bool
    ) -> Rendered | None:
        """Helm installs crds/ before it renders, so a chart that could tell is rendered again after that."""
        cluster, lacks_kinds = occasion.cluster, False
        try:
            try:
                rendering = make(renderer := Renderer(self.chart, occasion))
            except helm.KindsMissing:
                if not is_first:
                    raise
                lacks_kinds, offline = True, replace(occasion, cluster=replace(cluster, kubeconfig=None))
                rendering = make(renderer := Renderer(self.chart, offline))
        except Failed as error:
            if is_first and self.chart.asks_the_cluster and _brings_kinds(crds := self._crds(), cluster):
                return Rendered(crds, frozenset(self.open_rules), needs_crds=True)
            return self.failed(error)
        if not rendering:
            return None
        made = self.unpack(rendering).noting(*renderer.notes)
        is_early = lacks_kinds or (_brings_kinds(made.file, cluster) and self.chart.asks_the_cluster)
        return made._replace(needs_crds=is_first and is_early)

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

    def _crds(self) -> SourceFile:
        """Those in crds/, which need no rendering."""
        texts = (data for name, data in sorted(self.chart.files.items()) if re.fullmatch(_CRD_FILE, name))
        return replace(self._parse(b"\n---\n".join(texts)).file, doubt=NOT_RENDERED_YET, unknown=True)


def _brings_kinds(file: SourceFile, cluster: helm.Cluster) -> bool:
    crds = (each.defines for each in file.manifests if each.is_from_crds)
    return any(defines and not cluster.serves(*defines[0]) for defines in crds)


def hand_over(files: dict[str, SourceFile], unmatched: list[Rule]) -> list[Rule]:
    """Leaves open the rules that a chart's objects could match. Returns the others."""
    handed: set[Rule] = set()
    for key, file in files.items():
        if isinstance(file, ChartFile):
            rules = tuple(rule for rule in unmatched if rule in file.chart.origin.scope.rules)
            files[key] = replace(file, open_rules=rules) if rules else file
            handed.update(rules)
    return [rule for rule in unmatched if rule not in handed]


def parse(chart: Chart, text: bytes, set_once: Iterable[tuple[str, str]] = ()) -> Parsed:
    """Raises Failed."""
    parsed = parse_rendering(text, _ChartBuilder(chart, text, set_once), "helm", chart.templates)
    file = replace(parsed.file, inputs=chart.inputs, version=chart.version, namespace=chart.namespace)
    return replace(parsed, file=file)


class _ChartBuilder(Builder):
    """Variables went into the values, so they are not filled in again."""

    def __init__(self, chart: Chart, text: bytes, set_once: Iterable[tuple[str, str]]) -> None:
        super().__init__(chart.origin, fills_variables=False)
        self.chart_namespace = chart.namespace
        self._release, self._version = chart.release, chart.version
        self._set_once = list(set_once)
        self._prefixes = Counter[str]()
        self._unnamed: set[str] = set()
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
        if _IN_CRDS.match(self._template(document.line)) or not (events := hooks.events(body)):
            return True
        metadata = body["metadata"]
        if isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
            # A hook must be found again after a restart, so the server cannot be left to name it.
            prefix = str(metadata.pop("generateName"))[:_LONGEST_PREFIX]
            self._prefixes[prefix] += 1
            metadata["name"] = f"{prefix}hook{self._prefixes[prefix] if self._prefixes[prefix] > 1 else ''}"
            self._unnamed.add(metadata["name"])
        return bool(events & hooks.KEPT)

    def add(self, found: Found) -> None:
        body, template = found.body, self._template(found.line)
        is_from_crds = _IN_CRDS.match(template)
        events = frozenset() if is_from_crds else hooks.events(body)
        if events and not events & hooks.KEPT:
            return
        as_made, was_blank = deepcopy(body) if events else body, self.is_blank
        name = name_of(body, self.chart_namespace)
        manifest = self.build(found)
        if events and not events & hooks.RUN:
            # A chart with nothing to install may be half copied.
            self.is_blank = was_blank
        if not manifest:
            return
        manifest = replace(manifest, template=template)
        if events:
            # A hook is not reconciled, so it needs no mode.
            manifest = replace(manifest, mode=manifest.mode or Mode.RECONCILE)
            self.hooks.append(hooks.as_hook(manifest, manifest.body() if manifest.digest else as_made))
        elif manifest.group_kind == CRD and is_from_crds:
            self.manifests.append(replace(manifest, chart_version=self._version))
        else:
            pointers = [pointer for owner, pointer in self._set_once if owner == name]
            self.manifests.append(_set_once(replace(manifest, chart_release=self._release), pointers))

    def result(self) -> Parsed:
        """As Helm orders them, for which a hook with `generateName` has no name."""
        parsed, unnamed = super().result(), self._unnamed
        order = sorted(
            self.hooks, key=lambda e: (e.weight, e.manifest.name * (e.manifest.name not in unnamed))
        )
        return replace(parsed, file=replace(parsed.file, hooks=tuple(order)))


def _set_once(manifest: Manifest, pointers: list[str]) -> Manifest:
    if "" not in pointers:
        return replace(manifest, set_once=tuple(pointers))
    content = sorted(manifest.body().keys() - {"apiVersion", "kind", "metadata"})
    return replace(manifest, set_once=tuple(f"/{key}" for key in content), runs_once=True)
