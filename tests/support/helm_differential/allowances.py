"""The differences from Helm that are meant. Each names its row in the table in docs/charts.md."""

from collections.abc import Callable
from typing import NamedTuple

from tests.support.helm_differential.compare import Aspect, Comparison, Difference
from tests.support.helm_differential.parts import KEEP, ONLY_AT_THE_INSTALL
from tests.support.helm_differential.story import NAME, Verb
from tests.support.helm_differential.templates import GROUP
from tests.support.helm_differential.witness import HOOK, Event
from tests.support.objects import MODE

CRD, CLAIM = "CustomResourceDefinition", "PersistentVolumeClaim"
_FIELDS = (Aspect.FIELD, Aspect.CREATED_FIELD)


class Allowance(NamedTuple):
    row: str
    excuses: Callable[[Difference, Comparison], bool]


ALLOWANCES: list[Allowance] = []


def row(title):
    def register(excuses):
        ALLOWANCES.append(Allowance(title, excuses))
        return excuses

    return register


def allowance_for(difference, comparison):
    return next((each for each in ALLOWANCES if each.excuses(difference, comparison)), None)


@row("Labels and annotations")
def our_own_marks(d, _):
    is_mark = d.aspect in _FIELDS and d.path[:2] in (("metadata", "labels"), ("metadata", "annotations"))
    return is_mark and d.helm is None and (d.path[2] == MODE or d.path[2].startswith("addonmgr/"))


@row("A generated password")
def the_password_stays(d, _):
    return d.aspect is Aspect.FIELD and d.path == ("data", "password") and d.ours == 1


@row("`crds/` at an upgrade")
def crds_are_upgraded(d, c):
    if d.kind != CRD or c.step.verb is not Verb.UPGRADE:
        return False
    if d.aspect is Aspect.FIELD:
        return _is_as_declared(d, _declaration(d, c, "crds/"))
    return bool(_declaration(d, c, "crds/")) and (d.helm, d.ours) in ((0, 1), ([], ["create"]))


@row("A CRD among the templates")
def crds_go_before_the_hooks(d, c):
    if d.kind == CRD and d.aspect is Aspect.FIELD and c.step.fails_at == "pre-upgrade":
        return _is_as_declared(d, _declaration(d, c, "templates/"))
    if d.kind == CRD and c.step.fails_at == "pre-install":
        return (d.helm, d.ours) in ((0, 1), ([], ["create"]))
    return d.kind == CRD and d.aspect is Aspect.TURN and not d.ours


@row("A CRD or a claim that is dropped")
def crds_and_claims_are_not_deleted(d, c):
    if d.kind not in (CRD, CLAIM) or d.key in c.hooks or d.key not in _ours_before(c):
        return False
    return (d.helm, d.ours) in ((0, 1), (["delete"], []), (["create"], []))


@row("A CRD or a claim that is dropped")
def an_object_does_not_go_with_its_crd(d, c):
    """Helm deletes the CRD first, and the server may then be quicker than Helm to delete its object."""
    is_gone = Event("delete", f"{CRD} {d.kind.lower()}s.{GROUP}") in c.helm.events
    return is_gone and (d.helm, d.ours) == ([], ["delete"])


@row("A CRD or a claim at a rollback")
def a_rollback_leaves_crds_and_claims(d, c):
    if c.step.verb is not Verb.ROLLBACK or d.aspect is not Aspect.FIELD or d.kind not in (CRD, CLAIM):
        return False
    return _is_as_before(d, c)


@row("A hook that is a claim, or is annotated to be kept")
def a_precious_hook_is_applied_over(d, c):
    is_precious = d.kind == CLAIM or any(_annotation(c.ours.objects, d.key, key) for key in KEEP)
    if d.aspect is not Aspect.WRITES or d.key not in c.hooks or not is_precious:
        return False
    return "delete" not in d.ours and len(d.ours) == d.helm.count("create")


@row("A hook with `generateName`")
def the_earlier_run_is_replaced(d, c):
    if d.kind == "Pod" or not _annotation(c.ours.objects, d.key, NAME):
        return False
    if d.aspect is Aspect.WRITES:
        return set(d.helm) == {"create"} and len(d.helm) == sum(verb != "delete" for verb in d.ours)
    return d.aspect is Aspect.COUNT and 0 < d.ours < d.helm


@row("A hook whose object is still there")
def the_hook_runs_all_the_same(d, c):
    if d.aspect is Aspect.SUCCESS:
        said = c.helm.done.err
        return d.ours and "Hook" in said and ("already exists" in said or "is invalid" in said)
    return d.aspect is Aspect.WRITES and d.kind in ("Job", "Pod") and "update" in d.helm and "end" in d.ours


@row("An object that is both a hook and a template")
def it_is_applied_once(d, c):
    is_both = d.key in c.helm.hooks and d.key not in c.ours.hooks and d.key in c.ours.objects
    if d.aspect is Aspect.WRITES:
        return is_both and d.ours in ([], ["create"], ["update"])
    if d.aspect is Aspect.COUNT:
        # Helm has deleted the hook, and has then failed before it made the template's object again.
        return is_both and d.helm == 0 and c.step.fails_at.startswith("pre-")
    return is_both and d.aspect is Aspect.CREATED_FIELD


@row("A rollback to an object that is still there")
def helm_cannot_roll_back(d, c):
    is_refused = d.aspect is Aspect.SUCCESS and c.step.verb is Verb.ROLLBACK and d.ours
    return is_refused and any(
        words in c.helm.done.err for words in ("with the name", "not in original release")
    )


@row("What a failed upgrade added")
def it_is_pruned_too(d, c):
    """Helm compares with the last upgrade that passed, so it forgets these."""
    failed = (each for each in c.earlier if each.step.fails_at == "post-upgrade")
    if d.key in c.hooks or not any(d.key in each.helm.objects for each in failed):
        return False
    if d.aspect is Aspect.WRITES:
        return not d.helm and d.ours in (["delete"], ["create"])
    return d.aspect is Aspect.COUNT and not d.ours


@row("Mending an install whose hook failed")
def the_install_hooks_run_too(d, c):
    if not c.earlier or c.earlier[-1].step.fails_at != "post-install":
        return False
    events = _annotation(c.ours.created, d.key, HOOK) or _annotation(c.ours.objects, d.key, HOOK) or ""
    return "post-install" in events and "post-upgrade" not in events


@row("What only the install renders")
def a_rollback_does_not_set_it_again(d, c):
    if (c.step.verb, c.step.to) != (Verb.ROLLBACK, 0) or (d.key, d.path) not in ONLY_AT_THE_INSTALL:
        return False
    return _is_as_before(d, c)


def _ours_before(c):
    return c.earlier[-1].ours.objects if c.earlier else {}


def _is_as_before(d, c):
    return d.key in _ours_before(c) and d.ours == _ours_before(c)[d.key][-1].get(d.path)


def _annotation(objects, key, name):
    return objects.get(key, [{}])[-1].get(("metadata", "annotations", name))


def _declaration(d, c, folder):
    """The CRD's text in this step's edition, if it lies in such a folder."""
    line = f"  name: {d.key.partition(' ')[2]}\n"
    return "".join(text for name, text in c.step.edition.files.items() if folder in name and line in text)


def _is_as_declared(d, text):
    """Editions of a CRD differ only in the properties that they have."""
    return bool(text) and "properties" in d.path and (f'"{d.path[-2]}"' in text) == (d.ours is not None)
