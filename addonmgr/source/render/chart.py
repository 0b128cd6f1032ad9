"""From a chart's files and values to a Chart."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from addonmgr.core.model import Json
from addonmgr.source.files.helmignore import HELMIGNORE, HelmIgnore
from addonmgr.source.files.inputs import MAX_BYTES, is_clutter, list_inputs
from addonmgr.source.files.reading import peek
from addonmgr.source.interface import Failed, Parsed
from addonmgr.source.render import sops
from addonmgr.source.render.archive import check_subcharts, unpack
from addonmgr.source.render.chart_file import ChartFile
from addonmgr.source.render.helm import Chart
from addonmgr.source.render.snapshot import Snapshot
from addonmgr.source.settings.scope import RELEASE_NAME
from addonmgr.source.settings.variables import Substitution
from addonmgr.source.yaml.documents import Document, Unreadable, documents, merged

T = TypeVar("T")


@dataclass(frozen=True)
class ChartSource(Snapshot):
    folder: str = field(default="", compare=False)
    """The real path of the addon's folder."""

    def load(self) -> Parsed:
        """What it renders depends on a cluster, so that is left to the caller."""
        return Parsed(ChartFile.of(self._read()))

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
        files = {name: sops.plaintext(data, self._chart_key(name)) for name, data in stored.items()}
        try:
            check_subcharts(files)
        except Failed as error:
            raise Failed(str(error), error.file and self._chart_key(error.file)) from None
        texts = {name: sops.plaintext(self.files[name], self.key(name)) for name in recipe.values_files}
        values: Json = {}
        for name in recipe.values_files:
            for document in _mappings(texts[name], self.key(name)):
                values = merged(values, self._filled(document.value, self.key(name), texts[name]))
        inline = self._filled(json.loads(recipe.values), self.origin.file, recipe.settings)
        values = merged(values, inline)

        found = _mappings(files["Chart.yaml"], self._chart_key("Chart.yaml"))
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
        digest, is_packed = partial(_digest, release, namespace, encoded), recipe.path in self.files
        return Chart(
            origin,
            release,
            namespace,
            digest(files),
            files,
            encoded,
            str(about.get("version", "")),
            is_packed,
            frozenset(name for name in files if files[name] != stored[name]),
            lambda: digest(files if is_packed else self._with_ignored() | files),
        )

    def _chart_key(self, name: str) -> str:
        return self.key(f"{self.recipe.path}/{name}".removeprefix("./"))

    def _chart_files(self) -> dict[str, bytes]:
        path = self.recipe.path
        if path in self.files:
            files = unpack(self.files[path], self.key(path))
        else:
            files = self._in_chart(self.files)
            try:
                rules = HelmIgnore.parse(files.get(HELMIGNORE, b""))
            except ValueError as error:
                raise Failed(str(error)) from None
            if "Chart.yaml" not in files and HELMIGNORE in files and rules.ignores("Chart.yaml"):
                remedy = (
                    "remove that rule, and any with `!`, by which Helm ignores all that it does not match"
                )
                raise Failed(f"it makes Helm ignore Chart.yaml: {remedy}", self._chart_key(HELMIGNORE))
            files = {name: data for name, data in files.items() if not rules.ignores(name)}
        if "Chart.yaml" not in files:
            raise Failed(f"there is no chart at {path}: name a folder with a Chart.yaml, or a .tgz")
        return files

    def _in_chart(self, files: Mapping[str, T]) -> dict[str, T]:
        """A values file counts by what it means, even where it lies inside the chart."""
        prefix = "" if self.recipe.path == "." else f"{self.recipe.path}/"
        named = set(self.recipe.values_files) - {f"{prefix}values.yaml"}
        return {
            name.removeprefix(prefix): each
            for name, each in files.items()
            if name.startswith(prefix) and name not in named
        }

    def _with_ignored(self) -> dict[str, bytes]:
        """The chart's files as they are in the directory now, whether or not Helm ignores them."""
        listed = list_inputs(
            self.recipe,
            self.folder,
            lambda folder, path: os.path.realpath(f"{folder}/{path}"),
            lambda _folder: None,
            with_ignored=True,
        )
        files, size = {}, 0
        for name, path in self._in_chart(listed.files).items():
            files[name] = peek(path) if size <= MAX_BYTES else b""
            size += len(files[name])
        return files

    def _filled(self, values: Json, file: str, text: bytes) -> Json:
        if not self.origin.scope.substitute:
            return values
        substitution = Substitution(self.origin.scope.values)
        filled: Json = substitution.fill(values)
        if substitution.faults:
            raise Failed(substitution.message, *(substitution.place([(file, text)]) or (file, 0)))
        return filled


def _mappings(data: bytes, file: str) -> list[Document]:
    try:
        found = list(documents(data))
    except Unreadable as error:
        raise Failed(str(error), file, error.line) from None
    if other := next((document for document in found if not isinstance(document.value, dict)), None):
        raise Failed("it must be a mapping, with lines such as `key: value`", file, other.line)
    return found


def _digest(release: str, namespace: str, values: bytes, files: Mapping[str, bytes]) -> str:
    parts = [release.encode(), namespace.encode(), values]
    for name in sorted(files):
        # Only an archive has clutter. To count it now would upgrade the charts that are installed.
        if not any(map(is_clutter, name.split("/"))):
            parts += name.encode(errors="surrogateescape"), files[name]
    hashed = hashlib.blake2b(digest_size=16)
    for part in parts:
        hashed.update(len(part).to_bytes(8) + part)
    return hashed.hexdigest()
