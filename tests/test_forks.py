"""The tests' forked command cannot be told from one that starts from nothing."""

import os
import signal

import pytest

from tests.support import forks
from tests.support.site import addonmgr

BOTH_WAYS = pytest.mark.parametrize("way", [{}, forks.UNFORKED], ids=["forked", "unforked"])


@pytest.mark.parametrize("args", [["--help"], ["nonsense"], ["validate"], ["render"], ["status"]], ids=str)
def test_output_and_exit_code_are_the_same(args, tmp_path):
    (tmp_path / "here").mkdir()
    (tmp_path / "here/ä.yaml").write_text("[")
    forked, unforked = (
        addonmgr(*args, env=way | {"ADDON_PATH": "here"}, cwd=tmp_path, code=None)
        for way in ({}, forks.UNFORKED)
    )
    assert forked == unforked and forked.text


@BOTH_WAYS
@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 1)]
)
def test_a_signal_ends_it_in_the_same_way(way, number, code, tmp_path):
    os.mkfifo(kubeconfig := tmp_path / "kubeconfig")
    process = forks.start("status", "--kubeconfig", kubeconfig, env=way)
    with open(kubeconfig, "w"):
        assert process.poll() is None and isinstance(process, forks.Fork) is not bool(way)
        process.send_signal(number)
    assert process.wait(30) == code
