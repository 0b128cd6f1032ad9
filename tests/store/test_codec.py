"""Each stored value comes back as it was."""

import json
from dataclasses import MISSING, fields, is_dataclass, replace

import pytest

from addonmgr.core.addon.state import AddonState, Position, SetState
from addonmgr.core.addon.value import Addon
from addonmgr.store import codec
from tests.store.values import (
    ADDON,
    ADDON_STATE,
    CHART,
    COMMAND,
    COMMANDED,
    CREATED,
    GUARDED,
    HOOK,
    HOOKED,
    JOB,
    MANIFEST,
    NUMBERED,
    PLAIN,
    RECORDS,
    RELEASE,
    STATE,
    TEMPLATED,
)

COMMITTED = replace(COMMANDED, commit="1b87480-dirty")
PROFILED = replace(STATE, profiles=("prod", "gpu"), is_delivered=True)


def as_stored(document):
    return json.loads(json.dumps(document))


def with_addon(**facts):
    return SetState(addons={"app": AddonState(**facts)})


@pytest.mark.parametrize(
    "state",
    [
        SetState(),
        PROFILED,
        SetState(addons={"app": COMMITTED}, releases={"release": HOOKED}),
        SetState(release=0),
        with_addon(release=0),
        with_addon(release=None),
        *(with_addon(copies={"a": ADDON_STATE.copies["b"]._replace(position=each)}) for each in Position),
    ],
)
def test_a_state(state):
    found = codec.decode_state(as_stored(codec.encode_state(state)))
    assert found == state
    assert all(type(c.position) is Position for each in found.addons.values() for c in each.copies.values())


@pytest.mark.parametrize(
    "addon",
    [
        Addon("app", "r"),
        ADDON,
        Addon("app", "r", objects=(PLAIN, replace(MANIFEST, policy=GUARDED))),
        Addon("app", "r", objects=(replace(PLAIN, defines=(("example.com", "Widget"), False)),)),
        Addon("app", "r", hooks=(replace(HOOK, weight=0, delete_policies=frozenset()),)),
        Addon("app", "r", charts=(type(CHART)("release", "key", b""),)),
        replace(ADDON, objects=(TEMPLATED,), charts=(NUMBERED,)),
    ],
)
def test_a_revision(addon):
    assert codec.decode_addon(as_stored(codec.encode_addon(addon))) == addon


@pytest.mark.parametrize("records", [{}, RECORDS, {JOB: CREATED}])
def test_a_shard(records):
    assert codec.decode_records(as_stored(codec.encode_records("home", records))) == ("home", records)


def defaults_of(value):
    if not is_dataclass(value):
        return value._field_defaults
    return {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(value)}


@pytest.mark.parametrize(
    "value",
    [
        *(
            CREATED,
            GUARDED,
            TEMPLATED,
            NUMBERED,
            ADDON,
            COMMITTED,
            HOOKED,
            COMMAND,
            RELEASE.attempt,
            PROFILED,
        ),
        *(COMMANDED.revisions[0], ADDON_STATE.copies["b"], STATE.nodes["a"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_samples_leave_no_field_out(value):
    untried = {name for name, default in defaults_of(value).items() if getattr(value, name) == default}
    assert untried <= {"error", "mirrored"}
