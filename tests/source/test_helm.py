"""How a chart's files reach helm, with Helm 3 and 4."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from addonmgr.source.directory import DirectoryScanner
from addonmgr.source.render import helm
from tests.source.samples import (
    bodies,
    chart,
    encrypted,
    manifest,
    new_key,
    only_error,
    packed,
    scanned,
    write,
)

pytestmark = [
    pytest.mark.usefixtures("programs"),
    pytest.mark.parametrize("programs", ["3", "4"], indirect=True),
]

KEY = "app/addonmgr.yaml"


def as_archive(files, **how):
    inside = {name.removeprefix("app/chart/"): text for name, text in files.items() if name != KEY}
    return {KEY: "helm: {chart: c.tgz}", "app/c.tgz": packed(inside, "demo", **how)}


def read(root, files):
    return DirectoryScanner(write(root, files)).scan()[KEY]


@pytest.mark.parametrize("form", ["folder", "archive", "ignoring"])
def test_every_template_sees_the_revision_and_nothing_else_changes(tmp_path, form):
    def shows(name):
        return manifest(
            name, "data: {n: 'is {{ .Release.Revision }}', t: '{{ typeOf .Release.Revision }}'}\n"
        )

    inner = packed({"templates/z/z/z.yaml": shows("deepest")}, "inner")
    files = {
        "a.yaml": shows("a"),
        "hook.yaml": shows("hook").replace(
            "metadata:", "metadata:\n  annotations: {helm.sh/hook: pre-upgrade}"
        ),
        "tpl.yaml": manifest("tpl", """data: {n: 'is {{ tpl "{{ .Release.Revision }}" . }}'}\n"""),
        "crds/c.yaml": manifest("c"),
        "charts/sub-1.0.0.tgz": packed({"templates/b.yaml": shows("b"), "charts/inner-1.0.0.tgz": inner}),
    }
    files = chart(files) | ({"app/chart/.helmignore": "templates/*/"} if form == "ignoring" else {})
    found = read(tmp_path, as_archive(files) if form == "archive" else files).chart
    first = helm.template(found, upgrade=True)
    assert first.count(b"'is 1'") == 5
    assert helm.template(found, upgrade=True, revision=12) == first.replace(b"'is 1'", b"'is 12'")


def test_no_rule_of_helmignore_applies_to_an_archive(tmp_path, monkeypatch):
    monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(tmp_path / "key"))
    reads = "data: {{ .Files.Glob `scripts/*` | default dict | len | dict `n` | toJson }}\n"
    files = {
        KEY: "helm: {chart: c.tgz}",
        "app/c.tgz": packed(
            {
                ".helmignore": "scripts/\n*.env\n",
                "a.env": encrypted("A=b\n", new_key(tmp_path / "key"), kind="dotenv"),
                "templates/.hidden.yaml": manifest("hidden", "data: {k: {{ .Files.Get `a.env` | quote }}}"),
                "templates/._from-macos.yaml": b"\0\5\x16\7",
                "charts/sub/Chart.yaml": "name: sub\nversion: 1.0.0",
                "charts/sub/scripts/start.sh": "run",
                "charts/sub/scripts/start.sh~": "old",
                "charts/sub/templates/a.yaml": manifest("a", reads),
            }
        ),
    }
    found = bodies(scanned(tmp_path / "addons", files))
    assert {name: body["data"] for name, body in found.items()} == {"a": {"n": 2}, "hidden": {"k": "A=b\n"}}


@pytest.mark.parametrize("top", ["./", "./demo/", "demo\\"])
def test_an_archive_that_was_made_by_hand_is_the_same_chart(tmp_path, top):
    files = chart({"a.yaml": manifest("a")})
    if top.endswith("\\"):
        files["app/chart/templates\\a.yaml"] = files.pop("app/chart/templates/a.yaml")
    expected = scanned(tmp_path / "one", chart({"a.yaml": manifest("a")})).files
    assert scanned(tmp_path / "two", as_archive(files, top=top)).files == expected


def test_an_empty_template_stops_pruning_only_in_a_folder(tmp_path):
    shipped = {"a.yaml": manifest("a"), "charts/sub-1.0.0.tgz": packed({"templates/empty.yaml": ""})}
    assert not scanned(tmp_path / "one", chart(shipped)).files[KEY].doubt
    files = chart(shipped | {"empty.yaml": "", "crds/empty.yaml": ""})
    assert "which is empty" in scanned(tmp_path / "two", files).files[KEY].doubt.message
    file = scanned(tmp_path / "three", as_archive(files)).files[KEY]
    assert file.manifests and not file.doubt


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"type": "null"}')

    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked = []
        threading.Thread(target=served.serve_forever, args=(0.01,)).start()
        yield served
        served.shutdown()


OLD = '"$schema": "http://json-schema.org/draft-07/schema#"'
FETCHES = [
    '"$ref": "URL/a.json"',
    '"$id": "URL/values.json", "$ref": "a.json"',
    '"$schema": "URL/meta.json"',
    '"\\u0024ref": "\\u0068ttp:\\/\\/HOST\\/a.json"',
    '"$ref": "HTTP://HOST/a.json"',
    '"$id": "URL/", "$ref": "//HOST/a.json"',
    '"$dynamicRef": "URL/a.json#x"',
    '"$schema": "https://json-schema.org/draft/2019-09/schema", "$recursiveRef": "URL/a.json"',
    '"$schema": "http://json-schema.org/draft-04/schema#", "id": "URL/b", "allOf": [{"$ref": "a.json"}]',
    '"$ref": "file://FILE"',
    '"$ref": "FILE"',
    '"$ref": "#/examples/0", "examples": [{"$ref": "URL/a.json"}]',
    '"$ref": "#/properties", "properties": {"$ref": "URL/a.json"}',
    '"$ref": "URL/a.json", "examples": [{"$id": "URL/a.json"}]',
    '"$ref": "URL/a.json", "$defs": {"a": {"id": "URL/a.json"}}',
    OLD + ', "allOf": [{"$ref": "URL/a.json"}], "$defs": {"a": {"$id": "URL/a.json"}}',
    '"properties": {"d": {"id": "URL/a#f", "$ref": "#/x", "x": {"$ref": "#/y"}}}',
    OLD + ', "allOf": [{"$id": "URL/a.json", "$ref": "URL/a.json#/x"}]',
]
NEEDS_NOTHING = [
    OLD + ', "$id": "URL/values.json", "allOf": [{"$ref": "#/definitions/a"}], "definitions": {"a": RULE}',
    '"$id": "URL/values.json", "$ref": "values.json#/$defs/a", "$defs": {"a": RULE}',
    '"$id": "URL/x/values.json", "$ref": "a.json", "$defs": {"a": {"$id": "a.json", "allOf": [RULE]}}',
    '"$ref": "URL/a.json", "$defs": {"a": {"$id": "URL/a.json", "allOf": [RULE]}}',
    OLD + ', "$id": "URL/values.json", "$ref": "#/definitions/a", "definitions": {"a": RULE}',
    '"allOf": [RULE], "properties": {"$ref": {}, "s": {"$ref": "http://json-schema.org/draft-07/schema#"}}',
]


def with_schemas(server, tmp_path, texts):
    """Each in a subchart of its own, every other one packed twice over."""
    host, files = f"127.0.0.1:{server.server_port}", {"a.yaml": manifest("a")}
    words = {
        "URL": f"http://{host}",
        "HOST": host,
        "FILE": str(write(tmp_path, {"outside.json": '{"type": "null"}'}) / "outside.json"),
        "RULE": json.dumps({"required": ["needed"]}),
    }
    for number, text in enumerate(texts):
        for word, meaning in words.items():
            text = text.replace(word, meaning)
        name, schema = f"s{number}", {"values.schema.json": f"\ufeff{{{text}}}"}
        if number % 2:
            files[f"charts/{name}.tgz"] = packed({"charts/in.tgz": packed(schema, name)}, f"over{number}")
        else:
            files[f"charts/{name}/Chart.yaml"] = f"name: {name}\nversion: 1.0.0"
            files[f"charts/{name}/values.schema.json"] = schema["values.schema.json"]
    return chart(files)


def test_nothing_is_fetched_for_a_schema(tmp_path, server):
    files = with_schemas(server, tmp_path, FETCHES)
    files["app/chart/values.schema.json"] = files["app/chart/charts/s0/values.schema.json"]
    assert set(bodies(scanned(tmp_path / "addons", files))) == {"a"} and not server.asked


def test_each_schema_that_needs_no_fetching_is_used(tmp_path, server):
    files = with_schemas(server, tmp_path, NEEDS_NOTHING + FETCHES[:2])
    said = only_error(scanned(tmp_path / "addons", files))
    assert said.count("missing property 'needed'") == len(NEEDS_NOTHING) and not server.asked
