"""Which addon a file is in, and what is in the directory without being a manifest."""

import gzip
import json
import os
import time

import pytest

from addonmgr.core.model import Rendering
from addonmgr.source import plain
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.files import reading
from addonmgr.source.open_rules import OpenRules
from addonmgr.source.yaml import documents
from tests.source.loop import Loop
from tests.source.samples import by_name, chart, manifest, scanned, write


def addons(directory):
    return {name: each.addon for name, each in by_name(directory).items()}


def test_a_loose_file_a_top_folder_and_a_marked_folder_are_addons(tmp_path):
    files = {
        "a.yaml": "a",
        "net/b.yaml": "b",
        "net/x/c.yaml": "c",
        "net/cni/d.yaml": "d",
        "net/cni/x/e.yaml": "e",
    }
    write(tmp_path, {"net/cni/addonmgr.yaml": "addon: true", "net/x/bad.yaml": "["})
    directory = scanned(tmp_path, {file: manifest(name) for file, name in files.items()})
    assert addons(directory) == {"a": "a.yaml", "b": "net", "c": "net", "d": "net/cni", "e": "net/cni"}
    assert directory.files["net/x/bad.yaml"].addon == "net"


@pytest.mark.parametrize("text", ["addon: true\nmoed: x", "addon: true\na: [", "{mode: 1, addon: true}"])
def test_broken_settings_move_no_file_to_another_addon(tmp_path, text):
    directory = scanned(tmp_path, {"net/cni/addonmgr.yaml": text, "net/cni/a.yaml": manifest("a")})
    assert addons(directory) == {"a": "net/cni"} and directory.hold()


def test_settings_that_turn_unreadable_leave_the_addon_as_it_was(tmp_path):
    directory = scanned(tmp_path, {"net/cni/addonmgr.yaml": "addon: true", "net/cni/a.yaml": manifest("a")})
    for text, addon in (("[", "net/cni"), ("mode: Reconcile", "net")):
        write(tmp_path, {"net/cni/addonmgr.yaml": text})
        directory.scan()
        assert addons(directory) == {"a": addon}


@pytest.mark.parametrize(
    ("text", "release"), [("release: 7", 7), ("release: 0", 0), ("mode: Reconcile", None)]
)
def test_the_release_is_read_at_the_root(tmp_path, text, release):
    assert scanned(tmp_path, {"addonmgr.yaml": text}).release == release


@pytest.mark.parametrize(
    ("folder", "text", "message"),
    [
        ("a/", "release: 1", "at its root"),
        ("", "release: '1'", "whole number"),
        ("", "addon: true", "cannot be an addon"),
        ("", "helm: {chart: c}", "cannot be an addon"),
        ("a/", "helm: {chart: c}\nkustomize: k", "either helm or kustomize"),
        ("a/", "helm:", "has no value"),
        ("a/", "helm: {chart: ../c}", "inside this folder"),
        ("a/", "helm: {chart: c, valuesFiles: [/v.yaml]}", "inside this folder"),
        ("a/", "helm: {chart: 'oci://registry.example/c'}", "nothing is downloaded"),
        ("a/", "helm: {chart: c, releaseName: --debug}", "at most 53"),
        ("a/", "helm: {chart: c, valueFiles: []}", "did you mean 'valuesFiles'"),
        ("", "vars: {a-b: c}", "no name for a variable"),
        ("", "vars: {A: [.inf]}", "in quotes"),
        ("", "images: [{from: 'https://quay.io', to: m.example}]", "no scheme"),
        ("", "exclude: [{}]", "every object"),
    ],
)
def test_a_key_that_cannot_work_is_refused(tmp_path, folder, text, message):
    (problem,) = scanned(tmp_path, {f"{folder}addonmgr.yaml": text}).problems()
    assert problem.error and message in problem.message


@pytest.mark.parametrize(("size", "end", "cut"), [(4096, "#", True), (4096, "\n", False), (4095, "#", False)])
def test_a_file_that_ends_at_a_disk_block_with_no_newline_may_be_cut(tmp_path, size, end, cut):
    directory = scanned(tmp_path, {"a.yaml": manifest("a").ljust(size - 1, "#") + end})
    assert directory.files["a.yaml"].may_be_cut is cut


AUDIT = json.dumps({"kind": "Event", "apiVersion": "audit.k8s.io/v1", "metadata": {}}) + "\n"
STRAYS = {
    "short log": lambda: '{"level": "info"}\n' * 50,
    "long log": lambda: '{"level": "info"}\n' * 120_000 + '{"lev',
    "audit log": lambda: AUDIT * 120_000,
    "text": lambda: "12:00 started: a: b\n" * 20_000,
    "many documents": lambda: "kind: a\nof: apiVersion metadata\n---\n" * 120_000,
    "one YAML document": lambda: "apiVersion: v1\nmetadata:\n" + "- kind: a\n" * documents.MAX_VALUES,
    "a list of other things": lambda: "items:\n" + "- {apiVersion: 1, kind: 2, metadata: 3}\n" * 130_000,
    "one JSON document": lambda: '{"apiVersion": "v1", "metadata": [' + '{"kind": 1},' * 800_000 + "1]}",
}


@pytest.mark.parametrize("name", STRAYS)
def test_a_stray_file_gives_one_warning_and_keeps_only_what_it_held(tmp_path, name):
    directory = scanned(tmp_path, {"log.json": STRAYS[name](), "a.yaml": manifest("a")})
    (problem,) = directory.problems()
    assert (problem.file, problem.error) == ("log.json", False)
    assert directory.files["log.json"].doubt and not directory.hold() and "a" in by_name(directory)


def test_a_stray_file_past_the_size_limit_is_judged_by_its_start(tmp_path):
    write(tmp_path, {"log.json": "{}\n" * reading.HEAD})
    os.truncate(tmp_path / "log.json", 1 << 36)
    directory = scanned(tmp_path)
    assert [problem.error for problem in directory.problems()] == [False] and not directory.hold()


def test_a_long_list_is_no_stray_file(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_VALUES", 50)
    monkeypatch.setattr(documents, "MAX_JSON_TEXT", 500)
    items = [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"a{n}"}} for n in range(200)]
    text = json.dumps({"apiVersion": "v1", "items": items, "kind": "List"})
    lines = "\n".join(map(json.dumps, items))
    directory = scanned(
        tmp_path, {"a.json": text, "b.yaml": f"---\n{text}", "c.json": lines, "d.json": lines + "{"}
    )
    assert [len(file.manifests) for file in directory.files.values()] == [200, 200, 200, 0]
    assert directory.hold().startswith("d.json")


def test_a_log_that_keeps_growing_is_seldom_read_and_holds_nothing(tmp_path, monkeypatch):
    loop, reads, parse = Loop(write(tmp_path, {"log.json": AUDIT * 200})), [], plain.parse_file
    monkeypatch.setattr(plain, "parse_file", lambda *args, **more: reads.append(1) or parse(*args, **more))
    started = time.monotonic()
    for _ in range(50):
        with open(tmp_path / "log.json", "a") as log:
            log.write(AUDIT)
            log.flush()
            loop.run(0.005)
            assert not loop.watcher.busy and not loop.directory.hold()
    assert len(reads) <= time.monotonic() - started
    write(tmp_path, {"log.json": manifest("a")})
    loop.sees("a")
    loop.watcher.close()


def test_an_unnamed_chart_gives_one_warning_and_keeps_what_it_may_have_made(tmp_path):
    files = chart(
        {"a.yaml": "{{ if }}", "b.yaml": manifest("b"), "charts/x/Chart.yaml": "name: x"}, "mode: Reconcile"
    )
    directory = scanned(tmp_path, files | {"app/prod.yaml": "a: 1", "app/beside.yaml": manifest("beside")})
    (problem,) = directory.problems()
    assert not problem.error and "add `helm: {chart: chart}` to app/addonmgr.yaml" in problem.message
    assert set(by_name(directory)) == {"beside"} and not directory.hold()
    assert directory.files["app/addonmgr.yaml"].doubt and directory.files["app/chart/templates/b.yaml"].doubt


@pytest.mark.parametrize(
    ("names", "lines"),
    [
        (["app/demo-1.tgz"], "helm: {chart: demo-1.tgz}"),
        (
            ["app/base/kustomization.yaml", "app/overlays/default/Kustomization"],
            "kustomize: overlays/default",
        ),
    ],
)
def test_the_doubt_about_unnamed_inputs_goes_with_them(tmp_path, names, lines):
    directory = scanned(tmp_path, dict.fromkeys(names, "resources: []"))
    (problem,) = directory.problems()
    assert lines in problem.message and directory.files["app/addonmgr.yaml"].doubt
    for name in names:
        (tmp_path / name).unlink()
    directory.scan([str(tmp_path / name) for name in names])
    assert (directory.files, directory.problems()) == ({}, [])


def test_a_manifest_may_be_named_like_a_kustomization(tmp_path):
    directory = scanned(tmp_path, {"app/kustomization.yaml": manifest("a")})
    assert list(directory.files) == ["app/kustomization.yaml"] and not directory.problems()


def test_a_chart_is_read_but_not_rendered_for_the_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    settings = "namespace: gpu\nhelm: {chart: chart, valuesFiles: [v.yaml], values: {b: 2}}\n"
    directory = DirectoryScanner(write(tmp_path, chart({"a.yaml": "a"}, settings) | {"app/v.yaml": "a: 1"}))
    (file,) = directory.scan().values()
    assert (file.chart.release, file.chart.namespace, file.pending, file.manifests) == (
        "demo",
        "gpu",
        True,
        (),
    )

    def inputs(changes):
        write(tmp_path, changes)
        directory.scan()
        return directory.files["app/addonmgr.yaml"].inputs

    same = {
        "app/v.yaml": "# note\n{b: 0, a: 1}",
        "app/addonmgr.yaml": settings + "recreate: true",
        "app/chart/a~": "a",
    }
    assert inputs(same) == file.inputs
    assert len({file.inputs, inputs({"app/v.yaml": "a: 2"}), inputs({"app/chart/files/x.conf": "x"})}) == 3
    (tmp_path / "app").rename(tmp_path / "moved")
    last = directory.files["app/addonmgr.yaml"].inputs
    assert directory.scan()["moved/addonmgr.yaml"].inputs == last


def test_a_stored_rendering_gets_the_present_settings(tmp_path):
    patches = "patches:\n- {target: {name: a}, patch: {data: {k: v}}}\n"
    patches += "- {target: {kind: ConfigMap, name: x}, patch: {}}"
    directory = DirectoryScanner(write(tmp_path, chart({}, f"helm: {{chart: chart}}\n{patches}")))
    (file,) = directory.scan().values()
    parsed, rules = file.unpack(Rendering("", "", gzip.compress(manifest("a").encode()))), OpenRules()
    matches = {rule: rule in parsed.matched for rule in file.open_rules}
    (rendered,) = rules.take({"app/addonmgr.yaml": parsed.file}, {"app/addonmgr.yaml": matches}).values()
    ((problem,), (made,)) = rules.problems(), rendered.manifests
    assert (
        made.body()["data"] == {"k": "v"}
        and "patches[1]" in made.error.message
        and "matches no" in problem.message
    )
    assert (rendered.inputs, rendered.doubt, rendered.pending, directory.problems()) == (
        file.inputs,
        None,
        False,
        [],
    )
    assert "yields no objects" in file.unpack(Rendering("", "", gzip.compress(b""))).file.problems[0].message
