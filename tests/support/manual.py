"""The manual's examples, for tests that follow them as they are written."""

import re
import textwrap
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = r"^ *```(?P<language>\w*)\n(?P<text>.*?)^ *```$"


def documented(page, heading, language="sh"):
    """The blocks in this language between the heading and the next, as one text."""
    current, blocks = "", []
    for found in re.finditer(rf"(?ms){_BLOCK}|^#+ (?P<heading>[^\n]+)", (DOCS / f"{page}.md").read_text()):
        current = found["heading"] or current
        if current == heading and found["language"] == language:
            blocks.append(textwrap.dedent(found["text"]))
    assert blocks, f"docs/{page}.md has no {language} block under {heading!r}"
    return "".join(blocks)
