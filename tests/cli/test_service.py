"""What a command takes from the service's settings file."""

import os
from unittest import mock

import click
import pytest
from click.testing import CliRunner

from addonmgr.cli import service
from addonmgr.cli.addon_manager_env import with_kubectl_opts
from addonmgr.cli.main import main
from addonmgr.kube.kubeconfig import Kubeconfig


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A=1\nB=2", {"A": "1", "B": "2"}),
        ("A=1\nA=2\n", {"A": "2"}),
        ("A=\nB=2\n", {"A": "", "B": "2"}),
        ("#A=1\n ; B=2\n\n# it's\nwords\nexport C=3\n", {}),
        ("A=1\r\nB='2'\r\n", {"A": "1", "B": "2"}),
        ("  A = one  two \n", {"A": "one  two"}),
        ("A=it's $B # kept\n", {"A": "it's $B # kept"}),
        ('A=" one \\"two\\" " \n', {"A": ' one "two" '}),
        ("A='--context=\"x\"'\n", {"A": '--context="x"'}),
        ("A=one \\\ntwo\n", {"A": "one two"}),
        ('A="one\nB=two"\n', {"A": "one\nB=two"}),
    ],
)
def test_the_forms_that_people_write(text, expected):
    assert service.parse(text) == expected


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "sysconfdir", str(tmp_path))
    monkeypatch.delenv("ADDONMGR_SETTINGS_FILE")
    (tmp_path / "default").mkdir()
    return tmp_path / "default/addonmgr"


def invoke(line, env=None):
    """The result, and the options and variables that the command's body would have had."""
    name, *args = line.split()
    seen = {}

    def body(**options):
        seen.update(os.environ, **options)
        if "kubeconfig" in options:
            found = Kubeconfig.find(*with_kubectl_opts(options["kubeconfig"], options["context"])[:2])
            seen.update(kubeconfig=":".join(found.paths), context=found.context)

    command = click.Command(
        name, params=main.commands[name].params, callback=service.with_service_settings(body)
    )
    with mock.patch.dict(os.environ):
        return CliRunner().invoke(command, args, env=env, catch_exceptions=False), seen


@pytest.mark.parametrize(
    ("line", "env", "directory", "name"),
    [
        ("sync", {}, "/srv/a", "theirs"),
        ("sync --addon-path /srv/./a/", {}, "/srv/a", "theirs"),
        ("sync", {"ADDON_PATH": "/srv/a"}, "/srv/a", "theirs"),
        ("sync --addon-path /srv/b", {}, "/srv/b", None),
        ("sync", {"ADDON_PATH": "/srv/b"}, "/srv/b", None),
        ("sync --addon-path /etc/kubernetes/addons", {}, "/etc/kubernetes/addons", None),
        ("sync --sandbox --addon-path /srv/a", {}, "/srv/a", None),
        ("run", {"ADDONMGR_SANDBOX": "1"}, "/etc/kubernetes/addons", None),
        ("sync", {"ADDONMGR_SETTINGS_FILE": ""}, "/etc/kubernetes/addons", None),
    ],
)
def test_the_file_is_only_for_the_services_directory(file, line, env, directory, name):
    file.write_text("ADDONMGR_ADDON_PATH=/srv/a\nADDON_PATH=/srv/b\nADDONMGR_NAME=theirs\nSOPS_AGE_KEY=k")
    _, seen = invoke(line, env)
    assert (seen["addon_path"], seen["name"], "SOPS_AGE_KEY" in seen) == (directory, name, bool(name))


def test_with_no_file_the_directory_is_the_installed_one(file, tmp_path):
    result, seen = invoke("validate")
    assert (result.output, seen["addon_path"]) == ("", str(tmp_path / "kubernetes/addons"))


@pytest.mark.parametrize(
    ("text", "line", "env", "key", "expected"),
    [
        ("ADDONMGR_MAX_PRUNE=30", "sync", {}, "max_prune", 30),
        ("ADDONMGR_MAX_PRUNE=30", "sync --max-prune 0", {}, "max_prune", 0),
        ("ADDONMGR_MAX_PRUNE=30", "diff", {"ADDONMGR_MAX_PRUNE": "0"}, "max_prune", 0),
        ("ADDONMGR_NAME=", "sync", {}, "name", None),
        ("ADDONMGR_NODE_NAME=cp-1", "status", {}, "node_name", "cp-1"),
        ("ADDONMGR_VARS_FILE=srv/vars", "render", {}, "vars_file", "/srv/vars"),
        ("ADDONMGR_PUBLISH=false", "run", {}, "publish", False),
        ("TEST_ADDON_CHECK_INTERVAL_SEC=5", "run", {}, "interval", 5),
        ("ADDONMGR_INTERVAL=5", "run", {"TEST_ADDON_CHECK_INTERVAL_SEC": "7"}, "interval", 7),
        ("SOPS_AGE_KEY_FILE=srv/key", "images", {}, "SOPS_AGE_KEY_FILE", "/srv/key"),
        ("SOPS_AGE_KEY_FILE=/key", "images", {"SOPS_AGE_KEY_FILE": "/mine"}, "SOPS_AGE_KEY_FILE", "/mine"),
        ("NO_PROXY=theirs", "sync", {"NO_PROXY": None, "no_proxy": "mine"}, "NO_PROXY", None),
        ("KUBECONFIG=/a:b", "sync", {}, "kubeconfig", "/a:/b"),
        ("KUBECONFIG=/a\nADDONMGR_KUBECONFIG=/b", "sync", {}, "kubeconfig", "/b"),
        ("KUBECONFIG=/a\nKUBECTL_OPTS=--kubeconfig /b", "sync", {}, "kubeconfig", "/b"),
        ("KUBECONFIG=/a", "sync --kubeconfig /mine", {}, "kubeconfig", "/mine"),
        ("ADDONMGR_KUBECONFIG=/a", "sync", {"KUBECONFIG": "/mine"}, "kubeconfig", "/mine"),
        ("ADDONMGR_KUBECONFIG=/a", "sync", {"KUBECTL_OPTS": "--kubeconfig=/mine"}, "kubeconfig", "/mine"),
        ("KUBECTL_OPTS=--kubeconfig=/a", "sync", {"KUBECONFIG": "/mine"}, "kubeconfig", "/mine"),
        ("KUBECTL_OPTS=--context=a", "history", {}, "context", "a"),
        ("ADDONMGR_CONTEXT=a", "sync", {"KUBECTL_OPTS": "--context=mine"}, "context", "mine"),
    ],
)
def test_the_file_is_below_the_users_own_words(file, text, line, env, key, expected):
    file.write_text(text)
    assert invoke(line, env)[1].get(key) == expected


@pytest.mark.parametrize("command", ["run", "sync", "diff", "status"])
def test_what_never_comes_from_the_file(file, command):
    _, without = invoke(command)
    flags = ("AUTHORITATIVE", "ALLOW_EMPTY", "PRUNE_LEGACY", "SANDBOX", "WAIT", "TIMEOUT", "STAT", "ALL")
    others = ("OUTPUT=json", "LISTEN=127.0.0.1:9440", "LEADER_ELECT=0", "LOG_FORMAT=json", "LOG_LEVEL=error")
    lines = [f"ADDONMGR_{each}" for each in (*(f"{flag}=1" for flag in flags), *others)]
    file.write_text("\n".join([*lines, "ADDON_MANAGER_LEADER_ELECTION=false", "PYTHONPATH=/srv"]))
    assert invoke(command)[1] == without


@pytest.mark.parametrize(
    ("text", "line", "code", "words"),
    [
        (None, "diff", 2, "Is a directory; to go without"),
        (None, "validate --addon-path /srv/mine", 0, "note: cannot read"),
        ('A="open', "sync", 2, "No closing quotation"),
        ("SOPS_AGE_KEY=\0", "sync", 2, "not text"),
        ("ADDONMGR_MAX_PRUNE=many", "sync", 2, "ADDONMGR_MAX_PRUNE: 'many'"),
        ("ADDONMGR_NAME=Big", "sync", 2, "ADDONMGR_NAME: 'Big'"),
        ("KUBECTL_OPTS=--as=x", "sync", 2, "KUBECTL_OPTS has --as"),
    ],
)
def test_a_bad_file_is_named_in_one_line(file, text, line, code, words):
    file.mkdir() if text is None else file.write_text(text)
    result, _ = invoke(line)
    [said] = result.stderr.splitlines()
    assert result.exit_code == code and str(file) in said and words in said


def test_a_file_that_the_user_names_must_exist(file):
    result, _ = invoke("sync", {"ADDONMGR_SETTINGS_FILE": str(file)})
    assert result.exit_code == 2 and "No such file" in result.stderr


@pytest.mark.parametrize(
    "command", ["run", "sync", "diff", "status", "history", "validate", "render", "images"]
)
def test_each_command_reads_the_file_but_not_for_help(file, command):
    file.mkdir()
    assert CliRunner().invoke(main.commands[command], ["--help"]).exit_code == 0
    nowhere = {"KUBECONFIG": str(file / "none")}
    assert "cannot read the service's" in CliRunner().invoke(main.commands[command], env=nowhere).stderr
