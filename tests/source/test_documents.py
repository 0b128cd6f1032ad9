import json
import random

import pytest

from addonmgr.source.yaml.documents import MAX_DEPTH, Unreadable, documents

HEAD = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\n"
JSON_HEAD = '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": '
BOMB = "\n  - &a0 [x, x]" + "".join(f"\n  - &a{n + 1} [*a{n}, *a{n}]" for n in range(40))

ACCEPTED = [
    (
        "[2024-01-02, 2024-13-45, 2001-12-14T21:59:43Z, 12:30:45]",
        ["2024-01-02", "2024-13-45", "2001-12-14T21:59:43Z", "12:30:45"],
    ),
    ("[=, <<]", ["=", "<<"]),
    ("[y, n, yes, OFF, yEs, ~, 'y']", [True, False, True, False, "yEs", None, "y"]),
    (
        "[0o644, 0644, 089, 0x1F, 1_000, 1e3, -.5, 1.0, 1e999]",
        [420, 420, 89, 31, 1000, 1000, -0.5, 1, "1e999"],
    ),
    (
        "{53: a, on: b, 0x10: c, 1.50: d, 1e7: e}",
        {"53": "a", "true": "b", "16": "c", "1.5": "d", "1e+07": "e"},
    ),
    ("{a: 1, a: 2}", {"a": 2}),
    ("[&a 1, *a, &a 2, *a]", [1, 1, 2, 2]),
    ("{a: 0, <<: [{a: 1, b: 1}, {a: 2, c: 2}], b: 3, '<<': 4}", {"a": 1, "b": 3, "c": 2, "<<": 4}),
    ("[!!str 1, !!int '2', !!float 3, !!binary aGk=, !mine 4, ! 5]", ["1", 2, 3, "hi", "4", "5"]),
    ("|\n  12\n", "12\n"),
]
REFUSED = [
    ("&a [*a]", "inside its own anchor"),
    ("*hunter2", "no anchor"),
    (BOMB, "aliases expand"),
    (".inf", "no infinite number"),
    (".NaN", "no infinite number"),
    ("{~: a}", "key is null"),
    ("{{ .Values.hunter2 }}", "render it first"),
    ("{<<: hunter2}", "<< takes a mapping"),
    ("!!int hunter2", "does not fit its tag"),
    ('"hunter2', "invalid YAML"),
    ("\n\ta: hunter2", "spaces, not tabs"),
    ("hunter2\0", "not plain text"),
]
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
}


def values(text):
    return [d.value for d in documents(text if isinstance(text, bytes) else text.encode())]


@pytest.fixture
def kubectl_reads(cluster, tmp_path):
    """The specs that kubectl finds in a file, or None if it refuses it."""

    def read(text):
        (tmp_path / "f.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        command = "label", "--local", "-f", tmp_path / "f.yaml", "a=b", "-o", "json"
        output = cluster.kubectl(*command, check=False)
        if not output.startswith("{"):
            return None
        return [part["spec"] for part in json.loads("[" + output.replace("}\n{", "},{") + "]")]

    return read


def exact(value):
    """To Python, 1 equals true."""
    return json.dumps(value, sort_keys=True)


@pytest.mark.parametrize(("text", "expected"), ACCEPTED)
def test_yaml_means_what_it_means_to_kubectl(text, expected, kubectl_reads):
    assert exact(values(f"{HEAD}spec: {text}")[0]["spec"]) == exact(expected)
    assert exact(kubectl_reads(f"{HEAD}spec: {text}")) == exact([expected])


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_kubectl_refuses_is_refused_with_a_line_and_no_quote(text, message, kubectl_reads):
    with pytest.raises(Unreadable, match=message) as caught:
        values(f"{HEAD}spec: {text}")
    assert caught.value.line >= 4
    assert "hunter2" not in str(caught.value)
    assert kubectl_reads(f"{HEAD}spec: {text}") is None


def test_random_scalars_and_keys_agree_with_kubectl(kubectl_reads):
    rng = random.Random(7)
    parts = [
        *"0011789__..+-eExob:",
        "0x",
        "0b",
        "0o",
        "F",
        "y",
        "No",
        "null",
        "12345678",
        "922337203685477580",
    ]
    drawn = {"".join(rng.choices(parts, k=rng.randint(1, 5))) for _ in range(12000)}
    scalars = sorted(s for s in drawn if s != "-" and not s.endswith(":"))
    keys = [s for s in scalars if s != "null" and len(s) < 17]
    lines = [f"- {s}" for s in scalars] + [f"- {s}: 1" for s in keys]
    text = HEAD + "spec:\n" + "\n".join(lines)
    ours, (theirs,) = values(text)[0]["spec"], kubectl_reads(text)
    # Go prints a float beyond 64 bits without an exponent.
    theirs = [float(v) if type(v) is int and not -(2**63) <= v < 2**63 else v for v in theirs]
    assert [row for row in zip(lines, ours, theirs, strict=True) if exact(row[1]) != exact(row[2])] == []


def test_json_may_be_concatenated_and_hold_tabs_and_surrogate_pairs(kubectl_reads):
    text = JSON_HEAD + '\n\t"\\ud83d\\ude00\\/"}\n' + JSON_HEAD + "[1.0, 1e2]}"
    assert exact([v["spec"] for v in values(text)]) == exact(kubectl_reads(text)) == exact(["😀/", [1, 100]])
    assert [d.line for d in documents(text.encode())] == [1, 3]


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize("text", [HEAD + "spec: |\n  é\n  b\n", JSON_HEAD + '\n\t"é\\nb\\n"}'])
def test_how_a_file_was_saved_changes_nothing(text, save, kubectl_reads):
    assert [v["spec"] for v in values(SAVED[save](text))] == kubectl_reads(SAVED[save](text)) == ["é\nb\n"]


@pytest.mark.parametrize(
    ("data", "message", "line"),
    [
        ("a: b\nc: é".encode("latin-1"), "save it as UTF-8", 2),
        (b'{"a": 1,\n "b": "2" "c"}', "invalid JSON", 2),
        (b'{"a": "\\ud83d"}', "surrogate", 1),
        (b'{\n// note\n"a": 1\n"b": 2}', "no comments", 2),
        (b"```yaml\na: b\n```", "Markdown fence", 1),
        ("a:\u00a0b\nc: d".encode(), "no-break space in line 1", 2),
        (b'{"a": NaN}', "NaN", 1),
        (b"a: &a 1\n---\nb: *a", "no anchor", 3),
        (b"a: 1\n<<<<<<< HEAD\nb: 2\n", "merge conflict", 2),
    ],
)
def test_a_broken_file_gets_its_cause_and_line(data, message, line):
    with pytest.raises(Unreadable, match=message) as caught:
        values(data)
    assert caught.value.line == line


def test_a_brace_may_also_start_yaml():
    assert values("{a: b}\n---\n{c: d}") == [{"a": "b"}, {"c": "d"}]


@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}"), ("- ", "")])
def test_nesting_is_limited(start, end):
    assert values(start * MAX_DEPTH + "1" + end * MAX_DEPTH)
    for depth in (MAX_DEPTH + 1, 200_000):
        with pytest.raises(Unreadable, match="nest"):
            values(start * depth + "1" + end * depth)


def test_aliases_get_past_neither_the_nesting_nor_the_size_limit():
    with pytest.raises(Unreadable, match="nested"):
        values("- &a0 x\n" + "".join(f"- &a{n + 1} [*a{n}]\n" for n in range(MAX_DEPTH + 1)))
    with pytest.raises(Unreadable, match="aliases expand"):
        values(f"- &a {'x' * 100_000}\n" + "- *a\n" * 1000)


def test_damage_to_a_file_raises_nothing_but_unreadable():
    rng = random.Random(3)
    outcomes = set()
    for _ in range(3000):
        data = bytearray(
            rng.choice([f"{HEAD}spec: {rng.choice(ACCEPTED)[0]}", JSON_HEAD + "[1.5]}"]).encode()
        )
        for _ in range(3):
            data.insert(rng.randrange(len(data)), rng.choice(b"&*!%<>|[]{}:,-?\"'\\\n\t \xff\x00e9"))
        try:
            outcomes.add(bool(json.dumps(values(bytes(data)), allow_nan=False)))
        except Unreadable:
            outcomes.add(False)
    assert outcomes == {True, False}
