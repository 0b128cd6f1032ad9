"""The version that people know an addon by."""

from collections.abc import Iterable

from addonmgr.core.lookup import value_at
from addonmgr.core.model import Manifest, SourceFile
from addonmgr.core.object.images import container_images, pod_of, repository, tag_of
from addonmgr.core.object.outcome import OtherImage

_LABEL = "app.kubernetes.io/version"
_MAIN_FIRST = ("DaemonSet", "Deployment", "StatefulSet", "ReplicaSet", "CronJob", "Job", "Pod")


def version_of(addon: str, files: Iterable[SourceFile]) -> str:
    """The chart's, else the version label, else the tag of the main image. Secret input gives none."""
    files = list(files)
    if charts := sorted(file.version for file in files if file.version):
        return charts[0]
    manifests = [each for file in files for each in file.manifests if each.mode and not each.sensitive]
    word = addon.rpartition("/")[2].partition(".")[0]
    workloads = sorted(
        (each for each in manifests if each.kind in _MAIN_FIRST),
        key=lambda each: (each.name != word, word not in each.name, _MAIN_FIRST.index(each.kind), each.name),
    )
    others = sorted((each for each in manifests if each.kind not in _MAIN_FIRST), key=_smallest_first)
    labelled = (each.body() for each in (*workloads, *others) if _LABEL.encode() in each.content)
    labels = (
        value_at(part, "metadata", "labels", _LABEL) for body in labelled for part in (body, pod_of(body))
    )
    images = (image for each in workloads for image in container_images(each.body()))
    # An installer does its work in an init container, and then only pauses.
    tags = (tag_of(image) for image in images if repository(image).rpartition("/")[2] != "pause")
    return str(next(filter(None, labels), None) or next(tags, ""))


def _smallest_first(manifest: Manifest) -> tuple[int, str]:
    return len(manifest.content), manifest.name


def version_that_runs(version: str, others: Iterable[OtherImage]) -> str:
    """A new version in the files does not reach an EnsureExists workload."""
    tags = (tag_of(each.running) for each in others if tag_of(each.file).lstrip("v") == version.lstrip("v"))
    return next(tags, version)
