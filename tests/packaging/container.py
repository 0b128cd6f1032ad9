"""Builds the image, and runs it as a kubelet would, but for its seccomp profile and cgroup."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.packaging import host
from tests.support.cluster import Json


@dataclass(frozen=True)
class Image:
    root: Path
    config: Json


def build_image(store: Path) -> Callable[..., str]:
    """As localhost/addonmgr. Returns the buildah command for the store that has it."""
    storage = ["--storage-driver=vfs", f"--root={store / 'root'}", f"--runroot={store / 'run'}"]
    buildah = partial(host.run, "buildah", *storage)
    base = buildah("from", "scratch")
    buildah("add", base, host.debian(), "/")
    buildah("commit", "--quiet", "--rm", base, "localhost/base")
    buildah(
        "build",
        "--isolation=chroot",
        "--pull=never",
        "--build-arg=BASE=localhost/base",
        "--tag=localhost/addonmgr",
        *(f"--volume={path}:{path}:ro" for path in host.NETWORK_FILES),
        host.CHECKOUT,
    )
    return buildah


@contextmanager
def running(image: Image, pod: Json, node: Path) -> Iterator[subprocess.Popen]:
    """`node` stands for the host's root. The process passes SIGTERM on, and ends as the container does."""
    bundle = node.with_name("bundle")
    bundle.mkdir()
    (bundle / "config.json").write_text(json.dumps(_runtime_spec(image, pod)))
    command = [*host.NSPAWN, f"--oci-bundle={bundle}", "--kill-signal=SIGTERM", "--console=pipe"]
    with subprocess.Popen([*command, *_flags(image.root, pod, node)], stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def _runtime_spec(image: Image, pod: Json) -> Json:
    (container,) = pod["spec"]["containers"]
    security = pod["spec"]["securityContext"] | container["securityContext"]
    assert pod["spec"]["hostNetwork"] and security["capabilities"] == {"drop": ["ALL"]}
    uid, gid = map(int, image.config["User"].split(":"))
    return {
        "ociVersion": "1.0.0",
        "root": {"path": str(image.root)},
        "process": {
            "args": image.config["Entrypoint"] + container.get("args", image.config["Cmd"]),
            "env": image.config["Env"] + [f"{each['name']}={each['value']}" for each in container["env"]],
            "cwd": "/",
            "user": {"uid": security.get("runAsUser", uid), "gid": security.get("runAsGroup", gid)},
            "capabilities": {"bounding": [], "effective": [], "permitted": []},
        },
        "linux": {"namespaces": [{"type": kind} for kind in ("pid", "ipc", "mount", "cgroup")]},
    }


def _flags(root: Path, pod: Json, node: Path) -> Iterator[str]:
    """What systemd-nspawn ignores or refuses in a bundle."""
    (container,) = pod["spec"]["containers"]
    if container["securityContext"]["readOnlyRootFilesystem"]:
        yield "--read-only"
    yield f"--no-new-privileges={not container['securityContext']['allowPrivilegeEscalation']}"
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    for mount in container["volumeMounts"]:
        volume = volumes[mount["name"]]
        if "emptyDir" in volume:
            yield f"--tmpfs={mount['mountPath']}:mode=777"
            continue
        source = node / volume["hostPath"]["path"].lstrip("/")
        if volume["hostPath"]["type"] == "DirectoryOrCreate":
            source.mkdir(parents=True, exist_ok=True)
        # A runtime makes these before it makes the root read-only, and systemd-nspawn after.
        point = root / mount["mountPath"].lstrip("/")
        point.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            point.mkdir(exist_ok=True)
        else:
            point.touch()
        yield f"--{'bind-ro' if mount.get('readOnly') else 'bind'}={source}:{mount['mountPath']}"
