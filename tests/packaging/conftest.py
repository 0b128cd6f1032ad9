import os

import pytest

from tests.packaging import cgroups, host


@pytest.fixture(scope="session", autouse=True)
def _asked_for_and_possible() -> None:
    if not os.environ.get("ADDONMGR_TEST_PACKAGING"):
        pytest.skip("run `make test-packaging`")
    if needs := host.missing("buildah", "debootstrap", "nsenter", "promtool", "systemd-nspawn"):
        pytest.exit(f"the packaging tests need: {'; '.join(needs)}", returncode=1)


@pytest.fixture(scope="session", autouse=True)
def _in_cgroups_of_their_own(_asked_for_and_possible):
    """systemd-nspawn makes cgroups below its caller's, in systemd's two hierarchies, and removes none."""
    parents = [own for name, own in cgroups.hierarchies().items() if name in ("", "name=systemd")]
    ours = [parent / f"addonmgr-packaging-{os.getpid()}" for parent in parents if parent.exists()]
    with cgroups.temporary(ours):
        try:
            cgroups.join(ours)
            yield
        finally:
            cgroups.join(cgroup.parent for cgroup in ours)
    # A cgroup cannot be removed while it has a process.
    assert [cgroup for cgroup in ours if cgroup.exists()] == []
