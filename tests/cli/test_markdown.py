import random

import pytest
from markdown_it import MarkdownIt

from addonmgr.cli.diff_view import Section
from addonmgr.cli.markdown import comment
from addonmgr.core.addon.changes import AddonChanges
from addonmgr.core.model import Problem, Ref
from addonmgr.core.object.outcome import Action, Outcome, State

PIECES = ["`", "```", "````", "\n", "\n```\n", "~~~", " ", "\\", "|", "\r", "</details>", "<img src=x>"]
PIECES += ["@everyone", "[x](https://a)", "# ", "**", "é"]


def outcome(name, action=Action.UPDATED, value="new"):
    before, after = ({"metadata": {"name": name}, "data": {"key": each}} for each in ("old", value))
    ref = Ref("", "ConfigMap", "ns", name)
    return Outcome(ref, State.DRIFTED, name, action, before=before, after=after, images=((name, value),))


@pytest.mark.parametrize("seed", range(50))
def test_whatever_the_files_hold_stays_text(seed):
    dice = random.Random(seed)

    def word():
        return "".join(dice.sample(["EVIL", *dice.choices(PIECES, k=5)], 6))

    changes = AddonChanges(word(), (word(), word()), [outcome(word(), value=word())], [word()], [word()])
    text = comment([Section(changes, word())], [Problem(word(), 1, word())], word(), diffs=True)
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    tokens = [each for block in blocks for each in block.children or [block]]
    assert {each.type for each in tokens if "EVIL" in each.content} == {"code_inline", "fence"}
    assert [each.content.strip() for each in tokens if each.type.startswith("html")] == [
        "<details><summary>Diff</summary>",
        "</details>",
    ]


@pytest.mark.parametrize(("addons", "objects"), [(1, 3000), (40, 40), (2000, 1)])
def test_it_fits_a_comment_and_says_what_it_leaves_out(addons, objects):
    def section(name, action):
        many = [outcome(f"{'é' * 40}-{number}", action, "x" * 900) for number in range(objects)]
        return Section(AddonChanges(name, ("1", "2"), many))

    sections = [*(section(f"a{n}", Action.UPDATED) for n in range(addons)), section("last", Action.PRUNED)]
    text = comment(
        sections, [Problem("f", n, "m" * 2000, n % 2 == 0) for n in range(100)], "main", diffs=True
    )
    assert len(text.encode()) < 65_536 and text.endswith("</details>\n")
    assert (
        "50 errors" in text and "There is no room for" in text and "`last`" in text and "**pruned**" in text
    )
