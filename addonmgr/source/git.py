"""Asks git about the checkout that a directory is in."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from addonmgr.source.interface import Failed
from addonmgr.source.render import program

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
        said = _git(directory, *status, "--", ".").decode(errors="replace")
        head = re.search(r"(?m)^# branch\.oid ([0-9a-f]+)$", said)
        if head and not re.search(r"(?m)^[!?] (\.\.?/)+$", said):
            return head[1] + "-dirty" * bool(re.search(r"(?m)^[^#!]", said))
    return ""


def _is_at_work(dot_git: Path) -> bool:
    with suppress(OSError):
        return (dot_git / "index.lock").exists() or time.time() - (
            dot_git / "index"
        ).stat().st_mtime < _JUST_NOW
    return False


def _git(folder: Path, *arguments: str, **env: str) -> bytes:
    """Without the variables by which a git hook points at its own index. Raises Failed."""
    config = (name for name in os.environ if name.startswith("GIT_CONFIG_"))
    env |= {"HOME": os.devnull} | program.inherited("HOME", "XDG_CONFIG_HOME", "PATH", "TMPDIR", *config)
    options = ["--no-optional-locks", "--literal-pathspecs", "-c", "core.fsmonitor=false"]
    return program.run("git", [*options, "-c", "status.relativePaths=true", *arguments], folder, env)


def is_revision(directory: Path, name: str) -> bool:
    with suppress(Failed):
        return bool(_resolved(directory.resolve(), name))
    return False


def export(revision: str, paths: Sequence[Path], into: Path) -> list[Path]:
    """Writes these directories as a revision has them, and returns their places. Raises Failed.

    The first one says which checkout. One that lies outside it is returned as it is."""
    real = [each.resolve() for each in paths]
    try:
        top = Path(os.fsdecode(_git(real[0], "rev-parse", "--show-toplevel").removesuffix(b"\n")))
    except program.Exited as error:
        raise Failed(f"{revision} is no directory, and git says of {paths[0]}: {error.said}") from None
    commit, copy = _resolved(top, revision), into / "checkout"
    copy.mkdir()
    todo, done = {each.relative_to(top) for each in real if each.is_relative_to(top)}, set[Path]()
    while todo := {each for each in todo if not any(map(each.is_relative_to, done))}:
        links = {link for each in todo for link in _write(top, commit, each, copy)}
        # A link may lead to another part of the repository.
        targets = (Path(os.path.normpath(link.parent / (copy / link).readlink())) for link in links)
        todo, done = {e for e in targets if not (e.is_absolute() or ".." in e.parts)}, done | todo
    return [copy / each.relative_to(top) if each.is_relative_to(top) else each for each in real]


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


def _write(top: Path, commit: str, path: Path, copy: Path) -> list[Path]:
    """As a checkout would, which `git archive` does not. Returns the links in it."""
    try:
        listed = _git(top, "ls-tree", "-rz", commit, "--", str(path)).split(b"\0")[:-1]
        modes = {Path(os.fsdecode(each.partition(b"\t")[2])): each.partition(b" ")[0] for each in listed}
        if submodule := next((name for name, mode in modes.items() if mode == b"160000"), None):
            raise Failed(f"{submodule} is a submodule: check the base out with it, and give that directory")
        if modes:
            restore = [f"--work-tree={copy}", "restore", f"--source={commit}", "--overlay", "--", str(path)]
            _git(top, *restore, GIT_INDEX_FILE=str(copy.parent / "index"))
    except program.Exited as error:
        raise Failed(f"git cannot give {path} at {commit[:7]}: {error.said}") from None
    return [name for name in modes if (copy / name).is_symlink()]
