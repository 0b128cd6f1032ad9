"""Which files are a chart's inputs. The real helm is the reference for .helmignore."""

import json
import os
import random
import subprocess

import pytest

from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.render import archive
from tests.source.samples import (
    bodies,
    chart,
    encrypted,
    manifest,
    new_key,
    only_error,
    packed,
    scanned,
    write,
)

KEY = "app/addonmgr.yaml"
IGNORE = "app/chart/.helmignore"
NAMES = [
    "a",
    "b.md",
    "!a",
    "^",
    "-",
    "é",
    "[a]",
    "a b",
    ".c",
    "d/a",
    "d/b.md",
    "d/d/a",
    "e/d",
    "e/.c/a",
    "ab/c",
]
RULES = [
    *("a", "/a", "d", "d/", "/d/", "d/a", "*/a", "*.md", "d/*", ".*", "?", "[!a]*", "[^a-dC-Zt-v]*", "[z-a]"),
    *(
        "\\[a]",
        "[\\-^]",
        "e[^x]d",
        "!*.yaml",
        "!*",
        "!/*",
        "\ufeff a b \r\n# a\n\n",
        "*a*b*",
        "a\n!a",
        "./a",
        "/",
    ),
    *("**/a", "[a", "[]", "[a-]", "a\\", "[^]"),
]


def unrendered(root, files=None):
    directory = DirectoryScanner(write(root, files or {}))
    directory.scan()
    return directory


def random_rules(count):
    dice, terms = random.Random(1), [*"ad/*?.b", "[a-d]", "[^a]", "md"]
    return ["".join(dice.choices(terms, k=dice.randint(1, 4))) for _ in range(count)]


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_the_files_are_those_that_helm_reads(tmp_path, programs):
    lists = "{{ $all := list }}{{ range $name, $_ := .Files }}{{ $all = append $all $name }}{{ end }}"
    files = chart({"list.yaml": lists + "files: {{ toJson $all }}"}) | {
        f"app/chart/{name}": "x" for name in NAMES
    }
    for rules in RULES + random_rules(int(os.environ.get("ADDONMGR_TEST_SEEDS", 5))):
        file = unrendered(tmp_path, files | {IGNORE: rules}).files[KEY]
        command = ["helm", "template", tmp_path / "app/chart"]
        theirs = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | {"KUBECONFIG": os.devnull}
        )
        if theirs.returncode:
            assert ".helmignore" in str(file.problems[0]), rules
        elif listed := theirs.stdout.partition("files: ")[2]:
            ours = set(file.chart.files) - {"Chart.yaml", "values.yaml", "templates/list.yaml"}
            assert ours == set(json.loads(listed)), rules
        else:
            assert "templates/list.yaml" not in file.chart.files, rules


def test_an_ignored_file_is_no_input(tmp_path):
    files = chart({"a.yaml": manifest("a")}) | {IGNORE: "*.md\nci/\n"}
    directory = unrendered(tmp_path, files)
    before = directory.inputs
    ignored = {"README.md": "a", "ci/templates/a.yaml": "", "templates/.gitkeep": "", "templates/b.md": ""}
    write(tmp_path / "app/chart", ignored)
    (tmp_path / "app/chart/out.md").symlink_to("/")
    os.mkfifo(tmp_path / "app/chart/ci/pipe")
    directory.renderings.wake = lambda: None
    assert not directory.scan(busy=[str(tmp_path / "app/chart/README.md")])
    assert directory.inputs == before and not directory.unsettled and not directory.problems()
    write(tmp_path, {IGNORE: "out.md\nci/\n"})
    directory.scan()
    assert "app/chart/README.md" in directory.inputs["app"]


def test_an_ignored_file_is_not_decrypted_unless_it_is_named(tmp_path, programs, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(tmp_path / "prod"))
    settings = "helm: {chart: chart, valuesFiles: [chart/secrets.prod.yaml]}"
    files = chart({"a.yaml": manifest("a", "data: {k: {{ .Values.word }}}")}, settings) | {
        IGNORE: "secrets.*"
    }
    for name in ("dev", "prod"):
        files[f"app/chart/secrets.{name}.yaml"] = encrypted(f"word: {name}", new_key(tmp_path / name))
    directory = scanned(tmp_path / "addons", files)
    assert bodies(directory)["a"]["data"] == {"k": "prod"}
    assert [name for name in directory.inputs["app"] if "secrets" in name] == ["app/chart/secrets.prod.yaml"]


def test_the_render_key_is_that_of_earlier_releases(tmp_path):
    """The keys were made by a release that counted every file."""
    files = chart({"a.yaml": manifest("a")}) | {IGNORE: "*.md"}
    plain = unrendered(tmp_path, files).files[KEY].chart
    assert plain.inputs == plain.former_inputs() == "d020798930c43296ec19cca9608fc2e2"
    ignoring = unrendered(tmp_path, {"app/chart/README.md": "a"}).files[KEY].chart
    assert (ignoring.inputs, ignoring.former_inputs()) == (plain.inputs, "e7e216e38d80e526d2e3e040ac7e0df5")
    inside = {".helmignore": "*.md", "README.md": "a", "a~": "b"}
    shipped = (
        unrendered(tmp_path, {KEY: "helm: {chart: c.tgz}", "app/c.tgz": packed(inside)}).files[KEY].chart
    )
    assert shipped.inputs == shipped.former_inputs() == "3301a3f34fd67c3d489f746be6bcb92d"


def nested(depth):
    return packed({"charts/a.tgz": nested(depth - 1)} if depth else {})


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (packed({})[:-9], "app/chart/charts/sub.tgz: it is not a whole .tgz"),
        (b"", "app/chart/charts/sub.tgz: it is not a whole .tgz"),
        (packed({"charts/in.tgz": packed({})[:20]}), "charts/sub.tgz/charts/in.tgz: it is not a whole .tgz"),
        (packed({"..\\a": ""}), "leads out of the chart"),
        (nested(7), "levels deep"),
        (packed({f"charts/{n}.tgz": packed({"a": "a" * 40_000}) for n in "abc"}), "the inputs are more than"),
    ],
    ids=["cut", "empty", "cut inside", "escaping", "deep", "large together"],
)
def test_a_bad_subchart_fails_when_the_chart_is_read(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr(archive, "MAX_BYTES", 100_000)
    assert message in only_error(unrendered(tmp_path, chart({"charts/sub.tgz": data})))


def test_an_archive_that_is_no_subchart_is_not_opened(tmp_path):
    files = chart({"charts/_old.tgz": "cut", "files/charts/a.tgz": "cut"})
    assert not unrendered(tmp_path, files).files[KEY].chart.looks_up
