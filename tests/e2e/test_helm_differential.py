"""The same chart through Helm in one namespace and through addonmgr in another.

ADDONMGR_TEST_SEEDS=0-50 runs more seeds.
"""

import re
from pathlib import Path

import pytest

from tests.simulation.trials import seeds
from tests.support.helm_differential.allowances import ALLOWANCES, allowance_for
from tests.support.helm_differential.generator import story
from tests.support.helm_differential.story import told
from tests.support.helm_differential.trial import comparisons

CHARTS = Path(__file__).parents[2] / "docs" / "charts.md"


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True, ids=["helm3", "helm4"])
@pytest.mark.parametrize("seed", seeds("18-19"))
def test_a_chart_does_what_it_does_under_helm(cluster, programs, tmp_path, seed):
    steps, faults = story(seed), []
    for number, each in enumerate(comparisons(cluster, tmp_path, steps)):
        found = [(difference, allowance_for(difference, each)) for difference in each.new_differences()]
        print(f"step {number}: {each.step.verb}, allowed: {sorted({why.row for _, why in found if why})}")
        lines = [str(difference) for difference, why in found if not why]
        if lines:
            faults += [
                f"===== seed {seed} differs in step {number}: {each.step.verb}",
                *lines,
                each.account(),
            ]
    if faults:
        print(told(steps))
        pytest.fail("\n".join(faults), pytrace=False)


def test_each_allowance_is_a_row_in_the_docs():
    section = re.search(r"^#+ Differences from Helm\n(.*?)(?=^#|\Z)", CHARTS.read_text(), re.M | re.S)
    rows = {line.split("|")[1].strip() for line in section[1].splitlines() if line.startswith("|")}
    assert {each.row for each in ALLOWANCES} - rows == set()
