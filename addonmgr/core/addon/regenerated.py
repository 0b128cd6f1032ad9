"""Keeps the values that `--regenerate` has replaced out of an earlier revision that runs again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from addonmgr.core.addon.value import Addon
from addonmgr.core.generated.swaps import occurrences, pairs, putting
from addonmgr.core.generated.texts import Place, all_texts, rewritten
from addonmgr.core.model import CRD, Json, Manifest, Rendering, compact_json, digest


def with_new_values(old: Addon, others: Iterable[Addon]) -> Addon:
    """`others` are the addon's stored revisions, the latest last."""
    for later, new in ((each, chart) for each in others for chart in each.charts):
        chart = next((each for each in old.charts if each.release == new.release), None)
        if chart and chart.regenerated < new.regenerated:
            words = occurrences(dict(new.generated), all_texts(_bodies(later, new)))
            change = putting(pairs(words, all_texts(_bodies(old, chart))))
            old = replace(
                old,
                objects=tuple(_changed(each, chart, change) for each in old.objects),
                hooks=tuple(replace(e, manifest=_changed(e.manifest, chart, change)) for e in old.hooks),
            )
    return old


def _owner(manifest: Manifest) -> str:
    return f"{manifest.kind}/{manifest.namespace}/{manifest.name}"


def _is_of(manifest: Manifest, chart: Rendering) -> bool:
    """A CRD does not go back in any case."""
    return manifest.file == chart.file and manifest.group_kind != CRD


def _bodies(addon: Addon, chart: Rendering) -> Iterator[tuple[str, Json]]:
    manifests = (*(hook.manifest for hook in addon.hooks), *addon.objects)
    return ((_owner(each), each.body()) for each in manifests if _is_of(each, chart))


def _changed(manifest: Manifest, chart: Rendering, change: Callable[[Place, str], str]) -> Manifest:
    if not _is_of(manifest, chart):
        return manifest
    if (body := rewritten(_owner(manifest), manifest.body(), change)) == manifest.body():
        return manifest
    content = compact_json(body).encode()
    # With its old digest, a repair would look the manifest up in the stored revision.
    return replace(
        manifest, content=content, digest=digest(content + "".join(manifest.policy.ignore).encode())
    )
