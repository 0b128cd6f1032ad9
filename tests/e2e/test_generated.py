"""What a chart generates is kept across upgrades and takeovers, and replaced only on purpose."""

import base64
import hashlib
import json
import subprocess

import bcrypt
import pytest

from tests.e2e.test_charts import PASSWORD, WORD, both_helms, install, password, set_word
from tests.e2e.test_hooks import hook
from tests.source.samples import manifest
from tests.support.cluster import eventually

pytestmark = pytest.mark.usefixtures("programs")

DATABASE = """\
{{- $password := randAlphaNum 20 }}
{{- $ca := genCA "ca" 30 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  password: {{ b64enc $password }}
  bytes: {{ randBytes 16 }}
  twice: {{ randAlphaNum 24 | b64enc | b64enc }}
  ascii: {{ randAscii 30 | b64enc }}
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
stringData:
  id: {{ uuidv4 }}
  url: postgres://app:{{ $password }}@{{ .Values.word }}:5432/app
  alone: amqp://{{ .Values.word }}:{{ randAlphaNum 16 }}@{{ .Values.word }}/
  auth: '{"auth": "{{ printf "%s:%s" .Values.word (randAlphaNum 18) | b64enc }}", "note": "\U0001f511"}'
  htpasswd: {{ htpasswd "app" $password }}
  chosen: {{ htpasswd "admin" .Values.word }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, annotations: {rollme: {{ randAlphaNum 8 | quote }} }}
data:
  word: {{ .Values.word }}
  digest: {{ sha256sum $password | quote }}
  short: {{ sha256sum $password | trunc 12 | quote }}
  ca: {{ b64enc $ca.Cert }}
"""
LOOKS_UP = """\
{{- $old := lookup "v1" "Secret" .Release.Namespace "login" }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
{{- if .Release.IsUpgrade }}
  password: {{ $old.data.password }}
{{- else }}
  password: {{ randAlphaNum 20 | b64enc }}
{{- end }}
"""


def values(site):
    data = site.get("Secret", "login")["data"]
    return {key: base64.b64decode(each).decode(errors="replace") for key, each in data.items()}


def assert_consistent(site, word):
    secret, settings = values(site), site.data()
    digest = hashlib.sha256(secret["password"].encode()).hexdigest()
    assert secret["url"] == f"postgres://app:{secret['password']}@{word}:5432/app"
    assert (settings["word"], settings["digest"], settings["short"]) == (word, digest, digest[:12])
    assert base64.b64decode(settings["ca"]).decode() == secret["tls.crt"]
    assert bcrypt.checkpw(secret["password"].encode(), secret["htpasswd"].partition(":")[2].encode())
    assert bcrypt.checkpw(word.encode(), secret["chosen"].partition(":")[2].encode())
    assert json.loads(secret["auth"])["note"] == "\U0001f511"


def passwords(site):
    secret = values(site)
    login = base64.b64decode(json.loads(secret["auth"])["auth"]).decode()
    whole = {key: secret[key] for key in ("password", "bytes", "twice", "ascii", "id", "htpasswd")}
    return whole | {"alone": secret["alone"].split(":")[2][:16], "auth": login.partition(":")[2]}


def helm(site, programs, *arguments, check=True):
    command = [programs / "helm", "--kubeconfig", site.kubeconfig, "-n", site.namespace, *arguments]
    return subprocess.run(command, check=check, capture_output=True)


@both_helms
def test_an_upgrade_keeps_the_passwords_and_renews_the_certificates(site):
    install(site, {"a.yaml": DATABASE})
    site.sync()
    first, certificate = (
        passwords(site),
        values(site)["tls.crt"],
    )
    rollme = site.get("ConfigMap", "settings")["metadata"]["annotations"]["rollme"]
    for word in ("two", "a-longer-one"):
        set_word(site, word)
        assert not site.sync().json["problems"]
        assert_consistent(site, word)
        assert passwords(site) == first and values(site)["alone"].endswith(f"@{word}/")
    assert values(site)["tls.crt"] != certificate
    assert site.get("ConfigMap", "settings")["metadata"]["annotations"]["rollme"] != rollme


def test_a_comment_changes_nothing_and_a_first_install_renders_once(site):
    install(site, {"a.yaml": PASSWORD})
    mark = site.cluster.mark()
    site.sync()
    versions = [
        e for e in site.cluster.requests(mark, agent="Helm") if e["requestURI"].startswith("/version")
    ]
    mark, first = site.cluster.mark(), password(site)
    site.write("app/chart/templates/a.yaml", f"# A comment.\n{PASSWORD}")
    site.command("diff")
    again = [e for e in site.cluster.requests(mark, agent="Helm") if e["requestURI"].startswith("/version")]
    assert len(again) >= 2 * len(versions) > 0
    site.delete("Secret", "login")
    assert site.sync().actions == {"login": "created"} and password(site) == first


@both_helms
def test_a_takeover_keeps_the_passwords(site, programs):
    install(site, {"a.yaml": DATABASE})
    helm(site, programs, "install", "demo", site.path / "app/chart")
    first = passwords(site)
    site.sync()
    assert_consistent(site, "default")
    assert passwords(site) == first


def test_a_password_that_was_set_for_helm_outlasts_later_upgrades(site, programs):
    chosen = manifest(
        "login", "stringData: {password: {{ .Values.own | default (randAlphaNum 20) }} }", "Secret"
    )
    install(site, {"a.yaml": chosen, "b.yaml": WORD})
    helm(site, programs, "install", "demo", site.path / "app/chart", "--set", "own=hunter2")
    for word in ("one", "two"):
        set_word(site, word)
        site.sync()
        assert values(site) == {"password": "hunter2"}


def test_a_lost_state_loses_no_password(site):
    install(site, {"a.yaml": PASSWORD})
    site.sync()
    first = password(site)
    site.lose_inventory()
    site.sync()
    assert password(site) == first


def test_what_the_user_changes_changes(site):
    value = "{{ .Values.own | default (randAlphaNum (int (.Values.size | default 20))) }}"
    text = f"stringData: {{password: {value} }}"
    install(site, {"a.yaml": manifest("login", text, "Secret")})
    site.sync()
    site.settings("app", helm={"chart": "chart", "values": {"size": 32}})
    assert "Secret" in site.sync().json["problems"][0]["message"] and len(values(site)["password"]) == 32
    site.settings("app", helm={"chart": "chart", "values": {"own": "hunter2"}})
    assert not site.sync().json["problems"] and values(site) == {"password": "hunter2"}


def test_a_password_whose_digest_cannot_be_followed_is_renewed_only_on_request(site):
    login = manifest("login", "stringData: {password: {{ $p }} }", "Secret")
    salted = manifest("settings", 'data: {digest: "{{ print .Values.word $p | sha256sum }}"}')
    install(site, {"a.yaml": f"{{{{ $p := randAlphaNum 20 }}}}\n{login}\n---\n{salted}"})
    site.sync()
    first = password(site)
    set_word(site, "two")
    for said in (site.command("diff", code=2).text, site.command("sync", code=1).text):
        assert "login (password) would get a new value" in said and "settings (data.digest)" in said
    assert "`addonmgr sync app --regenerate`" in said and password(site) == first
    site.sync("app", "--regenerate")
    assert site.data()["digest"] == hashlib.sha256(f"two{values(site)['password']}".encode()).hexdigest()
    assert password(site) != first


@both_helms
def test_mending_a_first_install_renders_as_an_upgrade(site):
    mode = manifest("{{ .Values.word }}", 'data: {upgrade: "{{ .Release.IsUpgrade }}"}')
    hooks = {"1.yaml": hook("after", "post-install"), "2.yaml": hook("migrated", "post-upgrade")}
    install(site, {"a.yaml": LOOKS_UP, "b.yaml": mode} | hooks)
    set_word(site, "Not_A_Name")
    site.sync(code=1)
    first = password(site)
    set_word(site, "settings")
    assert site.sync().actions.keys() == {"settings", "after", "migrated"}
    assert password(site) == first and site.data() == {"upgrade": "true"}


def test_a_secret_that_is_turned_off_and_on_again_has_its_password(site):
    claim = "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"
    both = f"{PASSWORD}\n---\n{manifest('data', claim, 'PersistentVolumeClaim')}"
    install(
        site,
        {"a.yaml": f'{{{{ if ne .Values.word "off" }}}}\n{both}\n{{{{ end }}}}', "b.yaml": manifest("b")},
    )
    site.daemon()
    first = password(site)
    set_word(site, "off")
    eventually(lambda: not password(site))
    set_word(site, "again")
    assert eventually(lambda: password(site)) == first


def secret(*lines, name="login"):
    return manifest(name, "stringData:\n" + "".join(f"  {line}\n" for line in lines), "Secret")


@pytest.mark.parametrize(("name", "key"), [("renamed", "password"), ("login", "renamed")])
def test_a_password_is_not_lost_to_a_rename(site, name, key):
    install(site, {"a.yaml": secret("password: {{ randAlphaNum 20 }}")})
    site.sync()
    first = password(site)
    install(site, {"a.yaml": secret(f"{key}: {{{{ randAlphaNum 20 }}}}", name=name)})
    said = site.sync(code=1).text
    assert "login (password)" in said and f"{name} ({key})" in said and password(site) == first

    site.kubectl(
        "apply",
        "--server-side",
        "-f-",
        documents=[{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {key: first}}],
    )
    site.sync()
    assert site.get("Secret", name)["data"] == {key: first}


def test_a_new_password_beside_one_that_goes_or_moves_is_no_rename(site):
    kept = "url: postgres://app:{{ $p }}@db/"
    start = "{{ $p := randAlphaNum 20 }}\n"
    install(site, {"a.yaml": start + secret(kept, "password: {{ $p }}", "user: admin")})
    site.sync()
    first = values(site)
    install(site, {"a.yaml": start + secret(kept, "renamed: {{ $p }}", "token: {{ randAlphaNum 20 }}")})
    assert not site.sync().json["problems"]
    assert values(site)["renamed"] == first["password"] != values(site)["token"]


@pytest.mark.parametrize(
    "guard",
    [".Release.IsInstall", 'not (lookup "v1" "Secret" .Release.Namespace "login")'],
    ids=["install", "lookup"],
)
def test_a_secret_that_is_only_rendered_at_first_stays_until_it_is_turned_off(site, guard):
    guarded = f'{{{{ if and ({guard}) (ne .Values.word "none") }}}}\n{PASSWORD}\n{{{{ end }}}}'
    install(site, {"a.yaml": guarded, "b.yaml": WORD})
    site.sync()
    first = password(site)
    set_word(site, "two")
    assert site.sync().actions == {"settings": "updated"} and password(site) == first
    site.sync("app", "--regenerate")
    assert password(site) not in (None, first)
    set_word(site, "none")
    assert site.sync().actions["login"] == "pruned"


def test_tokens_of_other_shapes_stay_and_their_forms_follow(site):
    login = secret(
        "password: {{ $p }}",
        'hex: {{ randAlphaNum 32 | printf "%x" | quote }}',
        "hashed: {{ $k := randAlphaNum 32 }}{{ sha256sum $k | quote }}",
        'signing: {{ genPrivateKey "ecdsa" | quote }}',
        'number: "{{ randInt 100000 99999999 }}"',
        '{{ if ne .Values.word "none" }}optional: {{ randAlphaNum 20 }}{{ end }}',
    )
    forms = ["b32enc $p", "sha256sum $p | upper", 'printf "%x" $p', 'print "# caf\u00e9: " $p | b64enc']
    copies = "".join(f"  form{at}: {{{{ {form} | quote }}}}\n" for at, form in enumerate(forms))
    tls = '{{ $ca := genCA "ca" 3 }}\n' + secret(
        "crt: {{ quote $ca.Cert }}", "key: {{ quote $ca.Key }}", name="tls"
    )
    both = f"{{{{ $p := randAlphaNum 18 }}}}\n{login}---\n" + manifest("settings", f"data:\n{copies}")
    install(site, {"a.yaml": both, "b.yaml": tls})
    site.sync()
    first = values(site), site.data()
    for word in ("none", "again"):
        set_word(site, word)
        assert not site.sync().json["problems"]
    assert (values(site), site.data()) == first


def test_a_subchart_that_makes_a_password_longer_does_not_change_it(site):
    for version, length in ((1, 20), (2, 32)):
        about = f"apiVersion: v2\nname: db\nversion: {version}.0.0\n"
        install(
            site,
            {
                "charts/db/Chart.yaml": about,
                "charts/db/templates/a.yaml": PASSWORD.replace("20", str(length)),
            },
        )
        site.sync()
    assert len(values(site)["password"]) == 20


def test_a_secret_that_is_restored_before_the_install_is_the_one_that_counts(site):
    install(site, {"a.yaml": PASSWORD, "b.yaml": WORD}, paused=True)
    site.sync()
    site.kubectl("create", "secret", "generic", "login", "--from-literal=password=restored")
    set_word(site, "two")
    site.sync()
    assert values(site) == {"password": "restored"}


def test_an_edit_that_is_undone_does_not_undo_a_rotation(site):
    install(site, {"a.yaml": LOOKS_UP, "b.yaml": WORD})
    site.sync()
    site.edit("Secret", "login", {"data": {"password": "cm90YXRlZA=="}})
    site.command("pause", "app")
    set_word(site, "two")
    site.sync()
    site.command("resume", "app")
    site.settings("app", helm={"chart": "chart"})
    site.sync()
    assert values(site) == {"password": "rotated"} and site.data() == {"word": "default"}


def test_an_install_whose_secret_was_refused_can_be_mended(site):
    labelled = LOOKS_UP.replace("{name: login}", '{name: login, labels: {a: "{{ .Values.word }}"}}')
    install(site, {"a.yaml": labelled, "b.yaml": manifest("settings")})
    set_word(site, "not a label")
    site.sync(code=1)
    set_word(site, "fine")
    assert site.sync().actions == {"login": "created"}
