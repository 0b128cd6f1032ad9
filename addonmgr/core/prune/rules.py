"""The reasons not to delete an object whose manifest is gone: one rule each, in order."""

import re
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.identity import Identity
from addonmgr.core.model import (
    CLAIM,
    CRD,
    KEEP_POLICY,
    NAMESPACE,
    PRUNE_ANNOTATION,
    RELEASE_NAME_ANNOTATION,
    SERVICE,
    SET_LABEL,
    GroupKind,
    Mode,
    Ref,
    release_id,
)
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.decide import PAUSED_FOLDER, PAUSED_OBJECT
from addonmgr.core.object.live import Live
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.record import Record
from addonmgr.core.text import some

PROTECTED = frozenset({NAMESPACE, CRD, ("", "PersistentVolume"), CLAIM})
REMOVE_OPTIONS = {CRD: "--crds", NAMESPACE: "--namespace"}
"""With which `addonmgr remove` deletes each."""


_ADMISSION = "admissionregistration.k8s.io"
_QUOTAS = (("", "ResourceQuota"), ("", "LimitRange"))
_PORT_OR_ADDRESS = re.compile(r"[0-9a-f.:]*[0-9a-f]")


class Unapplied(NamedTuple):
    """A manifest whose object has never been created."""

    want: Desired
    served: bool
    """Whether the server knows its kind."""


class Uninstalled(NamedTuple):
    """A chart that no addon runs any more, and that has delete hooks or a hook that may be at work."""

    release: str
    is_whole_addon: bool
    """Its addon has gone with it, so its hooks may be meant for any object of that."""
    pre_delete: tuple[str, ...]
    post_delete: tuple[str, ...]
    unfinished: tuple[Ref, ...] = ()


@dataclass(frozen=True)
class Context:
    """What the rules need to know about the set as a whole."""

    me: Identity
    doubt: Block | None = None
    """A file of this directory that may be meant to hold more than it does."""
    paused: Callable[[str], bool] = field(default=lambda _file: False)
    """Whether a file lies in a paused folder."""
    blocked: Collection[str] = ()
    """The folders that have a blocked object."""
    unapplied: Mapping[str, list[Unapplied]] = field(default_factory=dict)
    """By the object's name."""
    namespaces: Collection[str] = ()
    """Those that the directory's Reconcile objects use."""
    occupants: Mapping[Ref, Ref] = field(default_factory=dict)
    """For a Namespace or a CRD, an object of this set that would go with it."""
    only_kinds: Collection[GroupKind] | None = None
    refused: Mapping[str, list[Outcome]] = field(default_factory=dict)
    """By addon, its new or changed manifests that could not be applied."""
    hooks: Collection[Ref] = ()
    """Those of the charts that run."""
    pause_of: Callable[[str], str] = field(default=lambda _addon: "")
    is_gone: Callable[[str], bool] = field(default=lambda _addon: False)
    """Whether no revision of an addon is to run any more."""
    removing: str = ""
    """The addon of `addonmgr remove`."""
    uninstalled: Mapping[str, list[Uninstalled]] = field(default_factory=dict)
    """By addon."""
    taking_over: Collection[str] = ()
    """The addons whose takeover from Helm has yet to be applied whole."""


class Candidate(NamedTuple):
    ref: Ref
    record: Record
    live: Live
    around: Context
    legacy: bool = False
    """kube-addon-manager or Helm left it, and the record is made up for the occasion."""
    addon: str = ""
    ports: Collection[str] | None = None
    """For a Service that has been read: its addresses and node ports."""
    is_rolled_back: bool = False
    """Its addon is."""
    created_by_upgrade: bool | None = None
    """None unless a rollback is why it would go."""
    release: tuple[str, str] | None = None
    """The namespace and the name of the Helm release that left it."""

    @property
    def is_old_tools(self) -> bool:
        return self.legacy and not self.release

    @property
    def let_go(self) -> str:
        mark = f"{RELEASE_NAME_ANNOTATION} annotation" if self.release else f"{SET_LABEL} label"
        return f"delete it by hand, or remove its {mark} to end this warning"

    @property
    def may_be_the_cure(self) -> bool:
        """A rollback deletes it even while Secrets are refused, as it may be what refuses them."""
        return bool(self.created_by_upgrade) and can_refuse_others(self.ref)

    @property
    def charts(self) -> list[Uninstalled]:
        """Those whose hooks may be meant for it, or may need it."""
        release = release_id(*self.live.helm_release) if self.live.helm_release else ""
        charts = () if self.addon == self.around.removing else self.around.uninstalled.get(self.addon, ())
        own = [each for each in charts if each.release == release]
        return own + [each for each in charts if each.is_whole_addon and each not in own]


class Keep(NamedTuple):
    reason: str
    state: State = State.KEPT
    release: bool = False
    """The reason is a lasting one, so another set may have the object."""
    forget: bool = False
    """It is not this set's object."""
    block: Block | None = None


def is_paused(c: Candidate) -> Keep | None:
    if c.around.paused(c.record.file):
        return Keep(PAUSED_FOLDER, State.PAUSED)
    if pause := c.around.pause_of(c.addon):
        return Keep(pause, State.PAUSED)
    return Keep(PAUSED_OBJECT, State.PAUSED) if c.live.paused else None


def in_doubt(file: str, doubt: Block) -> Block:
    remedy = "" if doubt.kind is BlockKind.PENDING else "; mend it, or delete it to prune"
    return doubt._replace(message=f"{file} {doubt.message} and may still be meant to hold it{remedy}")


def file_is_in_doubt(c: Candidate) -> Keep | None:
    """Nothing records which file a legacy object came from, so it may have been any of them."""
    return Keep(c.around.doubt.message, block=c.around.doubt) if c.legacy and c.around.doubt else None


def mistyped(gone: Ref, file: str, unapplied: Iterable[Unapplied]) -> str:
    """A slip in a manifest's kind or namespace looks like one object removed and another added."""
    for (ref, manifest, *_), served in unapplied:
        same_file = not file or manifest.file == file
        is_unknown_twin = not served and (
            same_file or (ref.kind, ref.namespace) == (gone.kind, gone.namespace)
        )
        if is_unknown_twin or (ref.kind == gone.kind and (same_file or not manifest.namespace)):
            return f"{manifest.file} has {ref}, which is not applied; its namespace or kind may be mistyped"
    return ""


def may_be_mistyped(c: Candidate) -> Keep | None:
    reason = mistyped(c.ref, c.record.file, c.around.unapplied.get(c.ref.name, ()))
    return Keep(reason) if reason else None


def awaits_its_successor(c: Candidate) -> Keep | None:
    if c.record.file.rpartition("/")[0] in c.around.blocked and not c.legacy:
        return Keep("its folder is blocked, so whatever replaces it is not there yet")
    return None


def awaits_the_takeover(c: Candidate) -> Keep | None:
    if c.release and c.addon in c.around.taking_over:
        return Keep(f"{c.addon} is not applied whole, so whatever replaces it may not be there yet")
    return None


def is_another_object(c: Candidate) -> Keep | None:
    """A label alone is no proof: it is copied along with an exported manifest."""
    is_ours = c.live.set_name == c.around.me.set_name and c.live.managed
    if c.live.uid != c.record.uid and (c.record.uid or not is_ours):
        return Keep("it is not the object that this set applied: its UID is another", forget=True)
    return None


def belongs_to_another_set(c: Candidate) -> Keep | None:
    if c.live.set_name not in ("", c.around.me.set_name):
        return Keep(f"set {c.live.set_name} holds it now", forget=True)
    return None


def was_left_to_its_owner(c: Candidate) -> Keep | None:
    if c.record.left and c.live.set_name != c.around.me.set_name:
        return Keep("this set never applied it", forget=True)
    return None


def outlasts_a_rollback(c: Candidate) -> Keep | None:
    is_undone = c.created_by_upgrade is not None
    if c.ref.group_kind in PROTECTED and (c.is_rolled_back or is_undone):
        return Keep(f"a rollback never deletes a {c.ref.kind}")
    if not is_undone:
        return None
    if c.record.mode == Mode.ENSURE_EXISTS:
        return Keep("a rollback never deletes an EnsureExists object")
    return None if c.created_by_upgrade else Keep("the upgrade did not create it")


def has_a_pre_delete_hook(c: Candidate) -> Keep | None:
    """Such a hook may remove webhooks that would block the cluster, or it may destroy volumes."""
    if not (chart := next((each for each in c.charts if each.pre_delete), None)):
        return None
    remedy = (
        f"`addonmgr remove {shlex.quote(c.addon)}` runs the hook and prunes, or with --no-hooks only prunes"
    )
    if not chart.is_whole_addon:
        remedy = "put the chart back in a folder with `addon: true`, delete that, and use `addonmgr remove`"
    return Keep(f"its chart has a pre-delete hook ({some(chart.pre_delete)}); {remedy}")


def is_ensured(c: Candidate) -> Keep | None:
    if c.addon == c.around.removing and c.addon and c.live.set_name:
        return None
    if c.record.mode == Mode.ENSURE_EXISTS or c.live.mode == Mode.ENSURE_EXISTS.lower():
        return _for_good(c, f"an EnsureExists object is pruned only by `addonmgr remove`; {c.let_go}")
    return None


def is_an_admission_control(c: Candidate) -> Keep | None:
    if c.record.admission:
        return _for_good(c, f"what the admission directory held is never pruned; {c.let_go}")
    return None


def opted_out(c: Candidate) -> Keep | None:
    if c.live.opted_out:
        key = KEEP_POLICY if c.live.prune == "keep" else PRUNE_ANNOTATION
        return _for_good(c, f'it is annotated {key}: "{c.live.prune}"; {c.let_go}')
    return None


def is_a_hook_now(c: Candidate) -> Keep | None:
    if c.ref in c.around.hooks:
        return _for_good(c, f"it is now a hook of a chart, and those are not pruned; {c.let_go}")
    return None


def holds_user_data(c: Candidate) -> Keep | None:
    """Deleting one of these takes other people's objects or data with it."""
    if c.ref.group_kind not in PROTECTED or c.live.prune == "true":
        return None
    remedy, option = c.let_go, REMOVE_OPTIONS.get(c.ref.group_kind)
    if option and not c.legacy and c.around.is_gone(c.addon):
        remedy = f"run `addonmgr remove {shlex.quote(c.addon)} {option}`, {remedy}"
    return _for_good(c, f'a {c.ref.kind} is pruned only if annotated {PRUNE_ANNOTATION}: "true"; {remedy}')


def holds_other_addons(c: Candidate) -> Keep | None:
    occupant = c.around.occupants.get(c.ref)
    return occupied_by(occupant) if occupant else None


def occupied_by(occupant: Ref) -> Keep:
    reason = f"it still has objects that are in the directory or kept, such as {occupant}; remove those first"
    return Keep(reason)


def can_refuse_others(ref: Ref) -> bool:
    return ref.group == _ADMISSION or ref.group_kind in _QUOTAS


def its_addon_is_refused(c: Candidate) -> Keep | None:
    """The refused manifest may be what replaces it. What may cause the refusal is pruned all the same."""
    refusals = () if c.legacy else c.around.refused.get(c.addon, ())
    if not refusals or can_refuse_others(c.ref):
        return None
    taken = {
        found
        for each in refusals
        if "already allocated" in each.message
        for found in _PORT_OR_ADDRESS.findall(each.message)
    }
    if c.ref.group_kind == SERVICE and taken and (c.ports is None or taken.intersection(c.ports)):
        return None
    first = refusals[0]
    return Keep(
        f"{first.ref} in {first.file} could not be applied, and may be what replaces it; "
        "mend that manifest, or to prune anyway, remove that manifest or delete this object with kubectl"
    )


def is_off_the_prune_list(c: Candidate) -> Keep | None:
    if c.around.only_kinds is not None and c.ref.group_kind not in c.around.only_kinds:
        return _for_good(
            c, "its kind is not in KUBECTL_PRUNE_WHITELIST_OVERRIDE or KUBECTL_EXTRA_PRUNE_WHITELIST"
        )
    return None


def was_out_of_the_old_tools_reach(c: Candidate) -> Keep | None:
    if c.is_old_tools and c.ref.namespace and c.ref.namespace not in c.around.namespaces:
        return Keep(
            "it has kube-addon-manager's label, "
            "but that tool pruned only in namespaces that the directory uses; "
            "if it is left over, delete it by hand"
        )
    return None


def _for_good(c: Candidate, reason: str) -> Keep:
    return Keep(reason, release=True, forget=not c.live.set_name)


RULES: tuple[Callable[[Candidate], Keep | None], ...] = (
    is_paused,
    file_is_in_doubt,
    may_be_mistyped,
    awaits_its_successor,
    is_another_object,
    belongs_to_another_set,
    was_left_to_its_owner,
    outlasts_a_rollback,
    has_a_pre_delete_hook,
    is_ensured,
    is_an_admission_control,
    opted_out,
    is_a_hook_now,
    holds_user_data,
    holds_other_addons,
    is_off_the_prune_list,
    awaits_the_takeover,
    was_out_of_the_old_tools_reach,
    its_addon_is_refused,
)


def reason_to_keep(candidate: Candidate) -> Keep | None:
    return next(filter(None, (rule(candidate) for rule in RULES)), None)
