"""From a file's bytes to its documents, as kubectl reads them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import yaml
from yaml.cyaml import CParser  # type: ignore[attr-defined]
from yaml.events import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent

from addonmgr.core.model import Json
from addonmgr.source.yaml.scalars import BadScalar, as_json_number, plain, plain_key, tagged

MAX_DEPTH = 200
MAX_ALIASED_VALUES = 500_000
MAX_ALIASED_TEXT = 32 << 20
MAX_VALUES = 500_000
MAX_JSON_TEXT = 8 << 20
"""Of one document, or of one item of a List. The server takes no object of even half that size."""

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep: flatten it"
_LOOKS_LIKE_JSON = re.compile(rb"[\s\0\xef\xbb\xbf\xfe\xff]*\{")
_JSON_LIST = re.compile(r'"items"\s*:\s*\[')
_SURELY_JSON = 128
_NOT_SPACE = re.compile(r"\S")
_UNFINISHED = object()
_REMEDIES = (
    (rb"^ *\t", "indent with spaces, not tabs"),
    (rb"\{\{", "if this is a {{ template }}, render it first"),
    (rb"^(<{7}|={7}|>{7})", "resolve the merge conflict"),
    (rb"^```", "remove the Markdown fence"),
)
_NO_BREAK_SPACE = re.compile(rb"(?:^ *|[:-])\xc2\xa0", re.MULTILINE)


class Unreadable(Exception):
    """The message gives the cause and the remedy, and never quotes the file."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line


class Stray(Unreadable):
    """It is plainly no manifest, so it was not read to its end."""


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    line: int
    lines: dict[tuple[str | int, ...], int] = field(default_factory=dict)
    """Where each top-level key stands, and each item of a list under one. JSON has none.

    A document that was read as text has every key and item."""
    repeated: tuple[tuple[str | int, ...], ...] = ()
    """Those of these keys that were given more than once."""

    def line_of(self, *path: str | int) -> int:
        known = (self.lines.get(path[:length]) for length in range(len(path), 0, -1))
        return next(filter(None, known), self.line)


class _Unquoted(str):
    """A scalar that was read as text, and that may mean a number, a boolean or null."""


def typed(value: Any) -> Any:
    """What a value that was read as text would otherwise be. Raises BadScalar."""
    if isinstance(value, dict):
        return {key: typed(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(typed, value))
    return plain(str(value)) if isinstance(value, _Unquoted) else value


def merged(base: Any, over: Any) -> Any:
    """As helm merges values files. A null stays, so that it removes a chart's default."""
    if not isinstance(base, dict) or not isinstance(over, dict):
        return over
    return base | {key: merged(base.get(key), value) for key, value in over.items()}


def documents(data: bytes, *, as_text: bool = False) -> Iterator[Document]:
    """Those that are not empty, one at a time. With `as_text`, each scalar is a string. Raises Unreadable."""
    if as_text or not _LOOKS_LIKE_JSON.match(data):
        return _YamlReader(data, as_text).documents()
    found = _json_documents(data)
    try:
        return chain(list(islice(found, _SURELY_JSON)), _rest_of_json(found))
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        # YAML in flow style starts with a brace too.
        found = _YamlReader(data).documents()
        try:
            return chain(list(islice(found, _SURELY_JSON)), found)
        except Unreadable:
            if not isinstance(error, json.JSONDecodeError):
                raise
            if not error.doc.startswith(("//", "/*"), error.pos) and '"' not in error.doc[: error.pos]:
                raise
            raise _json_error(error) from None


def _rest_of_json(found: Iterator[Document]) -> Iterator[Document]:
    try:
        yield from found
    except json.JSONDecodeError as error:
        raise _json_error(error) from None


def _json_error(error: json.JSONDecodeError) -> Unreadable:
    is_comment = error.doc.startswith(("//", "/*"), error.pos)
    cause = "JSON has no comments, so remove this one" if is_comment else error.msg
    return Unreadable(f"invalid JSON at column {error.colno}: {cause}", error.lineno)


def _check_first_json(data: bytes) -> None:
    """Python's decoder has no limit of its own, so it gets only as much text as an object could have."""
    head = data[:MAX_JSON_TEXT].decode(json.detect_encoding(data), errors="replace").lstrip()
    if _JSON_LIST.search(head, 0, 4096) and '"metadata"' in head:
        return
    try:
        json.JSONDecoder().raw_decode(head)
    except json.JSONDecodeError as error:
        if error.pos > len(head) - 100 or error.msg.startswith("Unterminated"):
            raise Stray(f"a document is larger than {MAX_JSON_TEXT >> 20} MiB, which no object is") from None
    except (RecursionError, ValueError):
        pass  # The real reading explains these.


def _json_documents(data: bytes) -> Iterator[Document]:
    def number(text: str) -> float:
        return as_json_number(int(text) if len(text) <= 20 and text.lstrip("-").isdigit() else float(text))

    if len(data) > MAX_JSON_TEXT:
        _check_first_json(data)
    text = data.decode(json.detect_encoding(data))
    decoder = json.JSONDecoder(parse_float=number, parse_int=number, parse_constant=number)
    line, start, end = 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_json(value, 0)
        except RecursionError:
            raise Unreadable(_TOO_DEEP, line) from None
        except BadScalar as error:
            raise Unreadable(str(error), line) from None
        except UnicodeEncodeError:
            raise Unreadable("a \\u escape is half of a surrogate pair: complete it", line) from None
        if value is not None:
            yield Document(value, line)


def _check_json(value: Any, depth: int) -> None:
    if isinstance(value, str):
        value.encode()
    elif isinstance(value, (dict, list)):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_json(item, depth + 1)


class _YamlReader:
    """Builds values straight from libyaml's events.

    PyYAML's own composer refuses a repeated anchor, has no limits and takes three times as long.
    """

    def __init__(self, data: bytes, as_text: bool = False) -> None:
        self._data = data
        self._as_text = as_text
        self._values = 0
        self._next = CParser(data).get_event
        self._anchors: dict[str, Any] = {}
        self._lines: dict[tuple[str | int, ...], int] = {}
        self._repeated: list[tuple[str | int, ...]] = []
        self._path: list[str | int] = []
        self._aliased_values = self._aliased_text = 0

    def documents(self) -> Iterator[Document]:
        try:
            while event := self._next():
                if isinstance(event, yaml.NodeEvent):
                    self._anchors, self._lines, self._repeated, self._path = {}, {}, [], []
                    self._values = 0
                    if (value := self._value(event, 0)) is not None:
                        yield Document(value, _line(event), self._lines, tuple(self._repeated))
        except yaml.MarkedYAMLError as error:
            raise _syntax_error(error, self._data) from None
        except yaml.reader.ReaderError as error:
            line = self._data.count(b"\n", 0, error.position) + 1
            raise Unreadable(f"it is not plain text ({error.reason}): save it as UTF-8", line) from None
        except UnicodeDecodeError:
            raise Unreadable("a YAML tag is not UTF-8: put the value that starts with ! in quotes") from None

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        value: Any
        self._values += 1
        if self._values > MAX_VALUES:
            raise Stray(f"a document has more than {MAX_VALUES:,} values, which no object has")
        if kind is ScalarEvent:
            try:
                if self._as_text:
                    value = event.value if event.style or event.tag else _Unquoted(event.value)
                elif event.tag:
                    value = tagged(event.tag, event.value)
                else:
                    value = event.value if event.style else plain(event.value)
            except BadScalar as error:
                raise Unreadable(str(error), _line(event)) from None
            if event.anchor:
                self._anchors[event.anchor] = value
            return value
        if kind is AliasEvent:
            return self._alias(event, depth)
        if depth >= MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, _line(event))
        if event.anchor:
            self._anchors[event.anchor] = _UNFINISHED
        value = self._mapping(depth) if kind is MappingStartEvent else self._sequence(depth)
        if event.anchor and self._anchors[event.anchor] is _UNFINISHED:
            self._anchors[event.anchor] = value
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while type(event := self._next()) is not SequenceEndEvent:
            if depth == 1 or self._as_text:
                self._note(len(items), depth, event)
            items.append(item := self._value(event, depth + 1))
            if depth == 1 and self._path[0] == "items" and _has_name(item):
                self._values = 0
        return items

    def _mapping(self, depth: int) -> Json:
        mapping: Json = {}
        next_event, is_noted = self._next, not depth or self._as_text
        while type(event := next_event()) is not MappingEndEvent:
            key = self._key(event, depth)
            if is_noted:
                self._note(key, depth, event)
            value = self._value(next_event(), depth + 1)
            if key == "<<" and type(event) is ScalarEvent and not event.style:
                _merge(mapping, value, _line(event))
            else:
                mapping[key] = value
        return mapping

    def _note(self, step: str | int, depth: int, event: Any) -> None:
        self._path[depth:] = [step]
        if (path := tuple(self._path)) in self._lines and isinstance(step, str) and step != "<<":
            self._repeated.append(path)
        self._lines[path] = _line(event)

    def _key(self, event: Any, depth: int) -> str:
        if type(event) is ScalarEvent and not event.tag and not event.anchor:
            try:
                return event.value if event.style or self._as_text else plain_key(event.value)
            except BadScalar as error:
                raise Unreadable(str(error), _line(event)) from None
        key = self._value(event, depth + 1)
        if key is None or isinstance(key, (dict, list)):
            raise Unreadable("a key is not text: if this is a {{ template }}, render it first", _line(event))
        return key if isinstance(key, str) else json.dumps(key)

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            message = "an alias has no anchor in its document: put a value that starts with * in quotes"
            raise Unreadable(message, _line(event))
        if self._anchors[event.anchor] is _UNFINISHED:
            raise Unreadable("an alias stands inside its own anchor: write the value out", _line(event))
        return self._copy(self._anchors[event.anchor], depth, _line(event))

    def _copy(self, value: Any, depth: int, line: int) -> Any:
        """A copy, so that a patch to one place does not change the other."""
        self._aliased_values += 1
        if isinstance(value, str):
            self._aliased_text += len(value)
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_text > MAX_ALIASED_TEXT:
            limit = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_TEXT >> 20} MiB"
            raise Unreadable(f"its aliases expand to more than {limit}: use fewer, or split the file", line)
        if not isinstance(value, (dict, list)):
            return value
        if depth >= MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, line)
        if isinstance(value, list):
            return [self._copy(item, depth + 1, line) for item in value]
        self._aliased_text += sum(map(len, value))
        return {key: self._copy(item, depth + 1, line) for key, item in value.items()}


def _has_name(item: Any) -> bool:
    return isinstance(item, dict) and isinstance(item.get("metadata"), dict) and "name" in item["metadata"]


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _merge(mapping: Json, value: Any, line: int) -> None:
    """Unlike the YAML spec, kubectl lets a merge overwrite the keys that stand before it."""
    for source in reversed(value) if isinstance(value, list) else (value,):
        if not isinstance(source, dict):
            raise Unreadable("<< takes a mapping or a list of mappings", line)
        mapping.update(source)


def _syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> Unreadable:
    """libyaml's `problem` and `context` are fixed phrases, so they are safe to show."""
    # A missing colon is noticed only on the next line.
    mark = error.context_mark if error.context == "while scanning a simple key" else error.problem_mark
    line, column = (mark.line, mark.column) if mark else (0, 0)
    message = f"invalid YAML at column {column + 1}: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        message += f" ({error.context} from line {error.context_mark.line + 1})"
    # It turns its line into text, so the parser stumbles only later.
    if (space := _NO_BREAK_SPACE.search(data)) and (at := data.count(b"\n", 0, space.end())) <= line:
        return Unreadable(
            f"{message}: replace the no-break space in line {at + 1} with a plain one", line + 1
        )
    text = b"".join(data.split(b"\n", line + 1)[line : line + 1])
    remedy = next((f": {remedy}" for sign, remedy in _REMEDIES if re.search(sign, text)), "")
    return Unreadable(message + remedy, line + 1)
