"""Applies a folder's patches, and withholds what a patch that matches nothing may have meant."""

import json
import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import jsonpatch
import jsonpointer

from addonmgr.core.block import Block, BlockKind
from addonmgr.core.model import Json, Manifest, Problem, SourceFile, within
from addonmgr.core.object.normalise import Invalid
from addonmgr.source.settings.scope import Rule
from addonmgr.source.settings.variables import Substitution
from addonmgr.source.yaml.objects import identity, lacks_identity


def patched(body: Json, rule: Rule, default_namespace: str, substitution: Substitution | None = None) -> Json:
    """Spoils the body that it is given. Raises Invalid."""
    ref = identity(body, default_namespace)
    patch = json.loads(rule.patch)
    culprit = f"{rule} at {rule.file}:{rule.line}"
    if substitution:
        patch = substitution.fill(patch)
        if substitution.faults:
            raise Invalid(f"in {culprit}, {substitution.message}")
    if isinstance(patch, dict):
        body = _merged(body, patch)
    else:
        for operation in patch:
            try:
                body = jsonpatch.apply_patch(body, [operation], in_place=True)
            except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError, ValueError):
                # Their messages quote the document.
                cause = "the test does not hold" if operation["op"] == "test" else "the path does not exist"
                step = f"{operation['op']} {operation['path']}"
                raise Invalid(f"{culprit} fails at `{step}`, as {cause}: fit it to the manifest") from None
    # If such a patch ever stopped matching, the renamed object would look removed and be pruned.
    if lacks_identity(body) or identity(body, default_namespace) != ref:
        raise Invalid(
            f"{culprit} may not change the group, kind, namespace or name: edit the manifest instead"
        )
    return body


def unmatched_problem(rule: Rule) -> Problem:
    target = ", ".join(f"{key}: {value}" for key, value in rule.target)
    message = (
        f"{rule} matches no object in this folder or below: correct its target {{{target}}}, or remove it"
    )
    return Problem(rule.file, rule.line, message, error=bool(rule.patch))


def withhold(files: Mapping[str, SourceFile], unmatched: Collection[Rule]) -> dict[str, SourceFile]:
    """The files again, with an error on each object that one of these patches could have meant."""
    result = dict(files)
    for rule in unmatched:
        message = f"withheld, as {rule} at {rule.file}:{rule.line} matches nothing and may mean this object"
        error = Block(BlockKind.SETTINGS, message, rule.file, rule.line)
        for key, meant in suspects(result, rule).items():
            result[key] = _with_error(result[key], meant, error)
    return result


def suspects(files: Mapping[str, SourceFile], rule: Rule) -> dict[str, list[Manifest]]:
    """By file, the objects and hooks that a patch could have meant if it matches nothing."""
    target = dict(rule.target)
    below = {key: f for key, f in files.items() if rule.patch and within(key, posixpath.dirname(rule.file))}
    kind_exists = any(m.kind == target.get("kind") for file in below.values() for m in file.manifests)

    def meant(file: SourceFile) -> list[Manifest]:
        return [
            m
            for m in file.declared
            if not kind_exists or m.kind == target["kind"] or m.name == target.get("name")
        ]

    return {key: found for key, file in below.items() if (found := meant(file))}


def _with_error(file: SourceFile, meant: list[Manifest], error: Block) -> SourceFile:
    marked = {id(each): replace(each, error=each.error or error) for each in meant}
    return replace(
        file,
        manifests=tuple(marked.get(id(each), each) for each in file.manifests),
        hooks=tuple(
            replace(hook, manifest=marked.get(id(hook.manifest), hook.manifest)) for hook in file.hooks
        ),
    )


def _merged(value: Any, patch: Any) -> Any:
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = value if isinstance(value, dict) else {}
    for key, change in patch.items():
        if change is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), change)
    return result
