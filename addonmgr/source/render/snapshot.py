"""What a chart and a kustomization share: their inputs' bytes, and reading what their program prints."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Problem
from addonmgr.core.object.redact import HIDDEN
from addonmgr.source.files.inputs import MAX_BYTES, TOO_LARGE, Inputs
from addonmgr.source.files.reading import FileCache
from addonmgr.source.files.tree import is_ignored, is_manifest_name, join
from addonmgr.source.interface import Failed, Origin, Parsed
from addonmgr.source.manifests import Builder
from addonmgr.source.settings.scope import Recipe
from addonmgr.source.yaml.documents import Document, Unreadable, documents
from addonmgr.source.yaml.encrypted import sops_format

_SOURCE = re.compile(rb"^---\n# Source: (\S+/(?:templates|crds)/.*)", re.MULTILINE)
_QUOTED_VALUE = re.compile(r"""(?:(?<=^the name )|(?<=^the namespace ))['"].*['"](?= of this )""")


@dataclass(frozen=True)
class Snapshot:
    """The inputs at one moment. A program sees these bytes, and never the directory."""

    origin: Origin
    recipe: Recipe
    files: Mapping[str, bytes] = field(repr=False)
    error: str = ""

    @property
    def names(self) -> frozenset[str]:
        return frozenset(n for n, data in self.files.items() if data and not is_ignored(n.rpartition("/")[2]))

    @property
    def encrypted(self) -> Mapping[str, bytes]:
        return {self.key(name): data for name, data in self.files.items() if sops_format(data, name)}

    def holding(self, files: Mapping[str, bytes]) -> Self:
        return replace(
            self, files={name: files.get(self.key(name), data) for name, data in self.files.items()}
        )

    def key(self, name: str) -> str:
        return join(self.origin.folder, name)


def read_inputs(
    inputs: Inputs, folder: str, cache: FileCache[bytes | Unreadable], busy: Collection[str]
) -> tuple[dict[str, bytes], str] | None:
    """The files' bytes and what is wrong with them, or None while one is being written.

    It reads on after an error, so that the cache has each file's digest.
    """
    files, size, error = {}, 0, inputs.error
    for name, path in inputs.files.items():
        key = join(folder, name)
        if size > MAX_BYTES:
            cache.forget(key)
            continue
        data = None if path in busy else cache.load(key, path, None, bytes)
        if data is None or key in cache.writing:
            return None
        if isinstance(data, Unreadable):
            error = error or f"{name}: {data}"
        else:
            files[name], size = data, size + len(data)
    error = error or (TOO_LARGE if size > MAX_BYTES else "")
    return {} if error else files, error


def parse_rendering(text: bytes, builder: Builder, program: str, sources: Mapping[str, bytes]) -> Parsed:
    """Raises Failed unless each document is an object: a rendering counts whole, or not at all.

    `sources` are the inputs that objects come from. An empty one may be a copy that was cut short.
    """
    try:
        builder.add_all(_not_empty(documents(text)))
    except Unreadable as error:
        raise Failed(_blame(program, text, Problem("", error.line, str(error)))) from None
    if builder.unusable:
        raise Failed(_blame(program, text, builder.unusable[0]))
    if builder.is_blank:
        raise Failed(
            f"{program} yields no objects, so those that it gave before stay: check that its files are all "
            "there, or set `enabled: false` to remove the addon"
        )
    parsed = builder.result()
    empty = sorted(name for name, data in sources.items() if not data and is_manifest_name(name))
    doubt = parsed.file.doubt or (
        Block(BlockKind.DOUBT, f"uses {empty[0]}, which is empty") if empty else None
    )
    return replace(parsed, file=replace(parsed.file, covers=builder.origin.folder, doubt=doubt))


def _not_empty(found: Iterable[Document]) -> Iterable[Document]:
    return (document for document in found if document.value != {})


def _blame(program: str, text: bytes, problem: Problem) -> str:
    """Helm names the template above each document."""
    above = b"\n".join(text.split(b"\n", problem.line)[: problem.line])
    templates = _SOURCE.findall(above) if program == "helm" else []
    where = f" of {templates[-1].decode(errors='replace')}" if templates else ""
    return f"in what {program} made{where}: {_QUOTED_VALUE.sub(HIDDEN, problem.message)}"
