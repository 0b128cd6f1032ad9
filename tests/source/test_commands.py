"""`render`, `images` and `validate`, which need no cluster."""

import re
import shutil

import yaml

from addonmgr.source.settings.mirrors import full_name
from tests.source.samples import chart, encrypted, manifest, new_key, write
from tests.support.site import addonmgr

SETTINGS = "mode: Reconcile\nnamespace: demo\nsubstitute: true\nimages: [{from: quay.io, to: m.example/q}]"


def pod(name, image, rest=""):
    return manifest(name, f"{rest}spec: {{containers: [{{image: '{image}'}}]}}\n", kind="Pod")


def command(tmp_path, *args, **options):
    places = ["--addon-path", tmp_path / "addons", "--admission-path", tmp_path / "none"]
    return addonmgr(*args, *places, **options)


def test_render_and_images_show_what_would_be_sent(tmp_path):
    files = {
        "addonmgr.yaml": SETTINGS,
        "a/pods.yaml": "---\n".join(
            [pod("a", "quay.io/a:${TAG}"), pod("b", "redis"), pod("c", "docker.io/redis")]
        ),
        "a/secret.yaml": manifest("login", "stringData: {password: hunter2}", kind="Secret"),
        "broken/x.yaml": "[",
    }
    write(tmp_path / "addons", files)
    variables = ["--vars-file", write(tmp_path, {"prod.yaml": "TAG: 1.10"}) / "prod.yaml"]

    first, *_, secret = yaml.safe_load_all(command(tmp_path, "render", "a/", *variables).out)
    assert (first["metadata"]["namespace"], first["spec"]["containers"]) == (
        "demo",
        [{"image": "m.example/q/a:1.10"}],
    )
    assert secret["data"] == {"password": "(hidden)"}
    listed = command(tmp_path, "images", *variables, code=1)
    assert listed.out == "m.example/q/a:1.10\nredis\n" and "broken/x.yaml" in listed.err
    assert (
        command(tmp_path, "images", "a", "--mirrored", *variables).out
        == "quay.io/a:1.10 m.example/q/a:1.10\n"
    )
    assert "TAG is not set" in command(tmp_path, "render", "a", code=1).err
    assert "it has a, broken" in command(tmp_path, "render", "b", code=1).err


def test_hooks_are_listed_encrypted_values_are_hidden_and_validate_needs_no_key(tmp_path, programs):
    templates = {
        "a.yaml": manifest("a", "data: {word: {{ .Values.word }}}"),
        "install.yaml": pod("install", "install:1", "  annotations: {helm.sh/hook: pre-install}\n"),
        "test.yaml": pod("test", "test:1", "  annotations: {helm.sh/hook: test}\n"),
    }
    files = chart(templates, "mode: Reconcile\nhelm: {chart: chart, valuesFiles: [v.yaml]}")
    write(tmp_path / "addons", files | {"app/v.yaml": encrypted("word: hunter2", new_key(tmp_path / "key"))})
    key = {"SOPS_AGE_KEY_FILE": str(tmp_path / "key")}

    rendered = command(tmp_path, "render", env=key)
    assert "word: (hidden)" in rendered.out and "hunter2" not in rendered.text
    assert command(tmp_path, "images", env=key).out == "install:1\n"
    assert "v.yaml:1: warning: not checked, as it is encrypted" in command(tmp_path, "validate").out
    assert "it is encrypted" in command(tmp_path, "render", code=1).err


def test_unmirrored_lists_what_no_rule_covers(tmp_path):
    exported = '  annotations: {kubectl.kubernetes.io/last-applied-configuration: "quay.io/old:1"}\n'
    pods = [
        pod("a", "quay.io/a:1", exported),
        pod("b", "m.example/q/b:1"),
        pod("c", "auto"),
        pod("d", "redis"),
    ]
    files = {
        "addonmgr.yaml": SETTINGS,
        "a/pods.yaml": "---\n".join(pods),
        "a/config.yaml": manifest("images", "data: {plugin: 'own.example/team/plugin:2'}"),
        "a/secret.yaml": manifest("login", "stringData: {k: 'db.example/a:hunter2'}", kind="Secret"),
    }
    write(tmp_path / "addons", files)
    assert command(tmp_path, "images", "--unmirrored", code=1).out == "own.example/team/plugin:2\nredis\n"

    rules = "images: [{from: docker.io, to: m.example/hub}, {from: own.example, to: own.example}]"
    write(tmp_path / "addons", {"a/addonmgr.yaml": rules})
    assert command(tmp_path, "images", "--unmirrored").text == ""
    assert command(tmp_path, "images", "--mirrored").out.splitlines() == [
        "docker.io/library/redis m.example/hub/library/redis",
        "quay.io/a:1 m.example/q/a:1",
    ]
    assert "either" in command(tmp_path, "images", "--mirrored", "--unmirrored", code=2).err


def test_a_mirror_changes_nothing_but_images_in_vendors_manifests(tmp_path, corpus):
    shutil.copytree(corpus / "current", tmp_path / "addons")
    write(tmp_path / "addons", {"addonmgr.yaml": "mode: Reconcile"})
    before = command(tmp_path, "render").out
    images = command(tmp_path, "images", "--unmirrored", code=1).out.split()
    assert "docker.io/library/busybox" in images

    hosts = {full_name(image).partition("/")[0] for image in images}
    assert all(re.search(r"quay|docker|ghcr|gcr|pkg\.dev|registry", host) for host in hosts)
    rules = [{"from": host, "to": f"m.example/{host}"} for host in hosts]
    write(tmp_path / "addons", {"addonmgr.yaml": yaml.safe_dump({"mode": "Reconcile", "images": rules})})
    assert command(tmp_path, "images", "--unmirrored").out == ""
    assert len(command(tmp_path, "images", "--mirrored").out.splitlines()) == len(images)
    lines = zip(before.splitlines(), command(tmp_path, "render").out.splitlines(), strict=True)
    assert all(any(image in old for image in images) for old, new in lines if old != new)


def test_a_charts_object_is_shown_with_its_template(tmp_path, programs):
    templates = {
        "good.yaml": manifest("good"),
        "hook.yaml": pod("hook", "a:1", "  annotations: {helm.sh/hook: pre-install}\n"),
        "bad.yaml": manifest("bad", "  labels: {size: 1}"),
    }
    files = chart(templates, "mode: Reconcile\nhelm: {chart: chart}") | {"app/plain.yaml": manifest("plain")}
    write(tmp_path / "addons", files)
    rendered = command(tmp_path, "render", code=1)
    assert [line for line in rendered.out.splitlines() if line.startswith("#")] == [
        "# app/addonmgr.yaml (demo/templates/good.yaml)",
        "# app/plain.yaml",
        "# app/addonmgr.yaml (demo/templates/hook.yaml)",
    ]
    for said in (rendered.err, command(tmp_path, "validate", code=1).out):
        assert "addonmgr.yaml:2: ConfigMap default/bad (demo/templates/bad.yaml): the value of 'size'" in said


def test_images_has_those_that_only_an_upgrade_needs(tmp_path, programs):
    either = pod("a", "{{ if .Release.IsUpgrade }}migrate{{ else }}setup{{ end }}:1")
    write(tmp_path / "addons", chart({"a.yaml": either}, "mode: Reconcile\nhelm: {chart: chart}"))
    assert command(tmp_path, "images").out == "migrate:1\nsetup:1\n"
