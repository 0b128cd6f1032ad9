"""Small directories for the tests of the input layer."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from addonmgr.core.model import Manifest
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.render import helm
from addonmgr.source.render.chart_objects import parse


def manifest(name: str, rest: str = "", kind: str = "ConfigMap", api_version: str = "v1") -> str:
    return f"apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}"


def write(root: Path, files: dict[str, str | bytes]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return root


def rendering(root: Path, **options) -> DirectoryScanner:
    """Its scans render each chart too, which the product leaves to whoever knows the cluster."""

    def load(source):
        parsed = source.load()
        chart = getattr(parsed.file, "chart", None)
        return parse(chart, helm.template(chart)) if chart else parsed

    directory = DirectoryScanner(root, **options)
    directory.renderings.load = load
    return directory


def scanned(root: Path, files: dict[str, str] | None = None, *, admission: bool = False) -> DirectoryScanner:
    directory = rendering(write(root, files or {}), admission=admission)
    directory.scan()
    return directory


def by_name(directory: DirectoryScanner) -> dict[str, Manifest]:
    return {m.name: m for file in directory.files.values() for m in file.manifests}


def repoint(link: Path, target: Path | str) -> None:
    draft = link.with_name("..draft")
    draft.symlink_to(target)
    draft.replace(link)


def update_volume(root: Path, version: str, files: dict[str, str]) -> None:
    """The kubelet's steps for a mounted ConfigMap."""
    old = (root / "..data").resolve() if (root / "..data").exists() else None
    write(root / f"..{version}", files)
    repoint(root / "..data", f"..{version}")
    for name in files:
        if not (root / name).is_symlink():
            (root / name).symlink_to(f"..data/{name}")
    if old:
        for file in old.iterdir():
            if file.name not in files:
                (root / file.name).unlink()
            file.unlink()
        old.rmdir()


def bodies(directory: DirectoryScanner) -> dict[str, dict]:
    return {name: each.body() for name, each in by_name(directory).items()}


def only_error(directory: DirectoryScanner, key: str = "app/addonmgr.yaml") -> str:
    """A failed rendering is one error, and its objects are unknown."""
    (problem,) = directory.problems()
    file = directory.files[key]
    assert problem.error and file.unknown and not file.manifests and not directory.hold()
    return str(problem)


def chart(
    templates: dict[str, str], settings: str = "helm: {chart: chart}\n", folder: str = "app"
) -> dict[str, str]:
    """Names without a folder are templates."""
    files = {name if "/" in name else f"templates/{name}": text for name, text in templates.items()}
    files = {
        "Chart.yaml": "apiVersion: v2\nname: demo\nversion: 1.0.0\n",
        "values.yaml": "word: default\n",
    } | files
    return {f"{folder}/addonmgr.yaml": settings} | {
        f"{folder}/chart/{name}": text for name, text in files.items()
    }


def new_key(path: Path) -> str:
    """Writes an age key, and returns its recipient."""
    subprocess.run(["age-keygen", "-o", path], check=True, capture_output=True)
    return subprocess.check_output(["age-keygen", "-y", path], text=True).strip()


def encrypted(text: str, recipient: str, *options: str, kind: str = "yaml") -> str:
    command = ["sops", "--encrypt", f"--age={recipient}", f"--input-type={kind}", f"--output-type={kind}"]
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        return subprocess.check_output([*command, *options, file.name], text=True)


def packed(files: dict[str, str | bytes], name: str = "sub", top: str = "{name}/") -> bytes:
    """A chart's .tgz."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for path, text in ({"Chart.yaml": f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n"} | files).items():
            content = text if isinstance(text, bytes) else text.encode()
            member = tarfile.TarInfo(top.format(name=name) + path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()
