"""A cause with its remedy, and the commands that remedies quote."""

import shlex
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    cause: str
    """A fixed word, for scripts."""
    message: str
    """Names neither the node nor its pod, so that like nodes fold together."""
    remedy: str
    """What can be pasted stands on a line of its own."""


@dataclass(frozen=True, slots=True)
class Kubectl:
    """Commands for the very cluster that was surveyed, which may not be the shell's default one."""

    kubeconfig: str | None = None
    context: str | None = None

    def __call__(self, *arguments: str) -> str:
        flags = {"--kubeconfig": self.kubeconfig, "--context": self.context}
        return shlex.join(
            ["kubectl", *(f"{flag}={value}" for flag, value in flags.items() if value), *arguments]
        )
