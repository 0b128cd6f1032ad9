"""The version of an input file, by which the cluster remembers the order of a node's files."""

import re

from addonmgr.core.model import digest

GIST = 6


def file_version(data: bytes, content: str) -> str:
    """`content` is its digest. The first `GIST` characters leave out comments and white space.

    Not in a file of over 1 MiB, which nobody edits by hand."""
    bare = re.sub(rb"#.*", b"", data).translate(None, b" \t\r\n") if len(data) <= 1 << 20 else None
    return (content if bare is None else digest(bare))[:GIST] + content[:GIST]
