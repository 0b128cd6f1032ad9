"""`render`, `images` and `validate`, which need no cluster."""

import yaml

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
