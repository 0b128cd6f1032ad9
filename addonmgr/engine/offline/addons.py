"""How each addon differs between two directories, beyond its objects."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from addonmgr.core.addon.changes import AddonChanges
from addonmgr.core.addon.hooks import INSTALL, UPGRADE
from addonmgr.core.addon.version import version_of
from addonmgr.core.model import Mode, Policy, within
from addonmgr.engine.offline.contents import Contents
from addonmgr.engine.offline.loader import RenderedChart
from addonmgr.engine.offline.objects import outcomes_of
from addonmgr.source.render.stand_ins import ciphertexts

_SETTINGS: dict[str, Callable[[Policy], Any]] = {
    "paused": lambda each: str(each.paused).lower(),
    "recreate": lambda each: str(each.recreate).lower(),
    "handEdits": lambda each: "revert" if each.revert_hand_edits else "keep",
    "onFailure": lambda each: "rollback" if each.rolls_back else "keep",
    "failAfter": lambda each: each.fail_after and f"{each.fail_after:g}s",
    "rollbackPastHooks": lambda each: str(each.rolls_back_past_hooks).lower(),
    "restartOnChange": lambda each: str(each.restarts_on_change).lower(),
    "dependsOn": lambda each: ", ".join(each.depends_on),
    "ignore": lambda each: ", ".join(each.ignore),
}


def compare(base: Contents, head: Contents) -> list[AddonChanges]:
    """Of the addons that have something to show."""
    outcomes = sorted(outcomes_of(base, head), key=lambda each: each.ref)
    found = []
    for name in sorted(base.addons | head.addons):
        charts = list(_new_renderings(name, base, head))
        changes = AddonChanges(
            name,
            (_version(name, base), _version(name, head)),
            [each for each in outcomes if each.addon == name],
            [hook for made, is_upgrade in charts for hook in _due_hooks(made, is_upgrade, head)],
            list(_unread_changes(name, base, head)),
            sorted({each for made, is_upgrade in charts if is_upgrade for each in _renewed(made)}),
            list(dict.fromkeys(_settings(name, base, head))),
        )
        found += [changes] if changes.is_sent or changes.settings else []
    return found


def _version(addon: str, contents: Contents) -> str:
    return version_of(addon, (file for file in contents.files.values() if file.addon == addon))


def _new_renderings(addon: str, base: Contents, head: Contents) -> Iterator[tuple[RenderedChart, bool]]:
    """Each chart that is installed or upgraded, and whether that is an upgrade."""
    for release, made in head.charts.items():
        old, origin = base.charts.get(release), made.chart.origin
        is_upgraded = (
            old and old.chart.inputs != made.chart.inputs and origin.scope.mode is not Mode.ENSURE_EXISTS
        )
        if origin.addon == addon and (is_upgraded or not old) and not origin.scope.paused:
            yield made, bool(old)


def _due_hooks(made: RenderedChart, is_upgrade: bool, head: Contents) -> Iterator[str]:
    objects = {want.ref for want in head.objects}
    also_objects = [want.manifest for want in head.hooks if want.ref in objects]
    for event in UPGRADE if is_upgrade else INSTALL:
        for hook in head.files[made.chart.origin.file].hooks:
            if event in hook.events and hook.manifest not in also_objects:
                yield f"{hook.manifest.kind} {hook.manifest.name} ({event})"


def _renewed(made: RenderedChart) -> Iterator[str]:
    """The workloads with a generated value in their pods' template, such as `rollme` or a checksum."""
    places = (each for each in made.generated if each.path[:3] == ("spec", "template", "metadata"))
    return (each.owner.replace("/", " ", 1) for each in places)


def _unread_changes(addon: str, base: Contents, head: Contents) -> Iterator[str]:
    """What has changed that one side has no key for."""
    old, new = base.inputs.get(addon, {}), head.inputs.get(addon, {})
    sealed = {file for side in (base, head) for key in side.sealed for file in side.encrypted[key]}
    before, after = (
        {f: data for each in side.encrypted.values() for f, data in each.items()} for side in (base, head)
    )
    for file in sorted(sealed & {*old, *new}):
        if ciphertexts(before.get(file, b"")) != ciphertexts(after.get(file, b"")):
            yield f"{file} {'is new' if file not in old else 'has changed' if file in new else 'is gone'}"
    locked = (f for side in (base, head) for f in side.files.values() if f.locked and f.addon == addon)
    for folder in sorted({file.covers for file in locked} - {""}):
        if _below(folder, old) != _below(folder, new):
            yield f"{folder} has changed, and cannot be rendered without its key"


def _below(folder: str, inputs: Mapping[str, str]) -> dict[str, str]:
    return {file: each for file, each in inputs.items() if within(file, folder)}


def _settings(addon: str, base: Contents, head: Contents) -> Iterator[str]:
    old = {want.ref: want.manifest.policy for want in base.objects}
    for want in head.objects:
        if want.manifest.addon == addon and (policy := want.manifest.policy) != old.get(want.ref, policy):
            for key, read in _SETTINGS.items():
                if (before := read(old[want.ref])) != (after := read(policy)):
                    yield f"{key}: {before or '(none)'} -> {after or '(none)'}"
