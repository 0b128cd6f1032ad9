"""Checks an addonmgr.yaml against its model, and puts what is wrong into words. It imports pydantic."""

import difflib

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from addonmgr.core.model import SETTINGS_FILE, Problem
from addonmgr.source.settings.layers import Layers
from addonmgr.source.settings.model import (
    PATTERN_MEANINGS,
    TAGS,
    Helm,
    Ignore,
    Mirror,
    Operation,
    Patch,
    Profile,
    SettingsFile,
    Target,
)
from addonmgr.source.yaml.documents import Document, Unreadable, documents

_TYPE_MEANINGS = {
    "bool_type": "must be true or false, without quotes",
    "dict_type": "must be a mapping",
    "int_type": "must be a whole number, without quotes",
    "list_type": "must be a list",
    "missing": "is missing",
    "model_type": "must be a mapping",
    "string_type": "must be a string: put it in quotes",
}
_MODELS: dict[str | int, type[BaseModel]] = {
    "target": Target,
    "patch": Operation,
    "patches": Patch,
    "ignore": Ignore,
    "exclude": Target,
    "helm": Helm,
    "images": Mirror,
}


def parse_settings(data: bytes, file: str) -> Layers | list[Problem]:
    try:
        document, *more = list(documents(data)) or [Document({}, 0)]
        text = next((each for each in documents(data, as_text=True) if each.value != ""), document)
    except Unreadable as error:
        return [Problem(file, error.line, str(error))]
    if more:
        return [Problem(file, more[0].line, "settings are one document: remove the --- before this one")]
    if isinstance(document.value, dict) and "kind" in document.value:
        message = f"the name {SETTINGS_FILE} is kept for a folder's settings: rename this manifest"
        return [Problem(file, document.line, message)]
    # What is repeated deeper down is the business of a chart or a patch.
    if repeated := [path for path in text.repeated if len(path) <= (3 if path[0] == "profiles" else 1)]:
        return [
            Problem(file, text.line_of(*e), f"{_spell(list(e))} is repeated: join the two") for e in repeated
        ]
    try:
        settings = SettingsFile.model_validate(document.value)
    except ValidationError as invalid:
        errors = invalid.errors(include_input=False)
        return [Problem(file, text.line_of(*error["loc"]), _explain(error)) for error in errors]
    for name in text.value["profiles"] if settings.profiles else ():
        if name not in (settings.profiles or ()):
            line = text.line_of("profiles", name)
            return [Problem(file, line, f"to YAML, the profile {name} is no text: put it in quotes")]
    return Layers(document.value, text)


def picked(layers: Layers) -> SettingsFile:
    """Each list is that of the last layer, so take those that add up from `layers.entries`."""
    keys = (str(field.alias) for field in SettingsFile.model_fields.values())
    values = {key: layers.value(key) for key in keys}
    return SettingsFile.model_validate({key: each for key, each in values.items() if each is not None})


def _explain(error: ErrorDetails) -> str:
    path = [part for part in error["loc"] if part not in (*TAGS, "[key]")]
    if error["type"] == "extra_forbidden":
        key = str(path.pop())
        inside, top = (path[2:], Profile) if path[:1] == ["profiles"] else (path, SettingsFile)
        if top is Profile and not inside and key in ("addon", "release", "profiles"):
            return f"{key} is the same for every profile: move it out of {_spell(path)}"
        model = next((_MODELS[part] for part in reversed(inside) if part in _MODELS), top)
        known = {str(field.alias).lower(): str(field.alias) for field in model.model_fields.values()}
        near = difflib.get_close_matches(key.lower(), known, n=1)
        hint = f"did you mean {known[near[0]]!r}?" if near else f"the keys are {', '.join(known.values())}"
        return f"unknown key {key!r}{f' in {_spell(path)}' if path else ''}: {hint}"
    if error["type"] == "value_error":
        return f"{_spell(path)}: {error['ctx']['error']}"
    if error["type"] == "string_pattern_mismatch":
        return f"{_spell(path)} {PATTERN_MEANINGS[error['ctx']['pattern']]}"
    meaning = _TYPE_MEANINGS.get(error["type"], error["msg"].replace("Input should", "must"))
    return f"{_spell(path) or 'the file'} {meaning}"


def _spell(path: list[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).lstrip(".")
