"""A cause with its remedy."""

from dataclasses import dataclass
from typing import NamedTuple

from addonmgr.gpu.workloads import Pod


class Log(NamedTuple):
    pod: Pod
    container: str


@dataclass(frozen=True, slots=True)
class Finding:
    cause: str
    """A fixed word, for scripts."""
    message: str
    """Names neither the node nor its pod, so that like nodes fold together."""
    remedy: str
    """What can be pasted stands on a line of its own."""
    log: Log | None = None
    """A plugin's log that may tell the cause more exactly."""
