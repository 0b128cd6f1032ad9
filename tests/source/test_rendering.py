"""Charts, kustomizations and encrypted files, with the real programs."""

import base64
import io
import os
import shutil
import subprocess
import tarfile
import threading

import pytest
import yaml

from addonmgr.source.render import pool, program
from tests.source.loop import Loop
from tests.source.samples import (
    bodies,
    by_name,
    chart,
    encrypted,
    manifest,
    new_key,
    only_error,
    scanned,
    write,
)
from tests.support.objects import deployment

pytestmark = pytest.mark.usefixtures("programs")

KEY = "app/addonmgr.yaml"
WORD = manifest("a", "data: {word: {{ .Values.word | quote }}}\n")
SECRET = manifest("login", "stringData: {password: hunter2}\n", kind="Secret")
KUSTOMIZATION = {
    KEY: "kustomize: overlays/default\n",
    "app/base/kustomization.yaml": "resources: [a.yaml]\nconfigMapGenerator: [{name: c, files: [k=x.conf]}]",
    "app/base/a.yaml": manifest("a"),
    "app/base/x.conf": "one",
    "app/overlays/default/kustomization.yaml": "namePrefix: p-\nresources: [../../base]\n",
}


def hook(name, events, more=""):
    return manifest(name, f"  annotations: {{helm.sh/hook: '{events}', {more}}}\n")


@pytest.fixture
def runs(monkeypatch):
    names, run = [], program.run
    monkeypatch.setattr(program, "run", lambda name, *args: names.append(name) or run(name, *args))
    return names


@pytest.fixture
def watch(monkeypatch):
    monkeypatch.setattr(pool, "QUIET_AFTER_NEW_FILES", 0.1)
    loops = []
    yield lambda root: loops.append(Loop(root)) or loops[-1]
    for loop in loops:
        loop.watcher.close()


@pytest.fixture
def recipient(programs, tmp_path_factory, monkeypatch):
    path = tmp_path_factory.mktemp("key") / "key"
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(path))
    return new_key(path)


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_a_chart_yields_objects_and_hooks_under_its_folders_settings(tmp_path, monkeypatch, programs):
    monkeypatch.setenv("HELM_NAMESPACE", "other")
    settings = """
mode: Reconcile
namespace: gpu
substitute: true
vars: {WORD: "--set=a: b\\n😀\\u0085"}
helm: {chart: chart, releaseName: r, valuesFiles: [1.yaml, 2.yaml], values: {m: {c: "${WORD}"}, word: null}}
patches: [{target: {name: kept}, patch: {data: {k: v}}}]
"""
    templates = {
        "a.yaml": manifest(
            "{{ .Release.Name }}-{{ .Release.Namespace }}",
            "spec: {{ toJson .Values | b64enc }}\ndata: {k: '${X}'}",
        ),
        "kept.yaml": manifest("kept", "  annotations: {helm.sh/resource-policy: keep}"),
        "crds/crd.yaml": manifest(
            "crd", kind="CustomResourceDefinition", api_version="apiextensions.k8s.io/v1"
        ),
        "1.yaml": hook("late", "post-install,post-delete", "helm.sh/hook-delete-policy: hook-succeeded"),
        "2.yaml": hook("early", "pre-upgrade", "helm.sh/hook-weight: '-5'"),
        "3.yaml": "---\n".join(hook(name, name) for name in ("test", "pre-delete", "post-rollback")),
    }
    beside = {
        "app/1.yaml": "m: {a: 1, b: 1, c: 1}",
        "app/2.yaml": "m: {b: 2}",
        "app/beside.yaml": manifest("beside"),
    }
    directory = scanned(tmp_path, chart(templates, settings) | beside)

    found, file = bodies(directory), directory.files[KEY]
    assert (set(found), directory.problems()) == ({"r-gpu", "kept", "crd", "beside"}, [])
    assert (
        base64.b64decode(found["r-gpu"]["spec"]).decode() == '{"m":{"a":1,"b":2,"c":"--set=a: b\\n😀\x85"}}'
    )
    assert (found["r-gpu"]["data"], found["kept"]["data"]) == ({"k": "${X}"}, {"k": "v"})
    assert found["kept"]["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert {(m.namespace, m.addon, m.file, m.sensitive) for m in file.manifests} == {
        ("gpu", "app", KEY, False)
    }
    assert [(h.manifest.name, h.events, h.weight, h.delete_policies) for h in file.hooks] == [
        ("early", {"pre-upgrade"}, -5, {"before-hook-creation"}),
        ("late", {"post-install", "post-delete"}, 0, {"hook-succeeded"}),
        ("post-rollback", {"post-rollback"}, 0, {"before-hook-creation"}),
        ("pre-delete", {"pre-delete"}, 0, {"before-hook-creation"}),
    ]


def test_hooks_may_share_a_name_with_each_other_and_with_an_object(tmp_path):
    templates = {
        "1.yaml": manifest("a"),
        "2.yaml": hook("a", "pre-upgrade"),
        "3.yaml": hook("a", "post-delete"),
    }
    directory = scanned(tmp_path, chart(templates))
    file = directory.files[KEY]
    assert ([each.name for each in file.manifests], directory.problems()) == (["a"], [])
    assert sorted(event for each in file.hooks for event in each.events) == ["post-delete", "pre-upgrade"]


GENERATES = """
resources: [web.yaml, own.yaml]
configMapGenerator:
- {name: varies, literals: ["k=${A}"]}
- {name: fixed-name, literals: ["k=${A}"], options: {disableNameSuffixHash: true}}
- {name: labelled, literals: ["k=$${A}"], options: {labels: {a: "${A:=x}"}}}
- {name: defaulted, literals: ["k=${B:=b}"]}
- {name: opted-out, literals: ["k=${A}"], options: {annotations: {addonmgr/substitute: "false"}}}
- {name: flux, literals: ["k=${A}"], options: {labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}}}
secretGenerator: [{name: login, literals: ["k=${A}"]}]
"""


def test_a_variable_renames_only_the_generated_object_whose_data_it_changes(tmp_path):
    uses = deployment(container={"envFrom": [{"configMapRef": {"name": "varies"}}]})
    files = {
        "app/kustomization.yaml": GENERATES,
        "app/web.yaml": yaml.safe_dump(uses),
        "app/own.yaml": manifest("own-bcdfghkmt2", "data: {k: '${A}'}"),
    }

    def built(settings):
        directory = scanned(tmp_path, files | {KEY: f"mode: Reconcile\nkustomize: .\n{settings}"})
        found = bodies(directory)
        (container,) = found["web"]["spec"]["template"]["spec"]["containers"]
        return found, container["envFrom"][0]["configMapRef"]["name"]

    unfilled, first = built("")
    one, second = built("substitute: true\nvars: {A: one}")
    two, third = built("substitute: true\nvars: {A: two}")
    assert len({first, second, third}) == 3
    assert [one[name]["data"] for name in one if name.startswith(("opted-out", "flux"))] == [
        {"k": "${A}"}
    ] * 2
    assert unfilled.keys() - {first} == one.keys() - {second} == two.keys() - {third}
    assert (one[second]["data"], two[third]["data"]) == ({"k": "one"}, {"k": "two"})
    assert built("substitute: true\nvars: {A: one, UNUSED: x}") == (one, second)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ('{{ fail "set a domain" }}', "templates/a.yaml:1:3): set a domain"),
        ("# nothing", "yields no objects"),
        (hook("a", "pre-delete"), "yields no objects"),
        (manifest("''"), "of demo/templates/a.yaml: this ConfigMap has no name"),
        (manifest("a", 'data: {k: {{ repeat 200000 "x" }}}'), "printed more than"),
    ],
)
def test_a_failed_rendering_is_one_error_and_spares_other_addons(tmp_path, monkeypatch, template, message):
    monkeypatch.setattr(program, "MAX_OUTPUT", 100_000)
    settings = "helm: {chart: chart}\npatches: [{target: {name: a}, patch: {}}]"
    directory = scanned(tmp_path, chart({"a.yaml": template}, settings) | {"b.yaml": manifest("b")})
    assert message in only_error(directory) and not by_name(directory)["b"].error


def test_a_rendering_that_hangs_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "TIMEOUT", 0.5)
    template = "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}"
    assert "did not finish within 0.5 s" in only_error(scanned(tmp_path, chart({"a.yaml": template})))


def test_a_missing_program_is_tried_again_and_at_rest_none_runs(tmp_path, monkeypatch, runs):
    monkeypatch.setattr(pool, "RETRY_AFTER", 0)
    with monkeypatch.context() as without:
        without.setenv("PATH", "")
        directory = scanned(tmp_path, chart({"a.yaml": WORD}))
    assert "helm is not on PATH" in only_error(directory)
    assert directory.scan()[KEY].manifests
    runs.clear()
    write(tmp_path, {"app/chart/templates/a.yaml": WORD, "b.yaml": manifest("b")})
    assert (list(directory.scan()), runs) == (["b.yaml"], [])


def pack(folder, *more):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(folder, "demo")
        for member in more:
            archive.addfile(member)
    return packed.getvalue()


def test_a_tgz_is_the_same_chart_and_must_be_whole_and_keep_to_itself(tmp_path):
    unpacked = scanned(tmp_path / "one", chart({"a.yaml": WORD}))
    folder, link = tmp_path / "one/app/chart", tarfile.TarInfo("demo/link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "outside")

    def scan(data):
        (write(tmp_path / "two", {KEY: "helm: {chart: c.tgz}"}) / "app/c.tgz").write_bytes(data)
        return scanned(tmp_path / "two")

    assert scan(pack(folder)).files == unpacked.files
    assert "not a whole .tgz" in only_error(scan(pack(folder)[:-5]))
    for member in (link, tarfile.TarInfo("demo/../../outside")):
        assert "leads out of the chart" in only_error(scan(pack(folder, member)))


@pytest.mark.parametrize("link", ["app/chart/files", "app/v.yaml"])
def test_a_link_cannot_leave_the_addon(tmp_path, link):
    write(tmp_path, {"outside": "a: 1"})
    root = write(tmp_path / "addons", chart({"a.yaml": WORD}, "helm: {chart: chart, valuesFiles: [v.yaml]}"))
    (root / link).symlink_to(tmp_path / "outside")
    assert "leads out of this folder" in only_error(scanned(root))


def test_an_edit_to_any_input_of_a_kustomization_is_noticed(tmp_path, watch):
    loop = watch(write(tmp_path, KUSTOMIZATION))
    loop.until(lambda: by_name(loop.directory))
    before = set(by_name(loop.directory))
    assert len(before) == 2 and "p-a" in before and list(loop.directory.files) == [KEY]
    write(tmp_path, {"app/base/x.conf": "two"})
    loop.until(lambda: {"k": "two"} in [body.get("data") for body in bodies(loop.directory).values()])
    assert before & set(by_name(loop.directory)) == {"p-a"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("resources: ['https://git.invalid/a/b']", "https://git.invalid/a/b is remote"),
        ("Bases: ['git@git.invalid:a/b']", "is remote"),
        ("patches: [{path: 'https://git.invalid/p'}]", "is remote"),
        (
            "transformers: ['{apiVersion: builtin, kind: PatchTransformer, path: \"https://git.invalid/p\"}']",
            "is remote",
        ),
        ("resources: [../../other]", "../../other lies outside app"),
        ("generators: [a.yaml]", "the plugin ConfigMap is refused"),
        ("helmCharts: [{name: a}]", "helmCharts is refused"),
        ("resources: [gone.yaml]", "base/gone.yaml is neither a file nor"),
        ("resources: [a.yaml]\nnonsense: 1", "kustomize failed: "),
        ("resources: [", "app/base/kustomization.yaml:2: invalid YAML"),
    ],
)
def test_a_kustomization_that_cannot_be_built_keeps_even_what_its_files_held(tmp_path, runs, text, message):
    directory = scanned(tmp_path, KUSTOMIZATION | {"app/base/kustomization.yaml": text})
    assert message in only_error(directory) and directory.files["app/base/a.yaml"].doubt
    assert bool(runs) == ("failed" in message)


def test_a_chart_that_is_copied_back_slowly_never_looks_smaller(tmp_path, watch, monkeypatch):
    monkeypatch.setattr(pool, "QUIET_AFTER_LOST_FILES", 3)
    files = chart({f"{name}.yaml": manifest(name) for name in "abc"})
    loop = watch(write(tmp_path, files))
    loop.sees("a", "b", "c")
    loop.deltas.clear()
    shutil.rmtree(tmp_path / "app/chart")
    for name, text in files.items():
        loop.run(0.3)
        assert loop.directory.undecided == {"app"}
        write(tmp_path, {name: text})
    loop.until(lambda: not loop.directory.undecided)
    assert loop.deltas == []


def test_plain_files_do_not_wait_for_a_rendering(tmp_path, watch, monkeypatch):
    loop, go, run = watch(tmp_path), threading.Event(), program.run
    monkeypatch.setattr(program, "run", lambda *args: go.wait(20) and run(*args))
    write(tmp_path, chart({"a.yaml": WORD}))
    loop.run(0.5)
    write(tmp_path, {"b.yaml": manifest("b")})
    loop.sees("b")
    assert loop.directory.files[KEY].pending and loop.directory.files[KEY].doubt
    go.set()
    loop.sees("a", "b")


def test_encrypted_inputs_are_decrypted_and_mark_all_that_they_may_reach(tmp_path, recipient, monkeypatch):
    copies, copy = [], program.tempfile.TemporaryDirectory
    monkeypatch.setattr(
        program.tempfile, "TemporaryDirectory", lambda **how: copies.append(how["dir"]) or copy(**how)
    )
    files = chart({"a.yaml": WORD}, "helm: {chart: chart, valuesFiles: [v.yaml]}") | {
        "app/v.yaml": encrypted("word: hunter2", recipient),
        "two.yaml": encrypted(SECRET + "---\n" + manifest("b"), recipient),
        "c.json": encrypted(
            '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "c"}}', recipient, kind="json"
        ),
        "k/addonmgr.yaml": "kustomize: .",
        "k/kustomization.yaml": "configMapGenerator: [{name: d, envs: [.env]}]\n"
        "generatorOptions: {disableNameSuffixHash: true}",
        "k/.env": encrypted("WORD=hunter2\n", recipient, kind="dotenv"),
    }
    directory = scanned(tmp_path, files)
    found = bodies(directory)
    assert (set(found), directory.problems()) == ({"a", "b", "c", "d", "login"}, [])
    assert found["a"]["data"]["word"] == found["d"]["data"]["WORD"] == "hunter2"
    assert base64.b64decode(found["login"]["data"]["password"]) == b"hunter2"
    assert all(each.sensitive for each in by_name(directory).values()) and copies == ["/dev/shm"] * 2


def test_no_error_shows_an_encrypted_value(tmp_path, recipient):
    files = chart(
        {"a.yaml": "{{ fail (.Values.word | upper) }}"}, "helm: {chart: chart, valuesFiles: [v.yaml]}"
    ) | {
        "app/v.yaml": encrypted("word: hunter2", recipient),
        "b.yaml": encrypted(manifest("b", "  annotations: {addonmgr/prune: hunter2}"), recipient),
    }
    directory = scanned(tmp_path, files)
    said = only_error(directory) + by_name(directory)["b"].error.message
    assert "templates/a.yaml:1" in said and "addonmgr/prune" in said and "hunter2" not in said.lower()


def test_ciphertext_is_never_applied(tmp_path, recipient):
    text = encrypted(SECRET, recipient, "--encrypted-regex=^stringData$")
    cut = scanned(tmp_path, {"a.yaml": text.partition("sops:")[0]})
    assert "without its `sops` section" in by_name(cut)["login"].error.message
    edited = scanned(tmp_path, {"a.yaml": text.replace("login", "other")})
    assert "cannot decrypt" in only_error(edited, "a.yaml") and not edited.files["a.yaml"].locked
    os.remove(os.environ["SOPS_AGE_KEY_FILE"])
    keyless = scanned(tmp_path, {"a.yaml": text})
    assert "it is encrypted" in only_error(keyless, "a.yaml") and keyless.files["a.yaml"].locked


@pytest.mark.parametrize("path", ["current", "by-way-of", "all/prod", "up/again/current"])
@pytest.mark.parametrize("is_volume", [False, True])
def test_a_kustomizations_paths_start_where_a_link_leads(tmp_path, path, is_volume):
    files = {
        "addonmgr.yaml": f"kustomize: {path}",
        "base/kustomization.yaml": "resources: [a.yaml]",
        "base/a.yaml": manifest("a"),
        "overlays/prod/kustomization.yaml": "namePrefix: p-\nresources: [../../base]",
        "by-way-of/kustomization.yaml": "resources: [../current]",
        "up/README": "",
    }
    top = write(tmp_path / "app" / ("..1" if is_volume else ""), files)
    for link, target in {"current": "overlays/prod", "all": "overlays", "up/again": "../up/more"}.items():
        (top / link).symlink_to(target)
    (top / "up/more").mkdir()
    (top / "up/more/current").symlink_to("../../current")
    assert b"name: p-a" in subprocess.check_output(["kustomize", "build", path], cwd=top)
    for entry in top.iterdir() if is_volume else ():
        (tmp_path / "app" / entry.name).symlink_to(f"..1/{entry.name}")
    directory = scanned(tmp_path)
    assert (set(bodies(directory)), directory.problems()) == ({"p-a"}, [])
