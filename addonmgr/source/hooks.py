"""Reads Helm's hook annotations."""

from contextlib import suppress
from typing import Any

from addonmgr.core.model import Hook, Manifest
from addonmgr.core.normalise import mappings_at

HOOK = "helm.sh/hook"
RUN = frozenset({"pre-install", "post-install", "pre-upgrade", "post-upgrade"})
NEVER_RUN = frozenset(
    {"test", "test-success", "test-failure", "pre-delete", "post-delete", "pre-rollback", "post-rollback"}
)


def annotation(body: Any, key: str) -> str:
    return str(next(mappings_at(body, "metadata", "annotations"), {}).get(key) or "")


def events(body: Any) -> frozenset[str]:
    """Empty for an object that is no hook."""
    return _words(annotation(body, HOOK))


def as_hook(manifest: Manifest, body: Any) -> Hook:
    """With Helm's defaults."""
    weight = 0
    with suppress(ValueError):
        weight = int(annotation(body, f"{HOOK}-weight"))
    policies = _words(annotation(body, f"{HOOK}-delete-policy")) or frozenset({"before-hook-creation"})
    return Hook(manifest, events(body) & RUN, weight, policies)


def _words(text: str) -> frozenset[str]:
    return frozenset(filter(None, (word.strip().lower() for word in text.split(","))))
