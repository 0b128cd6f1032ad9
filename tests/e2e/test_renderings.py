"""What a chart sees of its release and of the cluster, and when it is rendered again."""

import pytest
import yaml

from tests.e2e.test_charts import PASSWORD, WORD, both_helms, install, password, set_word
from tests.e2e.test_generated import helm
from tests.e2e.test_hooks import hook
from tests.source.samples import manifest
from tests.support.cluster import eventually, never
from tests.support.objects import crd
from tests.support.proxy import PASS

pytestmark = pytest.mark.usefixtures("programs")

REVISION = manifest("revision", 'data: {number: "{{ .Release.Revision }}"}')
ROLLME = manifest("rollme", 'data: {at: "{{ randAlphaNum 8 }}", key: {{ genPrivateKey "ecdsa" | quote }} }')


def test_a_file_in_crds_is_a_crd_whatever_its_annotations(site, group):
    definition = crd(group)
    definition["metadata"]["annotations"] = {"helm.sh/hook": "crd-install"}
    widget = manifest("one", kind="Widget", api_version=f"{group}/v1")
    install(site, {"crds/a.yaml": yaml.safe_dump(definition), "a.yaml": widget})
    assert site.sync().actions.keys() == {definition["metadata"]["name"], "one"}


@both_helms
@pytest.mark.parametrize(
    "guard",
    [
        '.Capabilities.APIVersions.Has "GROUP/v1"',
        'lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "widgets.GROUP"',
    ],
    ids=["capabilities", "lookup"],
)
def test_a_template_that_makes_a_crd_only_while_it_is_missing_keeps_its_objects(site, group, guard):
    both = f"{yaml.safe_dump(crd(group))}---\n{manifest('one', kind='Widget', api_version=f'{group}/v1')}"
    guarded = f"{{{{ if not ({guard.replace('GROUP', group)}) }}}}\n{both}\n{{{{ end }}}}"
    install(site, {"a.yaml": guarded, "b.yaml": WORD})
    assert site.sync().actions.keys() == {f"widgets.{group}", "one", "settings"}
    set_word(site, "two")
    done = site.sync()
    assert done.actions == {"settings": "updated"} and done.objects["one"]["state"] == "synced"


@both_helms
def test_what_is_rendered_only_at_the_install_is_set_once(site):
    policy = "data:\n  word: {{ .Values.word }}\n{{- if .Release.IsInstall }}\n  policy: Ignore\n{{- end }}"
    once = f"{{{{ if not .Release.IsUpgrade }}}}\n{manifest('once')}{{{{ end }}}}"
    install(site, {"a.yaml": manifest("settings", policy), "b.yaml": once, "c.yaml": PASSWORD})
    site.sync()
    first, oldest = password(site), site.status().json["addons"][0]["revision"]
    assert site.data() == {"word": "default", "policy": "Ignore"}
    site.edit("ConfigMap", "settings", {"data": {"policy": "Fail", "word": "edited"}})
    site.edit("Secret", "login", {"data": {"password": "eA=="}})
    site.delete("ConfigMap", "once")
    assert site.sync().actions == {"settings": "repaired", "login": "repaired"}
    assert site.data() == {"word": "default", "policy": "Fail"} and password(site) == first

    set_word(site, "two")
    site.sync()
    assert site.data() == {"word": "two", "policy": "Fail"}
    site.command("rollback", "app", "--to", oldest)
    assert site.data() == {"word": "default", "policy": "Fail"}


def test_going_back_to_the_installs_values_is_an_upgrade_and_coming_back_is_an_install(site):
    mixed = 'data: {args: "--word={{ .Values.word }} {{ ternary "--new" "--join" .Release.IsInstall }}"}'
    once = f"{{{{ if .Release.IsInstall }}}}\n{manifest('once')}{{{{ end }}}}"
    install(site, {"a.yaml": manifest("settings", mixed), "b.yaml": once})
    site.write("other.yaml", manifest("other"))
    site.sync()
    set_word(site, "two")
    site.sync()
    site.settings("app", helm={"chart": "chart"})
    assert site.sync().actions == {"settings": "updated"} and site.data() == {"args": "--word=default --join"}
    (site.path / "app").rename(away := site.path.with_name("away"))
    site.sync()
    away.rename(site.path / "app")
    assert site.sync().actions.keys() == {"settings", "once"} and site.data() == {
        "args": "--word=default --new"
    }


@both_helms
def test_the_revision_counts_on_from_helms_through_upgrades_and_rollbacks(site, programs):
    install(site, {"a.yaml": REVISION, "b.yaml": WORD})
    helm(site, programs, "install", "demo", site.path / "app/chart")
    numbers = []
    for word in ("one", "two", "one", None, "three"):
        if word:
            set_word(site, word)
        site.sync() if word else site.command("rollback", "app")
        numbers.append(int(site.data("revision")["number"]))
    assert numbers == [2, 3, 4, 3, 6]


@pytest.mark.parametrize("by", ["sync", "daemon"])
def test_an_api_that_is_no_longer_served_renders_the_chart_again(site, group, by):
    definition = crd(group)
    (v1,) = definition["spec"]["versions"]
    site.cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump(definition))
    site.cluster.kubectl("wait", "--for=condition=Established", f"crd/widgets.{group}")
    version = f'{group}/{{{{ ternary "v2" "v1" (.Capabilities.APIVersions.Has "{group}/v2") }}}}'
    once = (
        '{{ if not (lookup "v1" "ConfigMap" .Release.Namespace "once") }}\n' + manifest("once") + "{{ end }}"
    )
    templates = {"a.yaml": manifest("one", kind="Widget", api_version=version), "b.yaml": PASSWORD}
    install(
        site, templates | {"c.yaml": ROLLME, "d.yaml": once, "e.yaml": hook("h", "pre-install,pre-upgrade")}
    )
    daemon = site.daemon() if by == "daemon" else None
    before = site.sync().json["addons"][0]["revision"]
    kept = password(site), site.data("rollme"), site.uid("ConfigMap", "h"), site.uid("ConfigMap", "once")

    definition["spec"]["versions"] = [v1 | {"served": False, "storage": False}, v1 | {"name": "v2"}]
    site.cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump(definition))
    if daemon:
        # The Widget may fail for a moment before the new rendering is there.
        ends = "addon ready", "addon recovered"
        eventually(lambda: {e["revision"] for e in daemon.logged() if e["event"] in ends} - {before})
        never(lambda: not site.get("ConfigMap", "once"), 2)
    else:
        eventually(lambda: f"{group}/v1" not in site.cluster.kubectl("api-versions"))
    assert site.sync().json["addons"][0]["revision"] != before
    assert kept == (
        password(site),
        site.data("rollme"),
        site.uid("ConfigMap", "h"),
        site.uid("ConfigMap", "once"),
    )
    mark = site.cluster.mark()
    site.sync()
    assert not site.cluster.writes(mark) and not site.cluster.requests(mark, agent="Helm")


@pytest.mark.parametrize("random", ["", "{{ randAlphaNum 20 }}"])
def test_a_refresh_keeps_the_times_that_a_chart_has_told(site, random):
    data = f"""data:
  plain: {{{{ now | quote }}}}
  epoch: "{{{{ now.Unix }}}}"
  digest: {{{{ now | toString | sha256sum | quote }}}}
  file: |
    made {{{{ date "Mon Jan _2 15:04:05 2006" now }}}} {random}
    sees {{{{ not (empty (lookup "v1" "ConfigMap" .Release.Namespace "seen")) }}}}
"""
    named = manifest('run-{{ now | date "20060102150405" }}')
    install(site, {"a.yaml": manifest("settings", data), "b.yaml": named})
    site.sync()
    before = site.data()
    site.write("seen.yaml", manifest("seen"))
    site.sync()
    assert site.sync("app", "--refresh").actions == {"settings": "updated"}
    assert site.data() == before | {"file": before["file"].replace("false", "true")}


def test_status_tells_of_an_older_rendering_and_refresh_renews_it(site, proxy, group):
    sees = manifest("settings", f'data: {{has: "{{{{ .Capabilities.APIVersions.Has "{group}/v1" }}}}"}}')
    install(site, {"a.yaml": sees, "b.yaml": PASSWORD, "c.yaml": ROLLME, "d.yaml": hook("h", "pre-upgrade")})
    older = 200, {"gitVersion": "v1.28.3", "major": "1", "minor": "28"}, {}
    (user,) = yaml.safe_load(site.kubeconfig.read_text())["users"]
    proxy.headers = {"Authorization": f"Bearer {user['user']['token']}"}
    proxy.fault = lambda _, path: older if path.startswith("/version") else PASS
    before, kept = site.sync().json["addons"][0]["revision"], (password(site), site.data("rollme"))
    assert not site.status().json["problems"]

    proxy.heal()
    site.cluster.kubectl("apply", "-f", "-", input=yaml.safe_dump(crd(group)))
    site.cluster.kubectl("wait", "--for=condition=Established", f"crd/widgets.{group}")
    assert not site.sync().actions
    assert "addonmgr sync app --refresh" in " ".join(site.command("status").text.split())
    assert "has: 'true'" in site.command("diff", "--refresh", code=1).out
    done = site.sync("app", "--refresh")
    assert done.actions == {"settings": "updated"} and done.json["addons"][0]["revision"] != before
    assert site.data() == {"has": "true"} and (password(site), site.data("rollme")) == kept
    assert not site.status().json["problems"]
    assert site.sync("--refresh").json["addons"][0]["revision"] == done.json["addons"][0]["revision"]
