import os
import shutil
from pathlib import Path

import pytest

from addonmgr.sandbox.programs import cache_home
from tests.packaging import host


@pytest.fixture(scope="session", autouse=True)
def _asked_for_and_possible() -> None:
    if not os.environ.get("ADDONMGR_TEST_PACKAGING"):
        pytest.skip("run `make test-packaging`")
    if needs := host.missing():
        pytest.exit(f"the packaging tests need: {'; '.join(needs)}", returncode=1)


@pytest.fixture(scope="session")
def debian() -> Path:
    """A root folder that stands in for a node and for the image's base. Tests copy it."""
    root = cache_home() / "addonmgr" / "debian-bookworm"
    if not root.exists():
        draft = root.with_name(f"{root.name}.partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        packages = "systemd,systemd-sysv,dbus,python3-venv,make,ca-certificates"
        host.run("debootstrap", "--variant=minbase", f"--include={packages}", "bookworm", draft)
        draft.rename(root)
    return root
