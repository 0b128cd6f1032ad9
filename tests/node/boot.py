"""Boots a root folder under systemd, in namespaces and cgroups of its own: python -m tests.node.boot ROOT

It runs until its standard input is closed, so the node ends and its cgroups go however the caller ends.
systemd-nspawn will not do: the kubelet must be able to write to cgroups, but not to the kernel's settings.
"""

import os
import socket
import subprocess
import sys
import time
import uuid
from functools import partial
from pathlib import Path

from tests.packaging import cgroups

COMMAND = [sys.executable, "-m", "tests.node.boot"]
NAME, ADDRESS = "node-1", "10.99.0.1"
NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup", "--time"]
# What these allow reaches beyond any namespace.
_DROPPED = "sys_module sys_time sys_boot sys_rawio syslog mac_admin mac_override audit_control audit_read"
CONFINED = ["setpriv", "--bounding-set=" + ",".join(f"-{name}" for name in _DROPPED.split())]

_DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
}
# The kubelet writes these unless it finds these values. Plain files are mounted over them.
_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def cgroups_of(supervisor: int) -> list[Path]:
    """Below the caller's own, whose limits then hold for the node too."""
    return [own / f"addonmgr-node-{supervisor}" for own in cgroups.hierarchies().values() if own.exists()]


def supervise(root: str) -> None:
    own = cgroups_of(os.getpid())
    # Its uptime starts at zero, as after a real boot.
    uptime = f"--boottime=-{int(time.clock_gettime(time.CLOCK_BOOTTIME))}"
    options = [*NAMESPACES, uptime, "--fork", "--kill-child", "--propagation=private"]
    command = ["unshare", *options, *COMMAND, root]
    with (
        cgroups.temporary(own),
        subprocess.Popen(command, stdin=subprocess.DEVNULL, preexec_fn=partial(cgroups.join, own)) as node,
    ):
        sys.stdin.read()
        node.kill()


def _run(line: str, *paths: object) -> None:
    subprocess.run([*line.split(), *map(str, paths)], check=True)


def _mount_proc() -> None:
    _run("mount -t proc proc proc")
    # Only the network's settings belong to the node's namespace, so only they stay writable.
    _run("mount --bind proc/sys/net proc/sys/net")
    _run("mount --rbind proc/sys proc/sys")
    _run("mount -o remount,bind,ro proc/sys")
    for name in filter(os.path.exists, ("proc/sysrq-trigger", "proc/irq", "proc/bus", "proc/fs")):
        _run("mount --bind -o ro", name, name)
    for setting, value in (_SETTINGS | {"kernel/random/boot_id": uuid.uuid4()}).items():
        mask = Path("run", setting.replace("/", "."))
        mask.write_text(f"{value}\n")
        _run("mount --bind -o ro", mask, f"proc/sys/{setting}")


def _mount_sys() -> None:
    _run("mount -t sysfs -o ro sysfs sys")
    _run("mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup")
    for controllers, own in cgroups.hierarchies().items():
        if own.exists():
            point = own.relative_to("/")
            point.mkdir()
            options = f"none,{controllers}" if controllers.startswith("name=") else controllers
            _run(f"mount -t cgroup -o {options} cgroup" if controllers else "mount -t cgroup2 cgroup2", point)


def _mount_dev() -> None:
    _run("mount -t tmpfs -o mode=755 tmpfs dev")
    for name, (major, minor) in _DEVICES.items():
        _run(f"mknod -m 666 dev/{name} c {major} {minor}")
    _run("mkdir dev/pts dev/shm")
    _run("mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts")
    for name, target in {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "kmsg": "null"}.items():
        Path("dev", name).symlink_to(target)


def become_init(root: str) -> None:
    _run("mount --bind", root, root)
    os.chdir(root)
    _run("mount -t tmpfs -o mode=755 tmpfs run")
    _mount_proc()
    _mount_sys()
    _mount_dev()
    os.makedirs(".host", exist_ok=True)
    _run("pivot_root . .host")
    os.chdir("/")
    _run("umount --lazy /.host")
    _run("mount --make-rshared /")
    socket.sethostname(NAME)
    # No interface leads out of this namespace.
    for change in ("link set lo up", "link add node0 up type bridge", f"address add {ADDRESS}/24 dev node0"):
        _run(f"ip {change}")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    os.execve("/usr/bin/setpriv", [*CONFINED, "/lib/systemd/systemd"], {"container": "other"})


if __name__ == "__main__":
    os.environ["PATH"] = "/usr/sbin:/usr/bin:/sbin:/bin"
    (become_init if os.getpid() == 1 else supervise)(sys.argv[1])
