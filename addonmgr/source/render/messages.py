"""What may be shown of an error from helm or kustomize: what is wrong and where, and no value."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from addonmgr.core.object.redact import HIDDEN
from addonmgr.source.render.archive import all_files
from addonmgr.source.render.screen import Screen
from addonmgr.source.yaml.documents import Unreadable, documents

_MAX_SHOWN = 1500
_MAX_READ = 20_000

_STRING = r"'(?:\\.|[^'\\\n])*'"
_ANY_PROGRAM = (
    re.escape(HIDDEN),
    r"\b(?:line|status) \d{1,6}\b|\b(?:struct field|evaluate field|value of type) [\w.]+|\bdial tcp \S+",
    r"\binterface ?\{\}(?:\.\w+)?|\bmap\[string\]|\[\]|!!(?:str|int|float|bool|map|seq)\b",
)
_HELM = (
    r"[\w.-]+/(?:charts/[\w.-]+/)*(?:templates|crds)/[\w./-]+(?::\d+){0,2}",
    r'"[\w.-]+/(?:charts/[\w.-]+/)*templates/[\w./-]+"|\bgotpl(?::\d+){1,2}|"gotpl"|<\$?\.Values[\w.]*>',
    r'\b(?:for name:|namespace:?|from|kind|in version|resource|API group|User) "[\w.:/@-]*"',
    r'\bchart\.metadata\.\w+(?: "[\w.+-]*")?|.helm dependency build.|"file:///values\.schema\.json#\S*"',
    r"\b(?:kubeVersion: .* which is incompatible with Kubernetes|unpacking subchart \S+ in) \S+",
    r"\bmissing in charts/ directory: .*",
)
_SCHEMA = (
    rf"^ *- at {_STRING}:|^[\w.-]+:$|\b(?:schema|chart)\(s\)|\bis not valid [\w-]+$|\bitems at \d+ and \d+ ",
    r"(?<=': )(?:'(?:all|any|one)Of'|'not'|missing propert|additional propert).*",
)
_SCHEMA_RULES = r"(?:\bdoes not match pattern |(?<=': )value must be |(?<=, )want ).*"
_OLD_SCHEMA = r"^- \S+: .*"
"""Helm 3.17 names the path and the rule, and quotes no value."""
_KUSTOMIZE = (
    r'"?\b[A-Z]\w*\.(?:v\d\w*|\[noVer\])\.[\w.\[\]-]+(?:/[\w.:\[\]-]*[\w\]])?"?',
    r'\b(?:resid\.ResId\{Gvk:resid\.Gvk\{)?(?:Group|Version|Kind|Name|Namespace):"[\w.:-]*"',
    r'\bresource with name [\w.:-]+|\baccumulateDirectory: "',
    r"\berr='|\b(?:behavior:|expected kind) '\w+'|\bmetadata\.name\b",
)
_BARE_VALUE = re.compile(
    r"(?:(?<=iterate over )|(?<=for value )|(?<=node contents:\n)|(?<=utf8 bytes : )).*"
    r"|(?<=invalid character )'.{1,8}?'"
    r"|(?<=literal sources )\[.*(?=: invalid literal source )|(?<=invalid literal source ).*(?=, expected)",
    re.DOTALL,
)
"""Where a value, or one letter of it, could pass for a name or for the program's own words."""

_FROM_THE_CHART = re.compile(r"(execution error at \([^\n]*?\): )(.*)", re.DOTALL)
_ACTION = re.compile(r"\{\{(.*?)(?:\}\}|\Z)", re.DOTALL)
_LITERAL = re.compile(r'"((?:\\.|[^"\\\n])*)"|`([^`]*)`')
_VERB = re.compile(r"%[-+#\d.\[\]]*[a-zA-Z]")
_NAMING_KEYS = {"apiVersion", "kind", "path", "fieldPath", "fieldPaths", "behavior", "op"}
_DATA_KEYS = {"data", "stringData", "binaryData", "value"}
_ASSIGNMENT = re.compile(r"^([\w.-]+)=(?![=\n]|\Z)", re.MULTILINE)


def without_warnings(said: str) -> str:
    error = re.split(r"(?m)^Error: ", said, maxsplit=1)[-1]
    return error.removesuffix("Use --debug flag to render out invalid YAML").strip()


def helm_message(said: str, files: Mapping[str, bytes], values: bytes, decrypted: Collection[str]) -> str:
    screen = _chart_screen(files, values, decrypted)
    if failed := _FROM_THE_CHART.match(said):
        return _one_line(failed[1] + screen.of_chart(_shortened(failed[2], _MAX_READ)))
    safe = list(_HELM)
    if said.startswith("values don't meet the specifications"):
        safe += _SCHEMA
        if not any(name.endswith("values.schema.json") for name in decrypted):
            safe.append(_SCHEMA_RULES if "- at '" in said else _OLD_SCHEMA)
        said = _without_subjects(said)
    return _screened(said, screen, safe)


def kustomize_message(said: str, files: Mapping[str, bytes]) -> str:
    screen = Screen()
    for name, data in files.items():
        screen.add_path(name)
        _add_for_kustomize(screen, data)
    return _screened(said, screen, _KUSTOMIZE)


def _screened(said: str, screen: Screen, safe: Sequence[str]) -> str:
    said = _shortened(_BARE_VALUE.sub(HIDDEN, said), _MAX_READ)
    return _one_line(screen.of_program(said, "|".join((*_ANY_PROGRAM, *safe))))


def _without_subjects(said: str) -> str:
    """A schema's complaint begins with the value. What it says of a format quotes parts of it."""
    said = re.sub(rf"(?m)^ *- at {_STRING}: validation failed\n", "", said)
    # To the last quote that fits, as a value that ends in a backslash is not escaped well.
    said = re.sub(r"(?<=': )'.*'(?= does not match pattern| is not valid)", "the value", said)
    said = re.sub(r"error parsing regexp: [^`]*`[^`]*`", "", said)
    said = re.sub(r"(?s)(the value is not valid [\w-]+):.*?(?=\n *- at '|\n[\w.-]+:\n|\Z)", r"\1", said)
    return re.sub(r"(?<=: got )[-\d]\S*(?=, want )", HIDDEN, said)


def _chart_screen(files: Mapping[str, bytes], values: bytes, decrypted: Collection[str]) -> Screen:
    screen = Screen()
    _add_values(screen, [json.loads(values)])
    for name, data in all_files(files):
        screen.add_path(name)
        base = name.rpartition("/")[2]
        if base == "values.yaml" or (name in decrypted and base != "values.schema.json"):
            _add_values(screen, _parsed(data))
        if name in decrypted:
            screen.add_value(data.decode(errors="replace"))
        elif "/templates/" in f"/{name}":
            _add_template(screen, data.decode(errors="replace"), base)
    return screen


def _add_values(screen: Screen, value: Any) -> None:
    for keys, leaf in _leaves(value):
        screen.add_names(keys)
        screen.add_value(leaf)


def _add_template(screen: Screen, text: str, name: str) -> None:
    """The text around the actions is a manifest's, unless the file makes none."""
    parts = _ACTION.split(text)
    prose = parts[::2] if name.startswith("_") or name == "NOTES.txt" else []
    for action in parts[1::2]:
        screen.add_names(re.findall(r"\w+|\||:?=", _LITERAL.sub(" ", action)))
        for quoted, raw in _LITERAL.findall(action):
            prose += _VERB.split(raw or re.sub(r"\\[nrt]", " ", quoted).replace('\\"', '"'))
    for piece in prose:
        screen.add_text(piece)


def _add_for_kustomize(screen: Screen, data: bytes) -> None:
    for keys, leaf in _leaves(_parsed(data) or data.decode(errors="replace")):
        screen.add_names(keys)
        text, last = str(leaf), keys[-1] if keys else ""
        if last in _NAMING_KEYS and _DATA_KEYS.isdisjoint(keys):
            screen.add_names([text, *text.split("/")])
        elif last == "patch":
            _add_for_kustomize(screen, text.encode())
        elif last in ("literals", ""):
            screen.add_names(_ASSIGNMENT.findall(text))
            screen.add_value(_ASSIGNMENT.sub("", text))
        else:
            screen.add_value(text)


def _parsed(data: bytes) -> list[Any]:
    with suppress(Unreadable):
        return [document.value for document in documents(data, as_text=True)]
    return []


def _leaves(value: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item or "", (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item, keys)
    else:
        yield keys, value


def _one_line(message: str) -> str:
    return _shortened(" ".join(message.split()), _MAX_SHOWN)


def _shortened(text: str, length: int) -> str:
    """The start says where, and the end says what. No word is cut, as half a value could pass for a name."""
    if len(text) <= length:
        return text
    return f"{text[: length // 3].rpartition(' ')[0]} ... {text[-length * 2 // 3 :].partition(' ')[2]}"
