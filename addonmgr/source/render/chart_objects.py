"""Reads the text that helm prints as Helm itself would: as objects, hooks and the files of crds/."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from addonmgr.core.addon import hooks
from addonmgr.core.lookup import mapping_at, mappings_at
from addonmgr.core.model import CRD, PRUNE_ANNOTATION, Json, Manifest, Mode
from addonmgr.core.object.order import is_custom
from addonmgr.source.interface import Parsed
from addonmgr.source.manifests import Builder
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.output import name_of
from addonmgr.source.render.snapshot import parse_rendering
from addonmgr.source.yaml.documents import Document
from addonmgr.source.yaml.objects import Found, identity

_SOURCE = b"# Source: "
_IN_CRDS = re.compile(r"([^/]+/)?(charts/[^/]+/)*crds/")
_LONGEST_PREFIX = 56
"""A Job's name is also a label's value."""
_STRING_MAPS = ("annotations", "data", "labels", "matchLabels", "nodeSelector", "stringData")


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
        self._is_hook = False
        """The document that is being read."""
        self._sources = [
            (number, line.removeprefix(_SOURCE))
            for number, line in enumerate(text.split(b"\n"), 1)
            if line.startswith(_SOURCE)
        ]

    def _template(self, line: int) -> str:
        """Helm names the file above each document."""
        above = bisect(self._sources, line, key=lambda source: source[0])
        return self._sources[above - 1][1].decode(errors="replace").strip() if above else ""

    def add_all(self, found: Iterable[Document]) -> None:
        super().add_all(filter(self._prepare, found))

    def _prepare(self, document: Document) -> bool:
        """False for a hook that never runs."""
        body = document.value
        events = frozenset() if _IN_CRDS.match(self._template(document.line)) else hooks.events(body)
        self._is_hook = bool(events)
        if not events:
            return True
        _share_hook(body)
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
        events = hooks.events(body) if self._is_hook else frozenset()
        is_from_crds, kind = _IN_CRDS.match(template), identity(body, "").group_kind
        if kind != CRD and is_from_crds:
            # Helm deletes nothing that came from there.
            _annotate(body["metadata"], {PRUNE_ANNOTATION: "false"})
        if kind != CRD and not is_custom(kind):
            _nulls_to_text(body)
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
        elif is_from_crds:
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


def _share_hook(document: Any) -> None:
    """Helm reads a List's annotations, and not those of its items."""
    own = mapping_at(document, "metadata", "annotations")
    shared = {key: value for key, value in own.items() if key.startswith(hooks.HOOK)}
    for metadata in mappings_at(document, "items", "metadata") if shared else ():
        _annotate(metadata, shared)


def _annotate(metadata: Json, more: Json) -> None:
    if isinstance(annotations := metadata.get("annotations") or {}, dict):
        metadata["annotations"] = annotations | more


def _nulls_to_text(value: Any, key: str = "") -> None:
    """`key: {{ .Values.empty }}` is an empty string under Helm, where kubectl would drop the key."""
    for name, each in value.items() if isinstance(value, dict) else enumerate(value):
        if each is None and key in _STRING_MAPS:
            value[name] = ""
        elif isinstance(each, (dict, list)):
            _nulls_to_text(each, str(name))
