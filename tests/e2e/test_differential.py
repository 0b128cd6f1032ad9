"""The same manifests through kubectl in one namespace and through addonmgr in another.

ADDONMGR_TEST_SECONDS=300 goes on with further seeds for that long.
"""

import itertools
import json
import os
import random
import shutil
import time

import jsonpatch
import pytest
import yaml

from tests.support import mutations
from tests.support.cluster import ApiError, eventually
from tests.support.objects import MODE, namespace_object

SECONDS = float(os.environ.get("ADDONMGR_TEST_SECONDS", 0))
FIRST_SEED = int(os.environ.get("ADDONMGR_TEST_SEED", 0))
COPIES, STEPS = (9, 6) if SECONDS else (3, 4)
_ALLOCATED = ("clusterIP", "clusterIPs", "nodePort", "healthCheckNodePort")


def spec_of(live):
    """What has to agree. Only in a custom resource does an empty map differ from none."""
    empty = [[]] if live["kind"] == "Widget" else [[], {}, None]

    def clean(value):
        if isinstance(value, list):
            return list(map(clean, value))
        if not isinstance(value, dict):
            return value
        pairs = ((key, clean(item)) for key, item in value.items() if key not in _ALLOCATED)
        return {key: item for key, item in pairs if item not in empty}

    labels = {k: v for k, v in live["metadata"].get("labels", {}).items() if k not in (MODE, "addonmgr/set")}
    return clean({k: v for k, v in live.items() if k not in ("metadata", "status")} | {"labels": labels})


class Pair:
    """One seed's objects, on both sides."""

    def __init__(self, site, theirs, group, seed):
        self.site, self.cluster, self.theirs, self.group = site, site.cluster, theirs, group
        self.dice, self.shapes = random.Random(seed), mutations.shapes(group)
        self.kinds = {f"{k.lower()}-{seed}-{n}": k for k in self.shapes for n in range(COPIES)}
        self.fields = {name: mutations.draw(self.shapes[k][1], self.dice) for name, k in self.kinds.items()}
        self.added, self.uids = set(), {}
        self.history = {name: [] for name in self.kinds}
        self.tally = {"same as kubectl": 0, "as the manifest says": 0}

    def kind(self, name):
        return f"Widget.{self.group}" if self.kinds[name] == "Widget" else self.kinds[name]

    def manifest(self, name, fields=None):
        kind = self.kinds[name]
        return mutations.manifest(kind, name, self.shapes[kind], fields or self.fields[name])

    def mutated(self, name):
        return mutations.mutate(self.fields[name], self.shapes[self.kinds[name]][1], self.dice)

    def kubectl_apply(self, namespace, names):
        documents = yaml.safe_dump_all(map(self.manifest, names))
        self.cluster.kubectl("apply", "-n", namespace, "-f", "-", input=documents, check=False)

    def edit(self, name, coming):
        """An addition that must stay, or a change to a declared value that must not."""
        manager = self.dice.choice(["kubectl-edit", "dashboard"])
        if self.dice.random() < 0.5:
            self.added.add(name)
            patch = mutations.addition(self.kinds[name])
        else:
            patch = _changing_only(self.fields[name], self.mutated(name), coming)
        self.history[name].append({manager: patch})
        for namespace in (self.site.namespace, self.theirs):
            if self.cluster.get(self.kind(name), name, namespace):
                self.cluster.patch(self.kind(name), name, namespace, patch, manager)

    def afresh(self, name):
        """What the manifest alone gives, with the others' addition."""
        body = self.manifest(name)
        body["metadata"] = {"name": "afresh", "namespace": self.theirs}
        if name in self.added:
            body = _overlaid(body, mutations.addition(self.kinds[name]))
        return spec_of(self.cluster.create(body, dryRun="All"))

    def story(self, name):
        live = self.site.get(self.kind(name), name)
        difference = jsonpatch.make_patch(self.afresh(name), spec_of(live)).patch
        return "\n".join(map(json.dumps, [*self.history[name], live, difference]))

    def step(self):
        for name in self.kinds:
            self.history[name].append(self.manifest(name))
        self.kubectl_apply(self.theirs, self.kinds)
        self.site.write("a.yaml", *map(self.manifest, self.kinds))
        preview = self.site.status(code=None).actions
        done = self.site.sync()
        assert preview == done.actions, [self.story(n) for n in preview.keys() ^ done.actions.keys()]
        for name in self.kinds:
            live = self.site.get(self.kind(name), name)
            ours = spec_of(live)
            assert live["metadata"]["uid"] == self.uids.setdefault(name, live["metadata"]["uid"])
            theirs = self.cluster.get(self.kind(name), name, self.theirs)
            # kubectl's merge keeps a dropped account, and mixes up repeated keys and the order of lists.
            if theirs and ours == spec_of(theirs):
                self.tally["same as kubectl"] += 1
            else:
                is_right = _agrees(ours, theirs and spec_of(theirs), self.afresh(name))
                assert is_right, self.story(name)
                self.tally["as the manifest says"] += 1
        mark = self.cluster.mark()
        assert self.site.sync().actions == {}
        assert [
            w for w in self.cluster.writes(mark, dry_runs=False) if w["objectRef"]["resource"] != "secrets"
        ] == []

    def run(self):
        # A third of the objects are adopted.
        self.kubectl_apply(self.site.namespace, list(self.kinds)[::3])
        for _ in range(STEPS):
            self.step()
            for name in self.kinds:
                coming = self.mutated(name) if self.dice.random() < 0.8 else self.fields[name]
                if self.dice.random() < 0.4:
                    try:
                        self.edit(name, coming)
                    except ApiError as error:
                        assert error.status == 422
                self.fields[name] = coming
        return self.tally


def _agrees(ours, kubectls, fresh):
    """Each field is as kubectl leaves it, or else as the manifest alone gives it."""
    if ours in (kubectls, fresh):
        return True
    if not all(isinstance(each, dict) for each in (ours, fresh)):
        return False
    kubectls = kubectls or fresh
    return all(_agrees(ours.get(key), kubectls.get(key), fresh.get(key)) for key in {*ours, *fresh})


def _changing_only(old, edited, coming):
    """A merge patch of values that the coming manifest sets otherwise. Any other would be the editor's."""
    patch = {}
    for key in (key for key in edited if key in old and key in coming):
        if isinstance(edited[key], dict):
            patch[key] = _changing_only(old[key], edited[key], coming[key])
        elif not isinstance(edited[key], list) and edited[key] not in (old[key], coming[key]):
            patch[key] = edited[key]
    return patch


def _overlaid(base, patch):
    return base | {k: _overlaid(base.get(k, {}), v) if isinstance(v, dict) else v for k, v in patch.items()}


@pytest.mark.timeout(300 + SECONDS)
def test_whatever_kubectl_applies_addonmgr_applies(site, group):
    theirs = f"{site.namespace}-kubectl"
    site.cluster.create(namespace_object(theirs))
    site.cluster.create(mutations.widgets(group))
    eventually(lambda: group in site.cluster.kubectl("api-resources", f"--api-group={group}", check=False))
    deadline = time.monotonic() + SECONDS
    for seed in itertools.count(FIRST_SEED):
        pair = Pair(site, theirs, group, seed)
        tally = pair.run()
        print(f"seed {seed}: {tally}")
        assert tally["same as kubectl"] > tally["as the manifest says"]
        if time.monotonic() > deadline:
            break
        site.cluster.kubectl("delete", "service", "--all", "-n", theirs)


def test_a_vendors_upgrade_ends_as_it_does_with_kubectl(lone_site, corpus):
    site = lone_site
    site.settings(namespace=None)
    releases = [corpus / release / "ingress-nginx" for release in ("older", "current")]
    files = sorted(releases[-1].glob("*.yaml"))
    objects = [each for file in files for each in yaml.safe_load_all(file.read_text()) if each]

    def specs():
        # A Job's selector holds its UID, and its template cannot be changed.
        names = [(o["kind"], o["metadata"]["name"], o["metadata"].get("namespace")) for o in objects]
        return {name: spec_of(site.cluster.get(*name)) for name in names if name[0] != "Job"}

    for release in releases:
        said = site.cluster.kubectl("apply", "-f", release, check=False)
    expected, refused = specs(), said.count("is invalid")
    for release in releases:
        site.cluster.kubectl("delete", "--ignore-not-found", "-f", release)

    for release in releases:
        shutil.rmtree(site.path / "vendor", ignore_errors=True)
        (site.path / "vendor").mkdir()
        for file in release.glob("*.yaml"):
            shutil.copyfile(file, site.path / "vendor" / file.name)
        failed = [each for each in site.sync(code=None).json["objects"] if each["state"] == "failed"]
    assert [each["kind"] for each in failed] == ["Job"] * refused
    site.settings("vendor", recreate=True)
    site.sync()
    assert specs() == expected
    mark = site.cluster.mark()
    site.sync()
    assert site.cluster.writes(mark, dry_runs=False) == []
