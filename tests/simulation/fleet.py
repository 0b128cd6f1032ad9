"""A world's directories and ConfigMaps, in the terms that the tests use."""

import base64
import json
import shutil
from itertools import groupby
from typing import NamedTuple

from addonmgr.store.documents import LABEL, unpack
from addonmgr.store.inventory import SHARDS
from tests.simulation.programs import LOGIN, NOT_YAML
from tests.simulation.server import REFUSED, REFUSED_LATE, copy
from tests.simulation.world import Process, World
from tests.support.objects import MODE, config_map

VARS = "--vars-file"
"""Stands for a node's vars file among its files."""


class Spec(NamedTuple):
    version: int = 1
    mode: str = "Reconcile"
    is_refused: bool = False
    uses_variable: bool = False
    is_refused_late: bool = False

    @property
    def data(self):
        data = {"version": str(self.version)} | ({"level": "${level}"} if self.uses_variable else {})
        return (
            data | {REFUSED: ""}
            if self.is_refused
            else data | {REFUSED_LATE: ""}
            if self.is_refused_late
            else data
        )


def text_of(objects):
    """A file's content is text, or a mapping from each name to a Spec or a version."""
    if isinstance(objects, str):
        return objects
    specs = {name: spec if isinstance(spec, Spec) else Spec(spec) for name, spec in objects.items()}
    return "".join(
        json.dumps(config_map(name, spec.data, mode=spec.mode)) + "\n" for name, spec in specs.items()
    )


def variables(level):
    return {VARS: f"level: {level}"}


def settings(**keys):
    return json.dumps(keys)


def chart(version=1, value=1, objects=None, folder="web", patch=0, level="0", **more):
    """See programs.py for what helm makes of it."""
    if patch:
        more["patches"] = [{"target": {"kind": "ConfigMap"}, "patch": {"data": {"patch": str(patch)}}}]
    return {
        f"{folder}/addonmgr.yaml": settings(helm={"chart": "chart", "values": {"level": level}}, **more),
        f"{folder}/chart/Chart.yaml": json.dumps({"name": "web", "version": str(version)}),
        f"{folder}/chart/values.yaml": json.dumps({"value": str(value)}),
        f"{folder}/chart/templates/all.yaml": objects or {"web": 1},
    }


def kustomization(objects, overlay=1, folder="mesh"):
    return {
        f"{folder}/addonmgr.yaml": settings(kustomize="."),
        f"{folder}/kustomization.yaml": json.dumps({"resources": ["base.yaml"], "overlay": str(overlay)}),
        f"{folder}/base.yaml": objects,
    }


def encrypted(objects):
    return json.dumps({"text": text_of(objects), "sops": {"mac": "ENC[AES256_GCM,data:]"}})


class Fleet(World):
    def __init__(self, folder, seed, names="abc"):
        super().__init__(folder, seed, names)
        self.files = {name: {} for name in names}
        self.writes = []
        """The node, the plural, and the object before and after. Leases are left out."""
        self.server.observers.append(self._count)
        for node in self.nodes.values():
            node.path.mkdir(parents=True)

    def _count(self, who, plural, old, new):
        if who and plural != "leases":
            self.writes.append((who.node.name, plural, old, new))

    def put(self, nodes, changes):
        """None removes a file."""
        for name in nodes:
            node = self.nodes[name]
            for file, objects in changes.items():
                path = node.vars_file if file == VARS else node.path / file
                if objects is None:
                    path.unlink(missing_ok=True)
                    self.files[name].pop(file, None)
                else:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(NOT_YAML * ("/templates/" in file and objects != "") + text_of(objects))
                    self.files[name][file] = objects
            node.files_changed()

    def replace(self, nodes, files):
        for name in nodes:
            self.put([name], dict.fromkeys(self.files[name]) | files)

    def remove_directory(self, name):
        self.replace(name, {file: text for file, text in self.files[name].items() if file == VARS})
        shutil.rmtree(self.nodes[name].path, ignore_errors=True)

    def start(self, nodes, **options):
        """One after another, so that the first leads."""
        for name in nodes:
            self.nodes[name].start(**options)
            self.wait(2)

    def bystander(self):
        """Its timers run even while `sync` does."""
        return Process(next(iter(self.nodes.values())))

    @property
    def live(self):
        return {name: obj for (_, name), obj in self.server.objects["configmaps"].items()}

    @property
    def versions(self):
        return {name: int(obj["data"]["version"]) for name, obj in self.live.items()}

    @property
    def deleted(self):
        return [
            old["metadata"]["name"]
            for _, plural, old, new in self.writes
            if plural == "configmaps" and not new
        ]

    @property
    def recorded(self):
        shards = (secret for name, secret in self.stored.items() if name in SHARDS)
        contents = (unpack(base64.b64decode(secret["data"]["inventory"])) for secret in shards)
        return {row[3] for content in contents for row in content["objects"]}

    @property
    def stored(self):
        """The set's own Secrets."""
        secrets = self.server.list("secrets", "", {"labelSelector": LABEL})
        return {secret["metadata"]["name"].split(".", 2)[2]: secret for secret in secrets}

    @property
    def password(self):
        return self.server.objects["secrets"]["default", LOGIN]["data"]["password"]

    @property
    def hooks(self):
        """The chart's version and value, for each hook that has run."""
        made = (new for _, plural, old, new in self.writes if plural == "jobs" and not old)
        return [(int(job["spec"]["chart"]), int(job["spec"]["value"])) for job in made]

    def history(self, name, field="version"):
        """Each value that a node has given it."""
        written = (new for _, plural, _, new in self.writes if plural == "configmaps" and new)
        values = (each["data"].get(field) for each in written if each["metadata"]["name"] == name)
        return [int(value) for value, _ in groupby(values) if value]

    def edit(self, name, annotations=None):
        """By hand: without annotations, of the field `version`."""
        if old := self.live.get(name):
            new = copy(old)
            if annotations is None:
                new["data"]["version"] = "0"
                new["metadata"]["managedFields"][0]["fieldsV1"] = {"f:data": {}}
            else:
                new["metadata"]["annotations"] = annotations
            self.server.store(None, "configmaps", old, new)

    def delete(self, name):
        if old := self.live.get(name):
            self.server.store(None, "configmaps", old, None)


def mode_of(obj):
    return obj["metadata"]["labels"][MODE]
