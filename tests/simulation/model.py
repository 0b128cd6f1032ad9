"""An operator who rolls releases out to three nodes, carelessly, and the rules that must hold meanwhile.

The rules here look only at the files and at the server, and share no code with the product's.
"""

import math
import random

from tests.simulation.fleet import Fleet, Spec, mode_of
from tests.simulation.world import DELAY

FILES = ["dns/a.yaml", "dns/b.yaml", "cni/a.yaml", "cni/deep/b.yaml", "gpu/a.yaml", "loose.yaml"]
PAUSED, KEEP = {"addonmgr/paused": "true"}, {"addonmgr/prune": "false"}
BROKEN = "a: ["
SLACK = 6.0
"""A walk of the directory vouches for 5 s."""
_WEIGHTS = {
    "release": 10,
    "roll_back": 1,
    "copy": 10,
    "copy_part": 5,
    "copy_afresh": 2,
    "spoil": 1,
    "wait": 12,
    "rest": 1,
    "stop": 2,
    "kill": 2,
    "kill_at_a_write": 2,
    "start": 7,
    "reinstall": 1,
    "restore": 1,
    "sync": 2,
    "edit": 2,
    "delete": 1,
    "annotate": 2,
    "outage": 1,
    "faults": 2,
    "downgrade_addonmgr": 0.3,
}


def draw(seed, length):
    """Each step is a name, a node, and a seed of its own, so that any subset of them can be run."""
    dice = random.Random(seed)
    names = dice.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=length)
    return [(name, dice.choice("abc"), dice.randrange(1000)) for name in names]


def objects_in(files):
    return {
        name: spec
        for objects in files.values()
        if isinstance(objects, dict)
        for name, spec in objects.items()
    }


class Model(Fleet):
    def __init__(self, folder, seed):
        self.lacked = {}
        """By node and object: when it went from the directory, and when it last came back after that."""
        self.broken_since = dict.fromkeys("abc", math.inf)
        self.held = {name: set() for name in "abc"}
        super().__init__(folder, seed)
        first = {file: {f"o{i}{j}": Spec() for j in range(1 + i % 3)} for i, file in enumerate(FILES)}
        self.releases = [first | {"anchor.yaml": {"anchor": Spec()}}]
        self.version = 1
        self.applied = {}
        """By object: each version that was ever written, in order, and by whom. None is a prune."""
        self.allowed = set()
        """The objects and versions that a rollback has asked for."""
        self.is_orderly = True
        """Nothing has happened that only an operator can sort out."""
        self.violations = []
        self.server.observers.append(self._check_write)
        self.replace("abc", self.releases[0])
        self.start("abc")

    def run_steps(self, steps):
        for name, node, seed in steps:
            self.log.append(f"{self.time:.2f} STEP {name} {node}")
            getattr(self, f"do_{name}")(self.nodes[node], random.Random(seed))
            self._allow_own_rollback(self.nodes[node])
            self.wait(0.5)
            assert not self.violations, self.violations[0]
        self.finish()

    def put(self, nodes, changes):
        for node in nodes:
            before = set(objects_in(self.files[node]))
            super().put([node], changes)
            after = set(objects_in(self.files[node]))
            self.held[node] |= after
            is_broken = BROKEN in self.files[node].values()
            self.broken_since[node] = min(self.broken_since[node], self.time) if is_broken else math.inf
            for name in before - after:
                self.lacked.setdefault((node, name), []).append([self.time, math.inf])
            for name in after - before:
                for span in self.lacked.get((node, name), ())[-1:]:
                    span[1] = self.time

    # What the operator and the world do.

    def do_release(self, _node, dice):
        files = {file: dict(objects) for file, objects in self.releases[-1].items()}
        self.version += 1
        for _ in range(dice.choice([1, 1, 2, 4])):
            file, other = (dice.choice([*FILES, *sorted(files.keys() - {"anchor.yaml"})]) for _ in range(2))
            objects = files.setdefault(file, {})
            name = dice.choice(sorted(objects)) if objects else None
            change = dice.choice(
                ["change"] * 5
                + ["add", "add", "remove", "remove", "move", "drop", "rename", "mode", "refuse"]
            )
            if not name or change == "add":
                objects[f"n{self.version}x{len(objects_in(files))}x{dice.randrange(100)}"] = Spec(
                    self.version
                )
            elif change == "remove":
                del objects[name]
            elif change == "move":
                files.setdefault(other, {})[name] = objects.pop(name)
            elif change == "drop":
                objects.clear()
            elif change == "rename" and "/" in file:
                top = file.partition("/")[0]
                files = {
                    (f.replace(top, f"r{self.version}{top}", 1) if f.startswith(top + "/") else f): o
                    for f, o in files.items()
                }
            else:
                mode = dice.choice(["Reconcile", "EnsureExists"]) if change == "mode" else objects[name].mode
                objects[name] = Spec(self.version, mode, change == "refuse")
        self.releases.append({file: objects for file, objects in files.items() if objects})

    def do_roll_back(self, _node, dice):
        self.releases.append(dice.choice(self.releases[-3:]))
        self.allowed |= {(name, spec.version) for name, spec in objects_in(self.releases[-1]).items()}
        self.is_orderly = False

    def do_copy(self, node, _dice):
        self.replace(node.name, self.releases[-1])

    def do_copy_part(self, node, dice):
        """As rsync does it: new files first, and deletions last."""
        latest = self.releases[-1]
        changed = [file for file in latest if self.files[node.name].get(file) != latest[file]]
        for file in dice.sample(changed, dice.randint(0, len(changed))):
            self.put(node.name, {file: latest[file]})
            self.wait(0.8)

    def do_copy_afresh(self, node, dice):
        files = dice.choice([self.releases[-1], dict(self.files[node.name])])
        self.remove_directory(node.name)
        for file in dice.sample(sorted(files), len(files)):
            self.wait(dice.choice([0.1, 0.8, 4]))
            self.put(node.name, {file: files[file]})

    def do_spoil(self, node, dice):
        if files := sorted(self.files[node.name]):
            self.put(node.name, {dice.choice(files): dice.choice(["", BROKEN])})

    def do_wait(self, _node, dice):
        self.wait(dice.choice([1, 3, 12, 12, 20, 70]))

    def do_stop(self, node, _dice):
        node.stop()

    def do_kill(self, node, _dice):
        node.kill()

    def do_kill_at_a_write(self, node, dice):
        if node.daemon:
            node.daemon.doomed_after = dice.randrange(6)

    def do_start(self, node, _dice):
        node.start()

    def do_reinstall(self, node, _dice):
        self._come_back_with(node, {"anchor.yaml": self.releases[0]["anchor.yaml"]})

    def do_restore(self, node, dice):
        self._come_back_with(node, dice.choice(self.releases))

    def _come_back_with(self, node, files):
        node.kill()
        self.replace(node.name, files)
        self.is_orderly = False
        node.start()

    def _allow_own_rollback(self, node):
        """Old files on the node that replaced them are a rollback, unless another daemon holds the new."""
        others = [
            each for each in self.nodes.values() if each.daemon and not each.is_old and each is not node
        ]
        for name, spec in objects_in(self.files[node.name]).items():
            version, writer = self.applied.get(name, [(0, "")])[-1]
            held = (objects_in(self.files[each.name]).get(name) for each in others)
            if writer == node.name and not any(each and each.version == version for each in held):
                self.allowed.add((name, spec.version))

    def do_sync(self, node, _dice):
        node.sync()

    def do_edit(self, _node, dice):
        self.edit(dice.choice(sorted(self.live) or [""]))

    def do_delete(self, _node, dice):
        self.delete(dice.choice(sorted(self.live) or [""]))

    def do_annotate(self, _node, dice):
        self.edit(dice.choice(sorted(self.live) or [""]), dice.choice([PAUSED, KEEP, {}]))

    def do_outage(self, _node, dice):
        self.is_out = True
        self.wait(dice.choice([1, 20, 400]))
        self.is_out = False

    def do_faults(self, _node, dice):
        self.fault_rate, self.loss_rate = dice.choice([(0, 0), (0, 0), (0.1, 0), (0, 0.2), (0.05, 0.1)])

    def do_downgrade_addonmgr(self, node, _dice):
        node.stop()
        node.is_old, self.is_orderly = True, False
        node.start()

    def do_rest(self, _node=None, _dice=None):
        """Whatever the nodes hold, the set comes to rest with every object on record."""
        self.fault_rate = self.loss_rate = 0
        for node in self.nodes.values():
            node.start()
            node.daemon.doomed_after = None
        # A node that publishes nothing any more counts as present for a while.
        self.wait(520 if any(node.is_old for node in self.nodes.values()) else 200)
        writes, leader = len(self.writes), self.leader
        for _ in range(13):
            self.wait(5)
            assert self.leader == leader, "the Lease does not come to rest"
        assert not self.writes[writes:], f"a write at rest: {self.writes[writes][:2]}"
        assert not (orphans := self.live.keys() - self.recorded), f"orphans: {orphans}"

    def finish(self):
        """Once every node has the last release, the cluster has it too, or says why not."""
        self.fault_rate = self.loss_rate = 0
        for name in self.live:
            self.edit(name, {})
        self.replace("abc", self.releases[-1])
        self.do_rest()
        assert not self.violations, self.violations[0]
        daemon, wanted = self.nodes[self.leader].daemon, objects_in(self.releases[-1])
        said = {ref.name for ref, outcome in daemon.engine.outcomes.items() if outcome.state != "synced"}
        for name, spec in wanted.items():
            is_there = name in self.live and (spec.mode != "Reconcile" or self.versions[name] == spec.version)
            if not is_there and not spec.is_refused:
                assert not self.is_orderly, f"{name} never reaches version {spec.version}"
                assert name in said and any(p.error for p in daemon.problems()), f"{name} stalls unsaid"
        assert not (unsaid := self.live.keys() - wanted.keys() - said), f"kept unsaid: {unsaid}"

    # The rules.

    def _check_write(self, who, plural, old, new):
        if who and plural == "configmaps":
            name, node = (old or new)["metadata"]["name"], who.node.name
            if old and old["metadata"].get("annotations") == PAUSED:
                fault = "it is paused"
            else:
                fault = self._bad_write(who, name, old, new) if new else self._bad_delete(who, name, old)
            if fault:
                self.violations.append(
                    f"at {self.time:.2f} {node} {'wrote' if new else 'deleted'} {name}, but {fault}"
                )

    def _bad_delete(self, who, name, old):
        node, delay = who.node.name, DELAY if who is who.node.daemon else 0
        self.applied.setdefault(name, []).append((None, node))
        if mode_of(old) != "Reconcile" or old["metadata"].get("annotations") == KEEP:
            return "it asks to be kept"
        if name not in self.held[node]:
            return "this node never held it"
        if self.broken_since[node] < self.time - SLACK:
            return "a file cannot be parsed"
        spans = self.lacked.get((node, name), ())
        if not any(min(end, self.time) - begin >= delay and end > self.time - SLACK for begin, end in spans):
            return "its manifest was not gone for the whole delay"
        return ""

    def _bad_write(self, who, name, old, new):
        if old and old["data"] == new["data"]:
            return ""
        if old and mode_of(new) == "EnsureExists":
            return "it is EnsureExists"
        version, history = int(new["data"]["version"]), self.applied.setdefault(name, [])
        last = history[-1] if history else (0, "")
        was_replaced = any(earlier == version for earlier, _ in history) and last[0] and version < last[0]
        history.append((version, who.node.name))
        if not was_replaced or (name, version) in self.allowed:
            return ""
        # An old release that dies between a write and its record leaves no trace of what it wrote.
        if last[1] != who.node.name and not self.nodes[last[1]].is_old:
            return f"that is a downgrade of node {last[1]}'s version {last[0]}"
        return ""
