"""The objects of Helm's releases: one that is not ours, and what a takeover leaves."""

import pytest

from tests.source.samples import manifest
from tests.support.cluster import eventually
from tests.support.helm import delete_record, helm, put_chart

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
