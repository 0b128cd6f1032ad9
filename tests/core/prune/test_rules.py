from dataclasses import replace

import pytest

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Ref, release_id
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.prune import rules
from addonmgr.core.prune.rules import Candidate, Context, Unapplied, Uninstalled, reason_to_keep
from tests.core.values import LIVE, ME, RECORD, REF, want

NAMESPACE = Ref("", "Namespace", "", "team")
CRD = Ref("apiextensions.k8s.io", "CustomResourceDefinition", "", "widgets.example.com")
SERVICE = Ref("", "Service", "default", "web")
PORT_TAKEN = "spec.ports[0].nodePort: Invalid value: 30080: provided port is already allocated"
ADDRESS_TAKEN = 'Invalid value: ["fd00::a"]: failed to allocate IP fd00::a: provided IP is already allocated'


def candidate(ref=REF, record=None, live=None, legacy=False, ports=(), **around):
    record, live = RECORD._replace(**record or {}), LIVE._replace(**live or {})
    return Candidate(ref, record, live, replace(Context(ME), **around), legacy, "app", ports)


def refused(message="replicas: must not be negative", addon="app"):
    return {addon: [Outcome(REF._replace(name="v2"), State.FAILED, message, file="a.yaml")]}


def unapplied(served=True, file="a.yaml", **changes):
    ref = REF._replace(**changes)
    return {"it": [Unapplied(want(ref, file=file, namespace=ref.namespace), served)]}


BLANK = Block(BlockKind.DOUBT, "is blank")

HOOKED = {"app": [Uninstalled("other", True, ("Job clean-up",), ())]}
ONE_CHART = {"app": [Uninstalled(release_id("home", "demo"), False, ("Job clean-up",), ())]}


def undone(*args, created=True, **more):
    return candidate(*args, **more)._replace(created_by_upgrade=created)


def helms(**more):
    return candidate(legacy=True, **more)._replace(release=("home", "web"))


KEPT = [
    (rules.awaits_the_takeover, helms(taking_over={"app"})),
    (rules.opted_out, helms(live={"prune": "keep"})),
    (rules.is_paused, candidate(pause_of=lambda addon: "someone has paused it" * (addon == "app"))),
    (rules.outlasts_a_rollback, undone(created=False)),
    (rules.outlasts_a_rollback, candidate(NAMESPACE, live={"prune": "true"})._replace(is_rolled_back=True)),
    (rules.outlasts_a_rollback, undone(record={"mode": "EnsureExists"})),
    *(
        (rules.outlasts_a_rollback, undone(Ref(*k, "", "x"), live={"prune": "true"}))
        for k in sorted(rules.PROTECTED)
    ),
    (rules.has_a_pre_delete_hook, candidate(uninstalled=HOOKED)),
    (rules.has_a_pre_delete_hook, candidate(uninstalled=ONE_CHART, live={"helm_release": ("home", "demo")})),
    (rules.is_ensured, candidate(record={"mode": "EnsureExists"}, live={"set_name": ""}, removing="app")),
    (rules.is_ensured, candidate(record={"mode": "EnsureExists"}, removing="dns")),
    (rules.is_paused, candidate(live={"paused": True})),
    (rules.is_paused, candidate(paused=lambda file: file == "a.yaml")),
    (rules.may_be_mistyped, candidate(unapplied=unapplied(served=False, file="renamed.yaml", group="core"))),
    (rules.file_is_in_doubt, candidate(legacy=True, doubt=BLANK, namespaces={"default"})),
    (rules.may_be_mistyped, candidate(unapplied=unapplied(namespace="defualt"))),
    (rules.may_be_mistyped, candidate(unapplied=unapplied(served=False, kind="Configmap"))),
    (rules.awaits_its_successor, candidate(record={"file": "app/a.yaml"}, blocked={"app"})),
    (rules.is_another_object, candidate(live={"uid": "other"})),
    (rules.is_another_object, candidate(record={"uid": ""}, live={"managed": False})),
    (rules.is_another_object, candidate(record={"uid": ""}, live={"set_name": ""})),
    (rules.belongs_to_another_set, candidate(live={"set_name": "theirs"})),
    (rules.is_ensured, candidate(record={"mode": "EnsureExists"})),
    (rules.is_ensured, candidate(live={"mode": "ensureexists"})),
    (rules.is_ensured, candidate(live={"mode": "ensureexists", "prune": "true"})),
    (rules.was_left_to_its_owner, candidate(CRD, {"left": True}, {"set_name": "", "prune": "true"})),
    (rules.is_an_admission_control, candidate(record={"admission": True})),
    (rules.opted_out, candidate(live={"prune": "false"})),
    (rules.opted_out, candidate(live={"prune": "flase"})),
    (rules.opted_out, candidate(live={"prune": "keep"})),
    (rules.is_a_hook_now, candidate(hooks={REF})),
    *((rules.holds_user_data, candidate(Ref(*kind, "", "x"))) for kind in sorted(rules.PROTECTED)),
    (rules.holds_other_addons, candidate(NAMESPACE, live={"prune": "true"}, occupants={NAMESPACE: REF})),
    (rules.holds_other_addons, candidate(CRD, live={"prune": "true"}, occupants={CRD: REF})),
    (rules.is_off_the_prune_list, candidate(only_kinds={("", "Secret")})),
    (rules.was_out_of_the_old_tools_reach, candidate(legacy=True)),
    (rules.its_addon_is_refused, candidate(refused=refused())),
    (rules.its_addon_is_refused, candidate(refused=refused(PORT_TAKEN))),
    (rules.its_addon_is_refused, candidate(SERVICE, ports=["30080"], refused=refused("30080 is no name"))),
    (rules.its_addon_is_refused, candidate(SERVICE, ports=["3008"], refused=refused(PORT_TAKEN))),
    (rules.its_addon_is_refused, candidate(SERVICE, ports=["fd00::"], refused=refused(ADDRESS_TAKEN))),
]

PRUNED = {
    "plain": candidate(),
    "the upgrade created it": undone(),
    "another chart has the hook": candidate(uninstalled=ONE_CHART, live={"helm_release": ("home", "other")}),
    "only a post-delete hook": candidate(
        uninstalled={"app": [Uninstalled("other", True, (), ("Job after",))]}
    ),
    "removed by the command": candidate(record={"mode": "EnsureExists"}, uninstalled=HOOKED, removing="app"),
    "label removed": candidate(live={"set_name": ""}),
    "created, and its UID never recorded": candidate(record={"uid": ""}),
    "a file in doubt, which matters only to a legacy object": candidate(doubt=BLANK),
    "a refused namesake of another kind": candidate(unapplied=unapplied(kind="Service")),
    "a refused namesake elsewhere": candidate(unapplied=unapplied(file="b.yaml", namespace="other")),
    "annotated namespace": candidate(NAMESPACE, live={"prune": "true"}),
    "on the prune list": candidate(only_kinds={("", "ConfigMap")}),
    "legacy": candidate(legacy=True, namespaces={"default"}),
    "Helm's, in any namespace": helms(taking_over={"dns"}),
    "another addon is refused": candidate(refused=refused(addon="dns")),
    "it has the port": candidate(SERVICE, ports=["10.0.0.1", "30080"], refused=refused(PORT_TAKEN)),
    "it has the address": candidate(SERVICE, ports=["fd00::a"], refused=refused(ADDRESS_TAKEN)),
    "a quota": candidate(REF._replace(kind="ResourceQuota"), refused=refused()),
    "a webhook": candidate(
        Ref("admissionregistration.k8s.io", "MutatingWebhookConfiguration", "", "x"), refused=refused()
    ),
}


@pytest.mark.parametrize(("rule", "kept"), KEPT, ids=[rule.__name__ for rule, _ in KEPT])
def test_each_rule_keeps_with_its_own_reason(rule, kept):
    assert rule(kept) and reason_to_keep(kept) == rule(kept)


def test_every_rule_is_in_the_table():
    assert {rule for rule, _ in KEPT} == set(rules.RULES)


@pytest.mark.parametrize("pruned", PRUNED.values(), ids=PRUNED)
def test_nothing_keeps(pruned):
    assert reason_to_keep(pruned) is None
