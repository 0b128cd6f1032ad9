import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from addonmgr.core.block import BlockKind
from addonmgr.core.model import Mode, Policy
from addonmgr.engine.offline.contents import Checkout
from addonmgr.source.settings.model import json_schema
from tests.source.samples import by_name, manifest, scanned, write

DOCS = Path(__file__).parents[2] / "docs"
PATCH = "patches:\n- target: {%s}\n  patch: %s\n"


def withheld(directory):
    return {name for name, m in by_name(directory).items() if m.error}


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "addonmgr.schema.json").read_text())
    assert published == json_schema(), "run: addonmgr schema > docs/addonmgr.schema.json"


def test_the_documented_examples_fit_the_schema():
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "settings.md").read_text(), re.DOTALL)
    validator = jsonschema.Draft202012Validator(json_schema())
    assert examples
    assert [e.message for text in examples for e in validator.iter_errors(yaml.safe_load(text))] == []
    assert not validator.is_valid({"mod": "Reconcile"})


def test_the_nearest_file_wins_per_key_and_lists_add_up(tmp_path):
    ignore = "ignore: [{target: {kind: ConfigMap}, paths: [/data/%s]}]\n"
    outer = "mode: reconcile\nnamespace: outer\nrecreate: true\nhandEdits: revert\npaused: true\n"
    inner = "namespace: inner\nhandEdits: keep\npaused: false\n"
    files = {
        "addonmgr.yaml": outer + ignore % "a" + PATCH % ("", "{data: {a: outer, b: outer}}"),
        "x/addonmgr.yaml": inner + ignore % "b" + PATCH % ("name: a", "{data: {b: inner, c: null}}"),
        "x/y/a.yaml": manifest("a", "data: {c: own}"),
        "b.yaml": manifest("b", "  namespace: own"),
    }
    directory = scanned(tmp_path, files)
    a, b = by_name(directory)["a"], by_name(directory)["b"]
    assert (a.mode, a.namespace, b.namespace) == (Mode.RECONCILE, "inner", "own")
    assert a.policy == Policy(ignore=("/data/a", "/data/b"), recreate=True, paused=True)
    assert b.policy.revert_hand_edits
    assert a.body()["data"] == {"a": "outer", "b": "inner"}
    assert directory.problems() == []


def test_the_keys_for_failures_and_restarts_are_inherited(tmp_path):
    outer = "onFailure: rollback\nfailAfter: 1m30s\nrollbackPastHooks: true\nrestartOnChange: true"
    files = {
        "addonmgr.yaml": outer,
        "x/addonmgr.yaml": "onFailure: keep\nfailAfter: 5\nrollbackPastHooks: false\nrestartOnChange: false",
        "x/a.yaml": manifest("a"),
        "y/addonmgr.yaml": "mode: Reconcile",
        "y/b.yaml": manifest("b"),
    }
    assert {name: each.policy for name, each in by_name(scanned(tmp_path, files)).items()} == {
        "a": Policy(fail_after=5),
        "b": Policy(rolls_back=True, fail_after=90, rolls_back_past_hooks=True, restarts_on_change=True),
    }


@pytest.mark.parametrize(
    ("text", "message", "line"),
    [
        ("mode: Reconcile\nnamspace: a", "unknown key 'namspace': did you mean 'namespace'?", 2),
        ("depends_on: []", "did you mean 'dependsOn'?", 1),
        ("mode: Always", "mode: 'Always' is not a mode", 1),
        ("namespace: A_b", "namespace must be at most 63", 1),
        ("namespace:", "namespace: it has no value", 1),
        (PATCH % ("name: ", "{}"), "target.name: it has no value", 2),
        ("paused: 'true'", "paused must be true or false", 1),
        ("handEdits: undo", "handEdits must be 'keep' or 'revert'", 1),
        ("onFailure: undo", "onFailure must be 'keep' or 'rollback'", 1),
        ("failAfter: soon", "failAfter: 'soon' is not a duration", 1),
        ("failAfter: true", "failAfter: True is not a duration", 1),
        ("failAfter: -5", "failAfter: -5 is not a duration", 1),
        ("failAfter: [hunter2]", "failAfter: it must be a duration", 1),
        ("failAfter: 0", "failAfter: 0 is too short; the least is 1s", 1),
        ("failAfter: 500ms", "is too short", 1),
        ("rollbackPastHooks: 1", "rollbackPastHooks must be true or false", 1),
        ("restartOnChange: always", "restartOnChange must be true or false", 1),
        ("dependsOn: a", "dependsOn must be a list", 1),
        ("enabled: false\nmod: x", "did you mean 'mode'?", 2),
        ("- a", "the file must be a mapping", 1),
        ("mode: [", "invalid YAML", 2),
        ("paused: true\n---\nmode: Reconcile", "one document", 3),
        ("patches: []\npatches: []", "patches is repeated", 2),
        (manifest("a"), "rename this manifest", 1),
        (PATCH % ("knid: a", "{}"), "'knid' in patches[0].target: did you mean 'kind'?", 2),
        (PATCH % ("", "hunter2"), "patches[0].patch must be a list of operations", 3),
        (PATCH % ("", "[{op: add, path: a, value: hunter2}]"), "patch[0].path must be a JSON pointer", 3),
        (PATCH % ("", "[{op: add, path: /a}]"), "add needs a `value`", 3),
        (PATCH % ("", "[{op: move, path: /a, form: /b}]"), "did you mean 'from'?", 3),
        ("ignore: [{paths: [/a]}]", "ignore[0].target is missing", 1),
    ],
)
def test_broken_settings_withhold_their_folder_and_hold_pruning(tmp_path, text, message, line):
    files = {"x/addonmgr.yaml": text, "x/y/a.yaml": manifest("a"), "b.yaml": manifest("b")}
    directory = scanned(tmp_path, files)
    (problem,) = directory.problems()
    assert message in problem.message and "hunter2" not in problem.message
    assert (problem.file, problem.line, problem.error) == ("x/addonmgr.yaml", line, True)
    assert withheld(directory) == {"a"}
    assert "x/addonmgr.yaml" in directory.hold()


@pytest.mark.parametrize("name", ["addonmgr.yml", "Addonmgr.yaml", ".addonmgr.yaml", "addonmgr.yaml.txt"])
def test_misnamed_settings_count_as_broken(tmp_path, name):
    directory = scanned(tmp_path, {name: "paused: true", "a.yaml": manifest("a")})
    assert [str(p) for p in directory.problems()] == [
        f"{name}: a folder's settings are read only from addonmgr.yaml: rename this file"
    ]
    assert withheld(directory) == {"a"} and directory.hold()


def test_a_disabled_folder_is_not_there(tmp_path):
    directory = scanned(tmp_path, {"x/a.yaml": manifest("a"), "x/bad.yaml": "[", "x/y/addonmgr.yaml": "["})
    write(tmp_path, {"x/addonmgr.yaml": "enabled: false\n" + PATCH % ("name: z", "{}")})
    assert directory.scan([str(tmp_path / "x/addonmgr.yaml")]) == {"x/a.yaml": None, "x/bad.yaml": None}
    assert directory.scan([str(tmp_path / "x/a.yaml")]) == {}
    assert (directory.problems(), directory.hold()) == ([], "")


def test_a_pause_covers_paths_that_are_gone(tmp_path):
    files = {"x/addonmgr.yaml": "paused: true", "z/addonmgr.yaml": "paused: true\nenabled: false"}
    directory = scanned(tmp_path, files)
    paths = ["x/a.yaml", "x/gone/a.yaml", "z/a.yaml", "xy/a.yaml", "a.yaml", "/elsewhere/x/a.yaml"]
    assert [directory.paused(path) for path in paths] == [True, True, True, False, False, False]


def test_a_patch_runs_before_the_mode_is_read_and_touches_one_side_of_an_alias(tmp_path):
    patch = "[{op: replace, path: /metadata/labels/addonmanager.kubernetes.io~1mode, value: ensureexists}]"
    text = manifest("a", "  labels: &l {addonmanager.kubernetes.io/mode: bad}\ndata: *l")
    (a,) = by_name(
        scanned(tmp_path, {"addonmgr.yaml": PATCH % ("group: ''", patch), "a.yaml": text})
    ).values()
    assert (a.mode, a.error, *a.body()["data"].values()) == (Mode.ENSURE_EXISTS, None, "bad")


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ("[{op: test, path: /stringData/k, value: hunter3}]", "test /stringData/k"),
        ("[{op: replace, path: /stringData/x/y, value: hunter3}]", "path does not exist"),
        ("[{op: remove, path: /stringData/k/0}]", "path does not exist"),
        ("[{op: copy, from: /nowhere, path: /a}]", "path does not exist"),
        ("{metadata: {name: other}}", "may not change"),
        ("{metadata: {namespace: other}}", "may not change"),
        ("[{op: remove, path: /metadata}]", "may not change"),
    ],
)
def test_a_failed_patch_withholds_the_object_under_its_own_identity(tmp_path, patch, message):
    secret = manifest("a", "stringData: {k: hunter2}", "Secret")
    files = {"addonmgr.yaml": PATCH % ("name: a", patch), "a.yaml": secret, "b.yaml": manifest("b")}
    directory = scanned(tmp_path, files)
    error = by_name(directory)["a"].error.message
    assert message in error and "addonmgr.yaml:2" in error and "hunter" not in error
    assert withheld(directory) == {"a"} and not directory.hold()


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("kind: Secret, name: typo", {"s"}),
        ("kind: Secret, name: c", {"s", "c"}),
        ("kind: Secrte", {"s", "c", "d"}),
        ("name: outside", {"s", "c", "d"}),
    ],
)
def test_a_patch_that_matches_nothing_withholds_what_it_could_mean(tmp_path, target, expected):
    files = {f"x/{name}.yaml": manifest(name) for name in "cd"} | {"o.yaml": manifest("outside")}
    files |= {"x/addonmgr.yaml": PATCH % (target, "{}"), "x/s.yaml": manifest("s", kind="Secret")}
    directory = scanned(tmp_path, files)
    assert withheld(directory) == expected
    assert [(p.file, p.line, p.error) for p in directory.problems()] == [("x/addonmgr.yaml", 2, True)]


def test_the_arrival_of_a_patchs_target_frees_the_other_files(tmp_path):
    directory = scanned(tmp_path, {"addonmgr.yaml": PATCH % ("name: b", "{}"), "a.yaml": manifest("a")})
    write(tmp_path, {"b.yaml": manifest("b")})
    assert set(directory.scan([str(tmp_path / "b.yaml")])) == {"a.yaml", "b.yaml"}
    assert not withheld(directory) and not directory.problems()


def test_an_ignore_that_matches_nothing_is_a_warning(tmp_path):
    files = {"addonmgr.yaml": "ignore: [{target: {name: z}, paths: [/a]}]", "a.yaml": manifest("a")}
    directory = scanned(tmp_path, files)
    assert [p.error for p in directory.problems()] == [False]
    assert not withheld(directory)


def with_dependencies(root, settings):
    files = {f"{folder}/m.yaml": manifest(folder.replace("/", "-")) for folder in ("a", "a/x", "b", "c")}
    return scanned(root, files | {f"{f}/addonmgr.yaml": f"dependsOn: {v}" for f, v in settings.items()})


def test_dependencies_add_up_and_no_folder_waits_for_itself(tmp_path):
    directory = with_dependencies(tmp_path, {".": "[./b/, /c]", "a": "[a/x]"})
    waits = {name: m.policy.depends_on for name, m in by_name(directory).items()}
    assert waits == {"a": ("b", "c", "a/x"), "a-x": ("b", "c"), "b": (), "c": ()}
    assert directory.problems() == []


@pytest.mark.parametrize(
    ("settings", "message", "expected"),
    [
        ({"a": "[z]"}, "'z', which is no folder", {"a", "a-x"}),
        ({"b": "[../a]"}, "no folder", {"b"}),
        ({"b": "[c]", "c": "[]\nenabled: false"}, "enabled: false", {"b"}),
        ({"b": "[b]"}, "cycle", {"b"}),
        ({"b": "[/]"}, "cycle", {"b"}),
        ({"a/x": "[a]"}, "cycle", {"a-x"}),
        ({"a/x": "[b]", "b": "[a]", "c": "[b]"}, "a -> b -> a", {"a-x", "b"}),
    ],
)
def test_a_dependency_that_can_never_be_met_is_an_error(tmp_path, settings, message, expected):
    directory = with_dependencies(tmp_path, settings)
    assert message in directory.problems()[0].message
    assert withheld(directory) == expected


@pytest.mark.parametrize("slip", ["mdoe: Reconcile", "mode: [", "patches:\n- target:\n    namespace: other"])
def test_a_slip_in_the_settings_leaves_the_objects_in_their_namespace(tmp_path, slip):
    files = {"addonmgr.yaml": f"{slip}\nnamespace: 'web' # ours\n", "app/a.yaml": manifest("a")}
    withheld = by_name(scanned(tmp_path, files))["a"]
    assert withheld.namespace == "web" and withheld.error.kind is BlockKind.SETTINGS


def test_a_slip_in_the_namespace_key_leaves_the_namespace_that_was_last_read(tmp_path):
    directory = scanned(tmp_path, {"addonmgr.yaml": "namespace: web", "app/a.yaml": manifest("a")})
    (tmp_path / "addonmgr.yaml").write_text("namespce: web")
    directory.scan()
    withheld = by_name(directory)["a"]
    assert withheld.namespace == "web" and withheld.error.kind is BlockKind.SETTINGS


def test_a_missing_vars_file_is_not_also_an_error_for_each_variable(tmp_path):
    files = {"a.yaml": manifest("a", 'data: {k: "${K}"}'), "b.yaml": manifest("b-${K}")}
    root = write(tmp_path / "addons", files | {"addonmgr.yaml": "mode: Reconcile\nsubstitute: true"})
    (problem,) = Checkout(root, None, tmp_path / "none.yaml").read().problems
    assert "does not exist" in problem.message and "this withholds ConfigMap a" in problem.message
