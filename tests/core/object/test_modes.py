import pytest

from addonmgr.core.model import CLUSTER_SERVICE_LABEL, MODE_LABEL, Mode
from addonmgr.core.object.modes import UnknownMode, mode_of


@pytest.mark.parametrize(
    ("labels", "default", "expected"),
    [
        ({}, None, None),
        ({}, Mode.ENSURE_EXISTS, Mode.ENSURE_EXISTS),
        ({MODE_LABEL: "RECONCILE"}, Mode.ENSURE_EXISTS, Mode.RECONCILE),
        ({MODE_LABEL: "ensureexists", CLUSTER_SERVICE_LABEL: "true"}, Mode.RECONCILE, Mode.ENSURE_EXISTS),
        ({CLUSTER_SERVICE_LABEL: "true"}, Mode.ENSURE_EXISTS, Mode.RECONCILE),
        ({CLUSTER_SERVICE_LABEL: "false"}, None, None),
    ],
)
def test_the_label_wins_then_cluster_service_then_the_folder(labels, default, expected):
    assert mode_of(labels, default) is expected


@pytest.mark.parametrize(
    ("value", "quoted"), [("EnsureExist", "'EnsureExist'"), ("", "''"), (None, "''"), (True, "True")]
)
def test_any_other_value_is_quoted_and_never_falls_back(value, quoted):
    with pytest.raises(UnknownMode, match=f"^{quoted} is not a mode"):
        mode_of({MODE_LABEL: value, CLUSTER_SERVICE_LABEL: "true"}, Mode.RECONCILE)
