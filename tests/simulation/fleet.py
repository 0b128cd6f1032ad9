"""A world's directories and ConfigMaps, in the terms that the tests use."""

import json
import shutil
from typing import NamedTuple

from addonmgr.core import shard
from tests.simulation.server import REFUSED, copy
from tests.simulation.world import Process, World
from tests.support.objects import MODE, config_map


class Spec(NamedTuple):
    version: int = 1
    mode: str = "Reconcile"
    is_refused: bool = False


def text_of(objects):
    """A file's content is text, or a mapping from each name to a Spec or a version."""
    if isinstance(objects, str):
        return objects
    specs = {name: spec if isinstance(spec, Spec) else Spec(spec) for name, spec in objects.items()}
    data = {
        n: {"version": str(s.version)} | ({REFUSED: ""} if s.is_refused else {}) for n, s in specs.items()
    }
    return "".join(
        json.dumps(config_map(name, data[name], mode=spec.mode)) + "\n" for name, spec in specs.items()
    )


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
                path = node.path / file
                if objects is None:
                    path.unlink(missing_ok=True)
                    self.files[name].pop(file, None)
                else:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text_of(objects))
                    self.files[name][file] = objects
            node.files_changed()

    def replace(self, nodes, files):
        for name in nodes:
            self.put([name], dict.fromkeys(self.files[name]) | files)

    def remove_directory(self, name):
        self.replace(name, {})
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
        secrets = self.server.list("secrets", "", {"labelSelector": shard.INVENTORY_LABEL})
        shards = (shard.decode(secret)[1] for secret in secrets)
        return {ref.name for records in shards for ref, record in records.items() if not record.gone}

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
