"""What a settings file names besides manifests: charts, values files, kustomizations and downloads."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from addonmgr.source.settings.layers import Layers
from addonmgr.source.settings.lock import Download
from addonmgr.source.yaml.documents import Unreadable

if TYPE_CHECKING:
    from addonmgr.source.settings.model import Helm

_CHART_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")


def why_incomplete(helm: "Helm") -> str:
    if not helm.chart:
        return "helm.chart is missing"
    if helm.repo and not helm.version:
        return "helm.version is missing: a chart from a repo has one exact version"
    if helm.version and not helm.repo:
        return "helm.version picks a chart in a repo: add `repo`, or remove it"
    if helm.repo and not _CHART_NAME.fullmatch(helm.chart):
        return "with a repo, helm.chart is only the chart's name: move any path to the end of `repo`"
    return ""


def downloads_of(layers: Layers) -> Iterator[Download]:
    helm = layers.value("helm") or {}
    chart = posixpath.normpath(helm.get("chart") or "")
    if helm.get("repo") and helm.get("version") and _CHART_NAME.fullmatch(chart):
        yield Download(helm["repo"], chart, helm["version"], layers.line_of("helm", "version"))
    for index, url in enumerate(layers.value("urls") or ()):
        yield Download(url, line=layers.line_of("urls", index))


def all_downloads(layers: Layers, each_profile: Sequence[Layers]) -> tuple[Download, ...]:
    """`vendor` goes by these. Raises Unreadable unless they cover the profiles that are picked."""
    by_file: dict[str, Download] = {}
    for download in (download for each in each_profile for download in downloads_of(each)):
        if (first := by_file.setdefault(download.file, download)).source != download.source:
            message = f"{download} would share {download.file} with that from {first.source}: use one repo"
            raise Unreadable(message, download.line)
    for download in downloads_of(layers):
        if download.file not in by_file or by_file[download.file].source != download.source:
            raise Unreadable(
                f"only together do the profiles {','.join(layers.profiles)} name {download}, so `vendor` "
                "does not fetch it: give repo, chart and version in the last of them",
                download.line,
            )
    return tuple(by_file.values())


def paths_of(layers: Layers) -> Iterator[str]:
    helm = layers.value("helm") or {}
    chart = None if helm.get("repo") else helm.get("chart")
    paths = filter(None, (chart, *(helm.get("valuesFiles") or ()), layers.value("kustomize")))
    return (normal for path in paths if (normal := posixpath.normpath(path)) != ".")
