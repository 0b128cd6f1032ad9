"""Builds a kustomization, after checking that all it reads is in its addon's folder."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from addonmgr.core.model import short_hash
from addonmgr.source.files.unnamed import KUSTOMIZATIONS
from addonmgr.source.interface import Failed, Parsed
from addonmgr.source.manifests import Builder
from addonmgr.source.render import program, sops
from addonmgr.source.render.messages import kustomize_message, without_warnings
from addonmgr.source.render.snapshot import Snapshot, parse_rendering
from addonmgr.source.settings.variables import Substitution
from addonmgr.source.yaml.documents import Unreadable, documents
from addonmgr.source.yaml.encrypted import sops_format
from addonmgr.source.yaml.objects import lacks_identity

# In lower case, as kustomize takes a key in any.
_PLUGINS = {"generators", "transformers", "validators"}
_PATHS = {"resources", "bases", "components", "crds", "configurations", "patchesstrategicmerge"}
_PATHS |= {"path", "paths", "files", "envs", "env", "targetfilepath", *_PLUGINS}
_HOLDERS = {"patches", "patchesjson6902", "replacements", "openapi", "configmapgenerator", "secretgenerator"}
_CHARTS = {"helmcharts", "helmchartinflationgenerator"}
_REMOTE = re.compile(r"[\w+.-]+(://|::)|[\w.-]+@[\w.-]+[:/]|github\.com[:/]", re.IGNORECASE)
_HOSTED = re.compile(r"[\w-]+(\.[\w-]+)+/.+/")
_CREDENTIALS = re.compile(r"(?<=//).*@|\?.*")
_NAME_HASH = re.compile(r"-[245-9bcdfghkmt]{10}$")
_AS_NAME_HASH = str.maketrans("013ae", "ghkmt")


@dataclass(frozen=True)
class Kustomization(Snapshot):
    links: Mapping[str, str] = field(default_factory=dict)
    """For each folder that is reached through a link, the path that has none."""

    def load(self) -> Parsed:
        if self.error:
            raise Failed(self.error)
        reading = _Reading(self)
        reading.folder(self.recipe.path, self.origin.file, self.origin.line, plugins=False)
        files, sensitive = reading.files, reading.sensitive
        copies = {f"in/{name}": data for name, data in files.items()}
        links = {f"in/{name}": f"in/{target}" for name, target in reading.links.items()}
        with program.private_copy(copies, links, sensitive=sensitive) as top:
            try:
                text = program.run("kustomize", ["build", f"./{self.recipe.path}"], top / "in", {})
            except program.Exited as error:
                said = kustomize_message(without_warnings(error.said), files)
                raise Failed(f"kustomize failed: {said}") from None
        texts = [(self.key(name), data) for name, data in files.items()]
        builder = _Builder(replace(self.origin, sensitive=sensitive), texts)
        if self.origin.scope.substitute and b"${" in text:
            # What cannot be read is reported below.
            with suppress(Unreadable):
                text = _rehashed(text, builder, files.values())
        return parse_rendering(text, builder, "kustomize", dict(texts))


class _Builder(Builder):
    def fills(self, body: Any) -> bool:
        """Whether this object's variables will be filled in."""
        return not self._opts_out(body)


def _rehashed(text: bytes, builder: _Builder, inputs: Collection[bytes]) -> bytes:
    """kustomize hashes a generated object's data before its variables are filled in. This hashes it after."""
    values, found = builder.origin.scope.values, (document.value for document in documents(text))
    bodies = [body for body in found if not lacks_identity(body) and body["kind"] in ("ConfigMap", "Secret")]
    opted_out = {body["metadata"]["name"] for body in bodies if not builder.fills(body)}
    for body in bodies:
        old = builder.fills(body) and _NAME_HASH.search(body["metadata"]["name"])
        # A name that an input spells out was not generated.
        if not old or any(old[0].encode() in data for data in inputs):
            continue
        data = [body.get(key) for key in ("data", "binaryData", "stringData")]
        if (filled := Substitution(values).fill(data)) != Substitution({}).fill(data):
            new = short_hash(json.dumps([old[0], filled], sort_keys=True)).translate(_AS_NAME_HASH)
            # Objects with the same data have the same hash.
            twins = (name.removesuffix(old[0]) for name in opted_out if name.endswith(old[0]))
            unless = "".join(rf"(?<![^\w.-]{re.escape(name)})" for name in twins)
            text = re.sub(f"{unless}{old[0]}".encode(), f"-{new}".encode(), text)
    return text


class _Reading:
    """Follows each path as kustomize will. kustomize gets only the files that were found this way."""

    def __init__(self, source: Kustomization) -> None:
        self.files: dict[str, bytes] = {}
        self.links: dict[str, str] = {}
        self.sensitive = False
        self._source = source
        self._seen: set[tuple[str, bool]] = set()

    def folder(self, path: str, blame: str, line: int, *, plugins: bool) -> None:
        candidates = (posixpath.normpath(f"{self._enter(path)}/{name}") for name in KUSTOMIZATIONS)
        if not (names := [name for name in candidates if name in self._source.files]):
            raise Failed(
                f"{path} is neither a file nor a folder with a kustomization.yaml: restore it", blame, line
            )
        for name in names:
            if (name, plugins) not in self._seen:
                self._seen.add((name, plugins))
                for value, _ in self._documents(self._file(name), name):
                    self._follow(value, name, posixpath.dirname(name), plugins=plugins)

    def _enter(self, path: str) -> str:
        """A kustomization's paths start where its folder really is, and not at a link to it."""
        real = "."
        for part in path.split("/"):
            real = posixpath.normpath(f"{real}/{part}")
            real = self._source.links.get(real, real)
        if real != path:
            self.links[path] = real
        return real

    def _file(self, name: str) -> bytes:
        if name not in self.files:
            data = self._source.files[name]
            self.sensitive |= bool(sops_format(data, name))
            self.files[name] = sops.plaintext(data, self._source.key(name))
        return self.files[name]

    def _documents(self, data: bytes, name: str) -> list[tuple[Any, int]]:
        try:
            return [(document.value, document.line) for document in documents(data)]
        except Unreadable as error:
            raise Failed(str(error), self._source.key(name), error.line) from None

    def _follow(self, value: Any, name: str, base: str, *, plugins: bool) -> None:
        """`plugins` says that the files which this names configure a generator or a transformer."""
        for key, path in _references(value):
            place = self._source.key(name), self._line(name, path)
            if key in _CHARTS:
                raise Failed(
                    "helmCharts is refused: give the chart a folder of its own, with the `helm` key", *place
                )
            is_plugin = key in _PLUGINS or (plugins and key in ("resources", "bases"))
            if "\n" in path or path.startswith("{"):
                if is_plugin:
                    self._check_plugins(path.encode(), name, base)
                continue
            target = posixpath.normpath(posixpath.join(base, path))
            is_there = target in self._source.files
            shown = "a path" if sops_format(self._source.files[name], name) else _CREDENTIALS.sub("", path)
            if _REMOTE.match(path) or (_HOSTED.match(path) and not self._has(target)):
                raise Failed(f"{shown} is remote, and nothing is downloaded: copy it into this addon", *place)
            if target.startswith("/") or target.split("/")[0] == "..":
                raise Failed(
                    f"{shown} lies outside {self._source.origin.folder}: copy it into that folder", *place
                )
            if not is_there:
                self.folder(target, *place, plugins=is_plugin)
            elif is_plugin and (target, True) not in self._seen:
                self._seen.add((target, True))
                self._check_plugins(self._file(target), target, base)
            else:
                self._file(target)

    def _check_plugins(self, data: bytes, name: str, base: str) -> None:
        for value, line in self._documents(data, name):
            config = value if isinstance(value, dict) else {}
            if config.get("apiVersion") != "builtin" or str(config.get("kind")).lower() in _CHARTS:
                message = f"the plugin {config.get('kind')} is refused: use kustomize's built-in transformers"
                raise Failed(message, self._source.key(name), line)
            self._follow(config, name, base, plugins=False)

    def _has(self, path: str) -> bool:
        return any(f"{name}/".startswith(f"{path}/") for name in self._source.files)

    def _line(self, name: str, text: str) -> int:
        before, found, _ = self.files[name].partition(text.encode())
        return before.count(b"\n") + 1 if found and text else 0


def _references(value: Any) -> Iterator[tuple[str, str]]:
    """Each path that a kustomization or a built-in plugin names, with its key."""
    if not isinstance(value, dict):
        return
    for spelling, content in value.items():
        key = spelling.casefold()
        for item in content if isinstance(content, list) else [content]:
            if key in _CHARTS and item:
                yield key, spelling
            elif isinstance(item, str) and item and key in _PATHS | {"patches"}:
                yield key, item.split("=", 1)[-1] if key == "files" else item
            elif key in _HOLDERS:
                yield from _references(item)
