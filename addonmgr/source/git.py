"""Asks git about the checkout that a directory is in."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from addonmgr.source.interface import Failed
from addonmgr.source.render import program

_SETTINGS = ("core.fsmonitor=false", f"core.hooksPath={os.devnull}", "status.relativePaths=true")
_LINK, _SUBMODULE = b"120000", b"160000"
_MOST_LINKS = 1000
_PATIENCE = 2.0
"""A change does not wait longer for its commit to be known."""
_JUST_NOW = 0.5
"""`git pull` writes the files, then its index, and last moves HEAD."""


def commit_of(directory: Path) -> str:
    """With `-dirty` if the directory differs from it. Empty if git does not have the directory."""
    real = directory.resolve()
    if not (dot_git := next(filter(os.path.exists, (e / ".git" for e in (real, *real.parents))), None)):
        return ""
    commit, deadline = _commit(real), time.monotonic() + _JUST_NOW
    while commit.endswith("-dirty") and _is_at_work(dot_git) and time.monotonic() < deadline:
        time.sleep(0.02)
        commit = _commit(real)
    return commit


def _commit(directory: Path) -> str:
    with suppress(Failed):
        status = ["status", "--porcelain=v2", "--branch", "--untracked-files=normal", "--ignored=matching"]
        said = _git(directory, *status, "--", ".", timeout=_PATIENCE).decode(errors="replace")
        head = re.search(r"(?m)^# branch\.oid ([0-9a-f]+)$", said)
        if head and not re.search(r"(?m)^[!?] (\.\.?/)+$", said):
            return f"{head[1]}-dirty" if re.search(r"(?m)^[^#!]", said) else head[1]
    return ""


def _is_at_work(dot_git: Path) -> bool:
    with suppress(OSError):
        return (dot_git / "index.lock").exists() or time.time() - (
            dot_git / "index"
        ).stat().st_mtime < _JUST_NOW
    return False


def _git(folder: Path, *arguments: str, timeout: float | None = None, **env: str) -> bytes:
    """Without the variables by which a git hook points at its own index. Raises Failed."""
    config = (name for name in os.environ if name.startswith("GIT_CONFIG_"))
    env |= {"HOME": os.devnull} | program.inherited("HOME", "XDG_CONFIG_HOME", "PATH", "TMPDIR", *config)
    options = [
        "--no-optional-locks",
        "--literal-pathspecs",
        *(word for each in _SETTINGS for word in ("-c", each)),
    ]
    return program.run("git", [*options, *arguments], folder, env, timeout=timeout)


def is_revision(directory: Path, name: str) -> bool:
    with suppress(Failed):
        return bool(_resolved(directory.resolve(), name))
    return False


def export(revision: str, paths: Sequence[Path], into: Path) -> list[Path]:
    """Writes these directories as a revision has them, and returns their places. Raises Failed.

    The first one says which checkout. One that lies outside it is returned as it is."""
    try:
        top = Path(os.fsdecode(_git(paths[0], "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    except program.Exited as error:
        raise Failed(f"{revision} is no directory, and git says of {paths[0]}: {error.said}") from None
    commit, copy, inside = _resolved(top, revision), into / "checkout", [_inside(top, each) for each in paths]
    copy.mkdir()
    try:
        _write(top, commit, list(filter(None, inside)), copy)
    except program.Exited as error:
        raise Failed(f"git cannot give the files of {revision}: {error.said}") from None
    return [copy / name if name else path for path, name in zip(paths, inside, strict=True)]


def _inside(top: Path, path: Path) -> Path | None:
    """Its links in the checkout are not followed, as they may lead elsewhere in another revision."""
    ways = ((above, each) for each in (path, path.resolve()) for above in (*reversed(each.parents), each))
    return next((each.relative_to(above) for above, each in ways if above.resolve() == top), None)


def _resolved(folder: Path, revision: str) -> str:
    try:
        return (
            _git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
            .decode()
            .strip()
        )
    except program.Exited:
        remedy = "check its spelling, or fetch it, as a CI checkout often has only one commit"
        raise Failed(f"{revision} is neither a directory nor a revision that git has: {remedy}") from None


def _write(top: Path, commit: str, todo: list[Path], copy: Path) -> None:
    """As a checkout would, which `git archive` does not, and with all that their links lead to."""
    listed = (each.partition(b"\t") for each in _git(top, "ls-tree", "-rz", commit).split(b"\0")[:-1])
    modes = {Path(os.fsdecode(name)): about.partition(b" ")[0] for about, _, name in listed}
    done: set[Path] = set()
    while todo and len(done) < _MOST_LINKS:
        path = todo.pop()
        if path in done or path.is_absolute() or ".." in path.parts:
            continue
        done.add(path)
        start = next((each for each in reversed(path.parents) if each in modes), path)
        if not (files := [name for name in modes if name.parts[: len(start.parts)] == start.parts]):
            continue
        if submodule := next((name for name in files if modes[name] == _SUBMODULE), None):
            raise Failed(f"{submodule} is a submodule: check the base out with it, and give that directory")
        restore = [f"--work-tree={copy}", "restore", f"--source={commit}", "--overlay", "--", str(start)]
        _git(top, *restore, GIT_INDEX_FILE=str(copy.parent / "index"))
        for link in (name for name in files if modes[name] == _LINK and (copy / name).is_symlink()):
            todo.append(
                Path(os.path.normpath(link.parent / (copy / link).readlink() / path.relative_to(start)))
            )
