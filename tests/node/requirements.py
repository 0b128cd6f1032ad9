"""What the node needs of the machine that it runs on."""

import platform
from pathlib import Path

from tests.node import boot
from tests.packaging import cgroups, host

_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}


def unmet() -> list[str]:
    # The images name their architecture and the paths of its libraries.
    if platform.machine() != "x86_64":
        return [f"an x86-64 machine, and this one is {platform.machine()}"]
    # Asking the kernel takes root and these programs.
    return host.missing("buildah", "debootstrap", "ip", "nsenter") or _lacking_in_kernel()


def _lacking_in_kernel() -> list[str]:
    needs = []
    writable = (names for names, own in cgroups.hierarchies().items() if host.succeeds("test", "-w", own))
    if absent := _CONTROLLERS - {name for names in writable for name in names.split(",")}:
        needs.append(
            f"writable cgroups of version 1 for {', '.join(sorted(absent))} "
            "(boot with systemd.unified_cgroup_hierarchy=0)"
        )
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        needs.append("overlayfs (modprobe overlay)")
    if not host.succeeds("unshare", *boot.NAMESPACES, "--fork", "true"):
        needs.append("the right to make namespaces, which a container has only if it is privileged")
    else:
        for kind in ("bridge", "veth"):
            if not host.succeeds("unshare", "--net", "ip", "link", "add", "probe", "type", kind):
                needs.append(f"{kind} devices (modprobe {kind})")
    return needs
