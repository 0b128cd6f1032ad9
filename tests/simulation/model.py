"""An operator who rolls releases out to three nodes, carelessly. rules.py has what must hold meanwhile."""

import math

from tests.simulation.fleet import VARS, Spec, chart, kustomization, settings, variables
from tests.simulation.mishaps import Mishaps
from tests.simulation.rules import BROKEN, KEEP, NOTICED, PAUSED, Judged, addon_of, numbers_in, objects_in

FILES = ["dns/a.yaml", "dns/b.yaml", "cni/a.yaml", "cni/deep/b.yaml", "gpu/a.yaml", "loose.yaml"]
_RENDERED = ("all.yaml", "base.yaml", "net/a.yaml")
_NUMBERED = {
    "chart": "Chart.yaml",
    "value": "values.yaml",
    "patch": "web/addonmgr.yaml",
    "overlay": "ation.yaml",
}
WEIGHTS = {
    "release": 10,
    "roll_back": 1,
    "roll_out": 3,
    "copy": 9,
    "copy_part": 6,
    "copy_afresh": 2,
    "copy_variables": 1,
    "spoil": 1,
    "lose_a_file": 2,
    "rename_a_file": 2,
    "lose_programs": 1,
    "wait": 12,
    "rest": 0.5,
    "stop": 2,
    "kill": 2,
    "kill_at_a_write": 2,
    "start": 7,
    "reinstall": 1,
    "restore": 2,
    "restore_etcd": 0.5,
    "sync": 2,
    "edit": 2,
    "delete": 1,
    "annotate": 2,
    "outage": 1,
    "faults": 2,
    "refuse_secrets": 1,
}


def sources(number):
    """The files of the chart, the kustomization and the folder with variables, each with this number."""
    return (
        chart(number, number, {"web": Spec()}, patch=number, level="${level}", substitute=True)
        | kustomization({"mesh": Spec()}, number)
        | {"net/addonmgr.yaml": settings(substitute=True), "net/a.yaml": {"net": Spec(uses_variable=True)}}
        | variables(number)
    )


def ending(files, end):
    return next(file for file in files if file.endswith(end))


def edited(files, number, dice):
    """The next release. Each number is in one version of one file, so it tells whether that has run."""
    before, files = files, {f: dict(each) if isinstance(each, dict) else each for f, each in files.items()}
    for _ in range(dice.choice([1, 1, 2, 4])):
        if dice.random() < 0.35:
            end = dice.choice([*_NUMBERED.values(), VARS])
            files[ending(files, end)] = sources(number)[ending(sources(1), end)]
        elif dice.random() < 0.1:
            top = dice.choice(sorted({addon_of(file) for file in files if "/" in file}))
            files = {
                f"r{number}{file}" if addon_of(file) == top else file: each for file, each in files.items()
            }
        else:
            _edit_objects(files, number, dice)
    for end in _RENDERED:
        objects = files[ending(files, end)]
        if objects != before[ending(before, end)]:
            objects |= {name: spec._replace(version=number) for name, spec in objects.items()}
    return {file: each for file, each in files.items() if each}


def _edit_objects(files, number, dice):
    there = sorted(file for file, each in files.items() if isinstance(each, dict) and file != "anchor.yaml")
    file, other = (dice.choice([*FILES, *there]) for _ in range(2))
    objects = files.setdefault(file, {})
    name = dice.choice(sorted(objects)) if objects else None
    change = dice.choice(
        ["change"] * 5 + ["add", "add", "remove", "remove", "move", "drop", "mode", "refuse"]
    )
    if name in ("web", "mesh", "net") or (change == "drop" and file.endswith(_RENDERED)):
        change = change if change in ("add", "refuse") else "change"
    if not name or change == "add":
        objects[f"n{number}x{len(objects_in(files))}x{dice.randrange(100)}"] = Spec(number)
    elif change == "remove":
        del objects[name]
    elif change == "move":
        spec = objects.pop(name)
        files.setdefault(other, {})[name] = spec
    elif change == "drop":
        objects.clear()
    else:
        mode = dice.choice(["Reconcile", "EnsureExists"]) if change == "mode" else objects[name].mode
        objects[name] = objects[name]._replace(version=number, mode=mode, is_refused=change == "refuse")


class Model(Mishaps, Judged):
    weights = WEIGHTS

    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        first = {file: {f"o{i}{j}": Spec() for j in range(1 + i % 3)} for i, file in enumerate(FILES)}
        self.releases = [first | {"anchor.yaml": {"anchor": Spec()}} | sources(1)]
        self.number = 1
        self.is_orderly = True
        """Nothing has happened that only an operator can sort out."""
        self.may_have_orphans = False
        """What was applied while Secrets were refused may never be stored."""
        self.replace("abc", self.releases[0])
        self.start("abc")
        self.wait(NOTICED)
        self.backup = self.snapshot()

    def do_release(self, _node, dice):
        self.number += 1
        self.releases.append(edited(self.releases[-1], self.number, dice))

    def do_roll_back(self, _node, dice):
        self.releases.append(dice.choice(self.releases[-3:]))
        self.allow_rollback(numbers_in(self.releases[-1]), self.number)
        self.is_orderly = False

    def do_roll_out(self, _node, dice):
        for name in dice.sample("abc", 3):
            self.replace(name, self.releases[-1])
            self.wait(dice.choice([0.1, 2]))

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
            self.wait(dice.choice([0.1, 0.1, 0.8, 4]))
            self.put(node.name, {file: files[file]})

    def do_copy_variables(self, _node, dice):
        for name in dice.sample("abc", 3):
            self.put(name, {VARS: self.releases[-1][VARS]})
            self.wait(0.8)

    def do_spoil(self, node, dice):
        if files := sorted(file for file, each in self.files[node.name].items() if isinstance(each, dict)):
            self.put(node.name, {dice.choice(files): dice.choice(["", BROKEN])})

    def do_lose_a_file(self, node, dice):
        if files := sorted(self.files[node.name].keys() - {VARS, "anchor.yaml"}):
            self.put(
                node.name, {dice.choice(files + [f for f in files if f.endswith("values.yaml")] * 4): None}
            )
            self.is_orderly = False

    def do_rename_a_file(self, node, dice):
        """On one node. If that is behind, it prefers a file that is out of date."""
        files = self.files[node.name]
        plain = sorted(file for file in files if file in FILES and isinstance(files[file], dict))
        if choices := [file for file in plain if files[file] != self.releases[-1].get(file)] or plain:
            file = dice.choice(choices)
            self.put(node.name, {file: None, file.replace(".yaml", "-local.yaml"): files[file]})
            self.is_orderly = False

    def do_lose_programs(self, node, _dice):
        node.can_build = not node.can_build

    def do_reinstall(self, node, _dice):
        self._come_back_with(node, {file: self.releases[0][file] for file in ("anchor.yaml", VARS)})

    def do_restore(self, node, dice):
        self.wait(dice.choice([0, NOTICED + 1]))
        self._come_back_with(node, dice.choice(self.releases))

    def _come_back_with(self, node, files):
        node.kill()
        self.allow_found_rollback(node.name, files, self.number)
        self.replace(node.name, files)
        self.is_orderly = False
        node.start()

    def do_restore_etcd(self, node, _dice):
        """Some daemon outlives it."""
        self._end_faults()
        node.start()
        self.wait(70)
        backup, self.backup = self.backup, self.snapshot()
        self.note_restore_of_etcd()
        self.restore(backup)
        self.wait(25)

    def do_sync(self, node, _dice):
        self.note_sync(node.name)
        node.sync()

    def do_annotate(self, _node, dice):
        self.edit(dice.choice(sorted(self.live) or [""]), dice.choice([PAUSED, KEEP, {}]))

    def do_refuse_secrets(self, _node, _dice):
        self.secrets_quota, self.may_have_orphans = not self.secrets_quota, True
        # While an upgrade waits for its hooks, a repair may undo a patch that was never recorded.
        for release in self.releases:
            self.allow_rollback({"patch": numbers_in(release)["patch"]}, math.inf)
        self.is_orderly = False

    def finish(self):
        """Once every node has the last release, the cluster has it too, or says why not."""
        self._end_faults()
        for name in self.live:
            self.edit(name, {})
        for node in self.nodes.values():
            node.can_build = True
        self.replace("abc", self.releases[-1])
        self.do_rest()
        assert not self.violations, self.violations[0]
        daemon, wanted = self.nodes[self.leader].daemon, objects_in(self.releases[-1])
        said = {ref.name for ref, outcome in daemon.engine.outcomes.items() if outcome.state != "synced"}
        numbers = numbers_in(self.releases[-1])
        files = self.releases[-1]
        refused = {
            addon_of(f) for f in files if any(e.is_refused for e in objects_in({f: files[f]}).values())
        }
        withheld = said & objects_in({f: files[f] for f in files if addon_of(f) in refused}).keys()
        for name, spec in wanted.items():
            data = self.live[name]["data"] if name in self.live else {"version": ""}
            expected = {key: str(numbers.get(key, spec.version)) for key in data}
            is_left = spec.is_refused or name in withheld or (name in self.live and spec.mode != "Reconcile")
            if not (is_left or data == expected):
                assert not self.is_orderly, f"{name} has {data}, and never reaches {expected}"
                assert name in said or daemon.problems(), f"{name} stalls unsaid"
        if self.live.keys() - self.recorded:
            said |= {ref.name for ref in daemon.node.status().orphans}
        assert not (unsaid := self.live.keys() - wanted.keys() - said), f"kept unsaid: {unsaid}"
