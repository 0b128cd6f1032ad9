"""Charts on a real server: what they see, what is generated once, and taking over from Helm."""

import base64
import shutil
import subprocess

import pytest
import yaml

from tests.source.samples import chart, encrypted, manifest, new_key, write
from tests.support.cluster import eventually
from tests.support.objects import crd, deployment

pytestmark = pytest.mark.usefixtures("programs")
both_helms = pytest.mark.parametrize("programs", ["3", "4"], indirect=True)

PASSWORD = manifest("login", "stringData: {password: {{ randAlphaNum 20 }} }", kind="Secret")
WORD = manifest("settings", "data: {word: {{ .Values.word }} }")


def install(site, templates, folder="app", **keys):
    keys = {"helm": {"chart": "chart"}} | keys
    write(site.path, chart(templates, yaml.safe_dump(keys), folder))


def set_word(site, word, **keys):
    site.settings("app", helm={"chart": "chart", "values": {"word": word}}, **keys)


def password(site):
    return (site.get("Secret", "login") or {}).get("data", {}).get("password")


def stored(site):
    """The Secrets that hold revisions."""
    return [each for each in site.shards() if ".revision-" in each["metadata"]["name"]]


@both_helms
def test_what_a_chart_generates_is_generated_once(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD})
    assert site.sync().actions == {"login": "created", "settings": "created"}
    first, mark = password(site), site.cluster.mark()
    other = site.other_node("b")
    shutil.copytree(site.path / "app", other.path / "renamed")

    assert site.sync().actions == {} and not site.cluster.writes(mark)
    site.command("diff")
    assert not site.cluster.requests(mark, agent="Helm")
    site.delete("Secret", "login")
    assert other.sync().actions == {"login": "created"} and password(site) == first

    set_word(site, "two")
    assert "word: two" in site.command("diff", code=1).text and site.data() == {"word": "default"}
    site.sync()
    assert site.data() == {"word": "two"} and password(site) == first
    site.settings("app", helm={"chart": "chart"})
    site.sync()
    assert site.data() == {"word": "default"} and password(site) == first


def test_the_daemon_follows_values_and_a_removed_chart_comes_back_with_its_password(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD})
    site.write("other.yaml", manifest("other"))
    daemon = site.daemon()
    first = password(site)
    assert first and not daemon.logged("problem") and not daemon.logged("blocked")
    site.delete("Secret", "login")
    eventually(lambda: password(site) == first)
    daemon.stop()

    mark, daemon = site.cluster.mark(), site.daemon()
    uid = site.uid("Secret", "login")
    (site.path / "app").rename(site.path / "moved")
    eventually(lambda: site.status(code=None).objects["login"]["addon"] == "moved")
    (site.path / "moved").rename(site.path / "app")
    set_word(site, "two")
    eventually(lambda: site.data() == {"word": "two"})
    assert site.uid("Secret", "login") == uid and not daemon.logged("pruned")
    assert not site.cluster.writes(mark, agent="Helm")

    second = password(site)
    (site.path / "app").rename(away := site.path.with_name("away"))
    eventually(lambda: not site.get("Secret", "login"))
    away.rename(site.path / "app")
    assert eventually(lambda: password(site)) == second


def test_a_node_with_older_values_changes_nothing_and_repairs_the_rest(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD, "c.yaml": manifest("same")})
    other = site.other_node("b")
    shutil.copytree(site.path / "app", other.path / "app")
    site.sync()
    other.sync()
    set_word(site, "two")
    site.sync()
    second = password(site)

    site.delete("ConfigMap", "same")
    assert other.sync().actions == {"same": "created"}
    assert site.data() == {"word": "two"} and password(site) == second
    assert site.sync().actions == {} and password(site) == second


def test_a_renamed_folder_that_cannot_be_rendered_keeps_its_objects(site):
    install(site, {"b.yaml": WORD})
    site.write("other.yaml", manifest("other"))
    site.sync()
    (site.path / "app").rename(site.path / "moved")
    site.write("moved/chart/templates/bad.yaml", '{{ fail "no good" }}')
    site.remove("other.yaml")
    site.write("third.yaml", manifest("third"))

    done = site.sync(code=1)
    assert done.actions == {"third": "created"} and "may hold it now" in done.text
    assert len([problem for problem in done.json["problems"] if "no good" in problem["message"]]) == 1
    assert site.data() and stored(site)


@both_helms
def test_a_chart_with_a_crd_its_object_and_a_new_namespace_needs_one_sync(site, group):
    namespace, definition = f"{site.namespace}-new", crd(group)
    widget = manifest("one", kind="Widget", api_version=f"{group}/v1")
    sees = """data:
  has: "{{ .Capabilities.APIVersions.Has "GROUP/v1" }}"
  found: "{{ len (lookup "v1" "Namespace" "" "default") }}"
""".replace("GROUP", group)
    files = {
        "crds/widget.yaml": yaml.safe_dump(definition),
        "a.yaml": widget,
        "b.yaml": manifest("sees", sees),
    }
    hook = manifest("late", "  annotations: {helm.sh/hook: post-install}", "Widget", f"{group}/v1")
    install(site, files | {"hook.yaml": hook}, namespace=namespace)
    site.write("app/plain.yaml", manifest("plain"))

    site.command("diff", code=1)
    assert not site.cluster.get("Namespace", namespace)
    assert site.sync().actions.keys() == {definition["metadata"]["name"], "one", "sees", "plain", "late"}
    assert site.cluster.get("ConfigMap", "sees", namespace)["data"]["has"] == "true"
    assert "addonmgr/set" not in site.cluster.get("Namespace", namespace)["metadata"]["labels"]

    definition["spec"]["names"]["shortNames"] = [f"w{site.namespace[5:]}"]
    site.write("app/chart/crds/widget.yaml", definition)
    assert site.sync().actions == {definition["metadata"]["name"]: "updated"}


def test_a_chart_reads_the_cluster_only_once_what_it_depends_on_is_healthy(site):
    site.write(
        "base/all.yaml",
        deployment("base", spec={"replicas": 1}),
        yaml.safe_load(manifest("seen", "data: {k: one}")),
    )
    looks = 'data: {found: {{ (lookup "v1" "ConfigMap" .Release.Namespace "seen").data.k }} }'
    install(site, {"a.yaml": manifest("settings", looks)}, dependsOn=["base"])
    mark, daemon = site.cluster.mark(), site.daemon()
    daemon.wait_for("blocked", "Chart", "depends on base", "not healthy")
    assert not site.cluster.requests(mark, agent="Helm")

    site.write("base/all.yaml", manifest("seen", "data: {k: two}"))
    eventually(lambda: site.data() == {"found": "two"} and not site.get("Deployment", "base"))
    daemon.stop()
    site.write("base/all.yaml", manifest("seen", "data: {k: three}"))
    assert site.sync().actions == {"seen": "updated"}


def test_a_rendering_of_ten_megabytes_is_stored_in_parts(site):
    noise = (
        "{{ range until 16 }}\n---\n"
        + manifest("big-{{ . }}", 'data: {k: "{{ randBytes 480000 }}"}')
        + "\n{{ end }}"
    )
    install(site, {"a.yaml": noise})
    assert len(site.sync().actions) == 16 and len(stored(site)) > 10
    before = site.data("big-3")
    site.delete("ConfigMap", "big-3")
    empty = site.other_node("b")
    assert empty.sync(code=1).actions == {"big-3": "created"} and site.data("big-3") == before


@both_helms
def test_taking_over_from_helm_keeps_the_objects_and_runs_no_hook(site, programs):
    web = deployment("web")
    hook = manifest("hook", "  annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}")
    install(site, {"a.yaml": yaml.safe_dump(web), "b.yaml": WORD[:-1] + ", old: x}", "hook.yaml": hook})
    helm = [programs / "helm", "--kubeconfig", site.kubeconfig, "-n", site.namespace]
    subprocess.run([*helm, "install", "demo", site.path / "app/chart"], check=True, capture_output=True)
    before, hook_uid = site.get("Deployment", "web"), site.uid("ConfigMap", "hook")
    site.write("app/chart/templates/b.yaml", WORD)

    done = site.sync()
    after = site.get("Deployment", "web")
    assert after["metadata"]["uid"] == before["metadata"]["uid"] and after["spec"] == before["spec"]
    assert site.data() == {"word": "default"} and site.uid("ConfigMap", "hook") == hook_uid
    (notice,) = [problem["message"] for problem in done.json["problems"]]
    assert "`helm uninstall` would now be harmful" in notice

    site.cluster.kubectl(*notice.split("`")[-2].split()[1:])
    again = site.sync()
    assert not again.json["problems"] and again.actions == {}


def test_two_folders_with_one_release_are_an_error(site):
    install(site, {"a.yaml": manifest("a")})
    install(site, {"a.yaml": manifest("b")}, folder="twin")
    done = site.sync(code=1)
    assert "helm.releaseName" in done.text and done.actions == {}


def test_a_set_that_has_used_a_vars_file_needs_one(site, tmp_path):
    site.settings("plain", substitute=True, vars={"WHERE": "dev"})
    site.write("plain/a.yaml", manifest("where", 'data: {k: "${WHERE}"}'))
    install(
        site,
        {"b.yaml": WORD},
        substitute=True,
        vars={"WHERE": "dev"},
        helm={"chart": "chart", "values": {"word": "${WHERE}"}},
    )
    (prod := tmp_path / "prod.yaml").write_text("WHERE: prod")
    site.sync("--vars-file", prod)
    site.write("other.yaml", manifest("other"))

    done = site.sync("--authoritative", code=1)
    assert done.actions == {"other": "created"} and len(done.json["problems"]) == 2
    assert "--vars-file" in site.command("diff", code=None).text
    said = site.command("sync", code=1).err.splitlines()
    assert len(said) == 2 and all("--vars-file; this leaves in place ConfigMap" in line for line in said)
    assert site.data("where") == {"k": "prod"} and site.data() == {"word": "prod"}

    site.daemon("--vars-file", prod)
    prod.write_text("WHERE: next")
    eventually(lambda: site.data("where") == {"k": "next"} and site.data() == {"word": "next"})


def test_a_generated_password_shows_nowhere(site):
    install(site, {"a.yaml": PASSWORD})
    said = site.sync().text
    site.edit("Secret", "login", {"data": {"password": "eA=="}})
    said += site.command("diff", code=1).text + site.status(code=None).text + site.sync().text
    assert password(site) not in said and base64.b64decode(password(site)).decode() not in said


def test_the_keep_policy_holds_wherever_it_is_set(site):
    keep = {"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}}
    templates = {f"{name}.yaml": manifest(name) for name in ("patched", "live", "pruned")}
    templates["own.yaml"] = manifest("own", "  annotations: {helm.sh/resource-policy: keep}")
    install(site, templates, patches=[{"target": {"name": "patched"}, "patch": keep}])
    site.sync()
    site.edit("ConfigMap", "live", keep)
    shutil.rmtree(site.path / "app")
    assert site.sync("--allow-empty").actions == {"pruned": "pruned"}


def test_a_chart_may_need_its_own_crds_in_order_to_render(site, group):
    guard = (
        f'{{{{ if not (.Capabilities.APIVersions.Has "{group}/v1") }}}}{{{{ fail "no CRD" }}}}{{{{ end }}}}'
    )
    install(site, {"crds/a.yaml": yaml.safe_dump(crd(group)), "a.yaml": guard, "b.yaml": WORD})
    assert len(site.sync().actions) == 2 and site.data()


def test_a_patch_above_two_charts_has_to_match_in_one(site):
    for name in ("one", "two"):
        install(site, {"a.yaml": manifest(name)}, name, helm={"chart": "chart", "releaseName": name})
    site.write("plain.yaml", manifest("plain"))

    def patch(name):
        site.settings(patches=[{"target": {"name": name}, "patch": {"data": {"k": "v"}}}])

    patch("typo")
    done = site.sync(code=1)
    assert "patches[0]" in done.text and done.actions == {} and len(done.json["problems"]) == 1
    patch("two")
    assert site.sync().actions.keys() == {"one", "two", "plain"} and site.data("two") == {"k": "v"}

    patch("plain")
    daemon = site.daemon()
    eventually(lambda: site.data("plain") and not site.data("two"))
    mark = site.cluster.mark()
    patch("typo")
    daemon.wait_for("problem", "patches[0]")
    patch("plain")
    daemon.wait_for("resolved", "patches[0]")
    site.status()
    assert not [
        each for each in site.cluster.writes(mark, dry_runs=False) if "/configmaps" in each["requestURI"]
    ]


def test_a_patch_for_a_chart_does_not_hold_up_what_the_chart_depends_on(site):
    site.write("base/a.yaml", manifest("base"))
    install(site, {"a.yaml": manifest("late")}, dependsOn=["base"])
    site.settings(patches=[{"target": {"name": "late"}, "patch": {"data": {"k": "v"}}}])
    assert site.sync().actions.keys() == {"base", "late"} and site.data("late") == {"k": "v"}


def test_the_daemon_stores_a_lost_rendering_again(site):
    install(site, {"a.yaml": PASSWORD})
    daemon = site.daemon()
    first = password(site)
    (lost,) = (each["metadata"] for each in stored(site))
    site.cluster.delete("Secret", lost["name"], "kube-system")
    eventually(lambda: [each for each in stored(site) if each["metadata"]["uid"] != lost["uid"]])
    daemon.stop()
    assert site.sync().actions == {} and password(site) == first


def test_a_decrypted_value_stays_hidden_when_its_file_goes(site, tmp_path):
    install(site, {"b.yaml": WORD}, helm={"chart": "chart", "valuesFiles": ["secret.yaml"]})
    site.write("app/secret.yaml", encrypted("word: hunter2", new_key(tmp_path / "key")))
    site.sync(env={"SOPS_AGE_KEY_FILE": str(tmp_path / "key")})
    assert site.data() == {"word": "hunter2"}
    (said,) = site.command("sync", code=1).err.splitlines()
    assert "app/secret.yaml: it is encrypted" in said and "this leaves in place ConfigMap" in said
    site.remove("app/secret.yaml")
    set_word(site, "plain")
    assert "hunter2" not in site.command("diff", code=1).text


def test_a_copy_that_stalls_generates_nothing_anew(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD})
    daemon = site.daemon("--prune-delay", "60s")
    first, whole = password(site), daemon.wait_for("addon ready")["revision"]
    site.remove("app/chart/templates/a.yaml")
    daemon.wait_for("absent", "login")
    site.write("app/chart/templates/a.yaml", PASSWORD)
    daemon.wait_for("resolved", "login")
    assert {line["revision"] for line in daemon.logged("addon ready")} == {whole}
    assert site.sync().actions == {} and password(site) == first


def test_an_input_of_no_bytes_is_not_rendered_into_a_prune(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD})
    site.settings("built", kustomize=".")
    site.write("built/kustomization.yaml", "resources: [c.yaml, d.yaml]")
    for name in "cd":
        site.write(f"built/{name}.yaml", manifest(name))
    site.sync()
    first = password(site)

    site.write("app/chart/templates/a.yaml", "")
    site.write("built/c.yaml", "")
    done = site.sync()
    assert done.actions == {} and "templates/a.yaml, which is empty" in done.objects["login"]["message"]

    site.write("app/chart/templates/a.yaml", PASSWORD)
    site.write("built/kustomization.yaml", "resources: [d.yaml]")
    assert site.sync().actions == {"c": "pruned"} and password(site) == first
