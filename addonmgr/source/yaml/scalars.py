"""What a YAML scalar means to kubectl, whose rules are neither YAML 1.1's nor 1.2's."""

import base64
import math
import re
import struct
from decimal import Decimal

Scalar = str | int | float | bool | None

_WORDS: dict[str, Scalar] = {
    spelling: value
    for value, words in (
        (True, ("y", "yes", "true", "on")),
        (False, ("n", "no", "false", "off")),
        (None, ("", "~", "null")),
    )
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_NUMBER_STARTS = frozenset("+-.0123456789")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO][0-7]+|(?P<octal>0[0-7]*)|[1-9][0-9]{0,19})")
_SIGNED_BINARY = re.compile(r"0b[-+][01]{1,63}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(_[0-9]+)*([eE][-+]?[0-9]+(_[0-9]+)*)?")
_TAG = "tag:yaml.org,2002:"
_TAG_TYPES = {"bool": (bool,), "int": (int,), "float": (int, float), "null": (type(None),)}


class BadScalar(ValueError):
    """The message never quotes the scalar, which may be a Secret's value."""


def plain(text: str) -> Scalar:
    """An unquoted scalar."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in _NUMBER_STARTS:
        return text
    number = _number(text)
    return text if number is None else as_json_number(number)


def tagged(tag: str, text: str) -> Scalar:
    name = tag.removeprefix(_TAG) if tag.startswith(_TAG) else ""
    if name == "binary":
        try:
            return base64.b64decode(text.replace("\n", ""), validate=True).decode(errors="replace")
        except ValueError:
            raise BadScalar("a !!binary value is not base64: encode it") from None
    if name not in _TAG_TYPES:
        return text
    value = plain(text)
    if type(value) not in _TAG_TYPES[name]:
        raise BadScalar(f"a value does not fit its tag !!{name}: remove the tag")
    return value


def plain_key(text: str) -> str:
    """An unquoted key. JSON's keys are strings, so kubectl prints what it has resolved."""
    if text in _WORDS:
        if _WORDS[text] is None:
            raise BadScalar("a key is null: put it in quotes")
        return "true" if _WORDS[text] else "false"
    if text[0] not in _NUMBER_STARTS or (number := _number(text)) is None:
        return text
    return str(number) if isinstance(number, int) else _as_go_float32(number)


def as_json_number(number: float) -> int | float:
    """Go writes 1.0 as 1, and holds what does not fit 64 bits as a float."""
    if not abs(number) < 2**1024:
        raise BadScalar("JSON has no infinite number and no NaN: put the value in quotes")
    if isinstance(number, float) and number.is_integer():
        number = int(Decimal(repr(number)))
    return number if -(2**63) <= number < 2**63 else float(number)


def _number(text: str) -> int | float | None:
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if text[0] == "." and not _FRACTION.fullmatch(text):
        return None
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        integer = int(digits, 8 if match["octal"] else 0)
        if -(2**63) <= integer < (2**63 if digits[0] == "+" else 2**64):
            return integer
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        return number
    return int(digits[2:], 2) if _SIGNED_BINARY.fullmatch(digits) else None


def _as_go_float32(number: float) -> str:
    single = struct.pack("f", number)
    (number,) = struct.unpack("f", single)
    if not math.isfinite(number):
        return str(number).replace("inf", ".inf").replace("nan", ".nan")
    digits = next(n for n in range(1, 10) if struct.pack("f", float(f"{number:.{n}g}")) == single)
    shortest = float(f"{number:.{digits}g}")
    return f"{shortest:.9g}" if abs(shortest) < 1e6 else f"{shortest:.{digits - 1}e}"
