import pytest

from tests.support.objects import MODE, config_map, container_of, deployment, job, obj, secret


def test_reconcile_puts_back_what_it_declares_and_leaves_the_rest(site):
    site.write("a.yaml", config_map(data={"edited": "1", "removed": "1", "dropped": "1"}))
    assert site.sync().actions == {"settings": "created"}
    site.edit("ConfigMap", "settings", {"data": {"edited": "2", "removed": None, "added": "1"}})

    repaired = site.sync().objects["settings"]
    assert (repaired["action"], repaired["fields"]) == ("repaired", ["/data/edited", "/data/removed"])

    site.write("a.yaml", config_map(data={"edited": "1", "removed": "1"}))
    assert site.sync().actions == {"settings": "updated"}
    assert site.data() == {"edited": "1", "removed": "1", "added": "1"}

    site.delete("ConfigMap", "settings")
    assert site.sync().actions == {"settings": "created"}


@pytest.mark.parametrize("manager", ["addonmgr", "kubectl-edit"])
def test_an_edit_that_leaves_our_fields_hash_alone_is_found(site, manager):
    env = [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)"}]
    site.write("a.yaml", deployment(container={"env": env}))
    site.sync()
    live = site.get("Deployment", "web")
    container_of(live)["env"].reverse()
    site.cluster.request(
        "PUT",
        site.cluster.path("Deployment", "web", site.namespace),
        {**live, "metadata": {**live["metadata"], "resourceVersion": ""}},
        fieldManager=manager,
    )

    assert site.sync().actions == {"web": "repaired"}
    assert container_of(site.get("Deployment", "web"))["env"] == env


def test_a_second_sync_writes_nothing_even_after_others_added_fields(site):
    site.write(
        "a.yaml", config_map(), deployment(), secret(data={"a": "b"}), config_map("e", mode="EnsureExists")
    )
    site.sync()
    site.edit("ConfigMap", "settings", {"data": {"added": "1"}})
    mark = site.cluster.mark()
    assert site.sync().actions == {}
    assert site.cluster.writes(mark) == []


def test_ensure_exists_creates_and_then_never_writes_or_prunes(site):
    site.cluster.create(config_map("theirs", {"level": "0"}, namespace=site.namespace))
    site.write("a.yaml", config_map(mode="EnsureExists"), config_map("theirs", mode="EnsureExists"))
    site.write("other.yaml", config_map("other"))
    assert site.sync().actions == {"settings": "created", "other": "created"}
    site.edit("ConfigMap", "settings", {"data": {"level": "9"}})

    mark = site.cluster.mark()
    site.write(
        "a.yaml", *(config_map(name, {"new": "1"}, mode="EnsureExists") for name in ("settings", "theirs"))
    )
    site.sync()
    site.remove("a.yaml")
    assert site.sync().objects["settings"]["state"] == "kept"
    assert [w for w in site.cluster.writes(mark) if w["objectRef"]["resource"] == "configmaps"] == []
    assert (site.data(), site.data("theirs")) == ({"level": "9"}, {"level": "0"})


def test_a_deleted_ensure_exists_object_comes_back_as_the_file_is_now(site):
    site.write("a.yaml", config_map(mode="EnsureExists"))
    site.sync()
    site.write("a.yaml", config_map(data={"level": "2"}, mode="EnsureExists"))
    site.sync()
    site.delete("ConfigMap", "settings")
    site.sync()
    assert site.data() == {"level": "2"}


@pytest.mark.parametrize("inventory_is_lost", [False, True])
def test_the_switch_to_ensure_exists_changes_only_the_label(site, inventory_is_lost):
    site.write("a.yaml", config_map())
    site.sync()
    uid = site.uid("ConfigMap", "settings")
    if inventory_is_lost:
        site.lose_inventory()

    site.write("a.yaml", config_map(data={"level": "2"}, mode="EnsureExists"))
    switched = site.sync().objects["settings"]
    assert switched["fields"] == ["/metadata/labels/addonmanager.kubernetes.io~1mode"]
    assert site.get("ConfigMap", "settings")["metadata"]["labels"][MODE] == "EnsureExists"
    assert (site.uid("ConfigMap", "settings"), site.data()) == (uid, {"level": "1"})
    assert site.sync().actions == {}

    site.write("a.yaml", config_map(data={"other": "3"}))
    site.sync()
    assert site.get("ConfigMap", "settings")["metadata"]["labels"][MODE] == "Reconcile"
    assert (site.uid("ConfigMap", "settings"), site.data()) == (uid, {"other": "3"})


def test_an_object_born_as_ensure_exists_can_be_reconciled_and_pruned(site):
    site.write("a.yaml", config_map(data={"a": "1", "dropped": "1"}, mode="EnsureExists"))
    site.sync()
    site.write("a.yaml", config_map(data={"a": "2"}))
    site.sync()
    assert site.data() == {"a": "2"}
    site.remove("a.yaml")
    assert site.sync("--allow-empty").actions == {"settings": "pruned"}


def test_the_ways_to_give_a_mode(site):
    site.settings(mode=None)
    site.write("a.yaml", config_map("old", labels={"kubernetes.io/cluster-service": "true"}))
    site.write("b.yaml", config_map("shouted", mode="ENSUREEXISTS"))
    site.write("c.yaml", config_map("none"))
    done = site.command("sync")
    assert "warning: c.yaml:1: ConfigMap" in done.err and MODE in done.err
    assert site.get("ConfigMap", "old")["metadata"]["labels"][MODE] == "Reconcile"
    assert site.get("ConfigMap", "shouted")["metadata"]["labels"][MODE] == "EnsureExists"
    assert site.get("ConfigMap", "none") is None

    site.write("c.yaml", config_map("none", mode="Reconsile"))
    assert "Reconsile" in site.sync(code=1).objects["none"]["message"]


def test_the_first_sync_fixes_the_default_namespace(site, tmp_path):
    site.settings(namespace=None)
    site.write("a.yaml", config_map(site.namespace))
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "first", namespace=site.namespace)
    site.sync()
    site.kubeconfig = site.cluster.kubeconfig_for(tmp_path / "second", namespace="kube-public")
    site.write("b.yaml", config_map("later"))
    assert site.sync().actions == {"later": "created"}
    assert site.data(site.namespace) and site.data("later")


@pytest.mark.parametrize("mode", ["Reconcile", "EnsureExists"])
def test_a_job_that_deletes_itself_runs_once_per_manifest(site, mode):
    site.write("a.yaml", job(spec={"ttlSecondsAfterFinished": 0}, mode=mode), job("lasting", mode=mode))
    site.sync()
    site.delete("Job", "once")
    site.delete("Job", "lasting")
    assert site.sync().actions == {"lasting": "created"}

    site.write(
        "a.yaml",
        job(image="app:2", spec={"ttlSecondsAfterFinished": 0}, mode=mode),
        job("lasting", mode=mode),
    )
    assert site.sync().actions == {"once": "created"}


def test_awkward_text_and_names_arrive_whole(site):
    text = "emoji \U0001f600, next line \x85, separator \u2028, delete \x7f, mark \ufeff"
    name = f"{site.namespace}:what? #1 [b]"
    role = obj("rbac.authorization.k8s.io/v1", "ClusterRole", name, rules=[])
    site.write(
        "a.yaml", config_map(data={"a": text}), config_map("e", {"a": text}, mode="EnsureExists"), role
    )
    assert name in site.command("sync").out
    assert site.data() == site.data("e") == {"a": text}
    assert site.cluster.get("ClusterRole", name)
