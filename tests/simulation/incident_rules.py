"""The rules for upgrades, rollbacks and pauses. They see the server and the commands, and no product code."""

import base64
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from addonmgr.kube.errors import KubeError
from addonmgr.store.documents import unpack
from tests.simulation.controllers import is_rolled_out
from tests.simulation.editions import CHART, VERSION, Edition
from tests.simulation.fleet import Fleet
from tests.simulation.programs import LOGIN
from tests.simulation.world import SET

GOOD_AFTER = 30.0
IN_FLIGHT = 1.0
"""A write that has passed its last check may land this much later."""
_PROTECTED = ("persistentvolumeclaims", "namespaces", "customresourcedefinitions")
_APPLIED = ("configmaps", "deployments", *_PROTECTED)


class Hold(NamedTuple):
    since: float
    target: int
    rejected: int
    """0 for a removal."""


@dataclass
class Story:
    """What has befallen one addon, under any of its names."""

    editions: dict[int, Edition] = field(default_factory=dict)
    stored: dict = field(default_factory=dict)
    """Its part of the set's state."""
    healthy: tuple[int, float] = (0, math.inf)
    """The edition that is whole and rolled out, and since when."""
    good: set[int] = field(default_factory=set)
    hold: Hold | None = None
    paused: tuple[float, float] = (math.inf, math.inf)
    rollbacks: list[Hold] = field(default_factory=list)
    """The automatic ones."""
    may_roll_back: bool = True
    untried: set[int] = field(default_factory=set)
    """The editions that came as a first install, or whose dry run may have got no verdict."""
    is_unsure: bool = False
    """Some process may be acting on a state that it could not store."""

    def number_of(self, revision):
        found = (each for each in self.stored.get("revisions", ()) if each["revision"] == revision)
        return int(next(found, {}).get("version", 0))

    @property
    def wanted(self):
        return self.number_of(self.stored.get("wanted"))

    def __str__(self):
        verbs = [self.stored[key]["verb"] for key in ("rollback", "pause") if key in self.stored]
        running = self.number_of(self.stored.get("running"))
        return f"serial {self.stored.get('serial')}, wants {self.wanted}, runs {running} {' '.join(verbs)}"


def addon_in(name):
    """Of an object or a folder."""
    return CHART if name in (LOGIN, "migrate") else re.match("[a-z]*", name.removeprefix("widgets."))[0]


def _number(plural, obj):
    if plural == "jobs":
        return int(obj["spec"]["chart"])
    metadata = obj["metadata"]
    return int(metadata.get("labels", {}).get(VERSION) or metadata.get("annotations", {}).get("chart", 0))


class Watched(Fleet):
    def __init__(self, folder, seed, names="abc"):
        super().__init__(folder, seed, names)
        self.violations = []
        self.stories = defaultdict(Story)
        self.written = {}
        """By object, the edition that it last had."""
        self.made_by_hand = set()
        self.held = {name: {} for name in names}
        """By node and addon, the edition that its files are."""
        self._command = "", ""
        self._is_vouching = False
        self.server.observers.append(self._observe)

    def give(self, nodes, addon, edition, **keys):
        """None takes its files away."""
        if edition:
            self.stories[addon].editions[edition.number] = edition
        for node in nodes:
            old = (file for file in self.files[node] if addon_in(file) == addon)
            self.put([node], dict.fromkeys(old) | (edition.files(**keys) if edition else {}))
            self.held[node][addon] = edition
            self.log.append(f"{self.time:.2f} {node} has {edition or f'no {addon}'}")
        self.note_doubts()

    def note_doubts(self):
        for addon, story in self.stories.items():
            numbers = {each.number if (each := held.get(addon)) else 0 for held in self.held.values()}
            story.is_unsure |= self.secrets_quota and numbers != {story.wanted}

    def folder_of(self, addon):
        return self.stories[addon].stored.get("name", addon)

    def tell(self, verb, addon, **details):
        story, self._command = self.stories[addon], (verb, addon)
        story.is_unsure |= self.secrets_quota
        self.log.append(f"{self.time:.2f} {verb} {addon} {details}")
        try:
            return self._vouching(details, lambda: self.laptop.tell(verb, self.folder_of(addon), **details))
        except KubeError:
            assert self.fault_rate or self.secrets_quota
            return None
        finally:
            self._command = "", ""

    def sync(self, node, **options):
        return self._vouching(options, lambda: self.nodes[node].sync(**options))

    def _vouching(self, options, command):
        self._is_vouching = options.get("wait", False)
        self._note_health()
        try:
            return command()
        finally:
            self._is_vouching = False

    def _note_health(self):
        for addon, story in self.stories.items():
            number, since = story.healthy
            if self.time >= since + GOOD_AFTER:
                story.good.add(number)
            pods = self.server.objects["deployments"].get(("default", f"{addon}-pods"))
            now = _number("deployments", pods) if pods and is_rolled_out(pods) else 0
            now *= self.written.get(f"{addon}-config") == now
            story.healthy = story.healthy if now == number else (now, self.time)
            if self._is_vouching:
                story.good.add(now)

    def _observe(self, who, plural, old, new):
        name = (old or new)["metadata"]["name"]
        if name == f"addonmgr.{SET}.state":
            self._note_health()
            state = unpack(base64.b64decode(new["data"]["inventory"]))
            by_age = sorted(state["addons"].items(), key=lambda each: _liveliness(each[1]))
            for addon, stored in {addon_in(n): each | {"name": n} for n, each in by_age}.items():
                self._report(f"{addon} was stored", who, self._state_fault(addon, stored))
        elif who and (plural in (*_APPLIED, "jobs") or name == LOGIN):
            self._report(
                f"{name} was {'written' if new else 'deleted'}", who, self._fault(who, plural, old, new)
            )
            if new and plural != "jobs":
                self.written[name] = _number(plural, new)
        if plural in _APPLIED:
            self._note_health()

    def _report(self, what, who, fault):
        if fault:
            self.violations.append(f"at {self.time:.2f} {what} by {who.node.name}, but {fault}")

    def _state_fault(self, addon, stored):
        story, verb = self.stories[addon], self._command[0] if self._command[1] == addon else ""
        before, rejected, story.stored = story.stored, story.wanted, stored
        if stored == before:
            return ""
        self.log.append(f"{self.time:.2f} STATE {stored['name']}: {story}")
        if story.is_unsure or self.fault_rate or not before.get("running"):
            story.untried.add(story.wanted)
        is_retried = verb in ("retry", "remove") and stored.get("command") != before.get("command")
        if story.wanted != rejected or is_retried or story.is_unsure:
            story.hold, story.may_roll_back = None, True
        if pause := stored.get("pause"):
            until = pause.get("until", math.inf) - self.server_time() + self.time
            story.paused = min(story.paused[0], self.time), until
        elif verb == "resume" or self.time >= story.paused[1] - IN_FLIGHT:
            story.paused = math.inf, math.inf
        fault = self._rollback_fault(story, before)
        if story.hold and not stored.get("rollback"):
            return "that ends a rollback"
        self.note_doubts()
        story.is_unsure &= self.secrets_quota or stored.get("serial") == before.get("serial")
        return fault

    def _rollback_fault(self, story, before):
        if not (rollback := story.stored.get("rollback")):
            return ""
        is_new = rollback != before.get("rollback")
        if is_new or not story.hold:
            story.hold = Hold(self.time, story.number_of(rollback["revision"]), story.wanted)
        if not is_new or rollback["by"] != "onFailure":
            return ""
        may_roll_back, story.may_roll_back = story.may_roll_back, False
        story.rollbacks.append(story.hold)
        if story.hold.target not in story.good:
            return f"it rolls back to {story.hold.target}, which was never good"
        if any(
            e["revision"] == story.stored["wanted"] and e.get("is_good") for e in story.stored["revisions"]
        ):
            return f"it rolls back from {story.wanted}, which was good"
        return "" if may_roll_back else "it rolls back a second time"

    def _fault(self, who, plural, old, new):
        name = (old or new)["metadata"]["name"]
        if not _number(plural, new or old):
            return ""
        story = self.stories[addon_in(name)]
        if story.is_unsure:
            story.untried.add(_number(plural, old or new))
            return ""
        is_rollback = who.request and who.request.verb == "rollback"
        if story.paused[0] + IN_FLIGHT < self.time < story.paused[1] and not is_rollback:
            return "its addon is paused"
        if not new:
            return story.hold and plural != "jobs" and self._bad_delete(story, plural, old)
        number = _number(plural, new)
        # As in Helm, a chart is rendered only once its new kinds are served.
        precedes_rendering = addon_in(name) == CHART and plural == "customresourcedefinitions" and not old
        is_untried = number in story.untried or precedes_rendering or self.written.get(name) == number
        if story.editions[number].flaw == "refused" and not is_untried:
            return f"the dry run of {number} is refused"
        is_repair = self.written.get(name) == number
        if (
            story.hold
            and self.time > story.hold.since + IN_FLIGHT
            and number != story.hold.target
            and not is_repair
        ):
            return f"that is of {number}, while a rollback to {story.hold.target} holds"
        return ""

    def _bad_delete(self, story, plural, old):
        name, (since, target, rejected) = old["metadata"]["name"], story.hold
        if name in story.editions[target].names and self.time > since + IN_FLIGHT:
            return "the rollback runs it"
        if not rejected or name not in story.editions[rejected].names:
            return ""
        if plural in _PROTECTED:
            return "a rollback never deletes that kind"
        return "the upgrade did not create it" if old["metadata"]["uid"] in self.made_by_hand else ""

    def make_by_hand(self, name):
        if name not in self.live:
            metadata = {"name": name, "namespace": "default", "uid": f"{name} at {self.time}"}
            made = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"version": "0"}}
            metadata["managedFields"] = [
                {"manager": "kubectl", "operation": "Update", "fieldsV1": {"f:data": {}}}
            ]
            self.made_by_hand.add(metadata["uid"])
            self.server.store(None, "configmaps", None, made)


def _liveliness(stored):
    """A name that an addon had before it was removed may still be in the state."""
    return bool(stored.get("wanted")), bool(stored.get("rollback")), bool(stored.get("revisions"))
