"""The objects of Helm's releases: one that is not ours, and what a takeover leaves."""

import pytest

from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.helm import delete_record, helm, put_chart
from tests.support.objects import deployment
from tests.support.proxy import PASS, status

pytestmark = pytest.mark.usefixtures("programs")
both_helms = pytest.mark.parametrize("programs", ["3", "4"], indirect=True)

WORD = manifest("settings", "data: {word: {{ .Values.word }} }")


def release_of(site, name="settings"):
    return site.get("ConfigMap", name)["metadata"]["annotations"]["meta.helm.sh/release-name"]


@both_helms
def test_another_releases_object_is_not_taken(site):
    helm(site, "install", "web", put_chart(site, {"a.yaml": WORD}))
    before = site.get("ConfigMap", "settings")
    for command, code in (("diff", 2), ("sync", 1), ("status", 1)):
        said = site.command(command, code=code).text
        assert "Helm release web" in said and "`releaseName: web`" in said
    assert site.get("ConfigMap", "settings") == before

    put_chart(site, {}, release="web")
    assert site.sync().actions == {"settings": "adopted"}
    put_chart(site, {}, release="renamed")
    assert site.sync().actions == {"settings": "updated"} and release_of(site) == "renamed"


def test_the_release_is_named_though_its_hook_is_in_the_way(site):
    hook = manifest("hook", "  annotations: {helm.sh/hook: pre-install}")
    helm(site, "install", "web", put_chart(site, {"a.yaml": WORD, "hook.yaml": hook}))
    for _ in range(2):
        (problem,) = site.sync(code=1).json["problems"]
        assert "`releaseName: web`" in problem["message"]
    put_chart(site, {}, release="web")
    assert site.sync().actions == {"settings": "adopted"}


@pytest.mark.parametrize("lacks", ["object", "kind"])
def test_an_object_that_cannot_be_read_is_not_taken_for_absent(site, proxy, lacks):
    """Or a takeover would skip the migration of the version that runs."""
    site.cluster.create(deployment("web", image="app:1", namespace=site.namespace))
    hook = manifest("migrate", "  annotations: {helm.sh/hook: pre-upgrade}")
    put_chart(site, {"a.yaml": deployment("web", image="app:2"), "hook.yaml": hook})
    # Before the takeover, helm reads the object, and the engine and the rendering ask for the kinds.
    end, *answers = (
        ("/web", PASS, status(503)) if lacks == "object" else ("/apis", PASS, PASS, (200, {"items": []}, {}))
    )
    proxy.fault = lambda method, path: answers.pop(0) if answers and path.endswith(end) else PASS
    proxy.headers = {"Authorization": f"Bearer {site.cluster.token}"}
    site.sync(code=None)
    site.sync()
    assert site.get("ConfigMap", "migrate")


def test_the_same_name_in_another_namespace_is_another_release(site):
    pinned = manifest("settings", f"  namespace: {site.namespace}")
    helm(site, "install", "demo", put_chart(site, {"a.yaml": pinned}, namespace=f"{site.namespace}-new"))
    assert f"`namespace: {site.namespace}`" in site.sync(code=1).objects["settings"]["message"]


def test_the_daemon_takes_it_only_once_helms_record_is_gone(site):
    helm(site, "install", "web", put_chart(site, {"a.yaml": WORD}))
    site.daemon("--interval", "1s").wait_for("failed", "`releaseName: web`")
    assert release_of(site) == "web"
    delete_record(site, "web")
    eventually(lambda: release_of(site) == "demo")


def test_an_upgrade_that_would_take_it_changes_nothing(site, tmp_path):
    helm(site, "install", "web", put_chart(site, {"a.yaml": manifest("theirs")}).rename(tmp_path / "web"))
    put_chart(site, {"a.yaml": WORD})
    site.sync()
    put_chart(site, {"b.yaml": manifest("theirs")}, values={"word": "two"})
    (problem,) = site.sync(code=1).json["problems"]
    assert "nothing of" in problem["message"] and "`releaseName: web`" in problem["message"]
    assert site.data() == {"word": "default"} and release_of(site, "theirs") == "web"


def extra(name, rest="", kind="ConfigMap"):
    """It is rendered only with the value `extra`."""
    return "{{ if .Values.extra }}\n" + manifest(name, rest, kind) + "\n{{ end }}\n"


def take_over(site, **more):
    """Without the value that Helm was given."""
    files = {"a.yaml": WORD, "old.yaml": extra("old")} | {f"{name}.yaml": each for name, each in more.items()}
    helm(site, "install", "demo", put_chart(site, files), "--set", "extra=1")


def kept(done):
    return {name for name, each in done.objects.items() if each["state"] == "kept"}


def rests(site, *args):
    mark = site.cluster.mark()
    return site.sync(*args).actions == {} and not site.cluster.writes(mark)


@both_helms
def test_what_a_takeover_leaves_is_kept_until_it_is_asked_for(site):
    take_over(site, login=extra("login", "stringData: {password: hunter2}", "Secret"))
    mark = site.cluster.mark()
    assert kept(site.command("diff", "-o", "json", code=1)) == {"old", "login"}
    shown = site.command("diff", "--prune-legacy", code=1).text
    assert shown.count("would be pruned: Helm release demo") == 2 and "aHVudGVyMg" not in shown
    assert not site.cluster.writes(mark, dry_runs=False)

    done = site.sync("app")
    assert done.actions == {"settings": "adopted"} and kept(done) == {"old", "login"} and rests(site)
    delete_record(site, "demo")
    put_chart(site, {}, values={"word": "two"})
    assert kept(site.sync()) == {"old", "login"} and rests(site)
    for command in ("sync", "diff", "status"):
        assert "`addonmgr sync --prune-legacy` deletes it" in site.command(command).text
    assert site.status().json["addons"][0]["health"] == "healthy"

    assert site.sync("--prune-legacy").actions == {"old": "pruned", "login": "pruned"}
    assert not site.get("ConfigMap", "old") and rests(site) and not kept(site.sync())
    assert not [each for each in site.shards() if "leftovers" in each["metadata"]["name"]]


def test_the_daemon_tells_of_it_and_adopts_it_with_the_forgotten_value(site):
    take_over(site)
    uid, daemon = site.uid("ConfigMap", "old"), site.daemon("--interval", "1s")
    assert daemon.wait_for("kept", "--prune-legacy", "Helm release demo")["addon"] == "app"
    delete_record(site, "demo")
    daemon.stop()

    daemon = site.daemon("--interval", "1s")
    daemon.wait_for("kept", "--prune-legacy")
    mark = site.cluster.mark()
    never(lambda: [e for e in site.cluster.writes(mark) if "leftovers" in e["requestURI"]], 2.5)
    assert len(daemon.logged("kept")) == 1
    put_chart(site, {}, values={"extra": 1})
    daemon.wait_for("adopted", "/old")
    assert site.uid("ConfigMap", "old") == uid
    assert not kept(site.sync("--prune-legacy"))


def test_the_usual_rules_hold_for_it(site):
    claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi} } }"
    take_over(
        site,
        policy=extra("policy", "  annotations: {helm.sh/resource-policy: keep}"),
        claim=extra("claim", claim, "PersistentVolumeClaim"),
        **{name: extra(name) for name in ("moved", "theirs", "again", "more")},
    )
    site.write("elsewhere.yaml", manifest("moved"))
    done = site.sync()
    assert "resource-policy" in done.objects["policy"]["message"]
    assert "release-name annotation" in done.objects["claim"]["message"]
    delete_record(site, "demo")
    site.edit("ConfigMap", "theirs", {"metadata": {"annotations": {"meta.helm.sh/release-name": "other"}}})
    again = site.get("ConfigMap", "again")
    site.delete("ConfigMap", "again")
    site.cluster.create(again | {"metadata": again["metadata"] | {"uid": None, "resourceVersion": None}})

    mark = site.cluster.mark()
    assert site.sync("--prune-legacy", "--max-prune", "1", code=1).actions == {}
    assert sum(each["requestURI"].endswith("/claim") for each in site.cluster.requests(mark)) < 20
    site.command("pause", "app")
    assert site.sync("--prune-legacy").actions == {}
    site.command("resume", "app")
    done = site.sync("--prune-legacy")
    assert done.actions == {"old": "pruned", "more": "pruned"} and kept(done) == {"policy", "claim"}


@pytest.mark.parametrize("flaw", ["data: {'not a key': x}", "  labels: {addonmanager.kubernetes.io/mode: x}"])
def test_nothing_goes_before_our_revision_is_applied(site, flaw):
    take_over(site)
    site.write("app/chart/templates/new.yaml", manifest("new", flaw))
    assert "would be pruned" not in site.command("diff", "--prune-legacy", code=2).text
    assert "old" not in site.sync("--prune-legacy", code=1).actions
    site.write("app/chart/templates/new.yaml", manifest("new"))
    assert site.sync("--prune-legacy").actions == {"new": "created", "old": "pruned"}


def test_one_sync_takes_over_and_prunes_what_a_list_held(site):
    items = "[{apiVersion: v1, kind: ConfigMap, metadata: {name: item} }]"
    take_over(
        site, items="{{ if .Values.extra }}\napiVersion: v1\nkind: List\nitems: " + items + "\n{{ end }}"
    )
    assert site.sync("--prune-legacy").actions == {"settings": "adopted", "old": "pruned", "item": "pruned"}
    assert rests(site, "--prune-legacy")
