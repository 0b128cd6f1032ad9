"""The images of a workload's containers, and how they change."""

from collections.abc import Iterable, Iterator
from typing import Any

from addonmgr.core.lookup import value_at
from addonmgr.core.model import Json

INJECTED_IMAGE = "auto"
"""Istio's injector replaces this exact word."""
_DIGEST = len("sha256:") + 12


def pod_of(body: Json) -> Any:
    return value_at(value_at(body, "spec", "jobTemplate") or body, "spec", "template") or body


def container_images(body: Json) -> Iterator[str]:
    for key in ("containers", "initContainers"):
        containers = value_at(pod_of(body), "spec", key)
        for container in containers if isinstance(containers, list) else ():
            image = value_at(container, "image")
            if isinstance(image, str) and image != INJECTED_IMAGE:
                yield image


def repository(image: str) -> str:
    host, slash, name = image.partition("@")[0].rpartition("/")
    return host + slash + name.partition(":")[0]


def tag_of(image: str) -> str:
    name, _, digest = image.partition("@")
    return name.rpartition("/")[2].partition(":")[2] or digest[:_DIGEST] or "latest"


def changed_images(before: Iterable[str], after: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """Each as it was and as it is. One that is only added or only dropped has "" on the other side."""
    olds, news = dict.fromkeys(before), dict.fromkeys(after)
    gone, come = [each for each in olds if each not in news], [each for each in news if each not in olds]
    pairs = []
    for new in list(come):
        if old := next((each for each in gone if repository(each) == repository(new)), None):
            pairs.append((old, new))
            gone.remove(old)
            come.remove(new)
    if len(gone) == len(come):
        return (*pairs, *zip(gone, come, strict=True))
    return (*pairs, *((old, "") for old in gone), *(("", new) for new in come))


def image_change(old: str, new: str) -> str:
    """A digest is left out, unless it is all that changed."""
    is_same = old.partition("@")[0] == new.partition("@")[0]
    old, new = (_with_short_digest(each) if is_same else each.partition("@")[0] for each in (old, new))
    if not (old and new):
        return f"+{new}" if new else f"-{old}"
    return f"{old} -> {new.removeprefix(f'{repository(old)}:')}"


def _with_short_digest(image: str) -> str:
    name, at, digest = image.partition("@")
    return name + at + digest[:_DIGEST]
