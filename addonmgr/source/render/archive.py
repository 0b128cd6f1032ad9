"""Unpacks and packs a chart's .tgz in memory, so that no name or link in it can reach the disk."""

import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Callable, Iterator, Mapping

from addonmgr.source.files.inputs import MAX_BYTES, MAX_FILES, TOO_LARGE
from addonmgr.source.interface import Failed

IN_ANY_CHART = r"(?:charts/[^_./][^/]*/)*"
"""The path from a chart to itself or to a subchart. Helm skips those that begin with `_` or `.`."""

_SUBCHART = re.compile(rf"{IN_ANY_CHART}charts/[^_./][^/]*\.tgz")
_FROM_MACOS = re.compile(r"\._.*|\.DS_Store")
_MAX_DEPTH = 6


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
                # Helm reads an archive from Windows too.
                top, *below = re.split(r"[/\\]", member.name)
                parts = [part for part in below if part not in ("", ".")]
                if not top or ".." in (top, *parts) or not (member.isfile() or member.isdir()):
                    message = (
                        f"its member {member.name} is a link or leads out of the chart: use `helm package`"
                    )
                    raise Failed(message, file)
                if (size := size + member.size) > MAX_BYTES or len(files) > MAX_FILES:
                    raise Failed(TOO_LARGE, file)
                if (
                    parts
                    and not _FROM_MACOS.fullmatch(parts[-1])
                    and (content := archive.extractfile(member))
                ):
                    files["/".join(parts)] = content.read()
    except (OSError, EOFError, ValueError, zlib.error, tarfile.TarError):
        raise Failed("it is not a whole .tgz: copy it again", file) from None
    if "Chart.yaml" not in files:
        # From `tar czf chart.tgz ./chart`.
        return {name.partition("/")[2]: content for name, content in files.items() if "/" in name}
    return files


def pack(files: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"chart/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def all_files(files: Mapping[str, bytes], above: str = "") -> Iterator[tuple[str, bytes]]:
    """A packed subchart counts as a folder of its name. Raises Failed, with a path from the chart."""
    for name, data in files.items():
        path = above + name
        if not _SUBCHART.fullmatch(name):
            yield path, data
        elif above.count(".tgz/") >= _MAX_DEPTH:
            raise Failed(f"it is packed more than {_MAX_DEPTH} levels deep: unpack it", path)
        else:
            yield from all_files(unpack(data, path), f"{path}/")


def check_subcharts(files: Mapping[str, bytes]) -> None:
    """Raises Failed unless all of them can be unpacked, and together keep to the limits."""
    size = 0
    for count, (_, data) in enumerate(all_files(files)):
        if (size := size + len(data)) > MAX_BYTES or count > MAX_FILES:
            raise Failed(TOO_LARGE)


def without(files: Mapping[str, bytes], is_unwanted: Callable[[str, bytes], bool]) -> dict[str, bytes]:
    """Only a subchart that holds an unwanted file is packed again."""
    kept = {name: data for name, data in files.items() if not is_unwanted(name, data)}
    for name in filter(_SUBCHART.fullmatch, list(kept)):
        inner = unpack(kept[name], name)
        if (rest := without(inner, is_unwanted)) != inner:
            kept[name] = pack(rest)
    return kept
