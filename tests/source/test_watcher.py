import errno
import math
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
from watchdog.observers.inotify_c import InotifyFD

from addonmgr.source.files import reading
from tests.source.loop import Loop
from tests.source.samples import by_name, manifest, repoint, update_volume, write


@pytest.fixture
def watch():
    loops = []
    yield lambda root: loops.append(Loop(root)) or loops[-1]
    for loop in loops:
        loop.watcher.close()


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "root", {"a.yaml": manifest("a")})


@pytest.fixture(params=["leases", "events alone"])
def _with_and_without_leases(request, monkeypatch):
    if request.param != "leases":
        monkeypatch.setattr(reading, "_has_writer", lambda descriptor: False)


def test_files_are_followed_as_they_are_saved_moved_linked_and_removed(watch, root, tmp_path):
    loop = watch(root)
    write(tmp_path, {"root/a.yaml": manifest("b"), "c": manifest("c"), "d": manifest("d")})
    loop.sees("b")
    (tmp_path / "c").rename(root / "c.yaml")
    os.link(tmp_path / "d", root / "d.yaml")
    loop.sees("b", "c", "d")
    (root / "a.yaml").rename(tmp_path / "out")
    (root / "c.yaml").unlink()
    loop.sees("d")


def test_new_and_renamed_folders_are_followed(watch, root):
    loop = watch(root)
    write(root, {"x/y/b.yaml": manifest("b")})
    loop.sees("a", "b")
    (root / "x").rename(root / "z")
    loop.until(lambda: "z/y/b.yaml" in loop.directory.files)
    write(root, {"z/y/b.yaml": manifest("c"), "z/addonmgr.yaml": "namespace: other"})
    loop.sees("a", "c")
    loop.until(lambda: by_name(loop.directory)["c"].namespace == "other")


@pytest.mark.usefixtures("_with_and_without_leases")
@pytest.mark.parametrize("name", ["a.yaml", "new.yaml", "addonmgr.yaml"])
def test_a_half_written_file_is_not_read(watch, root, name):
    loop = watch(root)
    text = "namespace: other" if name == "addonmgr.yaml" else manifest("other")
    with (root / name).open("w") as file:
        for part in ("", text[:-3]):
            print(part, end="", file=file, flush=True)
            loop.until(lambda: loop.watcher.busy == {str(root / name)})
            loop.run(0.1)
            assert loop.watcher.rescan(time.monotonic()) == {}
        assert len(loop.deltas) == 1
        file.write(text[-3:])
    loop.until(lambda: len(loop.deltas) == 2 and not loop.watcher.busy)
    assert any("other" in (m.name, m.namespace) for m in by_name(loop.directory).values())


def test_a_file_that_was_half_written_before_its_folder_was_watched_is_not_read(watch, root):
    loop = watch(root)
    (root / "x").mkdir()
    with (root / "x/b.yaml").open("w") as file:
        print(manifest("b"), file=file, flush=True)
        loop.until(lambda: loop.watcher.busy)
        assert len(loop.deltas) == 1
    loop.sees("a", "b")


def test_a_writer_that_never_closes_is_given_up_on(watch, root, monkeypatch):
    monkeypatch.setattr(reading, "WRITER_PATIENCE", 0)
    loop = watch(root)
    with (root / "a.yaml").open("a") as file:
        print("data: {}", file=file, flush=True)
        assert loop.woken.wait(30)
        assert loop.watcher.poll(time.monotonic()) == {}
        assert set(loop.watcher.poll(loop.watcher.due)) == {"a.yaml"}
        assert not loop.watcher.busy


def test_links_their_targets_and_their_repointing_are_followed(watch, root, tmp_path):
    write(tmp_path, {"one/b.yaml": manifest("b"), "two/c.yaml": manifest("c"), "far/file": manifest("d")})
    loop = watch(root)
    for name, target in {"folder": "../one", "d.yaml": "../far/file", "loop": "."}.items():
        (root / name).symlink_to(target)
    loop.sees("a", "b", "d")
    write(tmp_path, {"far/file": manifest("e")})
    loop.sees("a", "b", "e")
    repoint(root / "folder", "../two")
    loop.sees("a", "c", "e")
    write(tmp_path, {"two/c.yaml": manifest("f")})
    loop.sees("a", "f", "e")
    shutil.rmtree(tmp_path / "far")
    loop.sees("a", "f")
    assert loop.directory.hold()
    write(tmp_path, {"far/file": manifest("g")})
    loop.sees("a", "f", "g")


def test_a_mounted_config_map_is_followed(watch, tmp_path):
    update_volume(tmp_path, "0", {"a.yaml": manifest("v0")})
    loop = watch(tmp_path)
    for version in "123":
        update_volume(tmp_path, version, {"a.yaml": manifest(f"v{version}")})
        loop.sees(f"v{version}")
    assert [list(delta) for delta in loop.deltas] == [["a.yaml"]] * 4


@pytest.mark.parametrize("below", ["", "addons"])
def test_a_repointed_root_or_ancestor_is_followed(watch, tmp_path, below):
    write(tmp_path, {"one/addons/a.yaml": manifest("a"), "two/addons/b.yaml": manifest("b")})
    (tmp_path / "current").symlink_to("one")
    loop = watch(tmp_path / "current" / below)
    repoint(tmp_path / "current", "two")
    loop.sees("b")
    write(tmp_path, {"two/addons/b.yaml": manifest("c")})
    loop.sees("c")


def test_the_root_may_come_late_go_return_and_be_swapped(watch, tmp_path):
    root = tmp_path / "not/yet"
    loop = watch(root)
    write(root, {"a.yaml": manifest("a")})
    loop.sees("a")
    shutil.rmtree(tmp_path / "not")
    loop.until(lambda: "is missing" in loop.directory.hold())
    write(root, {"b.yaml": manifest("b")})
    loop.sees("b")
    root.rename(tmp_path / "old")
    write(tmp_path / "new", {"c.yaml": manifest("c")}).rename(root)
    loop.sees("c")
    write(tmp_path, {"not/yet/c.yaml": manifest("d"), "old/b.yaml": manifest("stale")})
    loop.sees("d")


def test_an_overflow_of_the_kernels_queue_leads_to_a_walk(watch, root):
    size = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if size > 100_000:
        pytest.skip("the queue is too long to fill")
    write(root, {".one": "", ".two": ""})
    loop = watch(root)
    # Watchdog's reader takes this lock between reads.
    with loop.watcher._watches._inotify._lock:
        for index in range(size + 5000):
            os.utime(root / (".one", ".two")[index % 2])
        write(root, {"a.yaml": manifest("b")})
    loop.sees("b")


def test_without_watches_it_polls_says_so_and_recovers(watch, root, monkeypatch):
    def exhausted(*args):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    with monkeypatch.context() as patch:
        patch.setattr(InotifyFD, "add_callback", exhausted)
        loop = watch(root)
        assert "max_user_watches" in loop.watcher.problem
        write(root, {"b.yaml": manifest("b")})
        assert set(loop.watcher.poll(loop.watcher.due)) == {"b.yaml"}
    loop.watcher.poll(loop.watcher.due)
    assert (loop.watcher.problem, loop.watcher.due) == ("", math.inf)


def test_at_rest_nothing_wakes_it(watch, root, tmp_path):
    loop = watch(root)
    loop.watcher.rescan(time.monotonic())
    write(tmp_path, {"beside.yaml": "", "root/.a.yaml.swp": ""})
    assert not loop.woken.wait(0.2)
    assert loop.watcher.due == math.inf


def test_churn_leaves_threads_descriptors_and_watches_flat(watch, root, tmp_path):
    def usage():
        inotify = loop.watcher._watches._inotify._inotify_fd
        watches = Path(f"/proc/self/fdinfo/{inotify}").read_text().count("inotify wd:")
        return threading.active_count(), len(os.listdir("/proc/self/fd")), watches

    loop = watch(root)
    write(root, {"a.yaml": manifest("b")})
    loop.sees("b")
    before = usage()
    for index in range(10):
        write(root, {"x/y/c.yaml": manifest("c")})
        loop.sees("b", "c")
        (root / "x").rename(tmp_path / str(index))
        loop.sees("b")
    assert all(now <= then for now, then in zip(usage(), before, strict=True))
    loop.watcher.close()
    assert threading.active_count() <= before[0] - 2
