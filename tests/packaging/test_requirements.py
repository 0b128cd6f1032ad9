"""On a machine that cannot run a container, the tests stop before they make anything."""

import pytest

from tests.packaging import host


@pytest.mark.parametrize(
    ("disguise", "need"),
    [
        (["unshare", "--user"], "root (use sudo)"),
        (["setpriv", "--bounding-set=-sys_admin"], "the right to make namespaces"),
        (["env", "PATH=/absent"], "apt-get install buildah debootstrap util-linux prometheus"),
    ],
    ids=["user", "container", "programs"],
)
def test_the_refusal_names_what_is_lacking(disguise, need, tmp_path):
    said = host.said_on_setup(__file__, disguise, tmp_path)

    assert f"the packaging tests cannot run here; they need {need}" in said and "Traceback" not in said
