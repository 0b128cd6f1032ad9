"""Earlier releases, run from this repository's history with today's dependencies."""

import subprocess
from pathlib import Path

import pytest

from tests.support import forks

FIRST, SECOND = "1b87480", "5aed544"


def old_release(commit, tmp_path_factory):
    """The variables under which the command is that commit's."""
    folder, root = tmp_path_factory.getbasetemp() / f"release-{commit}", Path(__file__).parents[2]
    if not folder.exists():
        archive = subprocess.run(["git", "-C", root, "archive", commit, "addonmgr"], capture_output=True)
        if archive.returncode:
            pytest.skip(f"this copy lacks commit {commit}; use a full clone")
        folder.mkdir()
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    forks.prepare(variables := {"PYTHONPATH": str(folder)})
    return variables
