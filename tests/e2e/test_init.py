"""`addonmgr init`, as installed."""

import resource
import subprocess
import sys
from pathlib import Path

import pytest

ADDONS = Path(__file__).parents[2] / "addons"
PLUGIN = "nvidia-device-plugin/daemonset.yaml"


def init(directory, **options):
    command = [Path(sys.executable).with_name("addonmgr"), "init", directory]
    return subprocess.run(command, capture_output=True, text=True, **options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_writes_every_shipped_file_into_a_new_folder(tmp_path):
    directory = tmp_path / "new" / "my [addons]"

    done = init(directory)

    assert done.returncode == 0
    assert contents(directory) == contents(ADDONS)
    assert f"wrote {directory / PLUGIN}" in done.stdout
    assert f"--addon-path '{directory}'" in done.stdout


def test_it_keeps_an_edited_file(tmp_path):
    init(tmp_path)
    (tmp_path / PLUGIN).write_text("# mine\n")

    done = init(tmp_path)

    assert done.returncode == 0
    assert f"kept {tmp_path / PLUGIN}" in done.stdout
    assert (tmp_path / PLUGIN).read_text() == "# mine\n"


def test_it_does_not_write_through_a_dangling_link(tmp_path):
    (tmp_path / PLUGIN).parent.mkdir()
    (tmp_path / PLUGIN).symlink_to(tmp_path / "elsewhere")

    assert init(tmp_path).returncode == 0
    assert not (tmp_path / "elsewhere").exists()


def test_a_failed_write_leaves_no_half_file_for_the_next_run_to_keep(tmp_path):
    done = init(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)))

    assert done.returncode == 1
    assert "cannot write" in done.stderr
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    ("directory", "status", "message"),
    [("file", 2, "is a file"), ("file/below", 1, "Not a directory"), ("", 2, "it is empty")],
)
def test_an_unusable_directory_is_explained(tmp_path, directory, status, message):
    (tmp_path / "file").touch()

    done = init(directory, cwd=tmp_path)

    assert done.returncode == status
    assert message in done.stderr
    assert "Traceback" not in done.stderr
