"""Unpacks a chart's .tgz in memory, so that no name or link in it can reach the disk."""

import gzip
import io
import tarfile
import zlib

from addonmgr.source.files.inputs import MAX_BYTES, MAX_FILES, TOO_LARGE, is_clutter
from addonmgr.source.interface import Failed


def unpack(data: bytes, file: str) -> dict[str, bytes]:
    """The files, by their paths below the archive's top folder. Raises Failed."""
    files: dict[str, bytes] = {}
    size = 0
    try:
        # To its end, where the checksum is: a tar file that is cut between two members looks whole.
        with gzip.open(io.BytesIO(data)) as stream:
            packed = stream.read(MAX_BYTES + 1)
        if len(packed) > MAX_BYTES:
            raise Failed(TOO_LARGE, file)
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            for member in archive:
                parts = [part for part in member.name.split("/") if part not in ("", ".")]
                if member.name.startswith("/") or ".." in parts or not (member.isfile() or member.isdir()):
                    message = (
                        f"its member {member.name} is a link or leads out of the chart: use `helm package`"
                    )
                    raise Failed(message, file)
                if (size := size + member.size) > MAX_BYTES or len(files) > MAX_FILES:
                    raise Failed(TOO_LARGE, file)
                if parts[1:] and not any(map(is_clutter, parts)) and (content := archive.extractfile(member)):
                    files["/".join(parts[1:])] = content.read()
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        raise Failed("it is not a whole .tgz: copy it again", file) from None
    return files
