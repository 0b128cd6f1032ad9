"""Says what a write has changed, or would."""

from addonmgr.core.model import Json
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.decide import Act
from addonmgr.core.object.drift import changed_fields, content
from addonmgr.core.object.fields import losers
from addonmgr.core.object.images import changed_images, container_images
from addonmgr.core.object.outcome import Outcome, State
from addonmgr.core.object.redact import hide_values
from addonmgr.source.settings.images import images_in


def describe(
    want: Desired, act: Act, before: Json | None, after: Json, *, replaced: Json | None, preview: bool
) -> Outcome:
    """`replaced` is what was deleted in order to be recreated."""
    manifest, fields = want.manifest, changed_fields(before, after) if before else ()
    if before and not fields:
        return want.outcome(State.SYNCED)
    outcome = want.outcome(State.SYNCED, act.reason)._replace(
        action=act.action, fields=fields, drift=act.drift
    )
    if before and act.drift:
        outcome = outcome._replace(editors=tuple(losers(before, after)))
    elif not (act.drift or manifest.sensitive or manifest.defines):
        outcome = outcome._replace(images=images_between(before or replaced, after))
    if not preview:
        return outcome
    shown = hide_values(before and content(before), content(after), sensitive=manifest.sensitive)
    return outcome._replace(state=State.DRIFTED if before else State.MISSING, before=shown[0], after=shown[1])


def images_between(before: Json | None, after: Json) -> tuple[tuple[str, str], ...]:
    """Only a changed object is searched in full, which keeps a first sync quick."""
    if not before:
        return changed_images((), container_images(after))
    old, new = before.get("spec", {}), after.get("spec", {})
    return changed_images(images_in(old), images_in(new)) if old != new else ()
