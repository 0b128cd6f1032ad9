"""From one file's bytes and its folder's settings to the manifests that it holds."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from addonmgr.core.addon import hooks
from addonmgr.core.block import Block, BlockKind
from addonmgr.core.lookup import mapping_at
from addonmgr.core.model import (
    CRD,
    JOB,
    SECRET,
    Hook,
    Json,
    Manifest,
    Policy,
    Problem,
    Ref,
    SourceFile,
    compact_json,
    digest,
)
from addonmgr.core.object.normalise import SUBSTITUTE_KEY, Invalid, normalise
from addonmgr.core.object.redact import HIDDEN
from addonmgr.source.interface import Origin, Parsed
from addonmgr.source.settings.patches import patched
from addonmgr.source.settings.scope import Rule, Scope
from addonmgr.source.settings.variables import Substitution, opts_out
from addonmgr.source.yaml.documents import Document, Stray, Unreadable, documents
from addonmgr.source.yaml.encrypted import CIPHERTEXT
from addonmgr.source.yaml.objects import Found, Unusable, identity, lacks_identity, objects

GIVE_UP_AFTER = 100
"""A file whose first documents are this many, and none a manifest, is read no further."""
_MAX_ERRORS = 20
_DISK_BLOCK = 4096
_QUOTED = re.compile(r"""(?<!\w)('(\\.|[^'\\])*'|"[^"]*'[^"]*")""")
_ENCRYPTED_VALUE = re.compile(r'(?<!\\)"' + re.escape(CIPHERTEXT.decode()))
_STILL_ENCRYPTED = (
    "it holds a value that SOPS encrypted, in a file without its `sops` section: copy the whole file again"
)
_OR_OPT_OUT = f'; to fill in nothing in this object, annotate it {SUBSTITUTE_KEY}: "false"'


def parse_file(
    data: bytes, file: str, scope: Scope, *, admission: bool = False, sensitive: bool = False
) -> Parsed:
    if file.lower().endswith(".txt"):
        message = "skipped, as its name ends in .txt: remove that ending to have it applied"
        return Parsed(SourceFile(problems=(Problem(file, 0, message, error=False),)))
    builder = Builder(Origin(file, scope, admission, sensitive=sensitive), [(file, data)])
    try:
        builder.add_all(documents(data))
    except Stray as error:
        return unreadable(file, error if builder.is_blank else Unreadable(f"{error}: remove that document"))
    except Unreadable as error:
        return unreadable(file, error)
    parsed = builder.result()
    if data and len(data) % _DISK_BLOCK == 0 and not data.rstrip(b"\0").endswith(b"\n"):
        return replace(parsed, file=replace(parsed.file, may_be_cut=True))
    return parsed


def unreadable(file: str, error: Unreadable) -> Parsed:
    if isinstance(error, Stray):
        warning = Problem(file, 0, f"skipped, as {error}: move it out of the directory", error=False)
        return Parsed(
            SourceFile(problems=(warning,), doubt=Block(BlockKind.DOUBT, "is not a manifest")), stray=True
        )
    problem = Problem(file, error.line, str(error))
    doubt = Block(BlockKind.UNREADABLE, "cannot be read", file, error.line)
    return Parsed(SourceFile(problems=(problem,), unreadable=True, doubt=doubt, unknown=True))


class Builder:
    """Takes each object through the settings: variables, exclude, patches, images, and then normalising."""

    def __init__(
        self, origin: Origin, texts: Sequence[tuple[str, bytes]] = (), *, fills_variables: bool = True
    ) -> None:
        """`texts` are the files in which to look for the line of an unset variable."""
        self.origin = origin
        self.manifests: list[Manifest] = []
        self.hooks: list[Hook] = []
        self.unusable: list[Problem] = []
        self.is_blank = True
        self.chart_namespace = ""
        self._texts = texts
        self._may_hold_ciphertext = not texts or any(CIPHERTEXT in text for _, text in texts)
        self._fills_variables = fills_variables and origin.scope.substitute
        self._values = origin.scope.values
        self._problems: list[Problem] = []
        self._matched: set[Rule] = set()
        self._more = 0
        self._doubt: Block | None = None
        self._has_nameless = False
        self._list_opts_out = False

    def add_all(self, found: Iterable[Document]) -> None:
        """Raises Unreadable."""
        for document in found:
            for each in objects(document):
                if isinstance(each, Found):
                    self._list_opts_out = each.body is not document.value and opts_out(document.value)
                    self.add(each)
                else:
                    self._skip(each)

    def add(self, found: Found) -> None:
        if (events := hooks.events(found.body)) and events <= hooks.NOT_FOR_INSTALL:
            self.is_blank = False
            ref = identity(found.body, self.origin.scope.namespace)
            if not self._select(ref)[1]:
                self._warn(found, f"{ref}: skipped, as it is a Helm {min(events)} hook: remove or exclude it")
        elif manifest := self.build(found):
            self.manifests.append(manifest)

    def build(self, found: Found) -> Manifest | None:
        """None if it is excluded, or if its name is unknown."""
        self.is_blank = False
        origin, body, error = self.origin, found.body, ""
        line = origin.line or found.line
        if self._fills_variables and not self._opts_out(body):
            substitution = Substitution(self._values)
            body = substitution.fill(body)
            if substitution.faults:
                error = substitution.message + _OR_OPT_OUT
                if place := substitution.place(self._texts, 1 if origin.line else found.line):
                    line, error = (
                        (line, f"in {place[0]}:{place[1]}, {error}") if origin.line else (place[1], error)
                    )
            if fault := lacks_identity(body):
                error = error or fault
        ref = identity(body, origin.scope.namespace)
        rules, is_excluded = self._select(ref)
        if is_excluded:
            return None
        if error and (lacks_identity(body) or "${" in ref.namespace + ref.name):
            if not origin.scope.error:
                self._problems.append(Problem(origin.file, line, self._hide(error)))
            self._matched.update(origin.scope.rules)
            cause = origin.scope.error or Block(BlockKind.INVALID, "", origin.file, line)
            self._doubt = cause._replace(message="has an object whose name is not known")
            self._has_nameless = True
            return None
        manifest, warnings = self._manifest(body, ref, line, rules, error)
        for warning in warnings:
            self._warn(found, f"{ref}: {self._hide(warning)}")
        return manifest

    def result(self) -> Parsed:
        problems = self.unusable[:]
        if self._more:
            problems[-1] = replace(problems[-1], message=f"{problems[-1].message} (and {self._more} more)")
        doubt = self._doubt
        if problems:
            first = next((problem for problem in problems if problem.error), problems[0])
            kind = BlockKind.INVALID if first.error else BlockKind.DOUBT
            doubt = Block(kind, "has a document that is not a usable manifest", first.file, first.line)
        file = SourceFile(
            tuple(self.manifests),
            (*problems, *self._problems),
            doubt=doubt or (Block(BlockKind.DOUBT, "is blank") if self.is_blank else None),
            unknown=self._has_nameless,
            addon=self.origin.addon,
            substitutes=self.origin.scope.substitute,
            hooks=tuple(sorted(self.hooks, key=lambda hook: (hook.weight, hook.manifest.name))),
        )
        return Parsed(file, frozenset(self._matched))

    def _opts_out(self, body: Json) -> bool:
        """A patch can add the mark, so that a vendor's file stays untouched, though patches come later."""
        scope = self.origin.scope
        ref = identity(body, scope.namespace)
        rules = [rule for rule in scope.rules if rule.patch and rule.selects(ref)]
        if any("substitute" in rule.patch for rule in rules):
            for rule in rules:
                # If it still fails once the variables are filled in, it is reported then.
                with suppress(Invalid):
                    body = patched(deepcopy(body), rule, scope.namespace)
        return self._list_opts_out or opts_out(body)

    def _select(self, ref: Ref) -> tuple[list[Rule], bool]:
        rules = [rule for rule in self.origin.scope.rules if rule.selects(ref)]
        self._matched.update(rules)
        return rules, any(rule.excludes for rule in rules)

    def _skip(self, unusable: Unusable) -> None:
        if self.is_blank and len(self.unusable) + self._more + 1 >= GIVE_UP_AFTER:
            raise Stray(f"none of its first {GIVE_UP_AFTER} documents is a manifest")
        is_repeat = unusable.kind and any(problem.kind is unusable.kind for problem in self.unusable)
        if is_repeat or len(self.unusable) >= _MAX_ERRORS:
            self._more += 1
        else:
            message = self._hide(unusable.message)
            if not unusable.error and "values" in self.origin.file.rpartition("/")[2]:
                message += "; a chart's values count only if `helm.valuesFiles` names their file"
            self.unusable.append(
                Problem(self.origin.file, unusable.line, message, unusable.error, unusable.kind)
            )

    def _warn(self, found: Found, message: str) -> None:
        self._problems.append(Problem(self.origin.file, self.origin.line or found.line, message, error=False))

    def _hide(self, message: str) -> str:
        """Where a message quotes a value, it is in Python's quotes."""
        if not self.origin.sensitive:
            return message
        return _QUOTED.sub(HIDDEN, message)

    def _manifest(
        self, body: Json, ref: Ref, line: int, rules: list[Rule], error: str
    ) -> tuple[Manifest, list[str]]:
        origin, scope = self.origin, self.origin.scope
        policy = Policy(
            ignore=tuple(dict.fromkeys(path for rule in rules for path in rule.paths)),
            revert_hand_edits=scope.revert_hand_edits,
            recreate=scope.recreate,
            paused=scope.paused,
            depends_on=scope.dependencies,
            rolls_back=scope.rolls_back,
            fail_after=scope.fail_after,
            rolls_back_past_hooks=scope.rolls_back_past_hooks,
            restarts_on_change=scope.restarts_on_change,
        )
        place = ref.kind, ref.name, ref.namespace, origin.file, line
        common: dict[str, Any] = {
            "policy": policy,
            "admission": origin.admission,
            "addon": origin.addon,
            "sensitive": origin.sensitive or ref.group_kind == SECRET,
            "chart_namespace": self.chart_namespace,
        }
        api_version = body["apiVersion"]
        try:
            if error:
                raise Invalid(error)
            for rule in rules:
                if rule.patch:
                    substitution = Substitution(self._values) if scope.substitute else None
                    body = patched(body, rule, scope.namespace, substitution)
            if self._may_hold_ciphertext and _ENCRYPTED_VALUE.search(compact_json(body)):
                raise Invalid(_STILL_ENCRYPTED)
            mode, warnings = normalise(body, scope.mode)
        except Invalid as invalid:
            # Broken settings or a broken vars file may be all that is wrong with it.
            block = scope.error or Block(BlockKind.INVALID, self._hide(str(invalid)))
            return Manifest(api_version, *place, None, error=block, **common), []
        if scope.mirrors and ref.group_kind != SECRET:
            from addonmgr.source.settings.mirrors import rewrite

            common["mirrored"] = rewrite(body, scope.mirrors)
        content = compact_json(body).encode()
        runs_once = ref.group_kind == JOB and "ttlSecondsAfterFinished" in mapping_at(body, "spec")
        # So that a node that has yet to get a new `ignore` is stale, and does not reset those fields.
        ignored = "" if runs_once else "".join(policy.ignore)
        manifest = Manifest(
            body["apiVersion"],
            *place,
            mode,
            content=content,
            digest=digest(content + ignored.encode(errors="replace")),
            error=scope.error,
            runs_once=runs_once,
            scales=_scales(body) if ref.group_kind == ("autoscaling", "HorizontalPodAutoscaler") else None,
            defines=_defines(body) if ref.group_kind == CRD else None,
            **common,
        )
        return manifest, warnings


def _scales(autoscaler: Json) -> tuple[str, str, str] | None:
    target = mapping_at(autoscaler, "spec", "scaleTargetRef")
    if "kind" not in target or "name" not in target:
        return None
    return str(target.get("apiVersion", "")).rpartition("/")[0], str(target["kind"]), str(target["name"])


def _defines(crd: Json) -> tuple[tuple[str, str], bool] | None:
    spec, names = mapping_at(crd, "spec"), mapping_at(crd, "spec", "names")
    if "group" not in spec or "kind" not in names:
        return None
    return (str(spec["group"]), str(names["kind"])), spec.get("scope") == "Namespaced"
