"""A CRD in crds/ has one owner, and is never taken from another or taken back."""

import shutil

import pytest

from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.helm import delete_record, helm, put_chart
from tests.support.objects import crd, widget
from tests.support.releases import SECOND, old_release
from tests.support.site import addonmgr

pytestmark = pytest.mark.usefixtures("programs")
both_helms = pytest.mark.parametrize("programs", ["3", "4"], indirect=True)

KIND = "CustomResourceDefinition"
HOOK = manifest("hook", "  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}")


class Widgets:
    """The CRD of one test. Each letter is a field of its schema."""

    def __init__(self, site, group):
        self.site, self.group, self.name = site, group, f"widgets.{group}"

    def copy(self, letters, **more):
        return crd(self.group, properties={each: {"type": "string"} for each in letters}, **more)

    def chart(self, letters, folder="app", files=None, **keys):
        files = {"crds/widgets.yaml": self.copy(letters), "a.yaml": manifest(folder)} | (files or {})
        return put_chart(self.site, files, folder, **{"release": folder} | keys)

    @property
    def live(self):
        return self.site.cluster.get(KIND, self.name)

    @property
    def letters(self):
        schema = self.live["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        return "".join(sorted(schema["properties"]["spec"]["properties"]))

    def said(self, done):
        return " ".join(each["message"] for each in done.json["problems"] if self.name in each["message"])

    def rests(self):
        mark = self.site.cluster.mark()
        return self.site.sync().actions == {} and not self.site.cluster.writes(mark)


@pytest.fixture
def widgets(site, group):
    return Widgets(site, group)


def test_kubectls_is_left_and_is_no_failure(site, group, widgets):
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("ab", annotations={"addonmgr/prune": "true"})])
    before = widgets.live["metadata"]["generation"]
    widgets.chart("a", files={"b.yaml": widget(group, spec={"a": "x"}), "hook.yaml": HOOK})
    site.settings("later", dependsOn=["app"])
    site.write("later/a.yaml", manifest("later"))

    done = site.sync("--wait")
    assert done.actions.keys() == {"app", "gadget", "hook", "later"} and "kubectl" in widgets.said(done)
    for command in ("sync", "diff", "status"):
        assert "(demo/crds/widgets.yaml): it is left as it is" in site.command(command).err
    assert widgets.rests()

    widgets.chart("abc", version="2.0.0")
    assert widgets.name not in site.sync().actions
    shutil.rmtree(site.path / "app")
    site.settings("later")
    assert site.sync().actions == {"app": "pruned", "gadget": "pruned"}
    assert widgets.name not in site.sync().objects
    metadata = widgets.live["metadata"]
    assert metadata["generation"] == before and "labels" not in metadata


def test_remove_does_not_delete_one_that_was_left(site, widgets):
    site.kubectl("create", "-f", "-", documents=[widgets.copy("a")])
    widgets.chart("a")
    site.write("other.yaml", manifest("other"))
    site.sync()
    shutil.rmtree(site.path / "app")
    site.command("remove", "app", "--crds", "--yes")
    assert widgets.live and not site.get("ConfigMap", "app")


def test_the_daemon_leaves_it_until_it_is_handed_over_or_deleted(site, widgets):
    site.kubectl("apply", "--server-side", "-f", "-", documents=[widgets.copy("a")])
    widgets.chart("ab")
    daemon = site.daemon("--interval", "1s")
    daemon.wait_for("warning", "it is left as it is", f"addonmgr/set={site.name}")
    daemon.wait_for("addon ready")
    mark = site.cluster.mark()
    never(lambda: [e for e in site.cluster.writes(mark) if widgets.name in e["requestURI"]], 2)

    site.kubectl("delete", "crd", widgets.name, "--wait=false")
    daemon.wait_for("created", widgets.name)
    assert widgets.letters == "ab"
    assert len(daemon.logged("warning", "it is left")) == 1
    daemon.stop()
    assert not widgets.said(site.sync())


def test_a_label_hands_it_over(site, widgets):
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("a")])
    widgets.chart("ab")
    site.sync()
    site.kubectl("label", "crd", widgets.name, f"addonmgr/set={site.name}")
    done = site.sync()
    assert done.actions == {widgets.name: "adopted"} and widgets.letters == "ab"
    assert not widgets.said(done) and not widgets.said(site.sync())


def test_another_sets_is_left(site, widgets):
    other = site.other_node("b")
    other.name = f"{site.name}-other"
    other.write("crd.yaml", widgets.copy("a"))
    other.sync()
    widgets.chart("ab")
    assert f"set {other.name}" in widgets.said(site.sync()) and widgets.letters == "a" and widgets.rests()


@pytest.mark.parametrize("is_template", [False, True])
def test_a_manifest_or_a_template_wins(site, widgets, is_template):
    widgets.chart("a")
    site.sync()
    if is_template:
        put_chart(site, {"crd.yaml": widgets.copy("bc")}, "base", name="base")
    else:
        site.write("base/crd.yaml", widgets.copy("bc"))
    assert "is not applied, as that of base/" in widgets.said(site.sync()) and widgets.letters == "bc"
    widgets.chart("ab", version="2.0.0")
    assert site.sync().actions == {} and widgets.rests()

    shutil.rmtree(site.path / "base")
    assert "it is left as it is" in widgets.said(site.sync()) and widgets.letters == "bc"


def test_a_lower_chart_version_does_not_take_it_back(site, widgets):
    widgets.chart("ab", version="1.9.0")
    site.sync()
    widgets.chart("ac", version="1.10.0")
    assert site.sync().actions == {widgets.name: "updated"} and widgets.letters == "ac"

    widgets.chart("ab", version="1.9.0")
    assert "1.10.0" in site.command("diff").err
    assert "1.10.0" in widgets.said(site.sync()) and widgets.letters == "ac" and widgets.rests()
    (site.path / "app").rename(site.path / "moved")
    assert site.sync().actions == {} and widgets.letters == "ac"
    (site.path / "moved").rename(site.path / "app")
    site.sync()

    widgets.chart("ab", version="1.11.0")
    assert not widgets.said(site.sync()) and widgets.letters == "ab"


def test_kubectl_takes_it_back_on_purpose(site, widgets):
    widgets.chart("ab", version="2.0.0")
    site.sync()
    widgets.chart("a")
    assert "apply this copy once with kubectl" in widgets.said(site.sync())
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("a")])
    assert not widgets.said(site.sync()) and widgets.letters == "a" and widgets.rests()


def test_without_its_record_no_field_is_lost(site, widgets):
    widgets.chart("ab", version="2.0.0")
    site.sync()
    site.lose_inventory()
    widgets.chart("a")
    assert "v1.spec.b" in widgets.said(site.sync()) and widgets.letters == "ab"


def test_what_an_earlier_release_installed_is_still_upgraded(site, widgets, tmp_path_factory):
    widgets.chart("a")
    site.sync(env=old_release(SECOND, tmp_path_factory))
    widgets.chart("ab", version="2.0.0")
    assert site.sync().actions[widgets.name] == "updated" and widgets.letters == "ab"
    widgets.chart("a")
    assert "2.0.0" in widgets.said(site.sync()) and widgets.letters == "ab"


def test_a_repair_undoes_an_edit_and_no_upgrade_by_hand(site, widgets):
    widgets.chart("ab")
    site.sync()
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("a")])
    assert site.sync().actions == {widgets.name: "repaired"} and widgets.letters == "ab"
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("abcd")])
    assert "v1.spec.c" in widgets.said(site.sync()) and widgets.rests()
    widgets.chart("abc", version="2.0.0")
    assert site.sync().actions == {} and widgets.letters == "abcd"
    widgets.chart("abcde", version="3.0.0")
    assert not widgets.said(site.sync()) and widgets.letters == "abcde"


def test_a_rollback_keeps_it(site, widgets):
    widgets.chart("a")
    site.sync("--wait")
    widgets.chart("ab", version="2.0.0")
    site.sync()
    site.command("rollback", "app")
    assert widgets.letters == "ab"


def test_a_version_that_only_the_copy_has_fails_with_its_cause(site, group, widgets):
    site.kubectl("apply", "-f", "-", documents=[widgets.copy("a")])
    copy = widgets.copy("a")
    copy["spec"]["versions"][0]["name"] = "v2"
    files = {"crds/a.yaml": copy, "a.yaml": widget(group, spec={"a": "x"}) | {"apiVersion": f"{group}/v2"}}
    put_chart(site, files)
    assert widgets.name in site.sync(code=1).objects["gadget"]["message"]
    assert site.command("diff", "-o", "json", code=2).objects["gadget"]["state"] == "failed"


def test_two_charts_install_at_once(site, widgets):
    widgets.chart("ab", "one", files={"hook.yaml": HOOK})
    widgets.chart("ac", "two")
    addonmgr("validate", "--addon-path", site.path, "--admission-path", site.admission)
    done = site.sync("--wait")
    assert {"one", "two", widgets.name} <= done.actions.keys() and "is not applied" in widgets.said(done)
    assert widgets.letters == {"one": "ab", "two": "ac"}[done.objects[widgets.name]["addon"]]
    assert widgets.rests()


def test_the_first_chart_stays_the_owner(site, widgets):
    widgets.chart("a", "owner")
    site.sync()
    widgets.chart("ab", "owner", version="2.0.0")
    site.sync()
    other = site.other_node("b")
    shutil.copytree(site.path / "owner", other.path / "owner")
    # Its copy is the one that the owner has replaced, and still these files are not old.
    Widgets(other, widgets.group).chart("a", "guest", files={"hook.yaml": HOOK}, name="guest")
    done = other.sync("guest", "--wait")
    assert done.actions.keys() == {"guest", "hook"} and "owner/addonmgr.yaml" in widgets.said(done)

    widgets.chart("abcd", "guest", files={"hook.yaml": HOOK}, name="guest", version="9.0.0")
    site.settings("later", dependsOn=["guest"])
    site.write("later/a.yaml", manifest("later"))
    assert site.sync("--authoritative").objects[widgets.name]["addon"] == "owner"
    assert widgets.letters == "ab" and site.get("ConfigMap", "later")

    (site.path / "owner").rename(site.path / "renamed")
    daemon = site.daemon()
    widgets.chart("ac", "renamed", release="owner", version="3.0.0")
    eventually(lambda: widgets.letters == "ac")
    daemon.stop()
    assert site.sync().objects[widgets.name]["addon"] == "renamed"


def test_the_heir_writes_only_a_copy_that_is_later(site, widgets):
    widgets.chart("abc", "owner")
    site.sync()
    widgets.chart("a", "heir", name="heir")
    site.sync()
    uid = widgets.live["metadata"]["uid"]

    shutil.rmtree(site.path / "owner")
    done = site.sync()
    assert done.actions == {"owner": "pruned"} and done.objects[widgets.name]["addon"] == "heir"
    assert "owner/addonmgr.yaml" in widgets.said(done) and widgets.rests()
    widgets.chart("ab", "heir", name="heir", version="2.0.0")
    assert site.sync().actions == {} and widgets.letters == "abc"
    widgets.chart("abcd", "heir", name="heir", version="3.0.0")
    assert not widgets.said(site.sync()) and widgets.letters == "abcd"
    widgets.chart("abd", "heir", name="heir", version="4.0.0")
    site.sync()
    assert widgets.letters == "abd" and widgets.live["metadata"]["uid"] == uid


@both_helms
def test_a_takeover_goes_on_upgrading_what_the_release_installed(site, group, widgets):
    helm(site, "install", "app", widgets.chart("ab"))
    # A new kind has the CRDs applied before the chart is rendered.
    widgets.chart("ac", version="2.0.0", files={"crds/new.yaml": crd(f"new.{group}")})
    assert site.sync().actions[widgets.name] == "adopted" and widgets.letters == "ac"


def test_a_takeover_at_a_lower_version_leaves_it_for_a_later_one(site, widgets):
    helm(site, "install", "app", widgets.chart("ab", version="2.0.0"))
    widgets.chart("a")
    assert "2.0.0" in widgets.said(site.sync()) and widgets.letters == "ab"
    delete_record(site, "app")
    widgets.chart("ac", version="3.0.0")
    assert site.sync().actions == {widgets.name: "adopted"} and widgets.letters == "ac"


@both_helms
@pytest.mark.parametrize("is_takeover", [False, True])
def test_another_helm_releases_is_left(site, widgets, is_takeover):
    helm(site, "install", "first", widgets.chart("a", "first"))
    shutil.rmtree(site.path / "first")
    if is_takeover:
        helm(site, "install", "app", widgets.chart("a"))
    widgets.chart("ab", version="2.0.0")
    assert "helm" in widgets.said(site.sync()) and widgets.letters == "a" and widgets.rests()
