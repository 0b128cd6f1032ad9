"""A set remembers its profiles, and no other cluster's settings reach it by a slip."""

import pytest

from tests.support.cluster import eventually, never
from tests.support.helm import put_chart
from tests.support.nodes import stored_state
from tests.support.objects import config_map, container_of, deployment, level
from tests.support.proxy import PASS, status
from tests.support.site import addonmgr

LEVELS = {"dev": 2, "prod": 3, "gpu": 4}


def fill(site):
    profiles = {name: {"vars": {"LEVEL": number}} for name, number in LEVELS.items()}
    site.settings(substitute=True, vars={"LEVEL": 1}, profiles=profiles)
    site.write("dns/a.yaml", config_map(data={"level": "${LEVEL}"}))
    site.settings("debug", enabled=False, profiles={"dev": {"enabled": True}})
    site.write("debug/a.yaml", level(1, "debug"))
    return site


def test_a_command_that_states_no_profile_uses_the_sets(site):
    fill(site).sync("--profile", "prod,gpu")
    assert site.levels() == {"settings": 4}
    site.write("dns/b.yaml", config_map("more", {"level": "${LEVEL}"}))

    assert site.sync().json["profiles"] == ["prod", "gpu"]
    assert site.levels() == {"settings": 4, "more": 4}
    assert "profile: prod,gpu" in site.command("status").out and not site.command("diff").out


@pytest.mark.parametrize("other", ["dev", "gpu,prod", ""])
def test_one_that_states_others_writes_nothing(site, tmp_path, other):
    fill(site).sync("--profile", "prod,gpu")
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    (tmp_path / "vars.yaml").write_text("LEVEL: 7")
    mark = site.cluster.mark()

    done = site.command(
        "sync", "--profile", other, "--vars-file", tmp_path / "vars.yaml", "--authoritative", code=1
    )
    assert "the set uses profile prod,gpu" in done.err and "--change-profile" in done.err
    assert "the set uses profile" in site.command("diff", "--profile", other, code=2).err
    for command in (["pause", "dns"], ["rollback", "dns"], ["remove", "dns", "--yes"]):
        assert "the set uses profile" in site.command(*command, "--profile", other, code=1).err
    assert {each["objectRef"]["resource"] for each in site.cluster.writes(mark)} <= {"selfsubjectreviews"}


def test_a_set_that_has_had_no_profile_keeps_that_too(site):
    fill(site).sync()
    assert "the set uses no profile" in site.sync("--profile", "dev", code=1).text
    assert site.levels() == {"settings": 1}


def test_a_change_of_profile_there_and_back(site):
    fill(site).sync("--profile", "dev")
    preview = site.command("diff", "--profile", "prod", "--change-profile", "-o", "json", code=1)
    assert preview.actions == {"settings": "updated", "debug": "pruned"}
    assert stored_state(site)["profiles"] == ["dev"]

    for profile, levels in [
        ("prod", {"settings": 3}),
        ("dev", {"settings": 2, "debug": 1}),
        ("", {"settings": 1}),
    ]:
        site.sync("--profile", profile, "--change-profile")
        assert site.levels() == levels and site.sync().actions == {}
    site.command("sync", "--change-profile", code=2)
    site.command("sync", "dns", "--profile", "dev", "--change-profile", code=2)


def test_any_machine_with_the_clusters_files_can_change_the_profile_and_none_with_older_ones(site):
    stale = fill(site.other_node("stale"))
    stale.sync("--profile", "dev")
    for node, profile, levels in [("b", "dev", {"debug": 1}), ("c", "prod", {}), ("d", "dev", {"debug": 1})]:
        other = fill(site.other_node(node))
        other.write("web/a.yaml", level(1, "web"))
        other.sync("--profile", profile, "--change-profile")
        assert site.levels() == {"settings": LEVELS[profile], "web": 1} | levels

    assert (
        "web are not the cluster's" in stale.command("sync", "--profile=prod", "--change-profile", code=1).err
    )
    stale.command("sync", "--change-profile", env={"ADDONMGR_PROFILE": "prod"}, code=2)
    assert site.levels() == {"settings": 2, "web": 1, "debug": 1}


def test_old_files_that_cannot_be_read_under_the_sets_profile_do_not_change_it(site):
    fill(site).write("web/a.yaml", level(1, "web"))
    site.sync("--profile", "dev")
    old = fill(site.other_node("old"))
    old.settings("dns", profiles={"dev": {"urls": ["https://example.com/not-fetched.yaml"]}})

    done = old.command("sync", "--profile", "prod", "--change-profile", code=None)
    assert site.levels() == {"settings": 2, "web": 1, "debug": 1}
    assert done.code == 1 and "cannot be compared" in done.err


def test_a_checkouts_own_path_starts_no_second_set(lone_site):
    fill(lone_site).sync("--profile", "prod")
    places = "--addon-path", lone_site.path, "--admission-path", lone_site.admission
    done = addonmgr("sync", *places, "--kubeconfig", lone_site.kubeconfig, "--profile", "dev", code=1)
    assert "--name lone" in done.err and lone_site.levels() == {"settings": 3}
    places += "--kubeconfig", lone_site.kubeconfig
    assert "--name lone" in addonmgr("status", *places, code=1).err
    assert "--name lone" in addonmgr("diff", *places, code=2).err
    assert "set lone, the only one" in addonmgr("history", *places).out


def test_nor_does_it_while_the_server_is_away(site, proxy):
    fill(site).sync("--profile", "prod")
    before = site.levels()
    places = "--addon-path", site.path, "--admission-path", site.admission, "--kubeconfig", site.kubeconfig
    faults = iter([status(503)] * 3)
    proxy.fault = lambda method, path: next(faults, PASS)
    assert "would start another set" in addonmgr("sync", *places, "--profile", "dev", code=1).err
    proxy.fault = lambda method, path: status(503)
    assert "cannot be read" in addonmgr("sync", *places, "--profile", "dev", "--timeout", 1, code=1).err
    assert site.levels() == before


def test_a_set_that_has_lost_its_state_does_not_fall_back_to_the_base(site):
    fill(site).sync("--profile", "dev")
    site.cluster.delete("Secret", f"addonmgr.{site.name}.state", "kube-system")
    assert "state them with --profile" in site.sync(code=1).text
    site.sync("--profile", "dev")
    assert site.levels() == {"settings": 2, "debug": 1} and not site.sync().actions


def test_a_daemon_without_files_gives_a_new_set_its_profile(site):
    bare = site.other_node("bare")
    bare.remove("addonmgr.yaml")
    bare.daemon("--profile", "prod").wait_for("notice", "profile prod")
    assert "the set uses profile prod" in fill(site).sync("--profile", "dev", "--release", 1, code=1).text
    site.sync("--profile", "prod", "--release", 1)
    assert "profile: prod" in (said := site.command("status", "--profile", "dev", code=1).text)
    assert "dns" in said and "this node states profile dev" in said


def test_a_typo_is_an_error_and_is_not_remembered(site):
    assert "did you mean 'prod'?" in fill(site).sync("--profile", "prdo", code=1).text
    assert site.levels() == {}
    site.sync("--profile", "prod")
    site.sync("--profile", "prdo", "--change-profile", code=1)
    assert site.levels() == {"settings": 3} and stored_state(site)["profiles"] == ["prod"]


def test_a_directory_that_has_lost_the_sets_profile_changes_nothing(site):
    fill(site).sync("--profile", "dev")
    site.settings(substitute=True, vars={"LEVEL": 1})
    site.settings("debug", enabled=False)
    assert "there is no profile 'dev'" in site.sync(code=1).text
    assert site.levels() == {"settings": 2, "debug": 1}


def test_daemons_follow_the_set_unless_they_state_another(site):
    follows, insists = (fill(site.other_node(name)) for name in ("b", "c"))
    fill(site).sync("--profile", "dev")
    leader = insists.daemon("--profile", "dev")
    follower = follows.daemon(until="following")
    follower.wait_for("notice", "the set uses profile dev")

    site.sync("--profile", "prod", "--change-profile")
    leader.wait_for("problem", "the set uses profile prod, but this node states profile dev")
    eventually(lambda: site.levels() == {"settings": 3})
    follows.write("dns/b.yaml", config_map("more", {"level": "${LEVEL}"}))
    eventually(lambda: site.levels() == {"settings": 3, "more": 3})

    # The one that is refused proposes nothing, not even a pause, and still repairs.
    insists.settings("dns", paused=True)
    insists.write("dns/c.yaml", level(1, "stray"))
    never(lambda: site.data("stray"), 1)
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})
    eventually(lambda: site.levels() == {"settings": 3, "more": 3})
    assert not follower.logged("problem", '"error"')


def test_an_edit_to_another_profile_is_no_new_revision(site, programs):
    template = {"a.yaml": config_map(data={"level": "{{ .Values.level }}", "random": "{{ randAlpha 9 }}"})}
    values = {
        "prod": {"helm": {"values": {"level": 3}}},
        "dev": {"helm": {"valuesFiles": ["chart/dev.yaml"]}},
    }
    site.settings(profiles={"dev": None, "prod": None})
    put_chart(site, template, profiles=values)
    site.write("app/chart/dev.yaml", {"level": 2})
    before = site.sync("--profile", "prod").json["addons"]

    values["dev"] |= {"exclude": [{"kind": "ConfigMap"}], "namespace": "other"}
    put_chart(site, template, profiles=values)
    site.write("app/chart/dev.yaml", {"level": 5})
    after = site.sync()
    assert after.json["addons"] == before and not after.actions and not after.json["problems"]
    assert len(site.command("history", "-o", "json").json["history"]) == 1


def test_a_variable_holds_a_list(site):
    tolerations = [{"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30}]
    limits = {"limits": {"memory": "64Mi"}}
    site.settings(
        substitute=True, profiles={"gpu": {"vars": {"TOLERATIONS": tolerations, "RESOURCES": limits}}}
    )
    web = deployment(container={"resources": "${RESOURCES}"})
    web["spec"]["template"]["spec"]["tolerations"] = "${TOLERATIONS}"
    site.write("web.yaml", web)
    site.sync(env={"ADDONMGR_PROFILE": "gpu"})
    live = site.get("Deployment", "web")
    assert live["spec"]["template"]["spec"]["tolerations"] == tolerations
    assert container_of(live)["resources"] == limits
