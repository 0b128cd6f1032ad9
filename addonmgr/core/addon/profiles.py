"""Under which profiles a node reads its directory."""

from typing import NamedTuple

from addonmgr.core.addon.state import SetState


class Selection(NamedTuple):
    profiles: tuple[str, ...] = ()
    refusal: str = ""
    """Why the directory is not to be read at all."""


def select(state: SetState, stated: tuple[str, ...] | None, *, may_change: bool) -> Selection:
    """A set that has neither a profile nor an addon yet takes what the first node states."""
    is_new = not (state.profiles or any(addon.serial or addon.added for addon in state.addons.values()))
    if stated is None:
        return Selection(state.profiles)
    if stated == state.profiles or may_change or is_new:
        return Selection(stated)
    return Selection(
        refusal=f"the set uses {in_words(state.profiles)}, but this node states {in_words(stated)}, so its "
        "files are not taken; check the kubeconfig and --profile, or change the set with "
        f"`addonmgr sync --profile={','.join(stated)} --change-profile`"
    )


def in_words(profiles: tuple[str, ...]) -> str:
    return f"profile {','.join(profiles)}" if profiles else "no profile"
