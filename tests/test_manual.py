"""Every link in the manual, and every page or heading that the code and the tests name, exists."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "examples/README.md"]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```$", "", page.read_text())


def headings(page):
    return re.findall(r"(?m)^#+ (.*)", prose(page))


def anchors(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings(page)}


def exists(folder, target):
    path, _, anchor = target.partition("#")
    return (folder / path).exists() and (not anchor or anchor in anchors(folder / path))


def found(pattern, *folders):
    """Each match, with its file."""
    files = (file for folder in folders for file in (ROOT / folder).rglob("*"))
    return [
        (str(file.relative_to(ROOT)), match)
        for file in files
        if file.is_file() and file.suffix != ".pyc"
        for match in re.findall(pattern, file.read_text(errors="replace"))
    ]


def test_links():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)\s]+)\)", prose(page))]
    broken = [
        f"{page.name}: {link}"
        for page, link in links
        if not exists(page.parent, page.name + link if link.startswith("#") else link)
    ]
    assert links
    assert broken == []


def test_the_readme_lists_every_page():
    index = (ROOT / "README.md").read_text().partition("\n## Manual\n")[2]
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in index] == []


def test_pages_that_the_code_names():
    folders = ("addonmgr", "addons", "bench", "deploy", "examples", "systemd", "tests")
    named = found(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", *folders)
    assert named
    assert [(file, target) for file, target in named if not exists(ROOT, target)] == []


def test_headings_that_tests_follow():
    """Also for the tests that need root, and so seldom run."""
    followed = found(r"""(?:documented|follow)\(\s*(["'])([\w./-]+)\1,\s*\1(.+?)\1""", "tests")
    missing = [
        (file, page, heading)
        for file, (_, page, heading) in followed
        if not ((path := ROOT / "docs" / f"{page}.md").exists() and heading in headings(path))
    ]
    assert followed
    assert missing == []
