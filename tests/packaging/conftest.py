import os

import pytest

from tests.packaging import host


@pytest.fixture(scope="session", autouse=True)
def _asked_for_and_possible() -> None:
    if not os.environ.get("ADDONMGR_TEST_PACKAGING"):
        pytest.skip("run `make test-packaging`")
    if needs := host.missing("buildah", "debootstrap", "nsenter", "promtool", "systemd-nspawn"):
        pytest.exit(f"the packaging tests need: {'; '.join(needs)}", returncode=1)
