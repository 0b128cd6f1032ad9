"""`restartOnChange`: a pod template notes a hash of the data of each ConfigMap and Secret that it uses."""

import json
from collections import defaultdict
from dataclasses import replace
from functools import cache

from addonmgr.core.addon.value import Addon, stamped_digest
from addonmgr.core.lookup import mapping_at
from addonmgr.core.model import (
    CONFIG_MAP,
    ROLLED,
    SECRET,
    Json,
    Manifest,
    Mode,
    Ref,
    compact_json,
    short_hash,
)
from addonmgr.core.object.pod_refs import read_by

ANNOTATION = "addonmgr/config"


def with_stamps(objects: list[Manifest], key: bytes, wanted: Addon | None) -> list[Manifest]:
    """The objects again, with the annotation on each workload that asks for it. It may be there already."""
    if not any(map(_restarts, objects)):
        return objects
    configs: defaultdict[tuple[str, str], list[Manifest]] = defaultdict(list)
    for each in filter(_is_enforced_config, objects):
        configs[each.kind, each.name].append(each)
    # Lists, as files may hold identical copies of an object.
    earlier: defaultdict[tuple[str, str, str], list[Manifest]] = defaultdict(list)
    for each in filter(_restarts, wanted.objects if wanted else ()):
        earlier[_identity(each)].append(each)
    hash_of = cache(lambda config: _data_hash(config, key))

    def stamped(workload: Manifest) -> Manifest:
        body, copies = workload.body(), earlier[_identity(workload)]
        old = copies.pop(0) if copies else None
        template, before, hashes = _template(body), _hashes_in(old) if old else {}, {}
        for ref in read_by(template.get("spec", {}), workload.namespace):
            name = f"{ref.kind}/{ref.name}"
            if config := _find(ref, configs[ref.kind, ref.name]):
                hashes[name] = hash_of(config)
            elif name in before:
                # Its file may be missing for a moment, and the live object is as it was.
                hashes[name] = before[name]
        stamp = ",".join(f"{name}={each}" for name, each in sorted(hashes.items()))
        if not (stamp and _annotate(template, stamp)):
            return workload
        new = replace(
            workload, content=compact_json(body).encode(), digest=stamped_digest(workload.digest, stamp)
        )
        # The engine tells by identity that a revision is the one that it has.
        return old if old and old == new else new

    return [stamped(each) if _restarts(each) else each for each in objects]


def _restarts(each: Manifest) -> bool:
    return each.policy.restarts_on_change and each.mode is Mode.RECONCILE and each.group_kind in ROLLED


def _is_enforced_config(each: Manifest) -> bool:
    """Otherwise a change to its file does not reach the cluster."""
    return each.group_kind in (CONFIG_MAP, SECRET) and each.mode is Mode.RECONCILE and not each.policy.paused


def _identity(each: Manifest) -> tuple[str, str, str]:
    return each.kind, each.namespace, each.name


def _find(ref: Ref, namesakes: list[Manifest]) -> Manifest | None:
    """No namespace stands for the set's default one, which is not known here and may be any."""
    exact = [each for each in namesakes if each.namespace == ref.namespace]
    possible = [each for each in namesakes if not (each.namespace and ref.namespace)]
    return min(exact or possible, key=_identity, default=None)


def _data_hash(config: Manifest, key: bytes) -> str:
    """As in a revision's hash, all of a chart counts as secret."""
    is_secret = config.sensitive or config.chart_namespace
    if is_secret and not key:
        return "unknown"
    body, ignored = config.body(), config.policy.ignore
    data = {
        f"/{field}/{name}": value
        for field in ("data", "binaryData")
        for name, value in mapping_at(body, field).items()
        if f"/{field}" not in ignored and f"/{field}/{name}" not in ignored
    }
    return short_hash(json.dumps([config.name, data], sort_keys=True), key if is_secret else b"")


def _template(workload: Json) -> Json:
    return mapping_at(workload, "spec", "template")


def _hashes_in(workload: Manifest) -> dict[str, str]:
    annotations = mapping_at(_template(workload.body()), "metadata", "annotations")
    parts = (each.partition("=") for each in str(annotations.get(ANNOTATION, "")).split(","))
    return {name: value for name, _, value in parts}


def _annotate(template: Json, stamp: str) -> bool:
    """False for a wrong type, which is left for the server to refuse."""
    metadata = template.setdefault("metadata", {})
    annotations = metadata.setdefault("annotations", {}) if isinstance(metadata, dict) else None
    if isinstance(annotations, dict):
        annotations[ANNOTATION] = stamp
    return isinstance(annotations, dict)
