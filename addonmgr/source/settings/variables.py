"""Fills ${NAME} into parsed values, so that a variable's text cannot change a document's structure."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from addonmgr.core.lookup import mappings_at
from addonmgr.core.object.normalise import SUBSTITUTE_KEY
from addonmgr.source.settings.scope import FolderSettings, Structure, Variables
from addonmgr.source.yaml.documents import Unreadable, documents, typed

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_START = re.compile(rf"\$\$\{{|\$\{{(?P<name>{NAME})(?::(?P<type>int|float|bool))?(?:\}}|(?P<default>:=))")
"""The escape, a reference that has no default, or one up to its default."""
_BRACES = re.compile(r"\$\{|\}")
_FLUX_KEY = "kustomize.toolkit.fluxcd.io/substitute"
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Substitution:
    """It leaves in place what it cannot fill, and notes why. No note quotes a value."""

    def __init__(self, values: Mapping[str, str | Structure]) -> None:
        self._values = values
        self.faults: dict[str, str] = {}
        """What is wrong, by the reference as it is written."""

    def fill(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if isinstance(value, dict):
            filled = {self._text(key): self.fill(item) for key, item in value.items()}
            if len(filled) < len(value):
                self.faults["${"] = "two keys of one mapping are the same once their variables are filled in"
            return filled
        if not isinstance(value, str) or "${" not in value:
            return value
        if (whole := _START.match(value)) and whole["name"] and _end(whole) == len(value):
            if whole["type"]:
                return self._typed(whole)
            if isinstance(structure := self._values.get(whole["name"]), Structure):
                return json.loads(structure.json)
            if whole["default"] and not structure and _is_one_reference(default := value[whole.end() : -1]):
                return self.fill(default)
        return self._text(value)

    @property
    def message(self) -> str:
        return "; ".join(dict.fromkeys(self.faults.values()))

    def place(self, texts: Iterable[tuple[str, bytes]], from_line: int = 1) -> tuple[str, int] | None:
        """The file and line of the first reference that is at fault."""
        written = re.compile(rb"^(?!\s*#).*(?<!\$)" + re.escape(next(iter(self.faults)).encode()))
        for file, text in texts:
            for number, line in enumerate(text.split(b"\n")[from_line - 1 :], from_line):
                if written.match(line):
                    return file, number
        return None

    def _text(self, text: str) -> str:
        """A default is filled in like any text, but only if it is used. A variable's value never is."""
        parts, spans = [], [(0, len(text))]
        while spans:
            start, stop = spans.pop()
            if not (found := _START.search(text, start, stop)):
                parts.append(text[start:stop])
                continue
            parts.append(text[start : found.start()])
            name, end = found["name"], _end(found)
            spans.append((end or stop, stop))
            if not name:
                parts.append("${")
            elif not end:
                self.faults[found[0]] = f"the default of the variable {name} does not end: add a }}"
                parts.append(text[found.start() : stop])
            elif found["default"] and not self._values.get(name):
                spans.append((found.end(), end - 1))
            elif isinstance(value := self._values.get(name), str):
                parts.append(value)
            elif value:
                self.faults[found[0]] = (
                    f"the variable {name} is a list or a mapping: make ${{{name}}} the whole value"
                )
                parts.append(found[0])
            else:
                self.faults[found[0]] = (
                    f"the variable {name} is not set: "
                    f"add it to `vars` or the vars file, or write $${{{name}}} for the text"
                )
                parts.append(found[0])
        return "".join(parts)

    def _typed(self, reference: re.Match[str]) -> object:
        text, kind = self._text(reference.string), reference["type"]
        with suppress(KeyError, ValueError):
            if kind == "bool":
                return _BOOLEANS[text.lower()]
            if math.isfinite(number := float(text)):
                return int(text) if kind == "int" else number
        wanted = {"bool": "true or false", "int": "a whole number", "float": "a number"}[kind]
        self.faults.setdefault(reference[0], f"the variable {reference['name']} must be {wanted}")
        return reference.string


def _end(reference: re.Match[str]) -> int | None:
    """The position after its closing brace. As in Flux, only `${` opens another level."""
    if not reference["default"]:
        return reference.end()
    depth = 1
    for brace in _BRACES.finditer(reference.string, reference.end(), reference.endpos):
        depth += -1 if brace[0] == "}" else 1
        if not depth:
            return brace.end()
    return None


def _is_one_reference(text: str) -> bool:
    return bool(re.fullmatch(rf"\$\{{{NAME}\}}", text))


def opts_out(body: object) -> bool:
    """A mistyped value of our own key counts, so that the one error is about that value."""
    return any(
        str(marks.get(_FLUX_KEY)).lower() == "disabled"
        or (marks.get(SUBSTITUTE_KEY) is not None and str(marks[SUBSTITUTE_KEY]).lower() != "true")
        for field in ("labels", "annotations")
        for marks in mappings_at(body, "metadata", field)
    )


def as_variables(mapping: object) -> Variables:
    """From a mapping that was read as text, so that 1.10 and 0755 stay as written. Raises ValueError."""
    if not isinstance(mapping, dict):
        raise ValueError("variables are a mapping: write a line `NAME: value` for each")
    for name in mapping:
        if not re.fullmatch(NAME, name):
            raise ValueError(f"{name!r} is no name for a variable: use letters, digits and _")
    return tuple(
        (name, str(value) if isinstance(value, str) else Structure(json.dumps(typed(value), sort_keys=True)))
        for name, value in mapping.items()
    )


def parse_vars_file(data: bytes, file: str) -> FolderSettings:
    try:
        found = list(documents(data, as_text=True))
        if len(found) != 1 or found[0].value == "":
            raise ValueError("the vars file must hold one mapping: write {} if this cluster has no variables")
        if found[0].repeated:
            path = found[0].repeated[0]
            raise Unreadable(f"{path[-1]} is repeated: remove one", found[0].line_of(*path))
        if isinstance(found[0].value, dict) and isinstance(found[0].value.get("sops"), dict):
            raise ValueError(
                "the vars file cannot be encrypted: put secrets in an encrypted manifest or values file"
            )
        return FolderSettings(variables=as_variables(found[0].value))
    except (Unreadable, ValueError) as error:
        line = error.line if isinstance(error, Unreadable) else 0
        return FolderSettings.broken(file, str(error), line)
