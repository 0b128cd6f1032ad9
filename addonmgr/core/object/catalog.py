"""Manifests by identity. It is kept up to date one file, or one addon, at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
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
    within,
)
from addonmgr.core.object.crd_origin import CrdOrigin
from addonmgr.core.object.outcome import Outcome, State, with_template
from addonmgr.core.text import some

Key = TypeVar("Key")

REPLICAS = "/spec/replicas"
NO_MODE = Block(
    BlockKind.NO_MODE,
    f"skipped, as it has no mode; label it {MODE_LABEL}: Reconcile or EnsureExists, "
    f"or put `mode: Reconcile` in an {SETTINGS_FILE} in its folder",
)


class Desired(NamedTuple):
    ref: Ref
    manifest: Manifest
    ignored: tuple[str, ...] = ()
    """Pointers to the fields that are left to others after creation."""
    makes_namespace: bool = False
    """Its namespace is a chart's, and is created if it is missing."""
    pause: str = ""
    """Why nothing of its addon is written."""
    release: str = ""
    """For a copy from crds/: the name of its chart's release, once that is rendered."""

    def in_namespace(self) -> Json:
        """As it is sent, but for the set's label."""
        body = self.manifest.marked_body()
        if self.ref.namespace:
            body["metadata"]["namespace"] = self.ref.namespace
        return body

    def body(self, set_name: str) -> Json:
        """As it is sent."""
        body = self.in_namespace()
        body["metadata"].setdefault("labels", {})[SET_LABEL] = set_name
        return body

    def outcome(self, state: State, message: str = "") -> Outcome:
        manifest = self.manifest
        return Outcome(
            self.ref,
            state,
            message,
            file=manifest.file,
            line=manifest.line,
            mode=manifest.mode or "",
            addon=manifest.addon,
            template=manifest.template,
        )

    @property
    def block(self) -> Block | None:
        """Why it is not applied."""
        return _block_of(self.manifest)

    @property
    def problem(self) -> Problem | None:
        manifest = self.manifest
        if block := self.block:
            return Problem(manifest.file, manifest.line, block.message, bool(manifest.error))
        return None


class CrdOwner(NamedTuple):
    """What the inventory says about whose copy of a CRD counts."""

    origin: CrdOrigin = CrdOrigin()
    file: str = ""
    digest: str = ""

    def likeness(self, copy: Manifest) -> tuple[int, ...]:
        """A folder may have been renamed since. Where nothing tells, the fullest copy is the best guess."""
        is_same_chart = CrdOrigin.of(copy).chart == self.origin.chart
        marks = copy.file == self.origin.file, copy.file == self.file, copy.digest == self.digest
        return *marks, is_same_chart, len(copy.content)


class Catalog:
    def __init__(self, default_namespace: str) -> None:
        self.definitions: dict[GroupKind, Ref] = {}
        """The CRD here that defines each kind."""
        self.dependencies: Counter[str] = Counter()
        """The folders that some manifest depends on."""
        self.managed = 0
        """How many manifests have a mode, the admission directory's aside."""
        self.chart_namespaces: Counter[str] = Counter()
        self._sources: dict[str, Sequence[Manifest]] = {}
        self._default_namespace = default_namespace
        self._namespaced: dict[GroupKind, bool] = {}
        self._claims: dict[Ref, tuple[Manifest, ...]] = {}
        self._shared: set[Ref] = set()
        self._autoscalers: Counter[Ref] = Counter()
        self._recorded_targets: dict[Ref, Ref] = {}
        self._owners: dict[Ref, CrdOwner] = {}

    def __contains__(self, ref: object) -> bool:
        return ref in self._claims

    def __iter__(self) -> Iterator[Ref]:
        return iter(self._claims)

    def __len__(self) -> int:
        return len(self._claims)

    def update(self, changes: Mapping[str, Sequence[Manifest]]) -> list[Ref]:
        """By the path of a file or an addon. Returns the objects that have changed or gone."""
        before: dict[Ref, Desired | None] = {}
        defined: dict[GroupKind, bool] = {}
        for path, manifests in changes.items():
            old = {id(each): each for each in self._sources.pop(path, ())}
            come = [each for each in manifests if not old.pop(id(each), None)]
            for manifest in old.values():
                self._count(manifest, -1, before)
            for manifest in come:
                self._count(manifest, +1, before)
            defined |= dict(each.defines for each in come if each.defines)
            self._sources |= {path: manifests} if manifests else {}
        moved = self.learn_scopes(
            {kind: scope for kind, scope in defined.items() if kind not in self._namespaced}
        )
        # Whoever has come to share an object waits for it, though it is asked for as before.
        return [
            ref for ref, old in before.items() if ref in self._shared or self._has_changed(ref, old)
        ] + moved

    def _has_changed(self, ref: Ref, old: Desired | None) -> bool:
        return _differs(old, self.desired(ref)) if old else ref in self._claims

    def claims(self, ref: Ref) -> tuple[Manifest, ...]:
        return self._claims.get(ref, ())

    def why_not(self, manifest: Manifest) -> Block | None:
        """It may also be that another file declares the object differently."""
        may_clash = self._shared and not (manifest.error or manifest.is_from_crds)
        if may_clash and (ref := self.locate(manifest)) in self._shared:
            manifest = _one_of(self._claims[ref], CrdOwner())
        return _block_of(manifest)

    def below(self, folder: str) -> Iterator[tuple[Ref, Manifest]]:
        for path, manifests in self._sources.items():
            if within(f"{path}/", folder) or within(folder, path):
                yield from ((self.locate(each), each) for each in manifests if within(each.file, folder))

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
            _add(self._autoscalers, new, +1)
        if old:
            _add(self._autoscalers, old, -1)
        return [] if old == new else [target for target in (old, new) if target]

    def note_owner(self, crd: Ref, owner: CrdOwner | None) -> list[Ref]:
        """Returns the CRD if another copy of it counts now."""
        before = self.desired(crd)
        self._owners.pop(crd, None)
        self._owners |= {crd: owner} if owner else {}
        return [crd] if _differs(before, self.desired(crd)) else []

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
        if sign > 0:
            claims.append(manifest)
        if claims:
            self._claims[ref] = tuple(sorted(claims, key=lambda claim: (claim.file, claim.line)))
        (self._shared.add if claims[1:] else self._shared.discard)(ref)
        if manifest.chart_namespace:
            _add(self.chart_namespaces, manifest.chart_namespace, sign)
        if manifest.defines and claims:
            self.definitions[manifest.defines[0]] = ref
        elif manifest.defines:
            self.definitions.pop(manifest.defines[0], None)
        if target:
            _add(self._autoscalers, target, sign)
        for folder in manifest.policy.depends_on:
            _add(self.dependencies, folder, sign)
        if manifest.mode and not manifest.admission:
            self.managed += sign

    def locate(self, manifest: Manifest) -> Ref:
        kind = manifest.group_kind
        namespace = (
            (manifest.namespace or self._default_namespace) if self._namespaced.get(kind, True) else ""
        )
        return Ref(*kind, namespace, manifest.name)

    def desired(self, ref: Ref) -> Desired | None:
        if not (claims := self._claims.get(ref)):
            return None
        manifest = claims[0] if len(claims) == 1 else _one_of(claims, self._owners.get(ref, CrdOwner()))
        scaled = (REPLICAS,) if self._autoscalers.get(ref) else ()
        return Desired(ref, manifest, manifest.policy.ignore + manifest.set_once + scaled)

    def unused_copies(self) -> Iterator[Problem]:
        """A warning for each chart whose crds/ differs from the manifests that count."""
        names: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for ref in sorted(self._shared):
            used = _one_of(self._claims[ref], self._owners.get(ref, CrdOwner()))
            for each in self._claims[ref]:
                if each.is_from_crds and each.content != used.content:
                    names[each.file, used.file][ref.name] = None
        for (file, owner), crds in names.items():
            whose = "the chart has another before it" if owner == file else f"that of {owner} counts"
            yield Problem(file, 0, f"the copy in crds/ of {some(crds)} is not applied, as {whose}", False)


def _add(counts: Counter[Key], key: Key, sign: int) -> None:
    counts[key] += sign
    if not counts[key]:
        del counts[key]


def _block_of(manifest: Manifest) -> Block | None:
    return manifest.error or (None if manifest.mode else NO_MODE)


def _target(autoscaler: Ref, scales: tuple[str, ...] | None) -> Ref | None:
    return Ref(scales[0], scales[1], autoscaler.namespace, scales[2]) if scales else None


def _differs(old: Desired | None, new: Desired | None) -> bool:
    """An edit that only moves a neighbour down the file is no change to that neighbour."""
    if old and new and old.manifest.line != new.manifest.line and not old.problem:
        old = old._replace(manifest=replace(old.manifest, line=new.manifest.line))
    return old != new


def _place(manifest: Manifest) -> str:
    return with_template(f"{manifest.file}:{manifest.line}", manifest.template)


def _one_of(claims: tuple[Manifest, ...], owner: CrdOwner) -> Manifest:
    """A copy from crds/ is only an offer: it yields to any other manifest, and to its owner's."""
    if broken := next((claim for claim in claims if claim.error), None):
        return broken
    if not (rivals := [claim for claim in claims if not claim.is_from_crds]):
        # Within one chart the first counts, as under Helm.
        firsts = {claim.file: claim for claim in reversed(claims)}
        rivals = [max(reversed(firsts.values()), key=owner.likeness)]
    first = rivals[0]
    if other := next((claim for claim in rivals if claim.content != first.content), None):
        here, there = _place(first), _place(other)
        who = f"{here} declares it twice" if here == there else f"{here} and {there} both declare it"
        message = f"{who}, differently, so neither is applied; remove one"
        return replace(first, error=Block(BlockKind.INVALID, message))
    # Of identical copies, the one that promises the most care.
    identical = (claim for claim in (*rivals, *claims) if claim.content == first.content)
    return max(identical, key=lambda claim: (claim.policy.paused, claim.admission))
