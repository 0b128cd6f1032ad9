"""A set remembers its profiles, and no other cluster's settings reach it by a slip."""

import pytest

from tests.support.cluster import eventually, never
from tests.support.helm import put_chart
from tests.support.nodes import stored_state
from tests.support.objects import config_map, container_of, deployment, level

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


@pytest.mark.parametrize("other", ["dev", "gpu,prod", "", "prod"])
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
    assert site.cluster.writes(mark) == []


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
