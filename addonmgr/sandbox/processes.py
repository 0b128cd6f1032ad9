"""Programs and a private folder that do not outlive this process, however it ends.

After SIGKILL no code of ours runs, but the kernel closes our pipes. So two idle shells each wait for the
end of a pipe: one then kills the programs, and the other removes the folder.
"""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from addonmgr.sandbox.errors import SandboxError

_TAIL_LINES = 15


class Processes:
    def __init__(self, cleanup: ExitStack, environment: Mapping[str, str]) -> None:
        """Closing `cleanup` ends everything, in the same way as this process's death would."""
        self._cleanup, self._environment = cleanup, environment
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="addonmgr-sandbox-")))
        _, self._folder_in_use = self._on_release('rm -rf -- "$1"', str(self.folder))
        self._group, _ = self._on_release("kill -KILL 0")

    def _on_release(self, script: str, *arguments: str) -> tuple[int, int]:
        """A new process group, and a descriptor. The script runs there when its last copy is closed."""
        shell = subprocess.Popen(
            ["/bin/sh", "-c", f"trap '' HUP INT TERM; read -r _; {script}", "sh", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": os.defpath},
            process_group=0,
        )
        self._cleanup.enter_context(shell)
        assert shell.stdin
        return shell.pid, shell.stdin.fileno()

    def start(self, program: Path, arguments: Sequence[str]) -> None:
        """Outside the terminal's process group, so that Ctrl-C leaves the server up while we stop."""
        if program.name in self._running:
            raise SandboxError(f"the sandbox's {program.name} is running already")
        with open(self._log(program.name), "ab") as log:
            try:
                self._running[program.name] = subprocess.Popen(
                    [program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=self._environment,
                    pass_fds=[self._folder_in_use],
                    process_group=self._group,
                )
            except OSError as error:
                raise SandboxError(
                    f"cannot run {program}: {error.strerror}; delete {program.parents[1]} to fetch it again"
                ) from None
        self._cleanup.callback(self.stop, program.name)

    def stop(self, name: str) -> None:
        """Nothing here is worth a graceful shutdown, which takes the API server up to a minute."""
        if process := self._running.pop(name, None):
            process.kill()
            process.wait()

    def check(self) -> None:
        for name, process in self._running.items():
            if (status := process.poll()) is not None:
                raise SandboxError(f"the sandbox's {name} ended with status {status}. {self.log_tail(name)}")

    def log_tail(self, name: str) -> str:
        lines = self._log(name).read_text(errors="replace").splitlines()
        return "\n  ".join(["Its log ends:", *lines[-_TAIL_LINES:]])

    def _log(self, name: str) -> Path:
        return self.folder / f"{name}.log"
