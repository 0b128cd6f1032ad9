"""A node that kubeadm can make a control plane of, and on which pods really run."""

import json
import shlex
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from tests.node import boot
from tests.packaging import host
from tests.packaging.node import Node
from tests.support.cluster import Json, eventually
from tests.support.manual import documented
from tests.support.site import Done

ADDONS = "/etc/kubernetes/addons"
CONFIG = "/etc/kubeadm/config.yaml"
KUBECONFIG = "/etc/kubernetes/admin.conf"
PATIENCE = 300
"""Seconds. The kubelet backs off, and reports only every 10."""

_ENVIRONMENT = ["env", "-i", "HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin"]


def soon(predicate):
    """Each look starts a program on a busy node, so it looks less often than `eventually`."""
    __tracebackhide__ = True
    return eventually(lambda: predicate() or time.sleep(1), PATIENCE)


class Machine(Node):
    def _enter(self) -> list[str]:
        if self.init:
            inside = ["nsenter", *boot.NAMESPACES, f"--target={self.init}", *boot.CONFINED]
            return [*inside, *_ENVIRONMENT, f"KUBECONFIG={KUBECONFIG}"]
        # Unlike systemd-nspawn, this leaves no cgroup behind.
        script = [shlex.join(["mount", "-t", "proc", "-o", "ro", "proc", str(self.path("/proc"))])]
        for source, target in self.mounts.items():
            script.append(shlex.join(["mount", "--bind", "-o", "ro", source, str(self.path(target))]))
        script.append('exec chroot "$@"')
        return ["unshare", "--mount", "sh", "-ec", "; ".join(script), "sh", str(self.root), *_ENVIRONMENT]

    def start(self, script: str) -> subprocess.Popen:
        command = [*self._enter(), "bash", "-ec", script]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)

    def finish(self, process: subprocess.Popen, code: int | None = 0) -> Done:
        __tracebackhide__ = True
        out, err = process.communicate()
        done = Done(process.returncode, out, err)
        assert "Traceback" not in done.text and code in (None, done.code), f"{process.args[-1]}\n{done.text}"
        return done

    def sh(self, script: str, code: int | None = 0) -> Done:
        __tracebackhide__ = True
        return self.finish(self.start(script), code)

    def follow(self, page: str, heading: str, **variables: str) -> Done:
        """Runs the manual's commands under this heading, in root's home."""
        __tracebackhide__ = True
        exports = (f"{name}={value}" for name, value in {"ADDON_PATH": ADDONS, **variables}.items())
        return self.sh(f"cd /root; export {shlex.join(exports)}\n{documented(page, heading)}")

    def get(self, what: str) -> Json:
        """Empty if there is no such thing yet."""
        return json.loads(self.sh(f"kubectl get -o json {what}", None).out or "{}")

    def write(self, inside: str, text: str) -> None:
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    @contextmanager
    def booted(self) -> Iterator[None]:
        with ExitStack() as self._power:
            self._power.enter_context(self._running())
            yield

    def reboot(self) -> None:
        """As after a power cut."""
        self._power.close()
        self._power.enter_context(self._running())

    @contextmanager
    def _running(self) -> Iterator[None]:
        with (
            open(log := self.root.with_name("boot.log"), "w") as console,
            subprocess.Popen(
                [*boot.COMMAND, self.root],
                cwd=host.CHECKOUT,
                stdin=subprocess.PIPE,
                stdout=console,
                stderr=console,
                start_new_session=True,
            ) as supervisor,
        ):
            try:
                try:
                    self.init = eventually(lambda: _systemd_below(supervisor.pid), 60)
                    eventually(self._is_up, 120)
                except AssertionError:
                    pytest.fail(f"this kernel cannot boot the node:\n{log.read_text()}", pytrace=False)
                yield
            finally:
                if self.init:
                    print(self.journal())
                    print(self.sh("kubectl get pods -A --request-timeout=5s", None).text)
                self.init = ""
        # A cgroup cannot be removed while it has a process.
        assert [cgroup for cgroup in boot.cgroups_of(supervisor.pid) if cgroup.exists()] == []

    def enable_unit(self) -> None:
        """As the manual has it. The folder has had its `make install`, and needs no sudo."""
        lines = documented("running", "As a systemd service").replace("sudo ", "")
        self.sh(lines.replace("make install\n", ""))

    def import_images(self) -> None:
        soon(lambda: self.sh("ctr version", None).code == 0)
        self.sh('for image in /images/*; do ctr -n k8s.io images import "$image"; done; rm -r /images')

    def bootstrap(self, options: str = "--skip-phases addon") -> Done:
        """Runs kubeadm, and beside it the manual's script for waiting. Returns when that script does."""
        self.import_images()
        kubeadm = self.start(f"kubeadm init --config {CONFIG} --skip-token-print {options}")
        waiting = self.start(documented("kubeadm", "Wait for the addons"))
        self.finish(kubeadm)
        return self.finish(waiting)


def _systemd_below(supervisor: int) -> str | None:
    with suppress(OSError):
        for unshare in host.children(supervisor):
            for child in host.children(unshare):
                if Path(f"/proc/{child}/comm").read_text() == "systemd\n":
                    return child
    return None
