"""Fetching, by the real rattler from a channel of tiny packages in a folder."""

import hashlib
import io
import json
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from addonmgr.sandbox.plane import Sandbox, SandboxError
from addonmgr.sandbox.programs import cache_home, fetch

PACKAGES = {"kubernetes-server": "kube-apiserver", "kubernetes-client": "kubectl", "etcd": "etcd"}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "addonmgr"


@pytest.fixture
def channel(tmp_path):
    folder = tmp_path / "channel" / "noarch"
    folder.mkdir(parents=True)
    records = {}
    for name, program in PACKAGES.items():
        index = {"name": name, "version": "1.34.0", "build": "0", "build_number": 0, "subdir": "noarch"}
        paths = {"paths_version": 1, "paths": [{"_path": f"bin/{program}", "path_type": "hardlink"}]}
        files = {"info/index.json": index, "info/paths.json": paths, f"bin/{program}": name}
        package = folder / f"{name}-1.34.0-0.tar.bz2"
        with tarfile.open(package, "w:bz2") as archive:
            for path, content in files.items():
                member, data = tarfile.TarInfo(path), json.dumps(content).encode()
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
        records[package.name] = index | {"sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"info": {"subdir": "noarch"}, "packages": records}))
    return folder.parent


def names(folder):
    return {path.name for path in folder.iterdir()}


def test_once_fetched_it_needs_no_channel(channel, cache):
    first = fetch("1.34", channel.as_uri())
    shutil.rmtree(channel)

    assert fetch("1.34", channel.as_uri()) == first == cache / "kubernetes-1.34" / "bin"
    assert names(first) == set(PACKAGES.values())


def test_concurrent_fetches_download_once(channel, capsys):
    with ThreadPoolExecutor() as pool:
        seen = list(pool.map(lambda _: names(fetch("1.34", channel.as_uri())), range(4)))

    assert seen == [set(PACKAGES.values())] * 4
    assert capsys.readouterr().err.count("Fetching") == 1


def test_what_a_killed_fetch_left_is_discarded(channel, cache):
    leftover = cache / "kubernetes-1.34.partial" / "prefix" / "bin"
    leftover.mkdir(parents=True)
    (leftover / "half-written").touch()

    assert names(fetch("1.34", channel.as_uri())) == set(PACKAGES.values())
    assert names(cache) == {"kubernetes-1.34", "kubernetes-1.34.lock"}


def test_a_failed_download_leaves_nothing_that_passes_for_a_whole_one(channel, cache):
    (channel / "noarch" / "etcd-1.34.0-0.tar.bz2").write_bytes(b"cut short")

    with pytest.raises(SandboxError, match=r"cannot fetch Kubernetes 1\.34"):
        fetch("1.34", channel.as_uri())

    assert "kubernetes-1.34" not in names(cache)


@pytest.mark.parametrize(
    ("version", "message"), [("1.99", "Check the version"), ("../1.34", "such as 1.34"), ("", "such as 1.34")]
)
def test_a_wrong_version_is_explained(channel, version, message):
    with pytest.raises(SandboxError, match=message):
        fetch(version, channel.as_uri())


def test_an_unusable_cache_names_the_variable(channel, cache):
    cache.parent.touch()

    with pytest.raises(SandboxError, match="set XDG_CACHE_HOME"):
        fetch("1.34", channel.as_uri())


@pytest.mark.parametrize("value", ["", "relative"])
def test_the_cache_defaults_to_the_home_folder(monkeypatch, tmp_path, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", value)

    assert cache_home() == tmp_path / ".cache"


def test_a_damaged_cache_says_what_to_delete(channel, cache):
    fetch("1.34", channel.as_uri())

    with pytest.raises(SandboxError, match=f"delete {cache}/kubernetes-1.34 to fetch"), Sandbox("1.34"):
        pass


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)

    with pytest.raises(SandboxError, match=r"pip install '\.\[sandbox\]'"), Sandbox():
        pass
