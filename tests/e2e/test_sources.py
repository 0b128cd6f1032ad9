"""Charts, kustomizations and encrypted files, with the real programs and a real server."""

import base64
import json

import pytest
import yaml

from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.render import helm
from addonmgr.source.render.chart_objects import parse
from tests.source.samples import chart, encrypted, manifest, new_key, write
from tests.support.cluster import eventually
from tests.support.site import addonmgr

SEES = """data:
  version: {{ .Capabilities.KubeVersion.Version }}
  apis: {{ with .Capabilities.APIVersions }}{{ .Has "apps/v1/Deployment" }} {{ .Has "apps/v1beta1" }}{{ end }}
  upgrade: {{ .Release.IsUpgrade }}
  revision: {{ .Release.Revision }}
"""
LOOKS = '  found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "seen").data.k }}\n'


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_a_chart_sees_the_cluster_and_writes_nothing(cluster, namespace, group, tmp_path, programs):
    cluster.create(yaml.safe_load(manifest("seen", f"  namespace: {namespace}\ndata: {{k: v}}")))
    version = cluster.request("GET", "/version")["gitVersion"]
    target = helm.Cluster(version, ["apps/v1/Deployment"], [str(cluster.kubeconfig)])
    mark = cluster.mark()

    def render(templates, **how):
        files = chart(templates, f"namespace: {namespace}\nhelm: {{chart: chart}}")
        (file,) = DirectoryScanner(write(tmp_path, files)).scan().values()
        made = parse(file.chart, helm.template(file.chart, target, **how)).file.manifests
        return next(each.body()["data"] for each in made if each.name == "seen")

    for how in ({"upgrade": False, "revision": 1}, {"upgrade": True, "revision": 7}):
        data = render({"a.yaml": manifest("seen", SEES + LOOKS)}, **how)
        assert data == {"version": version, "apis": "true false", "found": "v"} | how

    unserved = {"b.yaml": manifest("b", kind="Widget", api_version=f"{group}/v1")}
    assert render(unserved | {"a.yaml": manifest("seen", SEES)})["version"] == version
    if programs.parent.name.endswith("3"):
        assert render({"a.yaml": manifest("seen", SEES + LOOKS)})["found"] == "v"
    else:
        with pytest.raises(helm.KindsMissing, match="Widget"):
            render({"a.yaml": manifest("seen", SEES + LOOKS)})
    assert cluster.requests(mark, agent="Helm") and not cluster.writes(mark, agent="Helm")


def test_a_rendered_addon_keeps_its_objects_through_a_failure_and_a_lost_key(site, programs):
    write(site.path, chart({"a.yaml": manifest("a"), "b.yaml": manifest("b")}))
    assert site.sync().actions == {"a": "created", "b": "created"}
    uid = site.uid("ConfigMap", "a")

    site.write("app/chart/templates/b.yaml", '{{ fail "no good" }}')
    site.write("other.yaml", manifest("other"))
    failed = site.sync(code=1)
    assert "no good" in failed.text and failed.actions == {"other": "created"}

    site.remove("app/addonmgr.yaml", "app/chart/templates/b.yaml")
    assert "helm: {chart: chart}" in site.sync().text and site.get("ConfigMap", "b")

    site.settings("app", helm={"chart": "chart"})
    site.sync()
    assert site.uid("ConfigMap", "a") == uid and not site.get("ConfigMap", "b")


def test_the_daemon_follows_a_generators_file_and_an_encrypted_secret(site, programs, tmp_path):
    secret = manifest("login", "stringData: {password: hunter2}", kind="Secret")
    site.write("login.yaml", encrypted(secret, new_key(tmp_path / "key")))
    site.write("app/kustomization.yaml", "configMapGenerator: [{name: conf, files: [x.conf]}]")
    site.write("app/x.conf", "one")
    site.settings("app", kustomize=".")

    def generated():
        found = site.cluster.list("ConfigMap", site.namespace, labelSelector="addonmgr/set")
        return [each["data"]["x.conf"] for each in found]

    daemon = site.daemon(env={"SOPS_AGE_KEY_FILE": str(tmp_path / "key")})
    eventually(lambda: generated() == ["one"] and site.get("Secret", "login"))
    site.write("app/x.conf", "two")
    eventually(lambda: generated() == ["two"])
    daemon.stop()

    (said,) = site.command("sync", code=1).err.splitlines()
    assert "it is encrypted" in said and "this leaves in place Secret" in said
    assert base64.b64decode(site.get("Secret", "login")["data"]["password"]) == b"hunter2"


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_no_value_comes_out_through_helms_message(site, programs):
    found = manifest("login", f"  namespace: {site.namespace}\nstringData: {{k: swordfish}}", kind="Secret")
    site.cluster.create(yaml.safe_load(found))
    reads = """{{ with (lookup "v1" "Secret" .Release.Namespace "login").data }}
{{ fail (printf "the key %s (%s) has expired" (b64dec .k) .k) }}{{ end }}"""
    write(site.path, chart({"a.yaml": manifest("a") + reads}, folder="reads"))
    write(
        site.path,
        chart({"b.yaml": manifest("b")}, "helm: {chart: chart, releaseName: b, values: {pw: hunter2}}"),
    )
    site.write("app/chart/values.schema.json", '{"properties": {"pw": {"pattern": "^[a-z]+$"}}}')
    causes = ["at '/pw': the value does not match pattern", "a.yaml:6:3): the key (hidden) has expired"]

    def published():
        return json.dumps(site.cluster.list("Addon", labelSelector=f"addonmgr/reports-on={site.name}"))

    said = [site.command(name, code=code).text for name, code in (("diff", 2), ("sync", 1), ("status", 1))]
    daemon = site.daemon()
    eventually(lambda: all(cause in published() for cause in causes))
    said += [published(), "".join(daemon.lines)]
    assert all(cause in " ".join(text.split()) for text in said for cause in causes)
    said += [
        addonmgr("validate", "--addon-path", site.path, code=1).text,
        json.dumps(site.cluster.list("Event")),
    ]
    for value in ("hunter2", "swordfish", base64.b64encode(b"swordfish").decode()):
        assert value not in "".join(said)
