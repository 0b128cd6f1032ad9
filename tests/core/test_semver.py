import random

import pytest

from addonmgr.core.semver import newer, order

ASCENDING = """latest 0.9.0 1.0.0-2 1.0.0-11 1.0.0-a 1.0.0-a.1 1.0.0-a.b 1.0.0-b.2 1.0.0-b.11 1.0.0 v1.0.1 1.2
    1.9.0+z 1.10.0+a 2024.01.05"""


def test_the_order_is_semvers():
    versions = ASCENDING.split()
    assert sorted(random.Random(0).sample(versions, len(versions)), key=order) == versions


@pytest.mark.parametrize(
    ("used", "known", "expected"),
    [
        ("1.0.0", "0.9.0 v1.0.0 1.0.0+b 1.1.0 1.0.1 1.1.0 2.0.0-rc.1 latest", "1.1.0 1.0.1"),
        ("2.0.0-rc.1", "1.0.0 2.0.0-rc.2 2.0.0", "2.0.0 2.0.0-rc.2"),
        ("v3.0.0", "2.0.0", ""),
    ],
)
def test_newer(used, known, expected):
    assert newer(used, known.split()) == expected.split()
