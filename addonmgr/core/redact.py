"""Keeping a Secret's values out of every output."""

import base64
import json
import re
from contextlib import suppress

from addonmgr.core.model import Json

HIDDEN = "(hidden)"
CHANGED = "(hidden, changed)"


def _data(obj: Json | None) -> Json:
    is_secret = obj and obj.get("kind") == "Secret" and obj.get("apiVersion") == "v1"
    return (obj.get("data") or {}) if obj and is_secret else {}


def hide_values(before: Json | None, after: Json | None) -> tuple[Json | None, Json | None]:
    """For a diff, which then still shows the keys that come, go and change."""
    old, new = _data(before), _data(after)
    if before and old:
        before = before | {"data": dict.fromkeys(old, HIDDEN)}
    if after and new:
        after = after | {
            "data": {key: HIDDEN if old.get(key, new[key]) == new[key] else CHANGED for key in new}
        }
    return before, after


def scrub(message: str, *objects: Json | None) -> str:
    """The server and its webhooks may quote what they refuse."""
    secrets = {str(value) for obj in objects for value in _data(obj).values()}
    for value in list(secrets):
        with suppress(ValueError):
            text = base64.b64decode(value).decode().strip()
            secrets |= {text, json.dumps(text)[1:-1]}
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) > 5:
            message = message.replace(secret, HIDDEN)
        else:
            # So short a value is also part of many an ordinary word.
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", HIDDEN, message)
    return message
