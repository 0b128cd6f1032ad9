"""Why something cannot go on. Logic reads the kind, and only people read the message."""

from enum import Enum, auto
from typing import NamedTuple


class BlockKind(Enum):
    INVALID = auto()
    """The manifest has an error of its own, or two files declare it differently."""
    SETTINGS = auto()
    """Withheld for an error elsewhere: settings, the vars file, dependsOn, a patch, or a cut file."""
    NO_MODE = auto()
    """Neither a label nor its folder gives it a mode."""
    UNREADABLE = auto()
    """Its source cannot be read, rendered or decrypted. A problem names the cause."""
    PENDING = auto()
    """Its source is about to be rendered, or waits for something."""
    DOUBT = auto()
    """Its file is blank, is no manifest, or is a chart that no key names."""
    PAUSED = auto()
    """Someone has paused it."""
    DEPENDENCY = auto()
    """What it depends on is not applied and healthy yet."""
    FOUNDATIONS = auto()
    """A chart cannot be rendered until other objects of its own addon are applied."""
    REFUSED = auto()
    """The server has refused a dry run of its addon's upgrade."""
    OUT_OF_SCOPE = auto()
    """The command is about another addon."""
    HOOK = auto()
    """A hook has yet to pass."""
    HOOK_FAILED = auto()
    """A hook has failed."""
    BEHIND = auto()
    """This node's files are older than the cluster's."""
    OTHER_NODES = auto()
    """It waits for other nodes."""
    DELAY = auto()
    """A delay has yet to run out."""
    DIRECTORY = auto()
    """The directory is missing, empty or still changing."""
    STORE = auto()
    """What the cluster stores for it cannot be read or written."""


class Block(NamedTuple):
    kind: BlockKind
    message: str
    file: str = ""
    """With `line`, the place of the Problem that is its cause, if one is."""
    line: int = 0

    @property
    def is_about_other_nodes(self) -> bool:
        """So it is no error in these files."""
        return self.kind in (BlockKind.BEHIND, BlockKind.OTHER_NODES)
