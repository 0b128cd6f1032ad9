"""From a chart's files and values to a Chart, and from the text that helm prints to objects and hooks."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from addonmgr.core.model import PENDING, Json, Mode, SourceFile
from addonmgr.source import hooks
from addonmgr.source.documents import Document, Unreadable, documents
from addonmgr.source.interface import Failed, Parsed, failure, pending
from addonmgr.source.manifests import Builder
from addonmgr.source.objects import Found
from addonmgr.source.patches import unmatched_problem, withhold
from addonmgr.source.render import helm, sops
from addonmgr.source.render.archive import unpack
from addonmgr.source.render.helm import Chart
from addonmgr.source.rendered import Snapshot, parse_rendering
from addonmgr.source.scope import RELEASE_NAME, Rule
from addonmgr.source.variables import Substitution

_CRD_FILE = r"crds/.*\.(ya?ml|json)"


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartFile(SourceFile):
    """A chart that the scan has read, and has left for the engine to render against the cluster."""

    chart: Chart
    unmatched: tuple[Rule, ...] = ()
    """The rules that select nothing, unless they select one of this chart's objects."""
    shared: tuple[Rule, ...] = ()
    """Likewise, but they may select another chart's instead."""

    def parse(self, text: bytes) -> Parsed:
        """The objects and hooks in what helm printed, now or earlier, under the folder's present settings."""
        try:
            parsed = parse(self.chart, text)
        except Failed as error:
            return Parsed(self.failed(error), frozenset(self.shared))
        unmatched = [rule for rule in self.unmatched if rule not in parsed.matched]
        (file,) = withhold({self.chart.origin.file: parsed.file}, unmatched).values()
        return replace(
            parsed, file=replace(file, problems=(*file.problems, *map(unmatched_problem, unmatched)))
        )

    def crds(self) -> SourceFile:
        """Those in crds/, which need no rendering."""
        texts = (data for name, data in sorted(self.chart.files.items()) if re.fullmatch(_CRD_FILE, name))
        file = replace(self, unmatched=()).parse(b"\n---\n".join(texts)).file
        return replace(file, doubt=PENDING)

    def failed(self, error: Failed) -> SourceFile:
        return replace(failure(self.chart.origin, error).file, inputs=self.inputs, version=self.version)


@dataclass(frozen=True)
class ChartSource(Snapshot):
    offline: bool = True
    """Whether to render it here, with no cluster. If not, loading yields a ChartFile."""

    def load(self) -> Parsed:
        chart = self._read()
        if self.offline:
            return parse(chart, helm.template(chart))
        file = pending(self.origin).file
        return Parsed(
            ChartFile(
                doubt=file.doubt,
                addon=file.addon,
                covers=file.covers,
                pending=True,
                inputs=chart.inputs,
                version=chart.version,
                namespace=chart.namespace,
                depends_on=self.origin.scope.dependencies,
                substitutes=self.origin.scope.substitute,
                chart=chart,
            )
        )

    def _read(self) -> Chart:
        if self.error:
            raise Failed(self.error)
        recipe, scope = self.recipe, self.origin.scope
        stored = self._chart_files()
        for name in recipe.values_files:
            if name not in self.files:
                raise Failed(f"the values file {name} is missing: restore it, or remove it from valuesFiles")
            if not self.files[name]:
                raise Failed(
                    "it is empty, as in a copy that was cut short: write {} for no values", self.key(name)
                )
        files = {
            name: sops.plaintext(data, self.key(f"{recipe.path}/{name}")) for name, data in stored.items()
        }
        texts = {name: sops.plaintext(self.files[name], self.key(name)) for name in recipe.values_files}
        values: Json = {}
        for name in recipe.values_files:
            for document in _mappings(texts[name], self.key(name)):
                values = _merged(values, self._filled(document.value, self.key(name), texts[name]))
        inline = self._filled(json.loads(recipe.values), self.origin.file, recipe.settings)
        values = _merged(values, inline)

        found = _mappings(files["Chart.yaml"], self.key(f"{recipe.path}/Chart.yaml"))
        about = found[0].value if found else {}
        release = recipe.release_name or about.get("name")
        if not isinstance(release, str) or not re.fullmatch(RELEASE_NAME, release):
            raise Failed("the name in Chart.yaml is not one that a release can have: set helm.releaseName")
        namespace = scope.namespace or "default"
        sensitive = files != stored or any(text != self.files[name] for name, text in texts.items())
        origin = replace(self.origin, scope=replace(scope, namespace=namespace), sensitive=sensitive)
        # Raw, as helm reads these as YAML, which has no surrogate pairs; and escaped where YAML forbids that.
        text = json.dumps(values, sort_keys=True, ensure_ascii=False)
        encoded = re.sub(
            "[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", lambda c: f"\\u{ord(c[0]):04x}", text
        ).encode()
        inputs = _digest(release, namespace, encoded, files)
        return Chart(origin, release, namespace, inputs, files, encoded, str(about.get("version", "")))

    def _chart_files(self) -> dict[str, bytes]:
        path = self.recipe.path
        if path in self.files:
            files = unpack(self.files[path], self.key(path))
        else:
            prefix = "" if path == "." else f"{path}/"
            files = {
                name.removeprefix(prefix): data
                for name, data in self.files.items()
                if name.startswith(prefix)
            }
            # A values file counts by what it means, even where it lies inside the chart.
            for name in self.recipe.values_files:
                if name.startswith(prefix) and name != f"{prefix}values.yaml":
                    files.pop(name.removeprefix(prefix), None)
        if "Chart.yaml" not in files:
            raise Failed(f"there is no chart at {path}: name a folder with a Chart.yaml, or a .tgz")
        return files

    def _filled(self, values: Json, file: str, text: bytes) -> Json:
        if not self.origin.scope.substitute:
            return values
        substitution = Substitution(self.origin.scope.values)
        filled: Json = substitution.fill(values)
        if substitution.faults:
            raise Failed(substitution.message, *(substitution.place([(file, text)]) or (file, 0)))
        return filled


def hand_over(files: dict[str, SourceFile], unmatched: list[Rule]) -> list[Rule]:
    """Leaves it to a chart to judge a rule that only its objects could match. Returns the other rules."""
    rest = []
    for rule in unmatched:
        charts = {
            k: f for k, f in files.items() if isinstance(f, ChartFile) and rule in f.chart.origin.scope.rules
        }
        for key, file in charts.items():
            if len(charts) == 1:
                files[key] = replace(file, unmatched=(*file.unmatched, rule))
            else:
                files[key] = replace(file, shared=(*file.shared, rule))
        if not charts:
            rest.append(rule)
    return rest


def parse(chart: Chart, text: bytes) -> Parsed:
    """Raises Failed."""
    templates = {
        name: data for name, data in chart.files.items() if re.search("(^|/)(templates|crds)/", name)
    }
    parsed = parse_rendering(text, _ChartBuilder(chart), "helm", templates)
    file = replace(parsed.file, inputs=chart.inputs, version=chart.version, namespace=chart.namespace)
    return replace(parsed, file=file)


class _ChartBuilder(Builder):
    """Variables went into the values, so they are not filled in again."""

    def __init__(self, chart: Chart) -> None:
        super().__init__(chart.origin, fills_variables=False)
        self.chart_namespace = chart.namespace

    def add_all(self, found: Iterable[Document]) -> None:
        super().add_all(filter(self._prepare, found))

    def _prepare(self, document: Document) -> bool:
        """False for a hook that never runs."""
        body = document.value
        if (events := hooks.events(body)) and not events & hooks.RUN:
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
        if (events := hooks.events(body)) and not events & hooks.RUN:
            return
        as_made = deepcopy(body) if events else body
        if manifest := self.build(found):
            if events:
                # A hook is not reconciled, so it needs no mode.
                manifest = replace(manifest, mode=manifest.mode or Mode.RECONCILE)
                self.hooks.append(hooks.as_hook(manifest, manifest.body() if manifest.digest else as_made))
            else:
                self.manifests.append(manifest)


def _mappings(data: bytes, file: str) -> list[Document]:
    try:
        found = list(documents(data))
    except Unreadable as error:
        raise Failed(str(error), file, error.line) from None
    if other := next((document for document in found if not isinstance(document.value, dict)), None):
        raise Failed("it must be a mapping, with lines such as `key: value`", file, other.line)
    return found


def _merged(base: Any, over: Any) -> Any:
    """As helm merges values files. A null stays, so that it removes the chart's default."""
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return base | {key: _merged(base.get(key), value) for key, value in over.items()}


def _digest(release: str, namespace: str, values: bytes, files: Mapping[str, bytes]) -> str:
    parts = [release.encode(), namespace.encode(), values]
    for name in sorted(files):
        parts += name.encode(errors="surrogateescape"), files[name]
    hashed = hashlib.blake2b(digest_size=16)
    for part in parts:
        hashed.update(len(part).to_bytes(8) + part)
    return hashed.hexdigest()
