import os
from pathlib import Path

import pytest

from tests.packaging import cgroups, host


def _systemds_cgroups() -> list[Path]:
    """This process's, in the two hierarchies that systemd uses."""
    named = cgroups.hierarchies().items()
    return [own for name, own in named if name in ("", "name=systemd") and own.exists()]


def _unmet() -> list[str]:
    programs = ("buildah", "debootstrap", "nsenter", "promtool", "systemd-nspawn")
    read_only = [f"a writable {own}" for own in _systemds_cgroups() if not os.access(own, os.W_OK)]
    return host.missing(*programs) or host.lacking_namespaces() or read_only


@pytest.fixture(scope="session", autouse=True)
def _asked_for_and_possible() -> None:
    if not os.environ.get("ADDONMGR_TEST_PACKAGING"):
        pytest.skip("run `make test-packaging`")
    if needs := _unmet():
        pytest.exit(f"the packaging tests cannot run here; they need {'; '.join(needs)}", returncode=1)


@pytest.fixture(scope="session", autouse=True)
def _in_cgroups_of_their_own(_asked_for_and_possible):
    """systemd-nspawn makes cgroups below its caller's, and removes none."""
    ours = [parent / f"addonmgr-packaging-{os.getpid()}" for parent in _systemds_cgroups()]
    with cgroups.temporary(ours):
        try:
            cgroups.join(ours)
            yield
        finally:
            cgroups.join(cgroup.parent for cgroup in ours)
    # A cgroup cannot be removed while it has a process.
    assert [cgroup for cgroup in ours if cgroup.exists()] == []
