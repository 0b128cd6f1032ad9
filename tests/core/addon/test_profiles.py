import pytest

from addonmgr.core.addon.profiles import select
from addonmgr.core.addon.state import AddonState, SetState

PROD = SetState(profiles=("prod",))
PLAIN = SetState(addons={"dns": AddonState(serial=1)})
ADMISSION = SetState(addons={"/etc/admission/a.yaml": AddonState(serial=1), "seen": AddonState()})


@pytest.mark.parametrize(
    ("state", "stated", "options", "profiles"),
    [
        (SetState(), None, {}, ()),
        (SetState(), ("dev",), {}, ("dev",)),
        (ADMISSION, ("dev",), {}, ("dev",)),
        (PLAIN, ("dev",), {}, None),
        (PROD, None, {}, ("prod",)),
        (PROD, ("prod",), {}, ("prod",)),
        (PROD, (), {}, None),
        (PROD, ("prod", "gpu"), {}, None),
        (PROD, ("dev",), {"may_change": True}, ("dev",)),
        (SetState(), None, {"is_lost": True}, None),
        (SetState(), (), {"is_lost": True}, ()),
    ],
)
def test_which_profiles_count(state, stated, options, profiles):
    selection = select(state, stated, **options)
    assert (None if selection.refusal else selection.profiles) == profiles
