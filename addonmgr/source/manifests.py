"""From one file's bytes and its folder's settings to the manifests that it holds."""

import json
from dataclasses import dataclass
from typing import Any

from addonmgr.core.model import CRD, JOB, SECRET, Json, Manifest, Policy, Problem, Ref, SourceFile, digest
from addonmgr.core.normalise import Invalid, mappings_at, normalise
from addonmgr.source.documents import Unreadable, documents
from addonmgr.source.objects import Found, Unusable, identity, objects
from addonmgr.source.patches import patched
from addonmgr.source.scope import Rule, Scope

_DISK_BLOCK = 4096
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


@dataclass(frozen=True, slots=True)
class Parsed:
    file: SourceFile
    matched: frozenset[Rule] = frozenset()


def parse_file(data: bytes, file: str, scope: Scope, *, admission: bool = False) -> Parsed:
    if file.lower().endswith(".txt"):
        message = "skipped, as its name ends in .txt: remove that ending to have it applied"
        return Parsed(SourceFile(problems=(Problem(file, 0, message, error=False),)))
    manifests: list[Manifest] = []
    problems: list[Problem] = []
    matched: set[Rule] = set()
    doubt = ""
    try:
        for document in documents(data):
            for found in objects(document):
                if isinstance(found, Unusable):
                    problems.append(Problem(file, found.line, found.message, found.error))
                    doubt = "has a document that is not a usable manifest"
                    continue
                ref = identity(found.body, scope.namespace)
                rules = [rule for rule in scope.rules if rule.selects(ref)]
                matched.update(rules)
                manifest, warnings = _manifest(found, ref, file, scope, rules, admission)
                manifests.append(manifest)
                problems += (Problem(file, found.line, f"{ref}: {text}", error=False) for text in warnings)
    except Unreadable as error:
        return unreadable(file, error)
    if not manifests and not doubt:
        doubt = "is blank"
    may_be_cut = bool(data) and len(data) % _DISK_BLOCK == 0 and not data.rstrip(b"\0").endswith(b"\n")
    source = SourceFile(
        tuple(manifests), tuple(problems), doubt=doubt, addon=scope.addon or file, may_be_cut=may_be_cut
    )
    return Parsed(source, frozenset(matched))


def unreadable(file: str, error: Unreadable) -> Parsed:
    problem = Problem(file, error.line, str(error))
    return Parsed(SourceFile(problems=(problem,), unreadable=True, doubt="cannot be read"))


def _manifest(
    found: Found, ref: Ref, file: str, scope: Scope, rules: list[Rule], admission: bool
) -> tuple[Manifest, list[str]]:
    policy = Policy(
        ignore=tuple(dict.fromkeys(path for rule in rules for path in rule.paths)),
        revert_hand_edits=scope.revert_hand_edits,
        recreate=scope.recreate,
        paused=scope.paused,
        depends_on=tuple(dict.fromkeys(entry.folder for entry in scope.depends_on)),
    )
    body = found.body
    api_version = body["apiVersion"]
    addon = scope.addon or file
    place = ref.kind, ref.name, ref.namespace, file, found.line
    try:
        for rule in rules:
            if rule.patch:
                body = patched(body, rule, scope.namespace)
        mode, warnings = normalise(body, scope.mode)
    except Invalid as error:
        return Manifest(
            api_version, *place, None, policy=policy, error=str(error), admission=admission, addon=addon
        ), []
    content = _encode(body).encode()
    runs_once = ref.group_kind == JOB and "ttlSecondsAfterFinished" in _mapping(body, "spec")
    # So that a node that has yet to get a new `ignore` is stale, and does not reset those fields.
    ignored = "" if runs_once else "".join(policy.ignore)
    manifest = Manifest(
        body["apiVersion"],
        *place,
        mode,
        content=content,
        digest=digest(content + ignored.encode(errors="replace")),
        policy=policy,
        error=scope.error,
        admission=admission,
        runs_once=runs_once,
        scales=_scales(body) if ref.group_kind == ("autoscaling", "HorizontalPodAutoscaler") else None,
        defines=_defines(body) if ref.group_kind == CRD else None,
        addon=addon,
        sensitive=ref.group_kind == SECRET,
    )
    return manifest, warnings


def _mapping(body: Json, *path: str) -> dict[str, Any]:
    return next(mappings_at(body, *path), {})


def _scales(autoscaler: Json) -> tuple[str, str, str] | None:
    target = _mapping(autoscaler, "spec", "scaleTargetRef")
    if "kind" not in target or "name" not in target:
        return None
    return str(target.get("apiVersion", "")).rpartition("/")[0], str(target["kind"]), str(target["name"])


def _defines(crd: Json) -> tuple[tuple[str, str], bool] | None:
    spec, names = _mapping(crd, "spec"), _mapping(crd, "spec", "names")
    if "group" not in spec or "kind" not in names:
        return None
    return (str(spec["group"]), str(names["kind"])), spec.get("scope") == "Namespaced"
