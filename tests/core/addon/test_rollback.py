import json
from dataclasses import replace

import pytest

from addonmgr.core.addon import rollback
from addonmgr.core.addon.state import AddonState, StoredRevision
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import MODE_LABEL, Manifest, Mode, Policy, Ref

KINDS = {
    "ConfigMap": "v1",
    "Namespace": "v1",
    "PersistentVolumeClaim": "v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
}


@pytest.mark.parametrize(
    ("words", "earlier", "good"),
    [
        ("1+ 2 3", "21", "1"),
        ("1+ 2+ 3+", "21", "2"),
        ("1 2? 3", "1", ""),
        ("1~ 2", "", ""),
        ("1+ 2+! 3", "1", "1"),
        ("1+ 2 -", "21", "1"),
    ],
)
def test_where_a_rollback_may_go(words, earlier, good):
    """Marked are the good (+), partial (~) and rejected (!) ones, and those that never ran (?)."""
    revisions = tuple(
        StoredRevision(
            w[0], w[0], has_run="?" not in w, is_good="+" in w, is_partial="~" in w, is_rejected="!" in w
        )
        for w in words.split()
        if w != "-"
    )
    addon = AddonState(wanted=words.split()[-1][0].strip("-"), revisions=revisions)
    assert "".join(each.revision for each in rollback.earlier(addon)) == earlier
    assert (rollback.last_good(addon) or StoredRevision("", "")).revision == good


def manifest(kind, word, mode=Mode.RECONCILE, **policy):
    content = json.dumps({"metadata": {"labels": {MODE_LABEL: mode}}, "word": word}).encode()
    return Manifest(
        KINDS[kind], kind, "x", "", "app/a.yaml", 1, mode, content, word, Policy(**policy), addon="app"
    )


def runs(old, new, applied, name="app"):
    values = Addon("app", "1", objects=old), Addon(name, "2", objects=new)
    return rollback.to_run(name, *values, lambda e: Ref(*e.group_kind, "", e.name), lambda _: applied).objects


@pytest.mark.parametrize(
    ("kind", "old", "new", "applied", "word"),
    [
        ("ConfigMap", "old", "new", "new", "old"),
        ("ConfigMap", "old", "", "", "old"),
        ("ConfigMap", "", "new", "new", ""),
        ("Namespace", "old", "new", "new", "old"),
        ("Namespace", "", "new", "new", "new"),
        *(
            row
            for kind in ("CustomResourceDefinition", "PersistentVolumeClaim")
            for row in [
                (kind, "old", "new", "new", "new"),
                (kind, "old", "new", "old", "old"),
                (kind, "old", "new", "between", ""),
                (kind, "old", "", "", "old"),
                (kind, "", "new", "new", "new"),
                (kind, "", "new", "", ""),
            ]
        ),
    ],
)
def test_what_goes_back(kind, old, new, applied, word):
    objects = runs(*((manifest(kind, each),) if each else () for each in (old, new)), applied)
    assert "".join(each.body()["word"] for each in objects) == word


def test_the_wanted_mode_and_settings_stay_and_no_dependency_is_awaited():
    old = manifest("ConfigMap", "old", paused=True, depends_on=("base",))
    new = manifest(
        "ConfigMap", "new", Mode.ENSURE_EXISTS, ignore=("/a",), recreate=True, depends_on=("base",)
    )
    (found,) = runs((old,), (new,), "new")
    assert (found.mode, found.policy) == (Mode.ENSURE_EXISTS, replace(new.policy, depends_on=()))
    assert found.body() == {"metadata": {"labels": {MODE_LABEL: "EnsureExists"}}, "word": "old"}
    assert found.digest == old.digest


def test_a_revision_from_before_a_rename_runs_under_the_new_name():
    (found,) = runs((manifest("ConfigMap", "old"),), (), "", name="dns")
    assert (found.addon, found.file) == ("dns", "dns/a.yaml")
