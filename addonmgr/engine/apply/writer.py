"""The requests that write one object, and the cures for what server-side apply alone would refuse."""

import re
from collections.abc import Iterator
from contextlib import suppress

from jsonpointer import JsonPointer

from addonmgr.core import fields
from addonmgr.core.catalog import Desired
from addonmgr.core.drift import (
    changed_fields,
    content,
    declared_part,
    left_to_others,
    overlay,
    take_live_values,
)
from addonmgr.core.fields import Choice, FieldPath
from addonmgr.core.model import MODE_LABEL, SET_LABEL, Json, Mode
from addonmgr.core.text import some
from addonmgr.engine.settings import Settings
from addonmgr.kube.client import Client
from addonmgr.kube.errors import Refused
from addonmgr.kube.resource import Resource

_NO_OBJECT_HAS_THIS_VERSION = "1"
_ROLLING_UPDATE = re.compile(r"spec\.(strategy|updateStrategy)\.rollingUpdate")


class Writer:
    def __init__(self, client: Client, settings: Settings, want: Desired, resource: Resource) -> None:
        self.path = resource.path(want.ref.namespace, want.ref.name)
        self._resource = resource
        self._client = client
        self._want = want
        self._set_name = settings.me.set_name
        self._dry_run = settings.preview

    @property
    def _collection(self) -> str:
        return self._resource.path(self._want.ref.namespace)

    def create(self) -> Json:
        """Never touches an object that exists: that is a conflict."""
        body = self._want.body(self._set_name)
        if self._want.manifest.mode is Mode.ENSURE_EXISTS:
            return self._client.create(self._collection, body, dry_run=self._dry_run)
        # An apply ignores this when it creates, and is held to it when it updates.
        body["metadata"]["resourceVersion"] = _NO_OBJECT_HAS_THIS_VERSION
        return self._client.apply(self.path, body, dry_run=self._dry_run)

    def flaw(self) -> Refused | None:
        """What the server has against the manifest itself, whatever object exists."""
        try:
            self._client.create(self._collection, self._want.body(self._set_name), dry_run=True)
        except Refused as refusal:
            return None if refusal.reason == "AlreadyExists" else refusal
        return None

    def relabel(self, obj: Json) -> Json:
        metadata, label = obj["metadata"], {MODE_LABEL: Mode.ENSURE_EXISTS.value}
        if self._dry_run:
            return obj | {"metadata": metadata | {"labels": metadata["labels"] | label}}
        return self._client.patch(self.path, {"metadata": {"uid": metadata["uid"], "labels": label}})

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
            return not changed_fields(obj, self._client.apply(self.path, self.body_for(obj), dry_run=True))
        except Refused as refusal:
            if refusal.status != 422:
                raise
            return False

    def estimate(self, obj: Json) -> tuple[Json, Json]:
        """Before and after, for a preview that no dry run can give."""
        body = content(self.body_for(obj))
        return declared_part(obj, body), body

    def customisations(self, obj: Json) -> tuple[str, ...]:
        """Pointers to where an EnsureExists object differs from its file, our own labels aside."""
        body = self._want.body(self._set_name)
        for label in (MODE_LABEL, SET_LABEL):
            del body["metadata"]["labels"][label]
        take_live_values(body, obj, self._want.ignored)
        differing = changed_fields(declared_part(obj, body), body)
        if differing:
            # Only the server knows that "0.5" and "500m" are the same.
            with suppress(Refused):
                applied = self._client.apply(self.path, body, dry_run=True)
                differing = changed_fields(declared_part(obj, body), declared_part(applied, body))
        by_hand = fields.chosen(obj, fields.hand_edits) - fields.chosen(obj, fields.inherited(obj))
        added = (_pointer(obj, path) for path in by_hand if fields.locate(body, path) is None)
        return tuple(
            sorted({*differing, *added} - {"", _pointer_to_label(MODE_LABEL), _pointer_to_label(SET_LABEL)})
        )

    def apply(self, obj: Json) -> tuple[Json | None, str]:
        """The result, and what it took if that was more than an apply. A preview may have no result."""
        inherited, reverting = fields.inherited(obj), self._want.manifest.policy.revert_hand_edits

        def unwanted(entry: Json, path: FieldPath) -> bool:
            return inherited(entry, path) or (reverting and fields.hand_edits(entry, path))

        try:
            if self._dry_run:
                return self._preview(obj, unwanted), ""
            obj = self._absorb(obj, unwanted)
            return self._client.apply(self.path, self.body_for(obj)), ""
        except Refused as refusal:
            if refusal.status != 422 or refusal.raced or refusal.immutable_fields:
                raise
            if (strategy := self._strategy_patch(refusal)) and not ((flaw := self.flaw()) and flaw.permanent):
                cure = "its rolling-update settings go with the old strategy"
                if self._dry_run:
                    return None, cure
                guard = {"metadata": {"uid": obj["metadata"]["uid"]}}
                return self._client.apply(
                    self.path, self.body_for(self._client.patch(self.path, guard | strategy))
                ), cure
            return self._apply_without_hand_edits(obj, refusal)

    def _preview(self, obj: Json, unwanted: Choice) -> Json:
        applied = self._client.apply(self.path, self.body_for(obj), dry_run=True)
        trimmed = fields.without(applied, unwanted)
        if content(trimmed) == content(applied):
            return applied
        # Much of what goes is defaults, which the server puts back.
        return self._client.replace(self.path, trimmed, dry_run=True)

    def _absorb(self, obj: Json, choose: Choice) -> Json:
        entries = fields.absorbed(obj, self._want.manifest.api_version, choose)
        return set_ownership(self._client, self.path, obj, entries) if entries else obj

    def _strategy_patch(self, refusal: Refused) -> Json | None:
        """The defaulted `rollingUpdate` has no owner, so no apply can remove it."""
        for cause in refusal.causes:
            if found := _ROLLING_UPDATE.fullmatch(cause.field):
                strategy = self._want.manifest.body()["spec"].get(found[1], {})
                if "type" in strategy and "rollingUpdate" not in strategy:
                    return {"spec": {found[1]: {"type": strategy["type"], "rollingUpdate": None}}}
        return None

    def _apply_without_hand_edits(self, obj: Json, refusal: Refused) -> tuple[Json, str]:
        """Absorbed edits go with the next apply, so dry runs first prove that these are the cause."""
        if not fields.chosen(obj, fields.hand_edits) or self._rehearse(obj, obj):
            raise refusal
        for choose in _ever_wider(obj, refusal):
            if (doomed := fields.chosen(obj, choose)) and (
                after := self._rehearse(obj, fields.without(obj, choose))
            ):
                if not self._dry_run:
                    after = self._client.apply(self.path, self.body_for(self._absorb(obj, choose)))
                gone = sorted({_pointer(obj, path) for path in doomed if not fields.locate(after, path)})
                return after, f"a hand edit made the apply fail, and is removed: {some(gone)}"
        raise refusal

    def _rehearse(self, obj: Json, base: Json) -> Json | None:
        """What the server makes of the manifest laid over `base`, or None if it refuses that."""
        try:
            return self._client.replace(self.path, overlay(base, self.body_for(obj)), dry_run=True)
        except Refused as refusal:
            if refusal.status != 422:
                raise
            return None


def set_ownership(client: Client, path: str, obj: Json, entries: list[Json]) -> Json:
    version = obj["metadata"]["resourceVersion"]
    return client.patch(
        path,
        [
            {"op": "add", "path": "/metadata/managedFields", "value": entries},
            {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
        ],
    )


def _ever_wider(obj: Json, refusal: Refused) -> Iterator[Choice]:
    """The hand edits beside the refused fields, then those likewise in other list items, then all."""
    parents = [re.findall(r"[^.\[\]]+", cause.field)[:-1] for cause in refusal.causes]

    def near(*, indexed: bool) -> Choice:
        def steps(place: list[str]) -> list[str]:
            return [step for step in place if indexed or not step.isdecimal()]

        def choose(entry: Json, path: FieldPath) -> bool:
            place = steps(list(map(str, fields.locate(obj, path) or ())))
            return fields.hand_edits(entry, path) and any(place[: len(p)] == p for p in map(steps, parents))

        return choose

    yield near(indexed=True)
    yield near(indexed=False)
    yield fields.hand_edits


def _pointer(obj: Json, path: FieldPath) -> str:
    return str(JsonPointer.from_parts(fields.locate(obj, path) or ()).path)


def _pointer_to_label(label: str) -> str:
    return str(JsonPointer.from_parts(("metadata", "labels", label)).path)
