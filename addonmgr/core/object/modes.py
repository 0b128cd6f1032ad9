"""Which mode an object has."""

from addonmgr.core.model import CLUSTER_SERVICE_LABEL, MODE_LABEL, Json, Mode

_BY_SPELLING = {mode.lower(): mode for mode in Mode}


class UnknownMode(ValueError):
    """The message quotes the value and gives the remedy."""


def parse_mode(value: object) -> Mode:
    """The mode that this spells, in any letter case."""
    if isinstance(value, str) and value.lower() in _BY_SPELLING:
        return _BY_SPELLING[value.lower()]
    raise UnknownMode(f"{'' if value is None else value!r} is not a mode: use Reconcile or EnsureExists")


def mode_of(labels: Json, default: Mode | None = None) -> Mode | None:
    """A mistyped label never falls back: the default might overwrite what was to be left alone."""
    if MODE_LABEL in labels:
        return parse_mode(labels[MODE_LABEL])
    if labels.get(CLUSTER_SERVICE_LABEL) == "true":
        return Mode.RECONCILE
    return default
