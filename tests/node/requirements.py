"""What the node needs of the machine that it runs on."""

import platform
from pathlib import Path

from tests.packaging import cgroups, host

_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}


def unmet() -> list[str]:
    # The images name their architecture and the paths of its libraries.
    if platform.machine() != "x86_64":
        return [f"an x86-64 machine, and this one is {platform.machine()}"]
    # Each check needs what the one before it asks for.
    programs = ("buildah", "debootstrap", "ip", "nsenter")
    return host.missing(*programs) or host.lacking_namespaces() or _lacking_in_kernel()


def _lacking_in_kernel() -> list[str]:
    needs = []
    writable = (names for names, own in cgroups.hierarchies().items() if host.succeeds("test", "-w", own))
    if absent := _CONTROLLERS - {name for names in writable for name in names.split(",")}:
        needs.append(
            f"writable cgroups of version 1 for {', '.join(sorted(absent))} "
            "(boot with systemd.unified_cgroup_hierarchy=0)"
        )
    if not Path("/proc/self/ns/time").exists():
        needs.append("time namespaces (Linux 5.6 or later)")
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        needs.append("overlayfs (modprobe overlay)")
    for kind in ("bridge", "veth"):
        if not host.succeeds("unshare", "--net", "ip", "link", "add", "probe", "type", kind):
            needs.append(f"{kind} devices (modprobe {kind})")
    return needs
