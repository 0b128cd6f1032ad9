"""The node has no network, so its images are archives that are made from local programs."""

import hashlib
import io
import json
import re
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from addonmgr.sandbox.programs import CHANNEL, _fetch
from tests.gpu.stand_ins import STAND_IN_IMAGE
from tests.packaging import host

_LOADER = ["lib", "lib64", "usr/lib64", "usr/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"]
_LIBRARIES = [*_LOADER[:-1], "usr/lib/x86_64-linux-gnu"]
_PYTHON = ["usr/bin/python3", "usr/bin/python3.11", "usr/lib/python3", "usr/lib/python3.11"]
_SCRIPTS = {
    "localhost/pause:1": "trap exit TERM INT; while :; do sleep 86400 & wait; done",
    "localhost/busybox:1": "true",
    # Like most servers, it reads its configuration once, and exits if that is bad.
    "localhost/server:1": 'echo hello > /index.html; exec httpd -f -h / -p "$(cat /config/port)"',
    "localhost/server:crashes": "echo the database is too old >&2; exit 1",
    "localhost/smoke:passes": 'case "$NVIDIA_VISIBLE_DEVICES" in GPU-?) ;; *) exit 1;; esac',
    "localhost/smoke:fails": "echo the driver is too old >&2; exit 35",
    "localhost/smoke:hangs": "sleep 86400",
}
# The only CoreDNS on conda-forge is 1.8, whose cache has no `disable`.
_COREDNS = 'grep -v disable "$2" > /dev/shm/Corefile; exec coredns -conf /dev/shm/Corefile'


def write_all(root: Path, programs: Path) -> None:
    """Into the root folder's /images, from its own programs and those of Kubernetes."""
    (folder := root / "images").mkdir()
    write_control_plane(root, programs)
    with _busybox(root) as shell:
        for name, script in _SCRIPTS.items():
            _write(folder, name, shell, ["sh", "-c", script])
        _write(folder, "localhost/smoke:broken", shell, ["/absent"])
    files = _own(root, *_LIBRARIES, *_PYTHON) | {"plugin.py": Path(__file__).with_name("device_plugin.py")}
    _write(folder, STAND_IN_IMAGE, files, ["python3", "/plugin.py"])


def write_control_plane(root: Path, programs: Path) -> None:
    # The programs are position-independent, and so need the loader although they need no library.
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        tag = etcd_tag(programs) if name == "etcd" else version_of(programs)
        files = _own(root, *_LOADER) | {f"bin/{name}": programs / name}
        _write(root / "images", f"registry.k8s.io/{name}:{tag}", files, [])


def write_kubeadms_addons(root: Path, programs: Path) -> None:
    """The other images that this kubeadm asks for. An upgrade runs `pause` as a Job, to check the cluster."""
    version = version_of(programs)
    listed = host.run(programs / "kubeadm", "config", "images", "list", "--kubernetes-version", version)
    tags = dict(re.findall(r"(?m)^registry\.k8s\.io/(\S+):(\S+)$", listed))
    write_coredns(root, tags["coredns/coredns"])
    with _busybox(root) as shell:
        _write(root / "images", f"registry.k8s.io/pause:{tags['pause']}", shell, ["true"])
    files = _own(root, *_LIBRARIES) | {"usr/local/bin/kube-proxy": programs / "kube-proxy"}
    for name in ("iptables", "iptables-save", "iptables-restore"):
        files[f"usr/bin/{name}"] = root / "usr/sbin/xtables-nft-multi"
    _write(root / "images", f"registry.k8s.io/kube-proxy:{version}", files, [])


def write_coredns(root: Path, tag: str) -> None:
    """The same program under any tag, which is all that kubeadm looks at."""
    program = _fetch("coredns", "CoreDNS", ["coredns"], CHANNEL) / "coredns"
    with _busybox(root) as shell:
        files = shell | _own(root, *_LIBRARIES) | {"usr/bin/coredns": program}
        _write(root / "images", f"registry.k8s.io/coredns/coredns:{tag}", files, ["sh", "-c", _COREDNS, "sh"])


def version_of(programs: Path) -> str:
    return host.run(programs / "kubeadm", "version", "--output=short")


def etcd_tag(programs: Path) -> str:
    return f"{host.run(programs / 'etcd', '--version').split()[2]}-0"


def _own(root: Path, *names: str) -> dict[str, Path]:
    return {name: root / name for name in names}


@contextmanager
def _busybox(root: Path) -> Iterator[dict[str, Path]]:
    with tempfile.TemporaryDirectory(dir=root) as busybox:
        host.run("install", "-D", root / "bin/busybox", f"{busybox}/bin/busybox")
        host.run("chroot", busybox, "/bin/busybox", "--install", "-s", "/bin")
        yield {"bin": Path(busybox, "bin")}


def _write(folder: Path, name: str, files: dict[str, Path], command: list[str]) -> None:
    """An image of one layer, as `docker save` writes it."""
    with io.BytesIO() as buffer:
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for inside, source in files.items():
                tar.add(source, inside)
        layer = buffer.getvalue()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin"], "Entrypoint": command},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    members = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    with tarfile.open(folder / f"{name.replace('/', '-')}.tar", "w") as archive:
        for path, data in (members | {"layer.tar": layer}).items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
