"""Values that together leave no field at its default. `format-2.json` holds the first ones, so only add."""

from dataclasses import replace

from addonmgr.core.addon.state import (
    AddonState,
    Attempt,
    Command,
    Copy,
    NodeState,
    Position,
    Release,
    SetState,
    StoredRevision,
    Verb,
)
from addonmgr.core.addon.value import Addon
from addonmgr.core.model import Hook, Manifest, Mode, Policy, Ref, Rendering
from addonmgr.core.object.record import Record

CONFIG_MAP = Ref("", "ConfigMap", "default", "it")
JOB = Ref("batch", "Job", "kube-system", "once")

RECORD = Record(
    file="d/é.yaml",
    plural="jobs",
    mode="EnsureExists",
    admission=True,
    uid="u",
    digest="d",
    fields="f",
    stamp="s",
    ignored=("/a",),
    scales=("apps", "Deployment", "web"),
    saved=True,
    refused="r",
    released=True,
    addon="d",
    warnings=("w",),
    sensitive=True,
    after_finalizers=True,
)
RECORDS = {CONFIG_MAP: Record(), JOB: RECORD}

POLICY = Policy(("/spec/replicas",), revert_hand_edits=True, recreate=True, paused=True, depends_on=("base",))
PLAIN = Manifest("v1", "ConfigMap", "it", "", "app/a.yaml", 1, Mode.RECONCILE, addon="app")
MANIFEST = Manifest(
    "batch/v1",
    "Job",
    "once",
    "kube-system",
    "app/addonmgr.yaml",
    7,
    Mode.ENSURE_EXISTS,
    content='{"word":"é"}'.encode(),
    digest="d",
    policy=POLICY,
    admission=True,
    runs_once=True,
    scales=("apps", "Deployment", "web"),
    defines=(("example.com", "Widget"), True),
    addon="app",
    sensitive=True,
    chart_namespace="home",
    chart_release="demo",
)
HOOK = Hook(MANIFEST, frozenset({"pre-install", "post-upgrade"}), -5, frozenset({"hook-succeeded"}))
CHART = Rendering(
    "release", "key", b"\x1f\x8b\x00\xff", "app/addonmgr.yaml", 2, POLICY, False, "home", "demo"
)
ADDON = Addon(
    "app", "r2", "o2", "1.0.0", (PLAIN, MANIFEST), (HOOK,), (CHART,), {"a.yaml": "i2"}, is_partial=True
)

ADDON_STATE = AddonState(
    serial=3,
    wanted="r2",
    running="r1",
    revisions=(
        StoredRevision("r1", "r1-a"),
        StoredRevision("r2", "r2-b", "l", ("key",), True, True, True, True),
    ),
    by="a",
    release=0,
    inputs={"a.yaml": "i2"},
    order={"a.yaml": ("", "i1", "i2")},
    replaced=("r1", "m"),
    added={"f": 2},
    copies={
        "a": Copy(),
        "b": Copy("files", Position.BEHIND, 2, ("f",), True, True, ("app",)),
        "c": Copy(lacks=()),
    },
    former_names=("before",),
    gone_at=1.5,
)
RELEASE = Release(
    "app", "key", "old", "run", ("pre-upgrade",), (CONFIG_MAP,), Attempt(JOB, "t", "u", "failed"), True
)
STATE = SetState(
    generation=9,
    key=b"\x00\xff",
    release=4,
    uses_vars_file=True,
    addons={"app": ADDON_STATE, "new": AddonState()},
    releases={"release": RELEASE, "other": Release()},
    dropped=frozenset({CONFIG_MAP, JOB}),
    nodes={"a": NodeState(True, 0), "b": NodeState()},
)

CREATED = RECORD._replace(creator="app", origin=("app/addonmgr.yaml", "demo", "1.0.0"), left=True)
GUARDED = replace(
    POLICY, rolls_back=True, fail_after=1.5, rolls_back_past_hooks=True, restarts_on_change=True
)
COMMAND = Command(Verb.ROLLBACK, "me", 1.25, "why", 2.5, "r1", "r1-c")
COMMANDED = replace(
    ADDON_STATE,
    revisions=(
        ADDON_STATE.revisions[1]._replace(
            is_good=True, version="1.0", later_hook="Job once", is_rejected=True
        ),
    ),
    awaits_dry_run=True,
    is_return=True,
    rollback=COMMAND,
    pause=Command(Verb.PAUSE, "me", 1.0),
    command=COMMAND,
    why_no_rollback="a doubt",
)
HOOKED = RELEASE._replace(
    pre_delete=("Job before",),
    post_delete=("Job after",),
    number=3,
    earlier=(JOB,),
    regenerated=2,
    owes_upgrade=True,
)
TEMPLATED = replace(MANIFEST, chart_version="1.0.0", template="demo/templates/job.yaml", set_once=("/spec",))
NUMBERED = CHART._replace(
    number=3,
    kubernetes="v1.34.3",
    versions="v",
    generated=(("word", 4),),
    regenerated=2,
    set_once=(("Job//once", ""),),
)
