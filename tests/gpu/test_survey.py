"""When a kubelet counts as silent."""

import pytest

from addonmgr.core.timestamps import seconds
from addonmgr.gpu.survey import is_overdue

WRITTEN = "2030-01-01T00:00:00Z"


@pytest.mark.parametrize(("age", "duration", "expected"), [(19, 40, False), (21, 40, True), (21, 120, False)])
def test_a_lease_is_overdue_at_half_its_duration_whatever_the_nodes_clock_says(age, duration, expected):
    spec = {"leaseDurationSeconds": duration, "renewTime": "2001-01-01T00:00:00.000000Z"}
    lease = {"metadata": {"managedFields": [{"time": WRITTEN}]}, "spec": spec}

    assert is_overdue(lease, seconds(WRITTEN) + age) == expected
