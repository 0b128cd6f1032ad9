"""Finds the container images that an object names, and points them at a mirror."""

import re
from collections.abc import Callable
from typing import Any

from addonmgr.core.model import Json
from addonmgr.source.settings.scope import Mirrors

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_HOST = r"(?:(?:[A-Za-z0-9-]+\.)+[A-Za-z0-9-]+(?::\d+)?|localhost(?::\d+)?|[A-Za-z0-9-]+:\d+)"
_PATH = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_VERSION = r"(?::\w[\w.-]*)?(?:@\w+:[0-9a-fA-F]+)?"
_REFERENCE = re.compile(rf"(?:(?P<host>{_HOST})/)?(?P<path>{_PATH})(?P<version>{_VERSION})")
# What stands before it rules out a URL and a file's path.
_SPELT_OUT = re.compile(rf"(?<![\w./:@-]){_HOST}/{_PATH}{_VERSION}")
_PINNED = re.compile(r"/.*(:(latest|[\w.-]*\d[\w.-]*)|@\w+:\w+)$")
_LABELS = frozenset({"labels", "matchLabels", "nodeSelector", "selector"})

_Visit = Callable[[str, bool], str]
"""Takes a reference and whether it is surely an image's, and returns what replaces it."""


def full_name(image: str) -> str:
    """With Docker Hub's defaults written out: nginx:1 is docker.io/library/nginx:1."""
    if not (parts := _REFERENCE.fullmatch(image)):
        return image
    host = _HUB if parts["host"] in (None, *_HUB_ALIASES) else parts["host"]
    library = "library/" if host == _HUB and "/" not in parts["path"] else ""
    return f"{host}/{library}{parts['path']}{parts['version']}"


def mirrored(image: str, mirrors: Mirrors) -> str:
    """The longest prefix wins, and of equal ones the nearest folder's."""
    name, best, result = full_name(image), 0, image
    for source, target in mirrors if _REFERENCE.fullmatch(image) else ():
        for prefix in _spellings(source):
            boundaries = ("/", ":", "@", "") if "/" in prefix else ("/",)
            if name.startswith(prefix) and name[len(prefix) :][:1] in boundaries and len(prefix) >= best:
                best, result = len(prefix), target + name[len(prefix) :]
    return result


def rewrite(body: Json, mirrors: Mirrors) -> tuple[tuple[str, str], ...]:
    """Changes the body in place. Returns each image that changed, as it was and as it is."""
    before = images_in(body)
    _visit(body, lambda image, _: mirrored(image, mirrors))
    return tuple((image, new) for image in before if (new := mirrored(image, mirrors)) != image)


def images_in(body: Json) -> list[str]:
    """In an argument, only a tag or a digest tells an image from a key such as nvidia.com/gpu."""
    found: list[str] = []

    def note(image: str, is_sure: bool) -> str:
        if _REFERENCE.fullmatch(image) and (is_sure or _PINNED.search(image)):
            found.append(image)
        return image

    _visit(body, note)
    return found


def _spellings(prefix: str) -> set[str]:
    """On Docker Hub, a single word may be an official image or an account."""
    if re.fullmatch(_HOST, prefix):
        return {_HUB if prefix in _HUB_ALIASES else prefix}
    return {full_name(prefix), full_name(f"{prefix}/x").removesuffix("/x")}


def _visit(value: Any, visit: _Visit, key: str = "") -> None:
    def in_text(text: object) -> object:
        return _SPELT_OUT.sub(lambda found: visit(found[0], False), text) if isinstance(text, str) else text

    if isinstance(value, list):
        if key in ("args", "command"):
            value[:] = map(in_text, value)
        for item in value:
            _visit(item, visit, key)
    elif isinstance(value, dict):
        if key == "env" and "value" in value:
            value["value"] = in_text(value["value"])
        if isinstance(value.get("image"), str):
            _visit_image(value, visit)
        for name, item in value.items():
            # Labels and selectors hold no images, but a selector may also be a key of a custom resource.
            if name not in _LABELS or not _is_flat(item):
                _visit(item, visit, name)


def _is_flat(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _visit_image(holder: Json, visit: _Visit) -> None:
    """Some operators split a reference: {repository: nvcr.io/nvidia, image: driver, version: "580"}."""
    image, repository, version = holder["image"], holder.get("repository"), holder.get("version")
    if "/" in image or not isinstance(repository, str) or not _SPELT_OUT.fullmatch(f"{repository}/{image}"):
        holder["image"] = visit(image, True)
        return
    suffix = f"{'@' if ':' in version else ':'}{version}" if version and isinstance(version, str) else ""
    whole = visit(f"{repository}/{image}{suffix}", True).removesuffix(suffix)
    holder["repository"], _, holder["image"] = whole.rpartition("/")
