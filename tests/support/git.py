"""A repository of the test's own."""

import subprocess


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", "-C", folder, *identity, *args], text=True).strip()


def commit(folder):
    """Everything that is there. Returns the commit."""
    if not (folder / ".git").exists():
        git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-q", "--allow-empty", "-m", "Change the addons")
    return git(folder, "rev-parse", "HEAD")
