"""What both tools are asked to do: the editions of one chart, and the steps through them."""

import gzip
import io
import shutil
import tarfile
from dataclasses import dataclass, field
from enum import StrEnum

RELEASE = "app"
PLACE = "the-place"
"""Stands for a tool's namespace, also in the names of what lies outside it, such as its CRDs."""
LABEL = "test/place"
"""On each object of a chart."""
NAME = "test/name"
"""An annotation that names what has no name of its own: a hook with `generateName`, or a Job's pod."""
ENDS = "test/ends"
"""A pod's annotation, with the phase in which it is to end."""
FAILING = "failing"
"""The name of a hook that is to fail."""


class Verb(StrEnum):
    INSTALL = "install"
    UPGRADE = "upgrade"
    ROLLBACK = "rollback"
    REMOVE = "remove"


@dataclass(frozen=True)
class Edition:
    files: dict[str, str]
    values: tuple[str, ...] = ("{}\n",)
    """A later one wins."""
    is_packed: bool = False
    packed_subcharts: tuple[str, ...] = ()

    def write(self, folder, place):
        """Replaces the folder's contents. Returns the names of the chart and of the values files."""
        files = {name: text.replace(PLACE, place).encode() for name, text in self.files.items()}
        for subchart in self.packed_subcharts:
            prefix = f"charts/{subchart}/"
            inside = {n.removeprefix(prefix): files.pop(n) for n in list(files) if n.startswith(prefix)}
            files[f"charts/{subchart}-1.0.0.tgz"] = _archive(subchart, inside)
        if self.is_packed:
            chart, files = "chart.tgz", {"chart.tgz": _archive(RELEASE, files)}
        else:
            chart, files = "chart", {f"chart/{name}": data for name, data in files.items()}
        values = {f"values-{number}.yaml": text.encode() for number, text in enumerate(self.values)}
        shutil.rmtree(folder, ignore_errors=True)
        for name, data in (files | values).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return chart, list(values)


@dataclass(frozen=True)
class Step:
    verb: Verb
    edition: Edition = field(repr=False)
    """The one that is to run, or to be removed."""
    to: int = 0
    """For a rollback, the index of the step to whose result it goes back."""
    fails_at: str = ""
    """The event that has a hook which fails."""


def told(steps):
    """Each step, with the files that differ from the step before."""
    lines, before = [], {}
    for number, step in enumerate(steps):
        edition = step.edition
        files = edition.files | {f"../values-{n}.yaml": text for n, text in enumerate(edition.values)}
        packed = [*["the chart"] * edition.is_packed, *edition.packed_subcharts]
        lines.append(f"===== step {number}: {step.verb}, packed: {', '.join(packed) or 'nothing'}")
        if step.verb is Verb.ROLLBACK:
            lines.append(f"to step {step.to}")
        else:
            lines += (f"----- {name} is gone" for name in before if name not in files)
            lines += (f"----- {name}\n{text}" for name, text in files.items() if before.get(name) != text)
        before = files
    return "\n".join(lines)


def _archive(top, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"{top}/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return gzip.compress(buffer.getvalue(), mtime=0)
