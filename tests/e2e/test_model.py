"""Random sequences of file edits, cluster edits and restarts, checked against a model of the rules."""

import os
import random
import signal
import time
from dataclasses import dataclass

import pytest

from tests.support.cluster import eventually
from tests.support.objects import MODE, config_map

NAMES = ["a", "b", "c", "d"]
STEPS = int(os.environ.get("ADDONMGR_TEST_MODEL_STEPS", "45"))


@dataclass
class Object:
    level: str
    mode: str
    uid: str | None = None


class Model:
    """Each name has a file of its own, whose content is a (mode, level), "blank" or "broken"."""

    def __init__(self):
        self.files = {}
        self.stored = {}
        """The last manifest of each name, until its removal is taken."""
        self.cluster = {}

    def settle(self):
        for name in NAMES:
            file, live = self.files.get(name), self.cluster.get(name)
            if isinstance(file, tuple):
                self.stored[name] = file
            elif file is None and "broken" not in self.files.values():
                was_stored = self.stored.pop(name, None)
                if was_stored and live and live.mode == "Reconcile":
                    del self.cluster[name]
            if name in self.stored:
                mode, level = self.stored[name]
                live = self.cluster.setdefault(name, Object(level, mode))
                live.mode, live.level = mode, level if mode == "Reconcile" else live.level


def edit_file(site, model, dice, name):
    choice = dice.choice(["Reconcile"] * 4 + ["EnsureExists"] * 2 + ["remove"] * 4 + ["blank", "broken"])
    if choice == "remove":
        (site.path / f"{name}.yaml").unlink(missing_ok=True)
        model.files.pop(name, None)
    elif choice in ("blank", "broken"):
        site.write(f"{name}.yaml", "" if choice == "blank" else "[")
        model.files[name] = choice
    else:
        model.files[name] = choice, str(dice.randrange(3))
        site.write(f"{name}.yaml", config_map(name, {"level": model.files[name][1]}, mode=choice))
    return choice


def edit_cluster(site, model, dice, name):
    if name not in model.cluster:
        return "nothing"
    if dice.random() < 0.4:
        site.delete("ConfigMap", name)
        del model.cluster[name]
        return "delete"
    site.edit("ConfigMap", name, {"data": {"level": "by hand"}})
    model.cluster[name].level = "by hand"
    return "edit"


def observe(site):
    found = {each["metadata"]["name"]: each for each in site.cluster.list("ConfigMap", site.namespace)}
    return {
        name: Object(each["data"]["level"], each["metadata"]["labels"][MODE], each["metadata"]["uid"])
        for name, each in found.items()
        if name in NAMES
    }


def agrees(site, model):
    seen = observe(site)
    for name, expected in model.cluster.items():
        if expected.uid is None and name in seen:
            expected.uid = seen[name].uid
    return seen == model.cluster


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_mode_and_prune_rules_hold_after_every_step(site, seed):
    dice, model = random.Random(seed), Model()
    site.write("anchor.yaml", config_map("anchor"))
    daemon = site.daemon("--prune-delay", "0")
    for step in range(STEPS):
        name = dice.choice(NAMES)
        restart = dice.choice([None] * 10 + [signal.SIGTERM, signal.SIGKILL])
        if restart:
            daemon.stop(restart)
        did = dice.choice([edit_file, edit_file, edit_cluster])(site, model, dice, name)
        print(step, name, did, restart)
        if restart:
            daemon = site.daemon("--prune-delay", "0")
        model.settle()
        eventually(lambda: agrees(site, model), timeout=70)
        # Long enough for a wrong delete to show, and for the daemon to have read a file that changes nothing.
        time.sleep(0.3)
        assert observe(site) == model.cluster
