import os
import shutil
from pathlib import Path

import pytest

from addonmgr.sandbox.plane import DEFAULT_VERSION
from addonmgr.sandbox.programs import fetch, fetch_renderers
from tests.node import boot, images, requirements
from tests.node.machine import ADDONS, CONFIG, Machine
from tests.packaging import host
from tests.packaging.container import build_image

HERE = Path(__file__).parent

_PACKAGES = "containerd runc containernetworking-plugins iptables iproute2 busybox-static python3-grpcio"
# These would act on the host's kernel, or only slow the boot down.
_MASKED = """
    systemd-sysctl.service systemd-modules-load.service systemd-binfmt.service systemd-pstore.service
    systemd-random-seed.service systemd-remount-fs.service systemd-journald-audit.socket
    proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount dev-hugepages.mount
    sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount
    systemd-logind.service getty.target console-getty.service getty-static.service
    apt-daily.timer apt-daily-upgrade.timer fstrim.timer e2scrub_all.timer e2scrub_reap.service
"""


@pytest.fixture(scope="session", autouse=True)
def _asked_for_and_possible() -> None:
    if not os.environ.get("ADDONMGR_TEST_NODE"):
        pytest.skip("run `make test-node`")
    if needs := requirements.unmet():
        pytest.exit(f"the node cannot run here; it needs {'; '.join(needs)}", returncode=1)


def _add_packages(root: Path) -> None:
    host.run("cp", "-aT", host.debian(), root)
    machine = Machine(root)
    machine.write("/usr/sbin/policy-rc.d", "#!/bin/sh\nexit 101\n")
    machine.path("/usr/sbin/policy-rc.d").chmod(0o755)
    lean = "--no-install-recommends"
    machine.sh(f"apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y {lean} {_PACKAGES}")


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A root folder with Kubernetes, addonmgr and the images. It has never been booted."""
    folder, programs = tmp_path_factory.mktemp("installed"), fetch(DEFAULT_VERSION)
    machine = Machine(root := folder / "root")
    host.run("cp", "-a", host.cached("debian-bookworm-node", _add_packages), root)
    machine.make("install")
    for source, names in (
        (programs, "kubelet kubeadm kubectl"),
        (fetch_renderers(), "helm kustomize sops age-keygen"),
    ):
        host.run("cp", *(source / name for name in names.split()), machine.path("/usr/local/bin"))
    version = images.version_of(programs)
    shutil.copytree(HERE / "files", root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = machine.path(CONFIG)
    config.write_text(
        config.read_text().replace("$VERSION", version).replace("$ETCD", images.etcd_tag(programs))
    )
    machine.run("systemctl", "mask", *_MASKED.split())
    machine.run("systemctl", "enable", "kubelet")
    machine.write("/etc/hostname", f"{boot.NAME}\n")
    machine.write("/etc/hosts", f"127.0.0.1 localhost\n{boot.ADDRESS} {boot.NAME}\n")
    # Nothing listens there. With a loopback address, CoreDNS would forward to itself.
    machine.write("/etc/resolv.conf", f"nameserver {boot.ADDRESS}\n")
    shutil.copytree(HERE / "addons", machine.path(ADDONS), dirs_exist_ok=True)
    shutil.copytree(host.CHECKOUT / "deploy", machine.path("/deploy"))
    images.write_all(root, programs)
    yield root
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def image_archive(tmp_path_factory):
    """Of the Dockerfile, under the name that the static Pod has."""
    folder = tmp_path_factory.mktemp("image")
    buildah = build_image(folder)
    buildah(
        "push", "localhost/addonmgr", f"docker-archive:{folder / 'addonmgr.tar'}:localhost/addonmgr:0.2.0"
    )
    yield folder / "addonmgr.tar"
    shutil.rmtree(folder)


def _copy_of(installed, folder):
    host.run("cp", "-a", installed, folder / "root")
    yield Machine(folder / "root")
    shutil.rmtree(folder / "root")


@pytest.fixture
def new_machine(installed, tmp_path):
    yield from _copy_of(installed, tmp_path)


@pytest.fixture(scope="session")
def _shared_machine(installed, tmp_path_factory):
    yield from _copy_of(installed, tmp_path_factory.mktemp("node"))


@pytest.fixture(scope="session")
def node(_shared_machine):
    """A Ready control plane with the unit running. Tests share it, and remove the addons that they add."""
    with _shared_machine.booted():
        _shared_machine.sh("echo ADDONMGR_LISTEN=127.0.0.1:9440 >> /etc/default/addonmgr")
        _shared_machine.enable_unit()
        _shared_machine.bootstrap()
        yield _shared_machine
