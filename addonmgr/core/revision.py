"""An addon's revision: a short hash of what it asks for."""

import hashlib
from collections.abc import Iterable, Iterator

from addonmgr.core.model import SourceFile

_BYTES = 5


def revision_of(files: Iterable[SourceFile], key: bytes) -> str:
    """Empty if the files ask for nothing. Their names and order do not count.

    Secret input is hashed with the set's key, so that the result confirms no guess. Until the set
    has a key, such input is left out.
    """
    parts = {part for file in files for part in _parts(file)}
    if not parts:
        return ""
    is_keyed = bool(key) and any(secret for _, secret in parts)
    text = "\n".join(sorted(public + secret * is_keyed for public, secret in parts))
    return short_hash(text, key * is_keyed)


def short_hash(text: str, key: bytes = b"") -> str:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=_BYTES, key=key[:64]).hexdigest()


def _parts(file: SourceFile) -> Iterator[tuple[str, str]]:
    """Each is what anyone may know, and what is secret."""
    if file.inputs:
        # A chart's values often hold a password.
        yield "chart ", file.inputs
        return
    for manifest in file.manifests:
        if manifest.mode:
            name = f"{manifest.kind}/{manifest.namespace}/{manifest.name} "
            yield (name, manifest.digest) if manifest.sensitive else (name + manifest.digest, "")
