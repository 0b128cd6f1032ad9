"""What comes back from a program that fails: the cause and the place, and no value."""

import base64
import json
import os

import pytest

from addonmgr.source.render import program
from tests.source.samples import chart, encrypted, manifest, new_key, only_error, packed, scanned, write

pytestmark = pytest.mark.usefixtures("programs")
both_helms = pytest.mark.parametrize("programs", ["3", "4"], indirect=True)

VALUES = {
    "pw": "hunter2",
    "odd": "zork's \"qux\"\n- at '/x': want plugh\\",
    "pin": 918273645,
    "plain": "no such file",
    "weak": "changeme",
    "code": "hunter2 {{ xyzzy }}",
    "marks": "?!?!?!",
}
TRACES = ["hunt", "zork", "qux", "plugh", "918", "9.18", "182", "such", "xyzzy", "?!", "fromvars", "shipped"]
TRACES.append(base64.b64encode(b"hunter2").decode()[:6].lower())
SETTINGS = """
substitute: true
vars: {A: fromvars}
helm: {chart: chart, valuesFiles: [v.json], values: {var: "${A}"}}
"""
HELPERS = """{{ define "check" }}
demo: auth.mode
    The word {{ .Values.pw }} is too short, so set one of at least 12 letters (--set pw=...)
{{ end }}"""
SECRET = manifest("login", "stringData: {password: hunter2, pin: '918273645'}\n", kind="Secret")


def traces(said):
    return [trace for trace in TRACES if trace in said.lower()]


def with_values(templates):
    own = {"app/v.json": json.dumps(VALUES), "app/chart/values.yaml": "own: shipped\n"}
    return chart(templates | {"_helpers.tpl": HELPERS}, SETTINGS) | own


def fails(expression):
    return f'{{{{ fail (printf "the password %v is refused" ({expression})) }}}}'


@both_helms
@pytest.mark.parametrize("is_encrypted", [False, True])
def test_a_schema_names_the_path_and_the_rule(tmp_path, monkeypatch, is_encrypted):
    rules = {
        "pw": {"pattern": "^[a-z]{12}$"},
        "odd": {"pattern": "^a", "format": "regex"},
        "pin": {"maximum": 9999},
        "plain": {"enum": ["no", "changeme"]},
        "code": {"format": "date-time"},
        "var": {"format": "ipv4", "maxLength": 3},
        "own": {"pattern": "^b"},
    }
    schema = json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", "properties": rules})
    files = with_values(
        {"charts/db.tgz": packed({"values.schema.json": schema, "values.yaml": "pw: zork"}, "db")}
    )
    files["app/chart/values.schema.json"] = schema
    if is_encrypted:
        monkeypatch.setenv("SOPS_AGE_KEY_FILE", str(tmp_path / "key"))
        files["app/v.json"] = encrypted(files["app/v.json"], new_key(tmp_path / "key"), kind="json")
    said = only_error(scanned(tmp_path / "addons", files))
    assert not traces(said)
    for part in (
        "db: - at '/pw': the value does not match pattern '^[a-z]{12}$'",
        "at '/odd': the value is not valid regex",
        "at '/pin': maximum: got (hidden), want 9,999",
        "at '/plain': value must be one of 'no', 'changeme'",
        "at '/code': the value is not valid date-time",
        "at '/own': the value does not match pattern '^b'",
    ):
        assert part in said


REFUSED = "a.yaml:1:3): the password (hidden) is refused"
CHANGES = [
    "pw",
    "odd",
    "pin",
    "pin | int",
    "plain",
    "weak",
    "marks",
    "var",
    "own",
    "odd | quote",
    "odd | toJson",
]
CHANGES += ["pw | b64enc", "pw | upper", "pw | trunc 4", "pw | sha256sum"]
TEMPLATES = {
    **{fails(f".Values.{change}"): REFUSED for change in CHANGES},
    fails(".Values.pw | repeat 9000"): "the password ... is refused",
    fails('default "changeme" .Values.weak'): REFUSED,
    "{{ fail (toYaml .Values) }}": "pw: (hidden)",
    '{{ required "db.password is no such file: see https://docs.invalid/a" .Values.no }}': None,
    '{{ fail (include "check" .) }}': "demo: auth.mode The word (hidden) is too short, so set one",
    "\n{{ .Values.db.user.name }}": "<.Values.db.user.name>: nil pointer evaluating interface {}.user",
    "{{ range .Values.plain }}{{ end }}": "<.Values.plain>: range can't iterate over (hidden)",
    "{{ tpl .Values.code . }}": "<tpl .Values.code .>: error calling tpl: cannot parse template (hidden)",
    "{{ include .Values.odd . }}": "no template (hidden) associated",
    "{{ mustFromJson .Values.pw }}": "error calling mustFromJson: invalid character (hidden) looking for",
    '{{ mustRegexMatch (print "(" .Values.odd) "a" }}': "error parsing regexp",
    "{{ index (list) (int .Values.pin) }}": "index out of range: (hidden)",
    "{{ nothing }}": 'a.yaml:1): function "nothing" not defined',
    "a: *{{ .Values.pw }}": "on demo/templates/a.yaml: error converting YAML to JSON: yaml: unknown anchor",
    "a: *hunter3": "unknown anchor (hidden) referenced",
    "a: !!int {{ .Values.plain }}": "cannot decode !!str (hidden) as a !!int",
    "a: {{ `{{` }}{{ .Values.pw }}}}": "invalid map key",
    "a: 1\nb: {{ .Values.pw }}: c": "yaml: line 2: mapping values are not allowed in this context",
    manifest("{{ .Values.pw }}/a"): "of demo/templates/a.yaml: the name (hidden) of this ConfigMap may not",
    "# Source: {{ .Values.pw }}\n" + manifest("''"): "of demo/templates/a.yaml: this ConfigMap has no name",
}


@both_helms
def test_a_template_error_keeps_its_place_and_the_charts_own_words(tmp_path):
    for template, expected in TEMPLATES.items():
        said = only_error(scanned(tmp_path, with_values({"a.yaml": template})))
        assert "demo/templates/a.yaml" in said, template
        if expected:
            assert expected in said and not traces(said), template
        else:
            assert said.endswith(template.split('"')[1])


USES = "resources: [s.yaml]\n"
REPLACES = "replacements: [{source: {kind: Secret, fieldPath: stringData.%s}, targets: [{select: {}}]}]"


@pytest.mark.parametrize(
    ("kustomization", "other", "expected"),
    [
        ("secretGenerator: [{name: a, literals: [no such file]}]", "", "source (hidden), expected key=value"),
        ("secretGenerator: [{name: a, literals: [k=hunter2, k=zork]}]", "", "repeats the key `k`"),
        ("secretGenerator: [{name: a, envs: [o]}]", b"k=hunter2\xff", "has invalid utf8 bytes : (hidden)"),
        ("resources: [o]", SECRET + "a: *hunter2", "unknown anchor (hidden) referenced in File: o"),
        ("resources: [o]", SECRET + "a: b: c", "yaml: line 6: mapping values are not allowed"),
        ("resources: [s.yaml, o]", SECRET, "already registered id: Secret.v1.[noGrp]/login.[noNs]"),
        (USES + "patches: [{patch: 'password: hunter2'}]", "", "unable to parse SM or JSON patch"),
        (
            USES + "patches: [{path: o}]",
            manifest("login", "stringData: [hunter2]", kind="Secret"),
            "expected MappingNode but got SequenceNode",
        ),
        (
            USES + "patches: [{path: o, target: {kind: Secret}}]",
            "- {op: replace, path: /spec/a/0/b, value: hunter2}",
            "/spec/a/0/b",
        ),
        (USES + REPLACES % "pin, options: {delimiter: x, index: 3}", "", "out of bounds for value (hidden)"),
        (USES + REPLACES % "lost", "", "fieldPath `stringData.lost` is missing"),
        (USES + "nonsense: hunter2", "", 'unknown field "nonsense"'),
        ("resources: ['https://a:hunter2@git.invalid/b?token=zork']", "", "https://git.invalid/b is remote"),
    ],
)
def test_kustomize_shows_no_value(tmp_path, kustomization, other, expected):
    files = {
        "addonmgr.yaml": "kustomize: .",
        "kustomization.yaml": kustomization,
        "s.yaml": SECRET,
        "o": other,
    }
    write(tmp_path / "app", files)
    said = only_error(scanned(tmp_path))
    assert expected in said and not traces(said) and "104" not in said


@both_helms
@pytest.mark.parametrize(
    "template",
    ["{{ until 1000000000 }}", '{{ $a := "a" }}{{ range until 40 }}{{ $a = print $a $a }}{{ end }}'],
)
def test_running_out_of_memory_is_said_in_one_line(tmp_path, monkeypatch, template):
    monkeypatch.setattr(program, "MAX_MEMORY", 512 << 20)
    said = only_error(scanned(tmp_path, chart({"a.yaml": template})))
    assert said.endswith("helm ran out of memory, of which it may use 0.5 GiB: look for a loop in its input")


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (
            "runtime: goroutine stack exceeds 1000000000-byte limit\nfatal error: stack overflow",
            "ran out of stack",
        ),
        (
            "panic: runtime error: index out of range [918273645] with length 1",
            "crashed (index out of range):",
        ),
        ("a warning\npanic: cannot use hunter2", "crashed:"),
    ],
)
def test_a_crash_shows_no_stack_trace(tmp_path, monkeypatch, start, expected):
    """A real stack overflow takes over a gigabyte, and each real panic is mended in some release."""
    trace = "goroutine 1 [running]:\nmain.main()\n\tmain.go:1"
    script = f"#!/bin/sh\ncat >&2 <<END\n{start}\n\n{trace}\nEND\nexit 2\n"
    (write(tmp_path, {"bin/helm": script}) / "bin/helm").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    said = only_error(scanned(tmp_path / "addons", chart({})))
    assert f"helm {expected}" in said and "main.go" not in said and not traces(said)
