"""The requests that write one object: an apply, or a create or replace where an apply will not do."""

from contextlib import suppress
from functools import partial

from addonmgr.core.model import MODE_LABEL, SET_LABEL, Json, Mode, merge_metadata
from addonmgr.core.object import fields
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.drift import (
    added_by_hand,
    changed_fields,
    content,
    declared_part,
    lacking,
    would_change,
)
from addonmgr.core.object.fields import Choice, FieldPath
from addonmgr.core.object.ignored import left_to_others, take_live_values
from addonmgr.core.object.merge import Merge, fewest, narrowed
from addonmgr.core.object.order import is_custom
from addonmgr.core.text import some
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import JSON, METADATA, Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.managed_fields import set_ownership
from addonmgr.kube.namespaces import in_namespace
from addonmgr.kube.owner_references import require_owners
from addonmgr.kube.resource import Resource

_NO_OBJECT_HAS_THIS_VERSION = "1"
_OUR_LABELS = {f"/metadata/labels/{label.replace('/', '~1')}" for label in (MODE_LABEL, SET_LABEL)}


class Writer:
    def __init__(self, client: Client, settings: Settings, want: Desired, resource: Resource) -> None:
        self.path = resource.path(want.ref.namespace, want.ref.name)
        self.warnings: list[str] = []
        """The server's, from every request so far."""
        self._collection = resource.path(want.ref.namespace)
        self._client = client
        self._want = want
        self._set_name = settings.me.set_name
        self._dry_run = settings.preview
        self._is_custom = is_custom(want.ref.group_kind)
        self._apply = partial(client.apply, self.path, warn=self.warnings.append)
        # A custom resource's apply lets some unknown fields pass. `_checked` warns of those.
        strict = not self._is_custom
        self._post = partial(client.create, self._collection, strict=strict, warn=self.warnings.append)
        self._put = partial(client.replace, self.path, strict=strict, warn=self.warnings.append)

    def create(self, *, whole: bool = True) -> Json:
        """Never touches an object that exists: that is a conflict.

        Unless it is wanted `whole`, the result may be the manifest with the server's metadata."""
        namespace = self._want.ref.namespace if self._want.makes_namespace and not self._dry_run else ""
        return in_namespace(self._client, namespace, partial(self._create, whole or self._is_custom))

    def _create(self, whole: bool) -> Json:
        body, dry_run = self._want.body(self._set_name), self._dry_run
        require_owners(self._client, body)
        if self._want.manifest.mode is Mode.ENSURE_EXISTS:
            return self._post(body, dry_run=dry_run, strict=True)
        # An apply ignores this when it creates, and is held to it when it updates.
        guard = {"metadata": body["metadata"] | {"resourceVersion": _NO_OBJECT_HAS_THIS_VERSION}}
        try:
            answer = self._apply(body | guard, dry_run=dry_run, accept=JSON if whole else METADATA)
            return self._checked(answer) if whole else body | {"metadata": answer["metadata"]}
        except Refused as refusal:
            # A policy or an aggregated server may object to the version alone.
            minds_version = self._is_custom if refusal.raced else "resourceVersion" in str(refusal)
            if not (refusal.cannot_merge or refusal.denied or minds_version):
                raise
        return self._checked(self._claim(self._post(body, dry_run=dry_run), dry_run))

    def _afresh(self) -> Json:
        """What the manifest alone gives, by a dry run under another name."""
        body = self._want.body(self._set_name)
        body["metadata"]["generateName"] = body["metadata"].pop("name")[:40].rstrip(".")
        return self._client.create(self._collection, body, dry_run=True)

    def flaw(self) -> Refused | None:
        """What the server has against the manifest itself, whatever object exists."""
        try:
            self._post(self._want.body(self._set_name), dry_run=True)
        except Refused as refusal:
            return None if refusal.reason == "AlreadyExists" else refusal
        return None

    def relabel(self, obj: Json) -> Json:
        label = {"labels": {MODE_LABEL: Mode.ENSURE_EXISTS.value}}
        return self._patch_metadata(obj, merge_metadata(self._want.manifest.marks, label))

    def mark(self, obj: Json) -> Json:
        return self._patch_metadata(obj, self._want.manifest.marks)

    def _patch_metadata(self, obj: Json, more: Json) -> Json:
        if self._dry_run:
            return obj | {"metadata": merge_metadata(obj["metadata"], more)}
        return self._client.patch(self.path, {"metadata": {"uid": obj["metadata"]["uid"], **more}})

    def body_for(self, obj: Json) -> Json:
        """What to apply over this very object."""
        body = self._want.body(self._set_name)
        body["metadata"]["uid"] = obj["metadata"]["uid"]
        if left := left_to_others(body, obj, self._want.ignored):
            take_live_values(body, obj, left)
            body["metadata"]["resourceVersion"] = obj["metadata"]["resourceVersion"]
        return body

    def changes_nothing(self, obj: Json) -> bool:
        try:
            return not would_change(obj, self.apply(obj, dry_run=True)[0], self.body_for(obj))
        except Refused as refusal:
            if refusal.status != 422:
                raise
            return False

    def estimate(self, obj: Json) -> tuple[Json, Json]:
        """Before and after, for a preview that no dry run can give."""
        body = content(self.body_for(obj))
        return declared_part(obj, body), body

    def customisations(self, obj: Json) -> tuple[str, ...]:
        """Pointers to where an EnsureExists object differs from its file, our own labels and marks aside."""
        body = self._want.body(self._set_name)
        for key, marks in self._want.manifest.marks.items():
            if rest := {
                name: value for name, value in body["metadata"].pop(key).items() if name not in marks
            }:
                body["metadata"][key] = rest
        for label in (MODE_LABEL, SET_LABEL):
            del body["metadata"]["labels"][label]
        take_live_values(body, obj, self._want.ignored)
        differing = changed_fields(declared_part(obj, body), body)
        if differing:
            # Only the server knows that "0.5" and "500m" are the same.
            with suppress(Refused):
                applied = self._client.apply(self.path, body, dry_run=True)
                differing = changed_fields(declared_part(obj, body), declared_part(applied, body))
        return tuple(sorted({*differing, *added_by_hand(obj, body)} - _OUR_LABELS))

    def apply(self, obj: Json, *, dry_run: bool) -> tuple[Json, str]:
        """The result, and what it took if that was more than a write."""
        inherited = fields.inherited(obj, from_helm=bool(self._want.manifest.chart_namespace))
        reverting = self._want.manifest.policy.revert_hand_edits

        def unwanted(entry: Json, path: FieldPath) -> bool:
            return inherited(entry, path) or (reverting and fields.hand_edits(entry, path))

        require_owners(self._client, self._want.body(self._set_name))
        if not dry_run and fields.chosen(obj, unwanted) and self._fits_its_versions(obj):
            obj = self._absorb(obj, unwanted)
        body = self.body_for(obj)
        merge = Merge(obj, body, unwanted)
        try:
            # The server's merge makes null of a custom resource's emptied map, and a dry run absorbs nothing.
            if not (merge.dropped and ((merge.emptied and self._is_custom) or fields.chosen(obj, unwanted))):
                seen = self._apply(body, dry_run=True) if merge.dropped or dry_run else None
                if not (seen and self._reset(merge, merge.without(()), seen)):
                    version = obj["metadata"]["resourceVersion"]
                    return self._checked(seen if seen and dry_run else self._apply(body, version=version)), ""
        except Refused as refusal:
            if not (refusal.cannot_merge or refusal.conflicting):
                raise
        return self._replace(obj, merge, dry_run)

    def _replace(self, obj: Json, merge: Merge, dry_run: bool) -> tuple[Json, str]:
        """Writes our own merge. That holds the UID and version that were read, so it overwrites no edit."""
        doomed, written = self._clear_the_way(merge)
        if self._reset(merge, new := merge.without(doomed), written) or not dry_run:
            written = self._claim(self._put(new, dry_run=dry_run), dry_run)
        by_hand = (path[: len(d)] == d for d in doomed for path in fields.chosen(obj, fields.hand_edits))
        what = "a hand edit" if any(by_hand) else "a field that the manifest does not set"
        gone = some(sorted(fields.pointer(obj, path) for path in doomed))
        return self._checked(written), f"{what} made the apply fail, and is removed: {gone}" if doomed else ""

    def _clear_the_way(self, merge: Merge) -> tuple[list[FieldPath], Json]:
        """The least that has to go of what others or the server set, and the dry run that proves it."""

        def is_enough(doomed: list[FieldPath]) -> bool:
            try:
                return bool(self._client.replace(self.path, merge.without(doomed), dry_run=True))
            except Refused as refusal:
                if not refusal.invalid:
                    raise
                return False

        try:
            return [], self._put(merge.result, dry_run=True)
        except Refused as refusal:
            # Nothing is removed for a bad manifest, or to get past a policy.
            if not refusal.conflicting or ((flaw := self.flaw()) and flaw.invalid and flaw.permanent):
                raise
            if not (
                suspects := next(filter(is_enough, merge.suspects(c.field for c in refusal.causes)), None)
            ):
                raise
        doomed = narrowed(fewest(suspects, is_enough), merge.parts, is_enough)
        return doomed, self._put(merge.without(doomed), dry_run=True)

    def _reset(self, merge: Merge, new: Json, seen: Json) -> bool:
        """Mends `new` where a dropped field would stay, though a new object would not have it."""
        try:
            return bool(merge.lingering(seen)) and merge.reset(new, seen, self._afresh())
        except Refused as refusal:
            if refusal.status >= 429:
                raise
            return False

    def _fits_its_versions(self, obj: Json) -> bool:
        """Each one that `managedFields` names. If not, the server drops all entries when they are patched."""
        if all(entry.get("apiVersion") == obj["apiVersion"] for entry in fields.entries(obj)):
            return True
        try:
            self._apply(self.body_for(obj), dry_run=True)
        except Refused as refusal:
            if not (refusal.cannot_merge or refusal.invalid):
                raise
            return not refusal.cannot_merge
        return True

    def _absorb(self, obj: Json, choose: Choice) -> Json:
        entries = fields.absorbed(obj, self._want.manifest.api_version, choose)
        return set_ownership(self._client, self.path, obj, entries) if entries else obj

    def _claim(self, obj: Json, dry_run: bool) -> Json:
        """Records a create or replace as an apply. If controllers keep getting there first, the next does."""
        for _ in range(0 if dry_run else 5):
            with suppress(Refused):
                return self._absorb(obj, fields.our_writes)
            obj = self._client.get(self.path)
        return obj

    def _checked(self, written: Json) -> Json:
        if self._is_custom and (lost := list(lacking(written, self._want.manifest.body()))):
            self.warnings.append(
                f"the server drops unknown fields: {some(lost, 10)}; mend the CRD or the file"
            )
        return written
