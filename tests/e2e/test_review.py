"""`diff --base`, and what a chart sees with no cluster."""

import json
import shutil

import pytest
import yaml

from tests.source.samples import encrypted, new_key, repoint
from tests.support.git import commit, git
from tests.support.helm import put_chart
from tests.support.objects import config_map, crd, deployment, job, level, namespace_object, obj, secret
from tests.support.site import Site, addonmgr

RBAC = "rbac.authorization.k8s.io/v1"
VERSION = {"app.kubernetes.io/version": "{{ .Chart.Version }}"}
HAS = '{{ if .Capabilities.APIVersions.Has "%s" }}\n%s{{ end }}'


class Repository(Site):
    def __init__(self, path):
        self.path, self.namespace = path / "addons", "ns"
        self.settings()

    def command(self, name, *args, **options):
        __tracebackhide__ = True
        places = "--addon-path", "addons", "--admission-path", "admission"
        return addonmgr(name, *places, *args, cwd=self.path.parent, **options)

    def diff(self, *args, code=1, **options):
        __tracebackhide__ = True
        return self.command("diff", "--base", "main", *args, code=code, **options)

    def commit(self):
        commit(self.path.parent)


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repository")


def hook(name, events, image="app:1"):
    return job(name, image, annotations={"helm.sh/hook": events})


def test_against_a_revision_or_a_directory(repo, tmp_path):
    repo.write("dns/a.yaml", level(1), level(1, "old"), secret(data={"password": "hunter2"}))
    repo.commit()
    copy = shutil.copytree(repo.path, tmp_path / "copy")
    assert repo.diff(code=0).text == ""
    repo.write("dns/a.yaml", level(2), secret(data={"password": "hunter3"}))
    repo.write("web/a.yaml", level(1, "new"))

    done = repo.diff()
    assert "-  level: '1'\n+  level: '2'\n" in done.out and "+  password: (hidden, changed)" in done.out
    assert repo.command("diff", "--base", copy, code=1).out == done.out.replace("--- main:", f"--- {copy}:")
    (result,) = repo.diff("dns/", "-o", "json").json["results"]
    actions = {each["name"]: each["action"] for each in result["objects"]}
    assert actions == {"settings": "updated", "old": "pruned", "login": "updated"}
    assert result["summary"]["dns"]["pruned"] == ["ConfigMap ns/old"]
    for form in ("text", "json", "markdown"):
        assert not any(word in repo.diff("-o", form).text for word in ("hunter", "aHVudGVy"))
    assert git(repo.path, "status", "--porcelain").split() == ["M", "addons/dns/a.yaml", "??", "addons/web/"]


def test_bad_usage_and_errors(repo):
    repo.write("dns/a.yaml", level(1))
    repo.write("web/a.yaml", level(1, "web"))
    assert "git says" in repo.diff(code=2).err
    repo.commit()
    assert "fetch it" in repo.command("diff", "--base", "origin/main", code=2).err
    assert "there is no addon" in repo.diff("dsn", code=2).err
    assert "needs a cluster" in repo.diff("--refresh", code=2).err
    assert "1.29" in repo.diff("--kube-version", "1.2", code=2).err
    (repo.path.parent / "main").mkdir()
    assert "both a directory and a git revision" in repo.diff(code=2).err
    (repo.path.parent / "main").rmdir()

    repo.write("dns/a.yaml", "kind: [")
    repo.remove("web/a.yaml")
    done = repo.diff("-o", "markdown", code=2)
    assert "1 error" in done.out and "dns/a.yaml:" in done.out and "`dns`" not in done.out
    assert "pruned    ConfigMap ns/web" in repo.diff("web", "--stat").out
    repo.commit()
    repo.write("dns/a.yaml", level(1))
    assert "the base has an error here" in repo.diff().err


def test_each_profile_is_covered_unless_one_is_named(repo):
    def fill(**levels):
        repo.settings(
            substitute=True, vars={"L": 1}, profiles={k: {"vars": {"L": v}} for k, v in levels.items()}
        )

    fill(dev=1, staging=1, prod=1, gone=1)
    repo.write("dns/a.yaml", config_map(data={"level": "${L}"}))
    repo.commit()
    fill(dev=2, staging=2, prod=1, new=3)
    repo.write("web/a.yaml", level(1, "web"))

    done = repo.diff("--stat")
    assert [line for line in done.out.splitlines() if line[0] != " "] == [
        "dns (profiles dev, staging)  1 updated",
        "dns (profile new)  1 updated",
        "web (every profile)  1 created",
        "2 objects in 2 addons would change",
    ]
    assert "the profile gone is gone" in done.err
    assert repo.diff("dns", "--profile", "prod", code=0).text == ""
    assert "did you mean 'prod'" in repo.diff("--profile", "prdo", code=2).err


def test_validate_says_which_profile_an_error_is_in(repo):
    repo.settings(
        substitute=True, vars={"A": 1}, profiles={"dev": {"vars": {"B": 1}}, "prod": {"vars": {"A": "x"}}}
    )
    repo.write("a.yaml", config_map("a", {"a": "${A:int}"}), config_map("b", {"b": "${B}"}))
    first, second = repo.command("validate", code=1).out.splitlines()
    assert first.startswith("addons/a.yaml:3: with profile prod: ConfigMap ns/a")
    assert ": with no profile and profile prod: ConfigMap ns/b" in second
    assert repo.command("validate", "--profile", "dev").out == ""
    assert "pick from dev, prod" in repo.command("render", code=1).err


def upgrade(repo, version):
    """All that a reviewer is told of."""
    is_new = version == "2.0.0"
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", *["list"] * is_new]}]
    templates = {
        "web.yaml": deployment(image="app:{{ .Chart.Version }}", labels=VERSION),
        "quiet.yaml": deployment("quiet", labels=VERSION),
        "config.yaml": config_map(labels=VERSION),
        "role.yaml": obj(RBAC, "Role", "reader", labels=VERSION, rules=rules),
        "same-role.yaml": obj(RBAC, "Role", "same", labels=VERSION, rules=[]),
        "job.yaml": job(image="job:{{ .Chart.Version }}"),
        "migrate.yaml": hook("migrate", "pre-upgrade"),
        "crds/a.yaml": crd(f"{repo.namespace}.example.com", properties={f"v{is_new}": {"type": "string"}}),
    }
    shutil.rmtree(repo.path / "app", ignore_errors=True)
    put_chart(
        repo, templates | ({} if is_new else {"old.yaml": level(1, "old")}), version=version, recreate=True
    )


def test_the_summary_is_the_same_with_and_without_a_cluster(site, programs, tmp_path):
    upgrade(site, "1.0.0")
    base = shutil.copytree(site.path, tmp_path / "base")
    site.sync()
    upgrade(site, "2.0.0")

    ns = site.namespace
    assert site.command("diff", "--stat", code=1).out.splitlines() == [
        "app  6 updated, 1 recreated, 1 pruned",
        "  version   1.0.0 -> 2.0.0",
        "  image     app:1.0.0 -> 2.0.0",
        "  image     job:1.0.0 -> 2.0.0",
        f"  pruned    ConfigMap {ns}/old",
        f"  recreated Job {ns}/once",
        f"  restarts  Deployment {ns}/web",
        "  hook      Job migrate (pre-upgrade)",
        f"  rbac      Role {ns}/reader (updated)",
        f"  crd       widgets.{ns}.example.com (updated)",
        f"  updated   Deployment {ns}/web",
        "  labels    only version labels change in 3 objects",
        "8 objects in 1 addon would change",
    ]
    summary = site.command("diff", "-o", "json", code=1).json["summary"]
    assert site.command("diff", "--base", base, "-o", "json", code=1).json["results"][0]["summary"] == summary
    comment = site.command("diff", "-o", "markdown", code=1).out
    assert comment.startswith("### addonmgr: 8 objects") and "```diff" in comment and "quiet" not in comment


def test_what_a_cluster_would_keep_is_not_shown_as_pruned(repo, programs):
    keep = {"helm.sh/resource-policy": "keep"}
    repo.write("a/a.yaml", namespace_object("data"), level(1, "marked", annotations=keep), level(1, "goes"))
    repo.write("b/a.yaml", level(1, "ensured", mode="EnsureExists"))
    repo.write("c/a.yaml", level(1, "blanked"))
    repo.write("d/a.yaml", level(1, "moves"), level(1, "ignored"), job())
    put_chart(repo, {"a.yaml": level(1, "guarded"), "b.yaml": hook("wipe", "pre-delete")})
    repo.commit()
    for name in ("a", "app", "d"):
        shutil.rmtree(repo.path / name)
    repo.write("b/a.yaml", level(2, "ensured", mode="EnsureExists"))
    repo.write("c/a.yaml", "")
    repo.settings("e", ignore=[{"target": {"name": "ignored"}, "paths": ["/data/level"]}])
    repo.write("e/a.yaml", level(1, "moves"), level(2, "ignored"), job(image="app:2"))

    done = repo.diff("-o", "json", code=2)
    found = {each["name"]: each["action"] or each["state"] for each in done.json["results"][0]["objects"]}
    kept = dict.fromkeys(("data", "marked", "ensured", "blanked", "guarded"), "kept")
    assert found == kept | {"goes": "pruned", "once": "failed"}
    assert "set `recreate: true`" in done.json["problems"][0]["message"]


GENERATING = """\
{{- $password := randAlphaNum 20 }}{{ $ca := genCA "ca" 10 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {url: "db://u:{{ $password }}@db", ca: {{ quote $ca.Cert }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, annotations: {at: {{ now | quote }}}}
data: {level: "{{ .Values.level }}", id: {{ uuidv4 }}}
"""


def test_generated_values_are_no_change(repo, programs):
    web = deployment()
    web["spec"]["template"]["metadata"]["annotations"] = {"rollme": "{{ randAlpha 8 }}"}
    repo.settings(profiles={"dev": {}, "prod": {}})

    def fill(**levels):
        profiles = {name: {"helm": {"values": {"level": number}}} for name, number in levels.items()}
        put_chart(repo, {"a.yaml": GENERATING, "web.yaml": web}, values={"level": 1}, profiles=profiles)

    fill(dev=2)
    repo.commit()
    assert repo.diff(code=0).text == ""
    fill(dev=2, prod=2)
    none, dev, prod = repo.diff("-o", "json").json["results"]
    assert not none["objects"] and not dev["objects"]
    assert [(each["name"], each["fields"]) for each in prod["objects"]] == [("settings", ["/data/level"])]
    assert prod["summary"]["app"]["restarts"] == ["Deployment ns/web"]


def test_a_chart_with_an_encrypted_password_is_reviewed_in_full_without_the_key(repo, programs, tmp_path):
    recipient = new_key(key := tmp_path / "key")
    login = obj(
        "v1", "Secret", "login", stringData={"password": '{{ required "give one" .Values.password }}'}
    )

    def fill(tag, **more):
        put_chart(repo, {"a.yaml": login, "web.yaml": deployment(image=f"app:{tag}")} | more)
        repo.settings("app", helm={"chart": "chart", "valuesFiles": ["secret.yaml"]})

    fill(1)
    repo.write("app/secret.yaml", encrypted("password: hunter2", recipient))
    repo.write("whole.yaml", encrypted(yaml.safe_dump(secret("whole", {"a": "b"})), recipient))
    repo.commit()
    repo.diff(code=0)
    assert "2 objects, 0 errors, 2 warnings" in repo.command("validate").err

    fill(2)
    done = repo.diff()
    assert "+      - image: app:2" in done.out and "login" not in done.out and "encrypted:" not in done.err
    assert "app:2" not in repo.diff(env={"SOPS_AGE_KEY_FILE": str(key)}).text

    repo.write("app/secret.yaml", encrypted("password: hunter3", recipient))
    repo.remove("whole.yaml")
    done = repo.diff("--stat")
    assert "encrypted app/secret.yaml has changed" in done.out and "encrypted whole.yaml is gone" in done.out
    assert "Secret ns/login" in done.out and "app/secret.yaml has changed" in repo.diff().err

    fill(2, **{"bad.yaml": '{{ fail "a real fault" }}'})
    assert "a real fault" in repo.command("validate", code=1).out
    fill(2, **{"bad.yaml": "{{ .Values.auth.password }}"})
    assert "with stand-ins for the values of app/secret.yaml" in repo.command("validate", code=1).out


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
def test_a_schema_that_refuses_only_a_stand_in_is_no_error(repo, programs, tmp_path):
    def fill(replicas):
        chart = put_chart(repo, {"a.yaml": level(1)})
        tier = {"properties": {"tier": {"enum": ["gold"]}}}
        schema = {"properties": {"db": tier, "replicas": {"type": "integer"}}}
        (chart / "values.schema.json").write_text(json.dumps(schema))
        repo.settings(
            "app", helm={"chart": "chart", "valuesFiles": ["s.yaml"], "values": {"replicas": replicas}}
        )

    fill(1)
    repo.write("app/s.yaml", encrypted("db: {tier: gold}", new_key(tmp_path / "key")))
    assert "not checked, as there is no key" in repo.command("validate").out
    repo.commit()
    repo.diff(code=0)
    fill(2)
    assert "app has changed, and cannot be rendered without its key" in repo.diff("--stat").out
    fill("two")
    assert "replicas" in repo.command("validate", code=1).out


def test_a_decrypted_value_that_a_chart_would_keep_is_not_shown(repo, programs, tmp_path):
    password = "{{ $p := .Values.password | default (randAlphaNum 20) }}\n"
    login = yaml.safe_dump(obj("v1", "Secret", "login", stringData={"password": "{{ $p }}"}))
    put_chart(repo, {"a.yaml": password + login})
    repo.settings("app", helm={"chart": "chart", "valuesFiles": ["s.yaml"]})
    repo.write("app/s.yaml", encrypted("password: hunter2hunter2", new_key(key := tmp_path / "key")))
    repo.commit()
    repo.remove("app/s.yaml")
    put_chart(
        repo,
        {"a.yaml": f"{password}{login}---\n" + yaml.safe_dump(config_map(data={"url": "u:{{ $p }}@db"}))},
    )

    done = repo.diff(env={"SOPS_AGE_KEY_FILE": str(key)})
    assert "+  url: (hidden)" in done.out and "hunter2" not in done.text


def test_a_file_that_cannot_be_opened_hides_no_other_deletion(repo, programs, tmp_path):
    text = encrypted(yaml.safe_dump(secret("whole", {"a": "b"})), new_key(tmp_path / "key"))
    repo.write("app/whole.yaml", text)
    repo.write("app/a.yaml", level(1), level(1, "old"))
    repo.commit()
    repo.write("app/whole.yaml", "\ufeff" + text.replace("\n", "\r\n"))
    repo.write("app/a.yaml", level(1))
    assert repo.diff("--stat").out.splitlines()[:-1] == ["app  1 pruned", "  pruned    ConfigMap ns/old"]


def test_a_chart_is_compared_as_an_upgrade_and_so_are_its_hooks(repo, programs):
    web = deployment()
    web["spec"]["template"]["metadata"]["annotations"] = {"revision": "{{ .Release.Revision }}"}
    upgrading = "{{ if .Release.IsUpgrade }}\n" + yaml.safe_dump(hook("migrate", "pre-upgrade")) + "{{ end }}"

    def fill(verb, **more):
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]
        role = obj(RBAC, "ClusterRole", "wipe", rules=rules, annotations={"helm.sh/hook": "pre-delete"})
        put_chart(repo, {"web.yaml": web, "migrate.yaml": upgrading, "role.yaml": role} | more)

    fill("get", **{"backup.yaml": hook("backup", "pre-upgrade")})
    repo.commit()
    repo.diff(code=0)
    repo.remove("app/chart/templates/backup.yaml")
    fill("*")
    assert repo.diff("--stat").out.splitlines()[1:-1] == [
        "  restarts  Deployment ns/web",
        "  hook      Job migrate (pre-upgrade)",
        "  hook      Job ns/backup (a hook, gone)",
        "  rbac      ClusterRole wipe (a hook, changed)",
        "  updated   Deployment ns/web",
    ]


def test_no_deletion_is_made_up_and_settings_are_told(repo):
    repo.settings(namespace=None, release=2)
    repo.write("a/a.yaml", level(1, "stays"), level(1) | {"metadata": {"name": "paused", "finalizers": 3}})
    repo.write("b/a.yaml", level(1, "homed"))
    repo.commit()
    repo.settings("a", paused=True)
    repo.settings("b", namespace="default")
    assert "settings  paused: false -> true" in repo.diff("--stat", code=0).out
    repo.write("a/a.yaml", level(1, "stays"))
    assert "paused    ConfigMap paused" in repo.diff("--stat").out
    for root, code in (("release: 2", 1), ("mod: Reconcile", 2), ("{mode: Reconcile, release: 1}", 2)):
        repo.write("addonmgr.yaml", root)
        assert "pruned" not in repo.diff("--stat", code=code).out


def test_the_base_has_its_own_links_and_vars_file_and_runs_no_git_hook(repo):
    top = repo.path.parent
    repo.settings(substitute=True)
    for number in (1, 2):
        repo.write(f"../shared/v{number}/a.yaml", config_map(data={"level": f"{number}", "word": "${WORD}"}))
    (top / "shared/current").symlink_to("v1")
    (repo.path / "a.yaml").symlink_to("../shared/current/a.yaml")
    repo.write("../vars.yaml", "WORD: one")
    repo.commit()
    repo.write("../.git/hooks/post-checkout", "#!/bin/sh\nexit 1\n").chmod(0o755)
    repo.diff("--vars-file", "vars.yaml", code=0)

    repoint(top / "shared/current", "v2")
    repo.write("../vars.yaml", "WORD: two")
    (result,) = repo.diff("--vars-file", "vars.yaml", "-o", "json").json["results"]
    assert result["objects"][0]["fields"] == ["/data/level", "/data/word"]


@pytest.mark.parametrize("programs", ["3", "4"], indirect=True)
@pytest.mark.parametrize("source", ["plain", "crds/a.yaml", "templates/a.yaml"])
def test_a_chart_sees_the_kinds_of_the_directorys_crds(repo, programs, source):
    definition = yaml.safe_dump(crd("example.com"))
    if source == "plain":
        repo.write("operator/a.yaml", definition)
    else:
        guarded = HAS.replace("if", "if not (").replace('" }}', '") }}') % ("example.com/v1", definition)
        put_chart(repo, {source: definition if "crds" in source else guarded}, "operator", name="operator")
    check = '{{ if not (.Capabilities.APIVersions.Has "example.com/v1/Widget") }}{{ fail "no CRD" }}{{ end }}'
    extra = HAS % ("example.com/v1", yaml.safe_dump(deployment(image="exporter:1")))
    put_chart(repo, {"a.yaml": check, "b.yaml": extra}, dependsOn=["operator"])

    assert "2 objects, 0 errors" in repo.command("validate").err
    assert repo.command("images").out == "exporter:1\n"
    repo.settings("app", helm={"chart": "chart"})
    shutil.rmtree(repo.path / "operator")
    assert "no CRD" in repo.command("validate", code=1).out


def test_kube_version_picks_the_version_and_its_kinds(repo, programs):
    dra = HAS % ("resource.k8s.io/v1/DeviceClass", yaml.safe_dump(deployment("dra", "dra:1")))
    put_chart(
        repo, {"a.yaml": deployment(image="proxy:{{ .Capabilities.KubeVersion.Version }}"), "b.yaml": dra}
    )
    assert repo.command("images").out.split() == ["dra:1", "proxy:v1.34.0"]
    assert repo.command("images", "--kube-version", "1.31.2").out.split() == ["proxy:v1.31.2"]
