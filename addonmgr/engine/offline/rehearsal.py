"""Has a throwaway API server judge a directory. No controller runs there, so nothing that is stored acts."""

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from addonmgr.core.health.conditions import Condition, health
from addonmgr.core.identity import Identity
from addonmgr.core.lookup import mapping_at, mappings_at
from addonmgr.core.model import (
    CRD,
    NAMESPACE,
    POD,
    SECRET,
    SERVICE,
    SYSTEM_NAMESPACES,
    Json,
    Manifest,
    Problem,
    Ref,
    compact_json,
)
from addonmgr.core.object.catalog import Desired
from addonmgr.core.object.grouping import as_problem
from addonmgr.core.object.order import apply_stage, is_custom
from addonmgr.core.object.outcome import State
from addonmgr.core.object.redact import scrub
from addonmgr.core.text import some
from addonmgr.engine.apply.writer import Writer
from addonmgr.engine.offline.contents import Contents
from addonmgr.engine.settings import Purpose, Settings
from addonmgr.kube.client import Client
from addonmgr.kube.discovery import discover
from addonmgr.kube.errors import KubeError, Refused
from addonmgr.kube.namespaces import in_namespace
from addonmgr.kube.resource import CRDS, Resource
from addonmgr.source.render.helm import Cluster
from addonmgr.source.render.stand_ins import STAND_IN

_STORED = {
    CRD,
    ("", "LimitRange"),
    NAMESPACE,
    SERVICE,
    ("node.k8s.io", "RuntimeClass"),
    ("scheduling.k8s.io", "PriorityClass"),
}
"""Other objects are judged by these. All else is sent as a dry run."""
_NOT_IN_FORCE = {
    "MutatingWebhookConfiguration": "what it would change or refuse",
    "ValidatingWebhookConfiguration": "what it would refuse",
    "ValidatingAdmissionPolicyBinding": "what its policy would refuse",
    "MutatingAdmissionPolicyBinding": "what its policy would change",
    "APIService": "what it would serve",
}
_ADDRESSES = ("clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy")
_OTHER_NETWORK = ("not in the valid range", "not configured", "provided network does not match")
_LONGEST_MESSAGE = 1000
_SERVED_WITHIN = 20.0


class Rehearsal:
    def __init__(self, client: Client) -> None:
        self._client, self._served = client, discover(client)
        self._built_in = self._served.apis
        self.version = str(client.get("/version")["gitVersion"])
        self._installed: dict[tuple[str, str], list[Problem]] = {}
        """What the server said of each CRD, by its name and digest."""

    def install(self, crds: Sequence[Manifest]) -> Cluster:
        """Of two copies of a CRD, the first counts until `check` is told which one does."""
        names = {name for name, _ in self._installed}
        self._install(
            [each for each in {e.name: e for e in reversed(crds)}.values() if each.name not in names]
        )
        return Cluster(self.version, self._built_in, self._client.kubeconfig.paths)

    def check(self, contents: Contents) -> list[Problem]:
        """Raises KubeError if the server itself fails."""
        crds = [each.manifest for each in (*contents.hooks, *contents.objects) if each.ref.group_kind == CRD]
        self._install(crds)
        problems = [problem for each in crds for problem in self._installed[each.name, each.digest]]
        # A CRD that was refused, or that may be in a file with an error, is reported once.
        silent = {e.defines[0] for e in crds if e.defines and not self._served.preferred(e.defines[0])}
        others = (e for e in (*contents.objects, *contents.hooks) if e.ref.group_kind not in {CRD, *silent})
        stood_in = contents.stood_in

        def stage(want: Desired) -> int:
            return apply_stage(want.ref.group_kind)

        def send(want: Desired) -> list[Problem]:
            has_stand_ins = want.manifest.file in stood_in
            return list(self._send(want, keeps_nothing=want in contents.hooks, has_stand_ins=has_stand_ins))

        with ThreadPoolExecutor(8) as pool:
            for _, wants in groupby(sorted(others, key=stage), stage):
                problems += (problem for found in pool.map(send, wants) for problem in found)
        return problems + list(_unchecked(contents))

    def _install(self, crds: Sequence[Manifest]) -> None:
        new = {(e.name, e.digest): e for e in crds if (e.name, e.digest) not in self._installed}
        with ThreadPoolExecutor(4) as pool:
            self._installed |= zip(new, pool.map(self._install_one, new.values()), strict=True)
        accepted = (crd for key, crd in new.items() if not any(each.error for each in self._installed[key]))
        kinds, deadline = [crd.defines[0] for crd in accepted if crd.defines and _serves(crd)], _deadline()
        while new and not all(map((served := discover(self._client)).preferred, kinds)):
            _pause(deadline)
        self._served = served if new else self._served

    def _install_one(self, crd: Manifest) -> list[Problem]:
        """With no conversion webhook, which the server would call."""
        want, body = Desired(Ref(*CRD, "", crd.name), crd), crd.body()
        if any(each.get("strategy") == "Webhook" for each in mappings_at(body, "spec", "conversion")):
            if errors := [each for each in self._send(want, keeps_nothing=True) if each.error]:
                return errors
            del body["spec"]["conversion"]
        problems, deadline = list(self._send(_holding(want, body))), _deadline()
        while not any(each.error for each in problems):
            found = health(CRD, self._client.get(CRDS.path(name=crd.name)))
            if found.condition is Condition.FAILED:
                return [*problems, _about(want, f"the server does not accept it: {found.message}")]
            if found.condition is Condition.HEALTHY:
                break
            _pause(deadline)
        return problems

    def _send(
        self, want: Desired, *, keeps_nothing: bool = False, has_stand_ins: bool = False
    ) -> Iterator[Problem]:
        ref, manifest, body = want.ref, want.manifest, want.manifest.body()
        if not (resource := self._served.exactly(ref.group_kind, manifest.api_version)):
            yield self._unserved(want)
            return
        said: list[tuple[str, bool]] = []
        try:
            said += ((each, False) for each in self._write(want, resource, keeps_nothing=keeps_nothing))
        except Refused as refusal:
            if refusal.is_outage:
                raise
            if _is_for_another_network(ref, refusal) and (spec := _without_addresses(body)) != body["spec"]:
                yield _about(want, "its addresses are not checked, as the sandbox has another network", False)
                yield from self._send(_holding(want, body | {"spec": spec}), keeps_nothing=keeps_nothing)
            elif has_stand_ins and (STAND_IN.search(str(refusal)) or _is_about_data(ref, refusal)):
                yield _about(want, "not checked, as a stand-in for an encrypted value does not pass", False)
            elif has_stand_ins and STAND_IN.search(text := manifest.content.decode()):
                # The server does not say which value is no quantity.
                yield from self._send(
                    _holding(want, json.loads(STAND_IN.sub("1", text))), keeps_nothing=keeps_nothing
                )
            else:
                said.append((str(refusal), True))
        for words, is_error in said:
            yield _about(want, scrub(words, body, sensitive=manifest.sensitive)[:_LONGEST_MESSAGE], is_error)

    def _write(self, want: Desired, resource: Resource, *, keeps_nothing: bool) -> list[str]:
        """As `sync` would, but with what a cluster may have already. Returns the server's warnings."""
        client, body = self._client, want.manifest.body()
        namespace = (want.ref.namespace or "default") if resource.namespaced else ""
        # An owner is known by its UID, which only the real cluster has.
        body["metadata"].pop("ownerReferences", None)
        want = _holding(want, body)._replace(ref=want.ref._replace(namespace=namespace))
        purpose = Purpose.SYNC if want.ref.group_kind in _STORED and not keeps_nothing else Purpose.DIFF
        writer = Writer(client, Settings(purpose, Identity("sandbox", ""), Path()), want, resource)
        if want.ref.group_kind == POD:
            name = mapping_at(body, "spec").get("serviceAccountName") or "default"
            account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
            path = Resource("", "v1", "ServiceAccount", "serviceaccounts", True).path(namespace)
            with suppress(Refused):
                in_namespace(client, namespace, lambda: client.create(path, account))
        try:
            in_namespace(client, namespace, writer.create)
        except Refused as refusal:
            if not (refusal.raced and (obj := client.find(writer.path))):
                raise
            # The server makes some objects itself, and a hook may have the name of an object.
            if not keeps_nothing:
                writer.apply(obj, dry_run=purpose is Purpose.DIFF)
        return list(dict.fromkeys(writer.warnings))

    def _unserved(self, want: Desired) -> Problem:
        ref, api_version = want.ref, want.manifest.api_version
        is_known = "." not in ref.group or any(group == ref.group for group, _ in self._served.kinds)
        if is_custom(ref.group_kind) and not is_known:
            return _about(want, f"not checked, as no CRD in the directory defines {api_version}", False)
        why = self._served.why_not(ref, api_version, None)
        return _about(want, why if is_custom(ref.group_kind) else f"in Kubernetes {self.version}, {why}")


def _unchecked(contents: Contents) -> Iterator[Problem]:
    wants = [*contents.objects, *contents.hooks]
    known = {"", *SYSTEM_NAMESPACES, *(each.manifest.chart_namespace for each in wants)}
    known |= {each.ref.name for each in wants if each.ref.group_kind == NAMESPACE}
    for want in {
        each.ref.namespace: each for each in reversed(wants) if each.ref.namespace not in known
    }.values():
        yield _about(want, "no file creates its namespace, so check that each cluster has that", False)
    for want in contents.objects:
        if what := None if is_custom(want.ref.group_kind) else _NOT_IN_FORCE.get(want.ref.kind):
            yield _about(want, f"it is not installed, so {what} is not checked", False)
    for (file, line), hooks in groupby(contents.hooks, lambda want: (want.manifest.file, want.manifest.line)):
        if names := [f"{e.ref.kind} {e.ref.name}" for e in hooks if e.ref.kind in ("Job", "Pod")]:
            yield Problem(
                file, line, f"no hook is run, so what these do is not checked: {some(names)}", False
            )


def _about(want: Desired, message: str, error: bool = True) -> Problem:
    return as_problem(want.outcome(State.FAILED, message), error=error)


def _holding(want: Desired, body: Json) -> Desired:
    return want._replace(manifest=replace(want.manifest, content=compact_json(body).encode()))


def _serves(crd: Manifest) -> bool:
    return any(each.get("served") for each in mappings_at(crd.body(), "spec", "versions"))


def _is_for_another_network(ref: Ref, refusal: Refused) -> bool:
    return ref.group_kind == SERVICE and any(each in str(refusal) for each in _OTHER_NETWORK)


def _is_about_data(ref: Ref, refusal: Refused) -> bool:
    return (
        ref.group_kind == SECRET
        and bool(refusal.causes)
        and all(e.field.startswith("data[") for e in refusal.causes)
    )


def _without_addresses(service: Json) -> Json:
    return {key: each for key, each in service["spec"].items() if key not in _ADDRESSES or each == "None"}


def _deadline() -> float:
    return time.monotonic() + _SERVED_WITHIN


def _pause(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise KubeError(f"the sandbox does not serve a CRD after {_SERVED_WITHIN:g} s")
    time.sleep(0.05)
