"""Durations, as options and settings spell them."""

import math
import re

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = r"(\d+(?:\.\d+)?)(ms|s|m|h)"


def parse_duration(value: object, minimum: float = 0) -> float:
    """In seconds. Raises ValueError."""
    text = str(value).strip()
    text += "s" if text.replace(".", "", 1).isdecimal() else ""
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if not re.fullmatch(f"({_PART})+", text) or not math.isfinite(seconds):
        raise ValueError(f"{value!r} is not a duration; write 30, 30s or 5m")
    if seconds < minimum:
        raise ValueError(f"{value!r} is too short; the least is {minimum:g}s")
    return seconds
