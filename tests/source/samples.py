"""Small directories for the tests of the input layer."""

from pathlib import Path

from addonmgr.core.model import Manifest
from addonmgr.source.directory import Directory


def manifest(name: str, rest: str = "", kind: str = "ConfigMap", api_version: str = "v1") -> str:
    return f"apiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n{rest}"


def write(root: Path, files: dict[str, str]) -> Path:
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def scanned(root: Path, files: dict[str, str] | None = None, *, admission: bool = False) -> Directory:
    directory = Directory(write(root, files or {}), admission=admission)
    directory.scan()
    return directory


def by_name(directory: Directory) -> dict[str, Manifest]:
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
