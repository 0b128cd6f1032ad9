"""Bad releases, and an engineer on call who tries every command. incident_rules.py has what must hold."""

import math

from tests.simulation.editions import BAD_IMAGES, CHART, FAIL_AFTER, FOUNDATIONS, ON_FAILURE, Edition
from tests.simulation.incident_rules import GOOD_AFTER, Watched
from tests.simulation.mishaps import Mishaps

ADDONS = ("dns", CHART)
_FLAWS = ("", "", "", "", "refused", "refused", "refused late", "hook", *BAD_IMAGES, "crash")
_EXTRAS = ("x", "y", *FOUNDATIONS)
WEIGHTS = {
    "upgrade": 10,
    "upgrade_one_node": 2,
    "copy": 3,
    "copy_back": 1,
    "rename": 1.5,
    "drop": 1,
    "rollback": 4,
    "retry": 3,
    "pause": 1.5,
    "resume": 2,
    "remove": 0.7,
    "sync": 3,
    "break": 1,
    "wait": 4,
    "watch": 7,
    "rest": 0.2,
    "stop": 1.5,
    "kill": 1.5,
    "kill_at_a_write": 2,
    "start": 6,
    "edit": 1,
    "delete": 1,
    "outage": 0.5,
    "faults": 1,
    "refuse_secrets": 0.7,
}


class Incidents(Mishaps, Watched):
    weights = WEIGHTS

    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.calm_since, self.may_have_orphans = self.time, False
        self.keys = {
            "dns": ON_FAILURE if seed % 5 != 4 else {},
            CHART: (ON_FAILURE | {"rollbackPastHooks": seed % 3 != 2} if seed % 7 != 3 else {})
            | ({"events": "pre-install,pre-upgrade,pre-rollback"} if seed % 2 else {}),
        }
        self.latest = {addon: Edition(addon, extras=("x",)) for addon in ADDONS}
        self.put("abc", {"anchor/a.yaml": {"anchor": 1}})
        for addon in ADDONS:
            self._copy("abc", addon)
        self.start("abc")
        self.wait(GOOD_AFTER + 15)

    def _copy(self, nodes, addon):
        self.give(nodes, addon, self.latest[addon], **self.keys[addon])

    def _roll_out(self, addon, dice):
        for name in dice.sample("abc", 3):
            self._copy(name, addon)
            self.wait(dice.choice([0.1, 2]))

    def _release(self, addon, flaw, extras):
        number = max(self.stories[addon].editions) + 1
        self.latest[addon] = self.latest[addon]._replace(number=number, flaw=flaw, extras=extras)
        self.stories[addon].editions[number] = self.latest[addon]
        if (addon, flaw) == (CHART, "hook"):
            self.failing_hooks.add(number)

    def _draw_release(self, dice):
        addon, extras = dice.choice(ADDONS), tuple(each for each in _EXTRAS if dice.random() < 0.4)
        self._release(addon, dice.choice(_FLAWS), extras)
        if "y" in extras and dice.random() < 0.5:
            self.make_by_hand(f"{addon}-y")
        return addon

    def do_upgrade(self, _node, dice):
        self._roll_out(self._draw_release(dice), dice)

    def do_upgrade_one_node(self, node, dice):
        self._copy(node.name, self._draw_release(dice))

    def do_copy(self, node, _dice):
        for addon in ADDONS:
            self._copy(node.name, addon)

    def do_copy_back(self, _node, dice):
        addon = dice.choice(ADDONS)
        old = dice.choice(list(self.stories[addon].editions.values())[-3:])
        self.latest[addon] = old._replace(folder=self.latest[addon].folder)
        self._roll_out(addon, dice)

    def do_rename(self, _node, dice):
        addon = dice.choice(ADDONS)
        self.latest[addon] = self.latest[addon]._replace(folder=f"{addon}{dice.randrange(1000)}")
        self._roll_out(addon, dice)

    def do_drop(self, _node, dice):
        addon = dice.choice(ADDONS)
        self.give("abc", addon, None)
        self.wait(dice.choice([1, 15]))
        return addon

    def do_remove(self, node, dice):
        self.tell("remove", self.do_drop(node, dice) if dice.random() < 0.8 else dice.choice(ADDONS))

    def do_rollback(self, _node, dice):
        addon = dice.choice(ADDONS)
        revisions = self.stories[addon].stored.get("revisions", ())
        to = dice.choice(revisions)["revision"] if revisions and dice.random() < 0.4 else ""
        self.tell("rollback", addon, to=to, wait=dice.random() < 0.15)

    def _one_with(self, key, dice):
        return dice.choice([each for each in ADDONS if self.stories[each].stored.get(key)] or ADDONS)

    def do_retry(self, _node, dice):
        self.tell("retry", self._one_with("rollback", dice))

    def do_pause(self, _node, dice):
        self.tell("pause", dice.choice(ADDONS), duration=dice.choice([0, 0, 20, 100]))

    def do_resume(self, _node, dice):
        self.tell("resume", self._one_with("pause", dice))

    def do_sync(self, node, dice):
        edition = self.held[node.name][dice.choice(ADDONS)]
        only = (edition.folder or edition.addon) if edition and dice.random() < 0.6 else ""
        self.sync(node.name, only=only, wait=dice.random() < 0.25)

    def do_break(self, _node, dice):
        """The pods of an edition that runs, and for a while."""
        story = self.stories[dice.choice(ADDONS)]
        if edition := story.editions.get(story.healthy[0]):
            if self.loss_rate:
                # The leader may not hear of it.
                story.good.add(edition.number)
            self.deployments.set_broken(edition.image)
            self.wait(dice.choice([3, FAIL_AFTER + 15]))
            self.deployments.set_broken(edition.image, False)

    def do_watch(self, _node, _dice):
        self.wait(max(FAIL_AFTER, GOOD_AFTER) + 15)

    def do_refuse_secrets(self, _node, _dice):
        self.secrets_quota, self.may_have_orphans = not self.secrets_quota, True
        self.note_doubts()

    def do_rest(self, _node=None, _dice=None):
        """A rollback that holds has been carried out by then."""
        self._end_faults()
        ends = (story.paused[1] for story in self.stories.values() if story.paused[1] < math.inf)
        self.wait(max(ends, default=0) - self.time)
        super().do_rest()
        for addon in ADDONS:
            story = self.stories[addon]
            if story.hold and not (story.is_unsure or story.stored.get("pause")):
                target = story.editions[story.hold.target]
                assert self.written[f"{addon}-pods"] == target.number, f"{addon} never goes back to {target}"

    def finish(self):
        """Whatever has happened, a sound release on every node then runs."""
        self.do_rest()
        for addon in ADDONS:
            self._copy("abc", addon)
        self.wait(15)
        for addon in ADDONS:
            self.tell("resume", addon)
            self._release(addon, "", self.latest[addon].extras)
            self._copy("abc", addon)
        if self.may_have_orphans:
            # What was applied and never stored can leave every node behind.
            self.sync("a", authoritative=True)
        self.wait(30)
        assert not self.violations, self.violations[0]
        for addon, edition in self.latest.items():
            has = {name: self.written.get(name) for name in edition.names}
            assert set(has.values()) == {edition.number}, f"{addon} has {has}, and never reaches {edition}"
