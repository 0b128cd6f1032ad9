"""The cluster holds each addon's revisions, so any node can enforce them."""

import base64
import shutil
import signal
import time

import pytest
import yaml

from tests.e2e.test_charts import PASSWORD, WORD, install, password, set_word, stored
from tests.e2e.test_hooks import hook
from tests.source.samples import encrypted, manifest, new_key
from tests.support.cluster import eventually, never
from tests.support.nodes import positions, publishing, recorded, start, stored_state
from tests.support.objects import level

pytestmark = pytest.mark.usefixtures("programs")

MIGRATE = hook("migrate-{{ .Values.word }}", "pre-install,pre-upgrade")
NO_PROGRAMS = {"PATH": "/nonexistent"}


def copy_to(node, site, folder="app"):
    shutil.copytree(site.path / folder, node.path / folder, dirs_exist_ok=True)


def migrations(site):
    """Each run of the hook, in order."""
    writes = (each for each in site.cluster.writes(dry_runs=False) if each["verb"] == "create")
    refs = (each["objectRef"] for each in writes if each["objectRef"].get("namespace") == site.namespace)
    return [ref["name"].removeprefix("migrate-") for ref in refs if ref["name"].startswith("migrate-")]


def bump(node, version):
    path = node.path / "app/chart/Chart.yaml"
    node.write("app/chart/Chart.yaml", yaml.safe_load(path.read_text()) | {"version": f"{version}.0.0"})


def patch(node, number):
    node.settings(
        "app", helm={"chart": "chart"}, patches=[{"target": {}, "patch": {"data": {"level": str(number)}}}]
    )


def test_a_node_with_no_directory_no_helm_and_no_key_leads_and_repairs_everything(site, tmp_path):
    install(site, {"a.yaml": PASSWORD})
    site.write("pull.yaml", encrypted(manifest("pull", "data: {level: '1'}"), new_key(tmp_path / "key")))
    site.settings("built", kustomize=".")
    site.write("built/kustomization.yaml", "resources: [a.yaml]")
    site.write("built/a.yaml", level(1, "built"))
    site.sync(env={"SOPS_AGE_KEY_FILE": str(tmp_path / "key")})
    first, bare = password(site), site.other_node("bare")
    shutil.rmtree(bare.path)
    daemon = bare.daemon(env=NO_PROGRAMS)
    for kind, name in (("Secret", "login"), ("ConfigMap", "pull"), ("ConfigMap", "built")):
        site.delete(kind, name)
        daemon.wait_for("created", name)
    assert password(site) == first and site.levels() == {"pull": 1, "built": 1}
    daemon.wait_for("addon ready", times=3)
    assert not daemon.logged("pruning held") and not daemon.logged("kept")


def test_a_node_that_lacks_the_key_holds_nobody_up(site, tmp_path):
    a, b = nodes = site, site.other_node("b")
    recipient = new_key(tmp_path / "key")
    a.env = {"SOPS_AGE_KEY_FILE": str(tmp_path / "key")}

    def roll_out(number):
        text = encrypted(manifest("pull", f"data: {{level: '{number}'}}"), recipient)
        for node in (b, a):
            node.write("pull/a.yaml", text)

    roll_out(1)
    for node in nodes:
        node.write("old.yaml", level(1, "old"))
    start(nodes)
    roll_out(2)
    eventually(lambda: site.levels()["pull"] == 2)
    a.log.stop()
    b.remove("old.yaml")
    b.log.wait_for("pruned", "old")
    assert not b.log.logged("addon failed")


def test_a_running_addon_whose_files_have_an_error_keeps_its_revision_and_is_repaired(site):
    site.write("app/a.yaml", level(1, "a"))
    site.write("app/b.yaml", level(1, "b"))
    daemon = site.daemon()
    site.write("app/b.yaml", level(2, "b", mode="Reconcil"))
    site.write("app/a.yaml", level(2, "a"))
    daemon.wait_for("failed", "/a", "app/b.yaml:1 has an error")
    for name in "ab":
        site.edit("ConfigMap", name, {"data": {"level": "9"}})
    eventually(lambda: site.levels() == {"a": 1, "b": 1})
    site.write("app/b.yaml", level(2, "b"))
    eventually(lambda: site.levels() == {"a": 2, "b": 2})


def test_a_first_install_applies_what_it_can(site):
    site.write("app/a.yaml", level(1, "a"), level(1, "b", mode="Reconcil"))
    assert site.sync(code=1).actions == {"a": "created"}
    site.write("app/a.yaml", level(2, "a"), level(1, "b", mode="Reconcil"))
    assert site.sync(code=1).actions == {"a": "updated"}


def test_while_a_pre_upgrade_hook_runs_the_running_revision_is_repaired(site):
    dropped = '{{ if eq .Values.word "default" }}\n' + manifest("dropped") + "{{ end }}"
    install(site, {"a.yaml": WORD, "b.yaml": dropped, "hook.yaml": hook("slow", "pre-upgrade", kind="Job")})
    daemon = site.daemon()
    set_word(site, "two")
    daemon.wait_for("kept", "dropped", "has not started")
    site.edit("ConfigMap", "settings", {"data": {"word": "edited"}})
    site.delete("ConfigMap", "dropped")
    eventually(lambda: site.data() == {"word": "default"} and site.get("ConfigMap", "dropped"))


def test_files_that_are_replaced_moments_apart_run_the_hooks_once(site):
    install(site, {"a.yaml": WORD, "hook.yaml": MIGRATE})
    site.daemon()
    bump(site, 2)
    time.sleep(1.8)
    site.write("app/chart/values.yaml", "word: two")
    eventually(lambda: site.data() == {"word": "two"})
    assert migrations(site) == ["default", "two"]


def test_a_copy_to_a_follower_that_breaks_off_runs_nothing(site):
    a, b = nodes = site, site.other_node("b")
    install(a, {"a.yaml": WORD, "hook.yaml": MIGRATE})
    copy_to(b, a)
    start(nodes)
    bump(a, 2)
    a.write("app/chart/values.yaml", "word: two")
    eventually(lambda: a.data() == {"word": "two"})
    with publishing(b):
        shutil.copy(a.path / "app/chart/Chart.yaml", b.path / "app/chart")
    a.log.stop()
    b.log.wait_for("watching")
    never(lambda: a.data() != {"word": "two"}, 4)
    assert migrations(site) == ["default", "two"] and positions(b)["b"] == ["app"]


def test_a_charts_patch_is_a_revision_and_an_earlier_one_stays_behind(site):
    a, b = nodes = site, site.other_node("b")
    install(a, {"a.yaml": WORD, "hook.yaml": MIGRATE})
    copy_to(b, a)
    start(nodes)
    patch(b, 2)
    eventually(lambda: a.levels().get("settings") == 2 and positions(b) == {"a": ["app"], "b": []})
    patch(a, 3)
    eventually(lambda: a.levels()["settings"] == 3)
    a.log.stop()
    b.log.wait_for("watching")
    a.daemon(until="following")
    never(lambda: a.levels()["settings"] != 3, 2)
    assert migrations(site) == ["default"]


def test_a_renamed_chart_keeps_its_revisions_and_runs_no_hook(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD, "hook.yaml": MIGRATE})
    site.sync()
    first = password(site)
    set_word(site, "two")
    site.sync()
    (site.path / "app").rename(site.path / "moved")
    assert site.sync(env=NO_PROGRAMS).actions == {} and migrations(site) == ["default", "two"]
    site.command("rollback", "moved", env=NO_PROGRAMS)
    assert site.data() == {"word": "default"}
    site.settings("moved", helm={"chart": "chart", "values": {"word": "three"}})
    site.sync()
    assert password(site) == first and site.data() == {"word": "three"}


def test_a_daemon_stores_its_newer_state_again_after_a_restore(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD, "hook.yaml": MIGRATE})
    daemon = site.daemon()
    backup = {each["metadata"]["name"]: each["data"] for each in site.shards()}
    set_word(site, "two")
    daemon.wait_for("addon ready", times=2)
    second = password(site)
    daemon.send(signal.SIGSTOP)
    for name in (each["metadata"]["name"] for each in site.shards()):
        if name in backup:
            site.cluster.patch("Secret", name, "kube-system", {"data": backup[name]})
        else:
            site.cluster.delete("Secret", name, "kube-system")
    daemon.send(signal.SIGCONT)
    eventually(lambda: len(stored(site)) == 2 and len(stored_state(site)["addons"]["app"]["revisions"]) == 2)
    daemon.stop()
    assert site.sync().actions == {} and password(site) == second and migrations(site) == ["default", "two"]


@pytest.mark.parametrize("damage", ["missing", "corrupt"])
def test_a_lost_revision_blocks_its_addon_until_a_node_supplies_it(site, damage):
    site.write("app/a.yaml", level(1))
    site.sync()
    (name,) = (each["metadata"]["name"] for each in stored(site))
    if damage == "missing":
        site.cluster.delete("Secret", name, "kube-system")
    else:
        site.cluster.patch(
            "Secret", name, "kube-system", {"data": {"inventory": base64.b64encode(b"x").decode()}}
        )
    bare = site.other_node("bare")
    bare.write("other.yaml", level(1, "other"))
    daemon = bare.daemon()
    daemon.wait_for("problem", "no node repairs app")
    never(lambda: not site.data(), 2)
    site.sync()
    daemon.wait_for("resolved", "no node repairs app")
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    daemon.wait_for("repaired")


def test_a_lost_state_deletes_nothing_and_keeps_the_passwords(site):
    install(site, {"a.yaml": PASSWORD})
    site.write("old.yaml", level(1, "old"))
    site.sync()
    first = password(site)
    site.cluster.delete("Secret", f"addonmgr.{site.name}.state", "kube-system")
    site.remove("old.yaml")
    assert site.sync().actions == {} and password(site) == first and site.data("old")


@pytest.mark.parametrize("by_daemon", [False, True])
def test_a_record_that_no_revision_has_ends_with_its_object(site, by_daemon):
    site.write("app/a.yaml", level(1))
    site.write("old/a.yaml", level(1, "old"), level(1, "older"))
    site.sync()
    for name in (each["metadata"]["name"] for each in site.shards()):
        if name.endswith(".state") or ".revision-" in name:
            site.cluster.delete("Secret", name, "kube-system")
    site.remove("old/a.yaml")
    if by_daemon:
        site.daemon().wait_for("kept", "never held")
    site.delete("ConfigMap", "older")
    if not by_daemon:
        site.sync(code=None)
    eventually(lambda: recorded(site) == {"settings", "old"})
    assert site.data("old")


def test_one_command_drops_a_set(site):
    install(site, {"a.yaml": PASSWORD})
    site.daemon().stop()
    site.cluster.kubectl(
        "-n", "kube-system", "delete", "secret,lease", "-l", f"addonmgr/inventory={site.name}"
    )
    left = (each for kind in ("Secret", "Lease") for each in site.cluster.list(kind, "kube-system"))
    assert not [each for each in left if site.name in each["metadata"]["name"]] and password(site)


def test_a_chart_that_is_turned_off_inside_an_addon_keeps_its_password_while_it_has_an_object(site):
    kept = manifest("data", "  annotations: {helm.sh/resource-policy: keep}\n")
    install(site, {"a.yaml": PASSWORD, "b.yaml": kept}, folder="db/pg")
    site.sync()
    first = password(site)
    site.settings("db/pg", helm={"chart": "chart"}, enabled=False)
    for number in range(7):
        site.write("db/a.yaml", level(number, "a"))
        site.sync()
    assert not site.get("Secret", "login") and site.get("ConfigMap", "data")
    site.settings("db/pg", helm={"chart": "chart"})
    site.sync()
    assert password(site) == first
