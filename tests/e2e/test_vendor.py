"""`vendor` and `outdated` as installed: the manual's example, signals, a terminal and a running daemon."""

import os
import pty
import signal
import subprocess
import threading
from contextlib import suppress

import pytest

from tests.support.cluster import eventually
from tests.support.manual import documented
from tests.support.repository import Repository, manifest
from tests.support.site import ADDONMGR, addonmgr

pytestmark = pytest.mark.usefixtures("programs")


@pytest.fixture
def server():
    with Repository() as made:
        yield made


@pytest.fixture
def addons(tmp_path, server):
    """The manual's example, with this server in place of the vendors'."""
    for version in ("1.19.6", "1.19.7", "1.20.0"):
        server.add_chart("cilium", version)
    server.files["v1.2.0/deploy.yaml"] = manifest("extra")
    (folder := tmp_path / "addons" / "cilium").mkdir(parents=True)
    root = "mode: Reconcile\nnamespace: default\nprofiles: {staging: {}, prod: {}}\n"
    (folder.parent / "addonmgr.yaml").write_text(root)
    text = documented("charts", "Fetching and locking", "yaml")
    for host in ("helm.cilium.io", "example.com"):
        text = text.replace(f"https://{host}", server.url)
    (folder / "addonmgr.yaml").write_text(text)
    return folder.parent


def test_the_manuals_example(addons):
    assert "run `addonmgr vendor`" in addonmgr("validate", "--addon-path", addons, code=1).out
    assert addonmgr("vendor", "--addon-path", addons).err == "3 downloads locked, 3 changes\n"
    assert addonmgr("validate", "--addon-path", addons).out == ""
    assert addonmgr("outdated", "--addon-path", addons).out == documented("charts", "Newer versions", "text")


@pytest.mark.parametrize(
    ("file", "number"), [("cilium-1.20.0.tgz", signal.SIGTERM), ("v1.2.0/deploy.yaml", signal.SIGINT)]
)
def test_an_interrupted_run_leaves_nothing_behind(addons, server, tmp_path, file, number):
    asked, hung_up = threading.Event(), threading.Event()

    def stall(request):
        request.answer(200, b"a", content_length=100)
        asked.set()
        with suppress(OSError):
            request.rfile.read(1)
        hung_up.set()

    server.files[file] = stall
    (temporary := tmp_path / "tmp").mkdir()
    before = sorted(addons.rglob("*"))
    with subprocess.Popen(
        [ADDONMGR, "vendor", "--addon-path", addons],
        env=os.environ | {"TMPDIR": str(temporary)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert asked.wait(30)
        process.send_signal(number)
        assert process.communicate(timeout=30)[1] == b"" and process.returncode == 128 + number
    assert hung_up.wait(30) and sorted(addons.rglob("*")) == before and not os.listdir(temporary)


def test_a_terminal_has_a_progress_bar(addons):
    ours, theirs = pty.openpty()
    shown, env = b"", os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen([ADDONMGR, "vendor", "--addon-path", addons], stderr=theirs, env=env) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert process.returncode == 0 and b"fetching cilium 1.19.6" in shown and b"100%" in shown


def test_a_daemon_takes_what_vendor_fetches_and_downloads_nothing(site, server):
    def name(version, file):
        server.add_chart("demo", version)
        server.files[f"{file}.yaml"] = manifest("plain", file=file)
        helm = {"repo": server.url, "chart": "demo", "version": version}
        site.settings("app", helm=helm, urls=[f"{server.url}/{file}.yaml"])

    def running():
        return (site.data("demo") or {}).get("version"), (site.data("plain") or {}).get("file")

    name("1.0.0", "one")
    daemon = site.daemon()
    eventually(lambda: daemon.logged(None, "demo-1.0.0.tgz is missing"))
    assert not server.requests
    addonmgr("vendor", "--addon-path", site.path)
    eventually(lambda: running() == ("1.0.0", "one"))
    uids = site.uid("ConfigMap", "demo"), site.uid("ConfigMap", "plain")

    name("1.1.0", "two")
    eventually(lambda: daemon.logged(None, "demo-1.1.0.tgz is missing"))
    assert running() == ("1.0.0", "one")
    addonmgr("vendor", "--addon-path", site.path)
    eventually(lambda: running() == ("1.1.0", "two"))
    assert (site.uid("ConfigMap", "demo"), site.uid("ConfigMap", "plain")) == uids
