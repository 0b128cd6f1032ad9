import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from addonmgr.source import plain
from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.files import reading
from tests.source.samples import by_name, manifest, repoint, scanned, update_volume, write


@pytest.fixture
def parsed(monkeypatch):
    """The files that are parsed, in order."""
    files, parse = [], plain.parse_file

    def spy(data, file, *args, **options):
        files.append(file)
        return parse(data, file, *args, **options)

    monkeypatch.setattr(plain, "parse_file", spy)
    return files


def test_manifests_are_found_by_name_and_leftovers_are_not(tmp_path):
    wanted = ["a.yaml", "x/y/B.YML", "c.Json", "folder.yaml/d.yaml"]
    others = [".a.yaml", ".git/a.yaml", "a.yaml~", "#a.yaml#", "a.yaml.bak", "README.md"]
    (tmp_path / ".#a.yaml").symlink_to("emacs@lock")
    directory = scanned(tmp_path, dict.fromkeys(wanted + others, manifest("a")))
    assert set(directory.files) == set(wanted)
    assert (directory.hold(), directory.problems()) == ("", [])


@pytest.mark.parametrize("name", ["a.yaml.txt", "x/A.JSON.TXT"])
def test_a_manifest_that_notepad_named_is_skipped_with_a_warning(tmp_path, name):
    directory = scanned(tmp_path, {name: manifest("a")})
    [problem] = directory.problems()
    assert (problem.file, problem.error) == (name, False) and "ends in .txt" in problem.message
    assert (directory.files[name].manifests, directory.hold()) == ((), "")


def test_the_corpus_reads_cleanly(corpus):
    directory = scanned(corpus / "current")
    assert [m.error for file in directory.files.values() for m in file.manifests] == [None] * 100
    assert directory.problems() == []


def test_only_what_changed_is_parsed_and_returned(tmp_path, parsed):
    directory = scanned(tmp_path, {f"{name}.yaml": manifest(name) for name in ("a", "b", "c", "x/d")})
    parsed.clear()
    write(tmp_path, {"a.yaml": manifest("z"), "b.yaml": manifest("b"), "x/addonmgr.yaml": "namespace: other"})
    (tmp_path / "c.yaml").unlink()
    delta = directory.scan()
    assert parsed == ["a.yaml", "x/d.yaml"]
    assert delta == {"a.yaml": directory.files["a.yaml"], "c.yaml": None}
    assert directory.scan() == {}


def test_a_write_within_the_same_tick_is_seen(tmp_path, monkeypatch):
    file = str(write(tmp_path, {"a.yaml": manifest("a")}) / "a.yaml")
    frozen, stat = os.stat(file), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: frozen if path == file else stat(path, **options))
    directory = scanned(tmp_path)
    write(tmp_path, {"a.yaml": manifest("b")})
    directory.scan()
    assert set(by_name(directory)) == {"b"}


def test_a_named_change_reads_that_file_under_each_of_its_names_and_no_other(tmp_path):
    (tmp_path / "alias").symlink_to("x")
    directory = scanned(tmp_path, {"x/a.yaml": manifest("a"), "b.yaml": manifest("b")})
    write(tmp_path, {"x/a.yaml": manifest("c"), "b.yaml": manifest("d"), "notes.txt": ""})
    changed = [str(tmp_path / "x/a.yaml"), str(tmp_path / "notes.txt")]
    assert set(directory.scan(changed)) == {"x/a.yaml", "alias/a.yaml"}


def test_a_busy_file_keeps_what_it_held(tmp_path):
    files = {"a.yaml": manifest("a"), "addonmgr.yaml": "namespace: one", "x/b.yaml": manifest("b")}
    directory = scanned(tmp_path, files)
    halves = dict.fromkeys(["a.yaml", "new.yaml", "addonmgr.yaml", "x/addonmgr.yaml"], "[")
    write(tmp_path, halves | {"x/b.yaml": manifest("changed"), "x/y/c.yaml": manifest("c")})
    assert directory.scan(busy=[str(tmp_path / name) for name in halves]) == {}
    assert directory.problems() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs leases")
def test_a_writer_that_no_event_told_of_is_waited_for_until_it_goes_quiet(tmp_path):
    with (tmp_path / "a.yaml").open("w") as file:
        print(manifest("a"), file=file, flush=True)
        directory = scanned(tmp_path)
        assert (directory.files, directory.hold()) == ({}, "a.yaml is being written")
        os.utime(file.name, (0, 0))
        assert set(directory.scan()) == {"a.yaml"}
        assert not directory.hold()


def oversize(path):
    path.touch()
    os.truncate(path, reading.MAX_BYTES + 1)


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("bad.yaml", lambda path: path.write_text("a: ["), "invalid YAML"),
        ("bad.yaml", os.mkfifo, "FIFO"),
        ("addonmgr.yaml", os.mkfifo, "FIFO"),
        ("bad.yaml", lambda path: path.symlink_to(os.devnull), "device"),
        ("bad.yaml", oversize, "larger than 64 MiB"),
        ("bad.yaml", lambda path: path.symlink_to("nowhere"), "leads to nothing"),
        ("bad.yaml", lambda path: path.symlink_to(path), "symbolic links"),
        ("folder", lambda path: path.symlink_to("nowhere"), "leads to nothing"),
        (os.fsdecode(b"\xe9.yaml"), Path.touch, "not UTF-8"),
    ],
)
def test_what_cannot_be_read_is_named_and_holds_pruning_until_it_goes(tmp_path, name, make, message):
    make(tmp_path / name)
    directory = scanned(tmp_path, {"a.yaml": manifest("a")})
    (problem,) = directory.problems()
    assert message in problem.message and problem.error
    assert directory.hold().startswith(os.fsencode(name).decode(errors="replace"))
    assert "a" in by_name(directory)
    (tmp_path / name).unlink()
    directory.scan([str(tmp_path / name)])
    assert (directory.hold(), directory.problems()) == ("", [])


def test_a_folder_that_is_closed_to_us_holds_pruning(tmp_path, monkeypatch):
    def scandir(path, real=os.scandir):
        # Permissions do not bind root, who may be running the tests.
        if path.endswith("/x"):
            raise PermissionError(13, "Permission denied")
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    directory = scanned(tmp_path, {"x/a.yaml": manifest("a"), "y.yaml": "[", "z.yaml": "["})
    assert directory.hold() == "x and 2 more cannot be read or parsed"
    assert "Permission denied" in directory.problems()[0].message


def test_a_missing_root_holds_pruning_unless_it_is_the_admission_directory(tmp_path):
    directory, admission = scanned(tmp_path / "gone"), scanned(tmp_path / "gone", admission=True)
    assert "is missing" in directory.hold() and len(directory.problems()) == 1
    assert (admission.hold(), admission.problems()) == ("", [])


def test_the_admission_directory_has_absolute_keys_a_default_namespace_and_no_dependencies(tmp_path):
    files = {"a.yaml": manifest("a"), "x/b.yaml": manifest("b"), "x/addonmgr.yaml": "dependsOn: [z]"}
    directory = scanned(tmp_path, files, admission=True)
    a, b = by_name(directory)["a"], by_name(directory)["b"]
    assert (a.file, a.namespace, a.admission, a.error) == (str(tmp_path / "a.yaml"), "default", True, None)
    assert directory.files[a.file].manifests == (a,)
    assert b.error and "remove dependsOn" in directory.problems()[0].message


def test_symlink_loops_end_quietly(tmp_path):
    root = write(tmp_path, {"root/x/a.yaml": manifest("a"), "beside.yaml": manifest("b")}) / "root"
    for name, target in {"x/up": "..", "x/here": ".", "out": "..", "top": "/", "p": "q", "q": "p"}.items():
        (root / name).symlink_to(target)
    directory = scanned(root)
    assert (set(directory.files), directory.hold(), directory.problems()) == ({"x/a.yaml"}, "", [])


def test_a_linked_folder_that_becomes_a_loop_holds_pruning(tmp_path):
    (tmp_path / "x").symlink_to(".real")
    directory = scanned(tmp_path, {".real/a.yaml": manifest("a")})
    repoint(tmp_path / "x", "x")
    directory.scan()
    assert directory.hold().startswith("x ")


def test_folders_that_all_link_to_each_other_are_cut_off(tmp_path):
    for one in range(10):
        (tmp_path / str(one)).mkdir()
        for other in range(10):
            (tmp_path / f"{one}/{other}").symlink_to(f"../{other}")
    assert "by more than 100 paths" in scanned(tmp_path).problems()[0].message


def during_the_walk(directory, step, action):
    """Runs the action once, at that step of the next scan. The list is empty if the scan had fewer."""
    steps, done = iter(range(10**6)), []
    directory.look = lambda folder, name: next(steps) == step and done.append(action())
    return done


@pytest.mark.parametrize("first_scan", [True, False])
def test_a_volume_update_at_any_point_of_a_walk_loses_nothing(tmp_path, first_scan):
    for step in range(1000):
        root = tmp_path / str(step)
        update_volume(root, "1", {"a.yaml": manifest("a"), "b.yaml": manifest("b")})
        directory = DirectoryScanner(root) if first_scan else scanned(root)
        moved = {"a.yaml": manifest("b"), "c.yaml": manifest("a")}
        done = during_the_walk(
            directory, step, lambda root=root, moved=moved: update_volume(root, "2", moved)
        )
        directory.scan()
        assert set(by_name(directory)) == {"a", "b"} and len(directory.files) == 2
        assert not directory.hold()
        if not done:
            break
    assert step > 5


def test_a_swap_of_the_root_at_any_point_of_a_walk_loses_nothing(tmp_path):
    for step in range(1000):
        old = write(tmp_path / f"{step}/root", {"x/a.yaml": manifest("a"), "y/b.yaml": manifest("b")})
        new = write(tmp_path / f"{step}/new", {"x/b.yaml": manifest("b"), "y/a.yaml": manifest("a")})
        directory = DirectoryScanner(old)
        done = during_the_walk(directory, step, lambda o=old, n=new: (shutil.rmtree(o), n.rename(o)))
        directory.scan()
        assert set(by_name(directory)) == {"a", "b"} and not directory.hold()
        if not done:
            break
    assert step > 5


def test_a_directory_that_never_stands_still_holds_pruning(tmp_path):
    directory = scanned(tmp_path, {"0.yaml": manifest("a")})

    def rename(folder, name):
        if not name:
            (file,) = tmp_path.iterdir()
            file.rename(tmp_path / f"{int(file.stem) + 1}.yaml")

    directory.look = rename
    assert None not in directory.scan().values()
    assert "keeps changing" in directory.hold()


def without_history(directory):
    """Under broken settings an object keeps the namespace that it had, which a fresh walk cannot know."""

    def forget(made):
        return (
            replace(made, namespace="")
            if made.error and "settings are mended" in made.error.message
            else made
        )

    return {key: replace(f, manifests=tuple(map(forget, f.manifests))) for key, f in directory.files.items()}


def test_named_changes_end_where_a_fresh_walk_does(tmp_path):
    rng = random.Random(5)
    for folder in ("x", "y"):
        (tmp_path / folder).mkdir()
    (tmp_path / "alias").symlink_to("x")
    directory, mirror = scanned(tmp_path), {}
    settings = ["namespace: n1", "enabled: false", "[", "patches: [{target: {name: a}, patch: {data: {}}}]"]
    for _ in range(400):
        path = tmp_path / rng.choice(["", "x", "y"]) / rng.choice(["a.yaml", "b.yaml", "addonmgr.yaml"])
        action = rng.random()
        if action < 0.5 or path.is_symlink():
            path.unlink(missing_ok=True)
        if action < 0.1:
            path.symlink_to(tmp_path / "y/a.yaml")
        elif action > 0.4:
            texts = settings if path.stem == "addonmgr" else [manifest("a"), manifest("b"), "", "["]
            path.write_text(rng.choice(texts))
        mirror |= directory.scan([str(path)])
        fresh = scanned(tmp_path)
        assert directory.files == {key: file for key, file in mirror.items() if file}
        assert without_history(directory) == without_history(fresh)
        assert (directory.problems(), directory.hold()) == (fresh.problems(), fresh.hold())


def test_a_scan_imports_neither_watchdog_nor_without_settings_pydantic(tmp_path):
    code = (
        "import sys, pathlib; from addonmgr.source.directory import DirectoryScanner;"
        "files = DirectoryScanner(pathlib.Path(sys.argv[1])).scan();"
        "print(len(files), {'pydantic', 'watchdog'} & set(sys.modules))"
    )
    write(tmp_path, {"a.yaml": manifest("a")})
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True) == "1 set()\n"
