"""Who is syncing: which set, from which node."""

import re
from dataclasses import dataclass

from addonmgr.core.model import digest

NAME_LIMIT = 40


@dataclass(frozen=True, slots=True)
class Identity:
    set_name: str
    node: str
    authoritative: bool = False
    """This directory is right, whatever other nodes have synced."""


def set_name_for(absolute_path: str) -> str:
    """A DNS label. Changing how it is made would part every cluster from its inventory."""
    suffix = digest(absolute_path.encode(errors="surrogateescape"))[:8]
    words = "-".join(re.findall("[a-z0-9]+", absolute_path.lower()))
    return f"{words[-(NAME_LIMIT - len(suffix) - 1) :]}-{suffix}".lstrip("-")
