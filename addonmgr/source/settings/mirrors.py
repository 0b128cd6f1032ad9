"""Points the images that an object names at a mirror."""

import re

from addonmgr.core.model import Json
from addonmgr.source.settings.images import HOST, REFERENCE, replace_images
from addonmgr.source.settings.scope import Mirrors

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")


def full_name(image: str) -> str:
    """With Docker Hub's defaults written out: nginx:1 is docker.io/library/nginx:1."""
    if not (parts := REFERENCE.fullmatch(image)):
        return image
    host = _HUB if parts["host"] in (None, *_HUB_ALIASES) else parts["host"]
    library = "library/" if host == _HUB and "/" not in parts["path"] else ""
    return f"{host}/{library}{parts['path']}{parts['version']}"


def mirrored(image: str, mirrors: Mirrors) -> str | None:
    """None if no rule matches. The longest prefix wins, and of equal ones the nearest folder's."""
    name, best, result = full_name(image), 0, None
    for source, target in mirrors if REFERENCE.fullmatch(image) else ():
        for prefix in _spellings(source):
            boundaries = ("/", ":", "@", "") if "/" in prefix else ("/",)
            if name.startswith(prefix) and name[len(prefix) :][:1] in boundaries and len(prefix) >= best:
                best, result = len(prefix), target + name[len(prefix) :]
    return result


def rewrite(body: Json, mirrors: Mirrors) -> tuple[tuple[str, str], ...]:
    """Changes the body in place. Returns each image that a rule covers, as it was and as it is.

    A rule also covers, and leaves as it is, what already names its mirror.
    """
    covered: dict[str, str] = {}
    at_home = tuple((target, target) for _, target in mirrors)

    def move(name: str, is_image: bool) -> str:
        new = mirrored(name, mirrors)
        if is_image and (new or mirrored(name, at_home)):
            covered[name] = new or name
        return new or name

    replace_images(body, move)
    return tuple(covered.items())


def _spellings(prefix: str) -> set[str]:
    """On Docker Hub, a single word may be an official image or an account."""
    if re.fullmatch(HOST, prefix):
        return {_HUB if prefix in _HUB_ALIASES else prefix}
    return {full_name(prefix), full_name(f"{prefix}/x").removesuffix("/x")}
