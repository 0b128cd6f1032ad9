"""Three inputs that once deleted a live object."""

import pytest
import yaml

from tests.source.samples import chart, encrypted, manifest, new_key, write
from tests.support.cluster import eventually, never
from tests.support.objects import crd, deployment
from tests.support.releases import SECOND, old_release
from tests.support.site import addonmgr

pytestmark = pytest.mark.usefixtures("programs")
both_helms = pytest.mark.parametrize("programs", ["3", "4"], indirect=True)

WORD = manifest("settings", "data: {word: {{ .Values.word }} }")
ENSURED = manifest("ensured", "  labels: {addonmanager.kubernetes.io/mode: EnsureExists}\n")
IF_OURS = """\
{{- $it := lookup "v1" "ConfigMap" .Release.Namespace "shared" }}
{{- if or (not $it) (eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $it) .Release.Name) }}
""" + manifest("shared", "{{- end }}\n")


@pytest.fixture(scope="module")
def unmarked_release(tmp_path_factory):
    return old_release(SECOND, tmp_path_factory)


def set_values(site, **values):
    site.settings("app", helm={"chart": "chart", "values": values})


def is_marked(site, obj):
    metadata = obj["metadata"]
    annotations = metadata.get("annotations", {})
    return (
        metadata.get("labels", {}).get("app.kubernetes.io/managed-by"),
        annotations.get("meta.helm.sh/release-name"),
        annotations.get("meta.helm.sh/release-namespace"),
    ) == ("Helm", "demo", site.namespace)


@both_helms
def test_a_chart_knows_its_objects_by_helms_marks(site, group):
    hook = manifest("hook", "  annotations: {helm.sh/hook: pre-install}\n")
    plain, templated = crd(group), crd(f"templated.{group}")
    crds = {"crds/a.yaml": yaml.safe_dump(plain), "templates/crds/b.yaml": yaml.safe_dump(templated)}
    write(site.path, chart({"a.yaml": IF_OURS, "b.yaml": WORD, "c.yaml": ENSURED, "d.yaml": hook} | crds))
    shown = yaml.safe_load_all(
        addonmgr("render", "--addon-path", site.path, "--admission-path", site.admission).out
    )
    marked = {each["metadata"]["name"] for each in shown if is_marked(site, each)}
    assert marked == {"shared", "settings", "ensured", templated["metadata"]["name"]}

    site.sync()
    assert not is_marked(site, site.get("ConfigMap", "hook"))
    uid = site.uid("ConfigMap", "shared")
    set_values(site, word="two")
    assert site.sync().actions == {"settings": "updated"} and site.uid("ConfigMap", "shared") == uid
    assert site.status().objects["ensured"]["state"] == "synced"


def test_installed_objects_are_marked_before_their_chart_is_rendered(site, unmarked_release):
    write(site.path, chart({"a.yaml": IF_OURS, "b.yaml": WORD}))
    site.sync(env=unmarked_release)
    before = site.get("ConfigMap", "shared")
    assert not is_marked(site, before)

    set_values(site, word="two")
    site.command("diff", code=1)
    assert site.get("ConfigMap", "shared") == before
    assert site.sync().actions == {"settings": "updated"}
    after = site.get("ConfigMap", "shared")
    assert is_marked(site, after) and after["metadata"]["uid"] == before["metadata"]["uid"]
    mark = site.cluster.mark()
    assert site.sync().actions == {} and not site.cluster.writes(mark)


def test_installed_objects_get_the_marks_and_nothing_else(site, unmarked_release):
    password = manifest("login", "stringData: {password: {{ randAlphaNum 20 }} }", kind="Secret")
    web = yaml.safe_dump(deployment())
    write(site.path, chart({"a.yaml": password, "b.yaml": web, "c.yaml": ENSURED}))
    site.sync(env=unmarked_release)
    site.edit("ConfigMap", "ensured", {"data": {"mine": "yes"}})
    names = ("Secret", "login"), ("Deployment", "web"), ("ConfigMap", "ensured")
    before = [site.get(*name) for name in names]

    assert site.sync().actions == {name: "updated" for _, name in names}
    for name, old in zip(names, before, strict=True):
        new = site.get(*name)
        assert is_marked(site, new) and (new.get("spec"), new.get("data")) == (
            old.get("spec"),
            old.get("data"),
        )
    mark = site.cluster.mark()
    assert site.sync().actions == {} and not site.cluster.writes(mark)


@pytest.mark.parametrize("length", [4095, 4096, 8192, 1 << 17])
def test_values_of_any_length_reach_helm(site, length):
    write(site.path, chart({"a.yaml": WORD, "b.yaml": "{{ if .Values.x }}\n" + manifest("x", "{{ end }}\n")}))
    set_values(site, x="short")
    site.sync()
    set_values(site, x="x" * (length - len('{"x": ""}')))
    assert site.sync().actions == {} and site.get("ConfigMap", "x")


def test_nothing_is_pruned_while_a_chart_cannot_be_rendered(site, tmp_path):
    site.write("app.yaml", deployment())
    site.write("old.yaml", manifest("old"))
    site.write("other.yaml", manifest("other"))
    site.sync()
    uid = site.uid("Deployment", "web")
    site.remove("app.yaml", "old.yaml")
    write(site.path, chart({"a.yaml": yaml.safe_dump(deployment())}))

    done = site.sync(code=1, env={"PATH": str(tmp_path / "no-programs")})
    assert done.actions == {} and site.uid("Deployment", "web") == uid
    assert "app/addonmgr.yaml could not be rendered" in done.objects["web"]["message"]
    assert site.sync().actions == {"web": "updated", "old": "pruned"} and site.uid("Deployment", "web") == uid


def test_nothing_is_pruned_while_a_file_cannot_be_decrypted(site, tmp_path):
    pull = manifest("pull", "stringData: {token: hunter2}\n", kind="Secret")
    site.write("pull.yaml", pull)
    site.write("old.yaml", manifest("old"))
    site.write("other.yaml", manifest("other"))
    recipient, key = new_key(tmp_path / "made"), tmp_path / "key"
    site.env = {"SOPS_AGE_KEY_FILE": str(key), "HOME": str(tmp_path)}
    daemon = site.daemon()
    uid = site.uid("Secret", "pull")
    site.write("pull.enc.yaml", encrypted(pull, recipient))
    site.remove("pull.yaml", "old.yaml")

    daemon.wait_for(None, "pull.enc.yaml could not be decrypted")
    never(lambda: site.uid("Secret", "pull") != uid or not site.get("ConfigMap", "old"), 2)
    assert site.sync(code=1).actions == {}
    (tmp_path / "made").rename(key)
    site.write("pull.enc.yaml", encrypted(pull, recipient))
    eventually(lambda: not site.get("ConfigMap", "old"))
    assert site.uid("Secret", "pull") == uid
