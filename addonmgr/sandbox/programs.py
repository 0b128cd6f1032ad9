"""Fetching the control plane's programs, and those that render addons, into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import sys
from pathlib import Path

from addonmgr.sandbox.errors import SandboxError

CHANNEL = "conda-forge"
HELM = "4"


def cache_home() -> Path:
    # The XDG specification says to ignore a relative path.
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return configured if configured.is_absolute() else Path.home() / ".cache"


def fetch(version: str, channel: str = CHANNEL) -> Path:
    """The folder that holds etcd, kube-apiserver, kube-controller-manager and kubectl."""
    if not re.fullmatch(r"1\.[0-9]+(\.[0-9]+)?", version):
        raise SandboxError(f"{version!r} is not a Kubernetes version; give one such as 1.34")
    specs = [f"kubernetes-server {version}.*", f"kubernetes-client {version}.*", "etcd"]
    return _fetch(f"kubernetes-{version}", f"Kubernetes {version}", specs, channel)


def renderers_folder(helm: str = HELM) -> Path:
    """Where `fetch_renderers` puts the programs, whether or not it has yet."""
    return cache_home() / "addonmgr" / f"renderers-helm-{helm}" / "bin"


def fetch_renderers(helm: str = HELM, channel: str = CHANNEL) -> Path:
    """The folder that holds helm of this major version, kustomize, sops and age."""
    specs = [f"kubernetes-helm {helm}.*", "kustomize 5.*", "go-sops 3.*", "age"]
    return _fetch(renderers_folder(helm).parent.name, f"Helm {helm}, Kustomize and SOPS", specs, channel)


def _fetch(name: str, what: str, specs: list[str], channel: str) -> Path:
    cache = cache_home() / "addonmgr"
    prefix = cache / name
    if not prefix.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with open(cache / f"{prefix.name}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not prefix.exists():
                    _install(what, specs, channel, prefix)
        except OSError as error:
            raise SandboxError(
                f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to a folder with 1 GB free"
            ) from None
    return prefix / "bin"


def _install(what: str, specs: list[str], channel: str, prefix: Path) -> None:
    """The prefix appears in one rename, so that its existence means that it is whole."""
    work = prefix.with_name(f"{prefix.name}.partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir()
    print(f"Fetching {what} from {channel} into {prefix}, once.", file=sys.stderr)
    try:
        asyncio.run(_download(what, specs, channel, work))
        (work / "prefix").rename(prefix)
    finally:
        # After a failure rattler's threads may still be writing. The next fetch removes what they leave.
        shutil.rmtree(work, ignore_errors=True)


async def _download(what: str, specs: list[str], channel: str, work: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            [channel],
            specs,
            gateway=rattler.Gateway(cache_dir=work / "index", show_progress=True),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, work / "prefix", cache_dir=work / "packages", show_progress=True)
    except Exception as error:  # rattler's errors have no narrower base class.
        raise SandboxError(
            f"cannot fetch {what} from {channel}: {str(error).strip()}\n"
            "Check the version, the network and HTTPS_PROXY, and try again."
        ) from None


if __name__ == "__main__":
    # The Dockerfile copies the programs from here.
    print(fetch_renderers())
