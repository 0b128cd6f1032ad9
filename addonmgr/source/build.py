"""From what an addon's files hold to one `Addon`. Nothing after this can tell which source made it."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from addonmgr.core.addon.pre_hooks import beside, is_workload
from addonmgr.core.addon.value import Addon, hashes
from addonmgr.core.addon.version import version_of
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Hook, Manifest, Rendering, SourceFile, within
from addonmgr.core.object.order import is_foundation
from addonmgr.core.text import file_and_line
from addonmgr.source.restart_on_change import with_stamps


class Built(NamedTuple):
    addon: Addon | None = None
    """None if it asks for nothing, or is about to be known. It is partial if there is a block."""
    blocks: Mapping[str, Block] = {}
    """By file, why it is not whole."""
    left_out: tuple[tuple[Manifest, Block], ...] = ()

    @property
    def block(self) -> Block | None:
        """The one that stops the most."""
        return min(self.blocks.values(), key=lambda each: each.kind is BlockKind.FOUNDATIONS, default=None)


def build(
    name: str,
    files: Mapping[str, SourceFile],
    inputs: Mapping[str, str],
    key: bytes,
    *,
    blocks: Mapping[str, Block],
    why_not: Callable[[Manifest], Block | None],
    wanted: Addon | None,
    in_effect: Addon | None = None,
) -> Built:
    """`blocks` are those of whole files. A chart that waits keeps the objects that it has now.

    Those are in `wanted`, unless a rollback or a refused dry run has left another revision `in_effect`.
    """
    kept = in_effect or wanted
    blocks = dict(blocks)
    if any(block.kind in (BlockKind.PENDING, BlockKind.BEHIND) for block in blocks.values()):
        return Built(None, blocks)
    objects: list[Manifest] = []
    hooks: list[Hook] = []
    charts: list[Rendering] = []
    left_out: list[tuple[Manifest, Block]] = []
    for path, file in sorted(files.items()):
        if file.inputs and path in blocks and not file.rendering:
            own = {(each.kind, each.name): each for each in kept.objects if each.file == path} if kept else {}
            own |= {
                (e.kind, e.name): e for e in file.manifests if is_foundation(e.group_kind) and not why_not(e)
            }
            objects += own.values()
            hooks += (hook for hook in kept.hooks if hook.manifest.file == path) if kept else ()
            charts += (chart for chart in kept.charts if chart.file == path) if kept else ()
            continue
        faults = [(hook.manifest, hook.manifest.error) for hook in file.hooks if hook.manifest.error]
        # Without its hooks, nothing of a chart may be applied.
        stop = withheld_for(*faults[0]) if faults else None
        usable = []
        for manifest in file.manifests:
            if block := why_not(manifest) or stop:
                faults.append((manifest, block))
            else:
                usable.append(manifest)
        left_out += faults
        if fault := next((each for each in faults if each[1].kind is not BlockKind.NO_MODE), None):
            blocks.setdefault(path, withheld_for(*fault))
        objects += usable
        if file.rendering and not stop and (usable or not file.manifests):
            hooks += file.hooks
            charts.append(file.rendering)
    if blocks:
        objects = [each for each in objects if not _needs(each, blocks) or (wanted and wanted.has(each))]
    for path in (path for path in blocks if path in files and not files[path].rendering):
        if files[path].may_have_pre_hooks:
            held = _held_for_hooks(path, files, objects, kept)
            left_out += (
                (each, Block(BlockKind.DEPENDENCY, f"it waits for the hooks of {path}")) for each in held
            )
            objects = [old for each in objects if (old := held.get(each, each))]
    if not (objects or hooks):
        return Built(None, blocks, tuple(left_out))
    objects = with_stamps(objects, key, wanted)
    revision, outline = hashes(objects, hooks, charts, key)
    value = (
        version_of(name, files.values()),
        tuple(objects),
        tuple(hooks),
        tuple(charts),
        inputs,
        bool(blocks),
    )
    return Built(Addon(name, revision, outline, *value), blocks, tuple(left_out))


def _held_for_hooks(
    chart: str, files: Mapping[str, SourceFile], objects: list[Manifest], kept: Addon | None
) -> dict[Manifest, Manifest | None]:
    """The changed workloads beside a chart that is not rendered yet, each with the manifest that it keeps."""
    before = {(each.kind, each.namespace, each.name): each for each in kept.objects} if kept else {}
    plain = (e for e in objects if is_workload(e) and not (files[e.file].inputs or (kept and kept.has(e))))
    dependencies = [files[chart].depends_on, *(each.policy.depends_on for each in objects)]
    return {e: before.get((e.kind, e.namespace, e.name)) for e in beside(chart, plain, dependencies)}


def withheld_for(manifest: Manifest, error: Block) -> Block:
    """For the rest of its addon."""
    if error.kind is BlockKind.SETTINGS:
        return error
    return withheld(manifest.file, manifest.line)


def withheld(file: str, line: int = 0) -> Block:
    place = file_and_line(file, line)
    return Block(
        BlockKind.SETTINGS, f"withheld, as {place} has an error and an addon changes whole", file, line
    )


def _needs(manifest: Manifest, blocks: Mapping[str, Block]) -> bool:
    return any(within(path, folder) for folder in manifest.policy.depends_on for path in blocks)
