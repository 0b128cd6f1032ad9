"""kubectl commands for a user to paste."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Kubectl:
    """Commands for the very cluster that was read, which may not be the shell's default one."""

    kubeconfig: str | None = None
    context: str | None = None

    def __call__(self, *arguments: str) -> str:
        flags = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        return shlex.join(
            ["kubectl", *(f"{flag}={value}" for flag, value in flags.items() if value), *arguments]
        )
