"""What the directory asks for, by identity. It is kept up to date one file at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import (
    MODE_LABEL,
    SET_LABEL,
    SETTINGS_FILE,
    GroupKind,
    Json,
    Manifest,
    Problem,
    Ref,
    SourceFile,
    within,
)
from addonmgr.core.object.order import is_foundation

Key = TypeVar("Key")

REPLICAS = "/spec/replicas"
NO_MODE = Block(
    BlockKind.NO_MODE,
    f"skipped, as it has no mode; label it {MODE_LABEL}: Reconcile or EnsureExists, "
    f"or put `mode: Reconcile` in an {SETTINGS_FILE} in its folder",
)


class Stops(Enum):
    ALL = auto()
    ALL_BUT_FOUNDATIONS = auto()
    NOTHING = auto()


class Gate(NamedTuple):
    """A chart is not through its steps. What depends on it waits, and so may its own new manifests."""

    stops: Stops
    reason: str = ""
    """Empty if the wait is too short to tell of."""

    def is_closed_to(self, ref: Ref) -> bool:
        return self.stops is Stops.ALL or (
            self.stops is not Stops.NOTHING and not is_foundation(ref.group_kind)
        )


class Desired(NamedTuple):
    ref: Ref
    manifest: Manifest
    ignored: tuple[str, ...] = ()
    """Pointers to the fields that are left to others after creation."""
    revision: str = ""
    """Its addon's. Empty if this node is behind on that."""
    release: int | None = None
    stale: str = ""
    """Why this node must not write it."""
    overrides: str | None = None
    """A recorded digest that it may replace although it is the older manifest, as in a rollback."""
    makes_namespace: bool = False
    """Its namespace is a chart's, and is created if it is missing."""

    def body(self, set_name: str) -> Json:
        """As it is sent."""
        body = self.manifest.marked_body()
        body["metadata"].setdefault("labels", {})[SET_LABEL] = set_name
        if self.ref.namespace:
            body["metadata"]["namespace"] = self.ref.namespace
        return body

    @property
    def block(self) -> Block | None:
        """Why it is not applied."""
        return self.manifest.error or (None if self.manifest.mode else NO_MODE)

    @property
    def problem(self) -> Problem | None:
        manifest = self.manifest
        if block := self.block:
            return Problem(manifest.file, manifest.line, block.message, bool(manifest.error))
        return None


class Catalog:
    def __init__(self, default_namespace: str) -> None:
        self.files: dict[str, SourceFile] = {}
        self.addon_files: dict[str, set[str]] = {}
        self.definitions: dict[GroupKind, Ref] = {}
        """The CRD in the directory that defines each kind."""
        self.dependencies: Counter[str] = Counter()
        """The folders that some manifest depends on."""
        self.addons = 0
        """How many manifests have a mode, the admission directory's aside."""
        self.gates: dict[str, Gate] = {}
        """By the chart's file."""
        self.chart_namespaces: Counter[str] = Counter()
        self.unrendered: set[str] = set()
        """The charts and kustomizations whose objects are not known."""
        self.unknown: set[str] = set()
        """The sources of any kind that may hold objects which cannot be told."""
        self._default_namespace = default_namespace
        self._namespaced: dict[GroupKind, bool] = {}
        self._claims: dict[Ref, tuple[Manifest, ...]] = {}
        self._last_defined: dict[Ref, str] = {}
        """For an object that two files declared, the one that has since broken."""
        self._autoscalers: Counter[Ref] = Counter()
        self._recorded_targets: dict[Ref, Ref] = {}

    def __contains__(self, ref: Ref) -> bool:
        return ref in self._claims

    def __iter__(self) -> Iterator[Ref]:
        return iter(self._claims)

    def __len__(self) -> int:
        return len(self._claims)

    def __bool__(self) -> bool:
        return bool(self._claims or self.unrendered)

    def update(self, changes: Mapping[str, SourceFile | None]) -> list[Ref]:
        """Returns the objects that are now asked for differently, or no longer."""
        before: dict[Ref, Desired | None] = {}
        for path, file in changes.items():
            old = self.files.pop(path, SourceFile())
            for manifest in old.manifests:
                self._count(manifest, -1, before)
            self._leave_addon(old.addon, path)
            self._count_file(path, old, -1)
            if file and _is_broken(file):
                self._last_defined |= dict.fromkeys(
                    filter(self.__contains__, map(self.locate, old.manifests)), path
                )
            elif _is_broken(old):
                self._last_defined = {ref: at for ref, at in self._last_defined.items() if at != path}
            if file:
                self.files[path] = file
                self._count_file(path, file, +1)
                self.addon_files.setdefault(file.addon, set()).add(path)
                for manifest in file.manifests:
                    self._count(manifest, +1, before)
        defined = dict(m.defines for file in changes.values() if file for m in file.manifests if m.defines)
        moved = self.learn_scopes(
            {kind: scope for kind, scope in defined.items() if kind not in self._namespaced}
        )
        return [ref for ref, old in before.items() if _differs(old, self.desired(ref))] + moved

    def _count_file(self, path: str, file: SourceFile, sign: int) -> None:
        for folder in file.depends_on:
            tally(self.dependencies, folder, sign)
        if file.namespace:
            tally(self.chart_namespaces, file.namespace, sign)
        if file.unknown:
            (self.unknown.add if sign > 0 else self.unknown.discard)(path)
        if file.covers and file.doubt and not file.manifests:
            (self.unrendered.add if sign > 0 else self.unrendered.discard)(path)

    def _leave_addon(self, addon: str, path: str) -> None:
        if paths := self.addon_files.get(addon):
            paths.discard(path)
            if not paths:
                del self.addon_files[addon]

    def files_of(self, addon: str) -> Iterator[SourceFile]:
        return (self.files[path] for path in self.addon_files.get(addon, ()))

    def addon_of(self, path: str, recorded_addon: str) -> str:
        """For an object whose manifest is gone. An older release's record names only the file."""
        if file := self.files.get(path):
            return file.addon
        if recorded_addon:
            return recorded_addon
        around = (addon for addon in self.addon_files if within(path, addon))
        return max(around, key=len, default=path.partition("/")[0] or path)

    def doubt(self, path: str) -> Block | None:
        """Why the objects that this file last held stay, as a phrase that follows its name."""
        if path in self.files:
            return self.files[path].doubt
        for source in sorted(self.unrendered):
            file = self.files[source]
            if file.doubt and within(path, file.covers):
                message = f"lay in {file.covers}, where {source} {file.doubt.message}"
                return file.doubt._replace(message=message)
        return None

    def unknown_source(self) -> Block | None:
        """Names a source that could hold any object, and says why."""
        for path in sorted(self.unknown):
            if doubt := self.files[path].doubt:
                return doubt._replace(message=f"{path} {doubt.message}")
        # While a chart's new inputs wait, this has only its last rendering.
        for path, gate in sorted(self.gates.items()):
            if gate.stops is Stops.ALL and gate.reason:
                return Block(BlockKind.PENDING, f"{path} has to wait ({gate.reason})")
        return None

    def is_pending(self, path: str) -> bool:
        """Whether what this file holds is about to be known."""
        return path in self.files and self.files[path].pending

    def declares(self, path: str, ref: Ref) -> bool:
        return any(claim.file == path for claim in self._claims.get(ref, ()))

    def broken_twin(self, ref: Ref, recorded_file: str) -> str:
        """A broken file that defined this object, and so may still be meant to."""
        paths = (self._last_defined.get(ref, ""), recorded_file)
        broken = (path for path in paths if path in self.files and _is_broken(self.files[path]))
        return next((path for path in broken if not self.declares(path, ref)), "")

    def learn_scopes(self, namespaced: Mapping[GroupKind, bool]) -> list[Ref]:
        """A kind counts as namespaced until this says otherwise. Returns the refs that came and went."""
        changed = {kind for kind, scope in namespaced.items() if scope != self._namespaced.get(kind, True)}
        moving = (
            [m for ref in self if ref.group_kind in changed for m in self._claims[ref]] if changed else []
        )
        return self._relocate(moving, self._namespaced | dict(namespaced), self._default_namespace)

    def note_autoscaler(self, ref: Ref, scales: tuple[str, ...]) -> list[Ref]:
        """One that the inventory records counts until it is pruned. Returns the targets that this changes."""
        old, new = self._recorded_targets.pop(ref, None), _target(ref, scales)
        if new:
            self._recorded_targets[ref] = new
            tally(self._autoscalers, new, +1)
        if old:
            tally(self._autoscalers, old, -1)
        return [] if old == new else [target for target in (old, new) if target]

    def move_to(self, default_namespace: str) -> list[Ref]:
        if default_namespace == self._default_namespace:
            return []
        moving = [
            manifest for claims in self._claims.values() for manifest in claims if not manifest.namespace
        ]
        return self._relocate(moving, self._namespaced, default_namespace)

    def _relocate(
        self, moving: list[Manifest], namespaced: dict[GroupKind, bool], default_namespace: str
    ) -> list[Ref]:
        touched: dict[Ref, Desired | None] = {}
        for manifest in moving:
            self._count(manifest, -1, touched)
        self._namespaced, self._default_namespace = namespaced, default_namespace
        for manifest in moving:
            self._count(manifest, +1, touched)
        return list(touched)

    def _count(self, manifest: Manifest, sign: int, before: dict[Ref, Desired | None]) -> None:
        ref = self.locate(manifest)
        target = _target(ref, manifest.scales)
        for each in filter(None, (ref, target)):
            if each not in before:
                before[each] = self.desired(each)
        claims = [claim for claim in self._claims.pop(ref, ()) if claim is not manifest]
        claims += [manifest] * (sign > 0)
        if claims:
            self._claims[ref] = tuple(sorted(claims, key=lambda claim: (claim.file, claim.line)))
        if manifest.defines and claims:
            self.definitions[manifest.defines[0]] = ref
        elif manifest.defines:
            self.definitions.pop(manifest.defines[0], None)
        if target:
            tally(self._autoscalers, target, sign)
        for folder in manifest.policy.depends_on:
            tally(self.dependencies, folder, sign)
        self.addons += sign * bool(manifest.mode and not manifest.admission)

    def locate(self, manifest: Manifest) -> Ref:
        kind = manifest.group_kind
        namespace = (
            (manifest.namespace or self._default_namespace) if self._namespaced.get(kind, True) else ""
        )
        return Ref(*kind, namespace, manifest.name)

    def desired(self, ref: Ref) -> Desired | None:
        if not (claims := self._claims.get(ref)):
            return None
        manifest = claims[0] if len(claims) == 1 else _one_of(claims)
        scaled = (REPLICAS,) if self._autoscalers.get(ref) else ()
        return Desired(ref, manifest, manifest.policy.ignore + scaled)

    def hooks(self) -> set[Ref]:
        return {self.locate(hook.manifest) for file in self.files.values() for hook in file.hooks}

    def refs_of(self, path: str) -> list[Ref]:
        return list(map(self.locate, self.files[path].manifests)) if path in self.files else []

    def refs_in(self, folder: str) -> Iterator[Ref]:
        for path, file in self.files.items():
            if within(path, folder):
                yield from map(self.locate, file.manifests)


def tally(counts: Counter[Key], key: Key, sign: int) -> None:
    counts[key] += sign
    if not counts[key]:
        del counts[key]


def _is_broken(file: SourceFile) -> bool:
    """A blank file keeps its objects too, but emptying one is a way to move them."""
    return bool(file.doubt and file.problems)


def _target(autoscaler: Ref, scales: tuple[str, ...] | None) -> Ref | None:
    return Ref(scales[0], scales[1], autoscaler.namespace, scales[2]) if scales else None


def _differs(old: Desired | None, new: Desired | None) -> bool:
    """An edit that only moves a neighbour down the file is no change to that neighbour."""
    if old and new and not old.problem:
        old = old._replace(manifest=replace(old.manifest, line=new.manifest.line))
    return old != new


def _one_of(claims: tuple[Manifest, ...]) -> Manifest:
    first = claims[0]
    if broken := next((claim for claim in claims if claim.error), None):
        return broken
    if other := next((claim for claim in claims if claim.content != first.content), None):
        places = f"{first.file}:{first.line} and {other.file}:{other.line}"
        message = f"{places} both declare it, differently, so neither is applied; remove one"
        return replace(first, error=Block(BlockKind.INVALID, message))
    # Of identical copies, the one that promises the most care.
    return max(claims, key=lambda claim: (claim.policy.paused, claim.admission))
