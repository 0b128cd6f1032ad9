"""On a machine that cannot run the node, the tests stop before they make anything."""

import pytest

from tests.packaging import host

WITHOUT_CGROUPS = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs /sys/fs/cgroup; exec "$@"', "sh"]


@pytest.mark.parametrize(
    ("disguise", "need"),
    [
        (["unshare", "--user"], "root (use sudo)"),
        (["setarch", "i686"], "an x86-64 machine, and this one is i686"),
        (WITHOUT_CGROUPS, "writable cgroups of version 1 for cpu, cpuacct, "),
        (["setpriv", "--bounding-set=-sys_admin"], "the right to make namespaces"),
        (["env", "PATH=/absent"], "apt-get install buildah debootstrap iproute2 util-linux"),
    ],
    ids=["user", "architecture", "cgroups", "container", "programs"],
)
def test_the_refusal_names_what_is_lacking(disguise, need, tmp_path):
    said = host.said_on_setup(__file__, disguise, tmp_path)

    assert f"the node cannot run here; it needs {need}" in said and "Traceback" not in said
