"""Finds the container images that an object names.

A field for an image may hold any name. All other text counts where it spells out the registry.
"""

import re
from collections.abc import Callable
from typing import Any

from addonmgr.core.model import Json
from addonmgr.core.object.images import INJECTED_IMAGE

HOST = r"(?:(?:[A-Za-z0-9-]+\.)+[A-Za-z0-9-]+(?::\d+)?|localhost(?::\d+)?|[A-Za-z0-9-]+:\d+)"
_PATH = r"[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*"
_VERSION = r"(?::\w[\w.-]*)?(?:@\w+:[0-9a-fA-F]+)?"
REFERENCE = re.compile(rf"(?:(?P<host>{HOST})/)?(?P<path>{_PATH})(?P<version>{_VERSION})")
# What stands before it rules out a URL and a file's path, but not a shell's `${IMAGE:-default}`.
_START = r"(?:(?<![\w./:@\\-])|(?<=docker://)|(?<=:-))"
_SPELT_OUT = re.compile(rf"{_START}{HOST}/{_PATH}(?P<version>{_VERSION})(?<!\.)")
_GOES_ON = re.compile(r"[\w/@$({*%=]|:\S")
"""After a name: it is a pattern, a template or a key."""
_LOOK_ALIKE = re.compile(
    r"""([\w.-]+\.)?kubernetes\.io/               # a label and its value
      | .*:([A-Z][a-z][A-Za-z]*|true|false)$      # the same, a taint and its effect, or an API and a kind
      | [\d.:]+/[\d.]+:                           # a range of addresses, or times
      | .*\.(go|conf|sock|ya?ml|json):\w+$        # a file, and a line or a mount's option
    """,
    re.VERBOSE,
)
_SAYS_IMAGE = re.compile(r"""image(_?name)?["']?\s*[:=]?\s*["']?$""", re.IGNORECASE)
_COMMENT = re.compile(r"\s*#")
_LABELS = frozenset({"labels", "matchLabels", "nodeSelector", "selector"})
_PROSE = ("description", "example")
_PASSED_TO_A_PROGRAM = ("args", "command", "env")

Replace = Callable[[str, bool], str]
"""Returns what replaces a name. The flag is false for one that may be only the start of an image's."""


def images_in(body: Json) -> list[str]:
    found: list[str] = []

    def note(name: str, is_image: bool) -> str:
        if is_image:
            found.append(name)
        return name

    replace_images(body, note)
    return found


def replace_images(value: Any, replace: Replace, key: str = "") -> None:
    """In place. `key` is the one under which the value stands."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, str):
                flag = value[index - 1] if index and str(value[index - 1]).startswith("-") else key
                value[index] = _in_text(item, replace, str(flag), key in _PASSED_TO_A_PROGRAM)
            else:
                replace_images(item, replace, key)
    elif isinstance(value, dict):
        parts = _in_fields(value, replace, key)
        for name, item in value.items():
            if name in parts or _holds_none(name, item):
                continue
            if isinstance(item, str):
                label = value.get("name", name) if name == "value" else name
                value[name] = _in_text(item, replace, str(label), key in _PASSED_TO_A_PROGRAM)
            else:
                replace_images(item, replace, name)


def _holds_none(key: str, value: object) -> bool:
    """A selector may also be a key of a custom resource, with more than labels below it."""
    is_flat = isinstance(value, dict) and all(isinstance(item, str) for item in value.values())
    return key.endswith(_PROSE) or (key in _LABELS and is_flat)


def _in_text(text: str, replace: Replace, label: str, is_for_a_program: bool) -> str:
    """Only a tag, a digest or the word before it tells an image from a key such as nvidia.com/gpu.

    A program may also be given the start of a name, as in `--registry=quay.io/team`.
    """

    def visit(found: re.Match[str]) -> str:
        line = found.string
        before = line[max(0, found.start() - 40) : found.start()] or label
        is_image = (
            (found["version"] or _SAYS_IMAGE.search(before))
            and not (_GOES_ON.match(line, found.end()) or _LOOK_ALIKE.match(found[0]))
            and not _COMMENT.match(line)
        )
        return replace(found[0], bool(is_image)) if is_image or is_for_a_program else found[0]

    if "/" not in text:
        return text
    return "\n".join(_SPELT_OUT.sub(visit, line) if "/" in line else line for line in text.split("\n"))


def _in_fields(holder: Json, replace: Replace, key: str) -> list[str]:
    """Visits the image that a mapping's fields name, and returns those fields.

    Some operators split it: {repository: nvcr.io/nvidia, image: driver, version: "580"}.
    """
    # An image volume has `image: {reference: …}`, and a chart's values have `image: {repository: …}`.
    ends = ("image", "reference", "repository") if key.lower().endswith("image") else ("image",)
    if not (parts := [part for part in ends if isinstance(holder.get(part), str)][:1]):
        return []
    name = holder[parts[0]]
    for part in ("repository", "registry"):
        start = holder.get(part)
        if start and isinstance(start, str) and part not in parts and not _SPELT_OUT.match(name):
            parts, name = [part, *parts], f"{start.rstrip('/')}/{name}"
    if not _SPELT_OUT.fullmatch(name):
        parts, name = parts[-1:], holder[parts[-1]]
        if parts == ["repository"]:
            # The chart may put a registry of its own before it.
            return []
    if name == INJECTED_IMAGE or not (whole := REFERENCE.fullmatch(name)):
        return []
    suffix = "" if whole["version"] or parts == ["image"] else _version(holder)
    if (new := replace(name + suffix, True).removesuffix(suffix)) != name:
        _spread(new, holder, parts)
    return parts


def _version(holder: Json) -> str:
    version = holder.get("tag") or holder.get("version")
    suffix = f"{'@' if re.match('sha[0-9]+:', version) else ':'}{version}" if isinstance(version, str) else ""
    return suffix if re.fullmatch(_VERSION, suffix) else ""


def _spread(name: str, holder: Json, parts: list[str]) -> None:
    """The later fields keep their number of steps, and the first takes the rest."""
    steps = name.split("/")
    for index, part in reversed(list(enumerate(parts))):
        keep = max(index, len(steps) - len(holder[part].rstrip("/").split("/"))) if index else 0
        steps, holder[part] = steps[:keep], "/".join(steps[keep:]) + "/" * holder[part].endswith("/")
