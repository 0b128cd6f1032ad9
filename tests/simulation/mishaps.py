"""The steps that every model has: what befalls the daemons and the cluster."""

import random

_QUIET = ("release", "roll_back", "wait", "rest", "edit", "delete", "annotate")


class Mishaps:
    """For a fleet that has `weights`, `violations` and `finish`."""

    @classmethod
    def draw(cls, seed, length):
        """Each step is a name, a node, and a seed of its own, so that any subset of them can be run."""
        dice = random.Random(seed)
        names = dice.choices(list(cls.weights), list(cls.weights.values()), k=length)
        return [(name, dice.choice("abc"), dice.randrange(1000)) for name in names]

    def run_steps(self, steps):
        for name, node, seed in steps:
            self.log.append(f"{self.time:.2f} STEP {name} {node}")
            getattr(self, f"do_{name}")(self.nodes[node], random.Random(seed))
            if self.secrets_quota:
                # With no stored state to check against, a daemon that misses an event can undo a `sync`.
                self.loss_rate = 0
            if name not in _QUIET or self.fault_rate or self.loss_rate or self.secrets_quota:
                self.calm_since = max(self.calm_since, self.time)
            self.wait(0.5)
            assert not self.violations, self.violations[0]
        self.finish()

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

    def do_edit(self, _node, dice):
        self.edit(dice.choice(sorted(self.live) or [""]))

    def do_delete(self, _node, dice):
        self.delete(dice.choice(sorted(self.live) or [""]))

    def do_outage(self, _node, dice):
        self.is_out = True
        self.wait(dice.choice([1, 20, 400]))
        self.is_out = False
        # Until the daemons have given a sign of life, `sync` takes them for absent.
        self.wait(3)
        self.calm_since = self.time + 70

    def do_faults(self, _node, dice):
        self.fault_rate, self.loss_rate = dice.choice([(0, 0), (0, 0), (0.1, 0), (0, 0.2), (0.05, 0.1)])
        self.calm_since = self.time + 70

    def _end_faults(self):
        self.secrets_quota = False
        self.fault_rate = self.loss_rate = 0
        for node in self.nodes.values():
            if node.daemon:
                node.daemon.doomed_after = None

    def do_rest(self, _node=None, _dice=None):
        """Whatever the nodes hold, the set comes to rest with every object on record."""
        self._end_faults()
        for node in self.nodes.values():
            node.start()
        self.wait(200)
        writes, leader = len(self.writes), self.leader
        for _ in range(13):
            self.wait(5)
            assert self.leader == leader, "the Lease does not come to rest"
        # A stored revision that nothing names is cleared away only once it is old.
        rest = (
            (node, old or new)
            for node, plural, old, new in self.writes[writes:]
            if new or plural != "secrets"
        )
        names = [(node, obj["metadata"]["name"]) for node, obj in rest]
        assert not names, f"a write at rest: {names[:3]}"
        orphans = {name for name, each in self.live.items() if "labels" in each["metadata"]} - self.recorded
        assert self.may_have_orphans or not orphans, f"orphans: {orphans}"
