"""Under which profiles a node reads its directory."""

from typing import NamedTuple

from addonmgr.core.addon.state import SetState

_LOST = "the set has lost its state, and so which profiles it uses; state them with --profile, or '' for none"


class Selection(NamedTuple):
    profiles: tuple[str, ...] = ()
    refusal: str = ""
    """Why the directory is not to be read at all."""


def is_new(state: SetState) -> bool:
    """It has neither a profile nor an addon yet. Those of an admission directory have its absolute path."""
    addons = (each for name, each in state.addons.items() if not name.startswith("/"))
    return not (state.profiles or any(each.serial or each.added for each in addons))


def select(
    state: SetState, stated: tuple[str, ...] | None, *, may_change: bool = False, is_lost: bool = False
) -> Selection:
    """A new set takes what the first node states."""
    if stated is None:
        return Selection(refusal=_LOST) if is_lost else Selection(state.profiles)
    if stated == state.profiles or may_change or is_new(state):
        return Selection(stated)
    release = " --release=N" if state.is_delivered else ""
    return Selection(
        refusal=f"the set uses {in_words(state.profiles)}, but this node states {in_words(stated)}, so its "
        "files are not taken; check the kubeconfig and --profile, or change the set with "
        f"`addonmgr sync --profile={','.join(stated)} --change-profile{release}`"
    )


def in_words(*choices: tuple[str, ...]) -> str:
    """Each choice is the profiles of one cluster."""
    names = [",".join(each) for each in choices if each]
    some = [f"profile{'s' if names[1:] else ''} {', '.join(names)}"] if names else []
    return " and ".join(["no profile", *some] if () in choices else some)
