"""`make install` into a staging folder."""

import shutil
import sys

import pytest

from tests.packaging import host

pytestmark = pytest.mark.timeout(1200)

PLUGIN = "etc/kubernetes/addons/nvidia-device-plugin/daemonset.yaml"
SETTINGS = "etc/default/addonmgr"


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(host.CHECKOUT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    return copy


@pytest.fixture
def stage(tmp_path):
    return tmp_path / "the stage"


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "prefix"


@pytest.fixture
def make(source, stage, prefix):
    settings = [f"PYTHON={sys.executable}", f"DESTDIR={stage}", f"PREFIX={prefix}"]
    return lambda *arguments, **options: host.run("make", "-C", source, *settings, *arguments, **options)


def test_it_installs_with_no_shipped_addon(make, source, stage):
    shutil.rmtree(source / "addons/nvidia-device-plugin")
    make("install")
    assert (stage / SETTINGS).exists() and not (stage / PLUGIN).exists()


def test_a_staged_tree_works_once_it_is_moved_to_its_prefix(make, stage, prefix):
    make("install", "SYSCONFDIR=/srv/etc", umask=0o077)

    assert not prefix.exists()
    assert host.run("grep", "-rlF", stage, stage, check=False) == ""
    assert host.run("find", stage, "!", "-perm", "-o=r") == ""
    assert (stage / "srv" / PLUGIN).exists()

    shutil.move(stage / prefix.relative_to("/"), prefix)
    assert host.run(prefix / "bin/addonmgr", "--version", cwd="/").startswith("addonmgr, version")
    unit = (prefix / "lib/systemd/system/addonmgr.service").read_text().splitlines()
    assert f"ExecStart={prefix}/bin/addonmgr run" in unit
    assert f"EnvironmentFile=-/srv/{SETTINGS}" in unit
    assert "Environment=ADDON_PATH=/srv/etc/kubernetes/addons" in unit
    assert 'service.sysconfdir = "/srv/etc"' in (prefix / "bin/addonmgr").read_text()


def test_the_code_is_upgraded_and_the_operators_files_are_never_touched(make, source, stage, prefix):
    def modules():
        return {path.name for path in stage.rglob("site-packages/addonmgr/*.py")}

    for name in (PLUGIN, SETTINGS):
        (stage / name).parent.mkdir(parents=True)
        (stage / name).write_text("# mine\n")
    (source / "addonmgr/old.py").touch()
    make("install")
    assert (stage / PLUGIN).read_text() == "# mine\n"

    (source / "addonmgr/old.py").rename(source / "addonmgr/new.py")
    (stage / PLUGIN).unlink()
    make("install")
    assert modules() == {"__init__.py", "new.py"}
    assert not (stage / PLUGIN).exists()

    (source / "pyproject.toml").write_text("[broken")
    assert "Error" in make("install", check=False)
    assert modules() == {"__init__.py", "new.py"}

    make("uninstall")
    assert host.run("find", stage, "!", "-type", "d") == str(stage / SETTINGS)
    assert (stage / SETTINGS).read_text() == "# mine\n"


@pytest.mark.parametrize("bad", ["relative", "/with space", ""])
def test_an_unusable_prefix_is_refused(make, stage, bad):
    assert "must be absolute paths" in make("install", f"PREFIX={bad}", check=False)
    assert not stage.exists()
