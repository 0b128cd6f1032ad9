import json

import pytest

from addonmgr.core.addon.profiles import Selection
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.settings.folder import folder_settings
from addonmgr.source.settings.scope import Structure
from addonmgr.source.settings.variables import Substitution, parse_vars_file
from tests.source.samples import bodies, by_name, chart, manifest, write

FILE = """\
namespace: base
paused: true
vars: {A: 1.10, M: {x: 1, y: [1]}}
helm: {chart: chart, valuesFiles: [a.yaml], values: {keep: 1, deep: {a: 1, b: 1}, list: [1]}}
images: [{from: quay.io, to: one.example}]
dependsOn: [one]
patches:
  - {target: {kind: A}, patch: {}}
profiles:
  blank:
  prod:
    namespace: prod
    paused: false
    vars: {B: 010, M: {y: [2]}}
    helm: {valuesFiles: [b.yaml], values: {deep: {a: 2, b: null}, list: [2]}}
    images: [{from: quay.io, to: two.example}]
    dependsOn: [two]
    patches:
      - {target: {kind: B}, patch: {}}
  gpu:
    namespace: gpu
    patches: [{target: {kind: C}, patch: {}}]
"""
ROOT = {"addonmgr.yaml": "mode: Reconcile\nprofiles: {dev: {}, prod: {}}"}


def settings(text, *profiles):
    data = text if isinstance(text, bytes) else text.encode()
    return folder_settings(data, "app/addonmgr.yaml", profiles=profiles)


def scanned(root, files, *profiles):
    directory = DirectoryScanner(write(root, files))
    directory.select(Selection(profiles))
    directory.scan()
    return directory


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-16")])
def test_mappings_merge_lists_replace_and_rules_add_up(saved):
    found = settings(saved(FILE), "prod")
    assert found.nearest == {"namespace": "prod", "enabled": True}
    assert dict(found.variables) == {"A": "1.10", "B": "010", "M": Structure('{"x": 1, "y": [2]}')}
    assert found.recipe.values_files == ("b.yaml",) and found.all_inputs == ("a.yaml", "b.yaml", "chart")
    assert json.loads(found.recipe.values) == {"keep": 1, "deep": {"a": 2, "b": None}, "list": [2]}
    assert [to for _, to in found.mirrors] == ["one.example", "two.example"]
    assert [(each.folder, each.line) for each in found.depends_on] == [("one", 6), ("two", 17)]
    assert [(each.target[0][1], each.line) for each in found.rules] == [("A", 8), ("B", 19)]


@pytest.mark.parametrize(
    ("profiles", "namespace", "kinds"),
    [
        ((), "base", "A"),
        (("blank", "elsewhere"), "base", "A"),
        (("prod", "gpu"), "gpu", "ABC"),
        (("gpu", "prod"), "prod", "ACB"),
    ],
)
def test_a_later_profile_wins(profiles, namespace, kinds):
    found = settings(FILE, *profiles)
    assert (found.nearest["namespace"], "".join(e.target[0][1] for e in found.rules)) == (namespace, kinds)


def test_a_key_with_no_value_wipes_nothing():
    blank = "  empty:\n    vars:\n    mode:\n    helm:\n      values:\n      valuesFiles:\n"
    assert settings(FILE + blank, "empty") == settings(FILE + blank)
    local = (
        "helm: {repo: 'https://a', chart: b, version: 1.2.3}\nprofiles: {own: {helm: {repo: , version: }}}"
    )
    assert settings(local, "own").recipe.path == "b"


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("profiles:\n  a:\n    release: 1", "release is the same for every profile", 3),
        ("profiles:\n  a: {addon: true}", "addon is the same for every profile", 2),
        ("profiles:\n  a: {profiles: {}}", "move it out of profiles.a", 2),
        ("profiles:\n  helm:\n    mod: x", "in profiles.helm: did you mean 'mode'?", 3),
        ("profiles:\n  a:\n    helm:\n      verison: 1", "did you mean 'version'?", 4),
        ("profiles:\n  a: {}\n  a: {enabled: false}", "profiles.a is repeated", 3),
        ("profiles:\n  a:\n    patches: []\n    patches: []", "profiles.a.patches is repeated", 4),
        ("profiles: [a, b]", "profiles must be a mapping", 1),
        ("profiles:\n  a,b: {}", "must be at most 63 letters", 2),
        ("profiles:\n  no: {}", "put it in quotes", 2),
        ("helm: {chart: a}\nprofiles:\n  picked: {kustomize: b}", "either helm or kustomize", 3),
        ("helm: {repo: 'https://a', chart: b}", "helm.version is missing", 1),
        ("helm: {repo: 'https://a', chart: b, version: ^1.2.3}", "one exact version", 1),
        ("helm: {repo: 'https://a', chart: b/c, version: 1.2.3}", "only the chart's name", 1),
        ("helm: {chart: b, version: 1.2.3}", "add `repo`", 1),
        ("helm: {repo: 'ftp://u:hunter2@a', chart: b, version: 1.2.3}", "starts with https://", 1),
        ("urls:\n  - 'https://u:hunter2@a:b/c'", "it must be a URL", 2),
        (
            "helm: {repo: 'https://a', chart: b, version: 1.2.3}\nprofiles:\n  x: {helm: {repo: 'https://c'}}",
            "use one repo",
            1,
        ),
        (
            "helm: {repo: 'https://a', chart: b, version: 1.2.3}\n"
            "profiles:\n  picked: {helm: {chart: c}}\n  too: {helm: {version: 2.0.0}}",
            "only together do the profiles picked,too name c 2.0.0",
            4,
        ),
    ],
)
def test_a_mistake_has_its_line_and_remedy(text, message, line):
    (problem,) = settings(text, "picked", "too").problems
    assert message in problem.message and problem.line == line and "hunter2" not in problem.message


def test_a_chart_may_be_whole_only_where_it_is_enabled():
    text = "enabled: false\nhelm: {repo: 'oci://a/b', chart: c}\n"
    text += "profiles: {gpu: {enabled: true, helm: {version: 1.0.0}}}"
    assert not settings(text).problems and settings(text, "gpu").recipe.path == "c-1.0.0.tgz"
    assert [each.file for each in settings(text).all_downloads] == ["c-1.0.0.tgz"]


@pytest.mark.parametrize("enabled", ["true", "false"])
def test_a_profile_that_the_root_lacks_withholds_its_folder(tmp_path, enabled):
    files = {"app/addonmgr.yaml": f"enabled: {enabled}\nprofiles:\n  prdo: {{enabled: true}}"}
    directory = scanned(
        tmp_path, ROOT | files | {"app/a.yaml": manifest("a"), "b.yaml": manifest("b")}, "prod"
    )
    (problem,) = directory.problems()
    assert str(problem).startswith("app/addonmgr.yaml:3: there is no profile 'prdo'") and directory.hold()
    assert by_name(directory)["a"].error and not by_name(directory)["b"].error


def test_a_picked_profile_needs_the_root_unless_the_directory_is_empty(tmp_path):
    assert not scanned(tmp_path, {}, "prod").problems()
    directory = scanned(tmp_path, {"a.yaml": manifest("a")}, "prod")
    assert "it names none" in directory.problems()[0].message and by_name(directory)["a"].error


def test_another_profiles_inputs_are_no_manifests_and_nothing_of_them_is_pruned(tmp_path):
    own = "helm: {chart: chart, valuesFiles: [a.yaml]}\n"
    own += "profiles: {dev: {helm: {chart: next, valuesFiles: [b.yaml]}}}"
    files = chart({}, own) | {f"app/{name}": "a: 1" for name in ("a.yaml", "b.yaml", "next/Chart.yaml")}
    files |= {"web/addonmgr.yaml": "profiles: {dev: {kustomize: base}}", "web/base/a.yaml": manifest("a")}
    directory = scanned(tmp_path, ROOT | files, "prod")
    assert not directory.problems() and not bodies(directory)
    assert directory.files["web/base/a.yaml"].doubt and "app/b.yaml" not in directory.inputs["app"]


def test_one_scanner_gives_each_profile_its_own(tmp_path):
    files = {"app/addonmgr.yaml": "profiles: {dev: {namespace: d}}", "app/a.yaml": manifest("a")}
    directory = scanned(tmp_path, ROOT | files, "dev")
    for selection, namespaces in [
        (Selection(), [""]),
        (Selection(refusal="no"), []),
        (Selection(("dev",)), ["d"]),
    ]:
        directory.select(selection)
        directory.scan()
        assert [each.namespace for each in by_name(directory).values()] == namespaces
        assert directory.hold() == selection.refusal


VARIABLES = dict(
    parse_vars_file(b"L: [{n: 30, s: '30', b: true}]\nM: {a: '${L}'}\nE: []\nT: 1.10", "v").variables
)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${L}", [{"n": 30, "s": "30", "b": True}]),
        ("${M}", {"a": "${L}"}),
        ("${E:=other}", []),
        ("${UNSET:=${E}}", []),
        ("${UNSET:=${T}}", "1.10"),
        ("$${L}", "${L}"),
    ],
)
def test_a_list_or_a_mapping_fills_a_whole_value(text, value):
    substitution = Substitution(VARIABLES)
    assert substitution.fill({"key": text}) == {"key": value} and not substitution.faults


@pytest.mark.parametrize("value", ["a ${L}", "${L}${L}", "${L:int}", {"${M}": 1}])
def test_it_is_an_error_inside_a_text(value):
    substitution = Substitution(VARIABLES)
    substitution.fill(value)
    assert "is a list or a mapping" in substitution.message
