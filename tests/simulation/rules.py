"""The rules that must hold at every write. They see only files and the server, and share no product code."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.fleet import VARS, Fleet, mode_of, text_of
from tests.simulation.programs import LOGIN
from tests.simulation.world import DELAY

PAUSED, KEEP = {"addonmgr/paused": "true"}, {"addonmgr/prune": "false"}
BROKEN = "a: ["
SLACK = 6.0
"""A walk of the directory vouches for 5 s."""
NOTICED = 5.0
"""With no faults, a daemon has told the cluster of its files after this long."""
_NUMBER = re.compile(r'\b(version|value|overlay|patch|level)"?: "?(\d+)')


def objects_in(files):
    return {name: spec for each in files.values() if isinstance(each, dict) for name, spec in each.items()}


def names_in(files):
    names = set(objects_in(files))
    return names | {LOGIN} if "web" in names else names


def numbers_in(files):
    """By object and field. A number that all of a source's objects get is listed under its field alone."""
    numbers = {(name, "version"): spec.version for name, spec in objects_in(files).items()}
    for file, text in files.items():
        for name, number in _NUMBER.findall(text if isinstance(text, str) else ""):
            numbers["chart" if file.endswith("Chart.yaml") else name] = int(number)
    return numbers


def fields_of(plural, obj):
    """Each number in what was written, under the key that `numbers_in` has for it."""
    name = obj["metadata"]["name"]
    data = {"secrets": obj["metadata"].get("annotations"), "jobs": obj.get("spec")}.get(plural) or obj["data"]
    keys = {"version": (name, "version")}
    return {
        keys.get(key, key): int(text) for key, text in data.items() if text.isdecimal() and key != "template"
    }


def is_unknown(files):
    """A file cannot be parsed, or a chart has lost its values."""
    charts = (
        file.replace("addonmgr.yaml", "chart/values.yaml")
        for file in files
        if file.endswith("web/addonmgr.yaml")
    )
    return BROKEN in files.values() or any(values not in files for values in charts)


def addon_of(file):
    return file.partition("/")[0]


@dataclass
class Lack:
    """A time for which a node's directory was without an object that it had held."""

    node: str
    begin: float
    was_watched: bool
    holders: set[str]
    """The other nodes whose daemon has surely held the object all that time."""
    leader: str | None
    """If one node has led all that time."""
    end: float = math.inf
    was_synced: bool = False
    unreadable: list[tuple[float, float]] = field(default_factory=list)

    def why_not_enough(self, now):
        end, delay = min(self.end + SLACK, now), 0 if self.was_synced else DELAY
        if min(self.end, now) - self.begin < delay:
            return "its manifest was not gone for the whole delay"
        if any(since + SLACK < self.begin + delay and until >= end for since, until in self.unreadable):
            return "a file cannot be parsed, or a source cannot be built"
        awaited = self.holders & {self.leader} if self.was_watched else self.holders
        return f"node {min(awaited)} still holds it" if awaited and not self.was_synced else ""


class Judged(Fleet):
    def __init__(self, folder, seed):
        super().__init__(folder, seed)
        self.violations = []
        self.calm_since = self.time
        """Since when no file has changed, no daemon has started, and nothing has failed."""
        self._lacks = defaultdict(list)
        self._unreadable = {name: [] for name in self.nodes}
        self._written = defaultdict(list)
        """By object and field, each number in order."""
        self._rollbacks = {}
        """For a number that has been asked for again, the highest one that it may replace."""
        self._passwords = []
        """Each that was written, with the chart's inputs."""
        self._chart_versions = set()
        self._last_hook = None
        self._chart_changed = False
        self.server.observers.append(self._observe)

    @property
    def is_calm(self):
        return (
            not (self.fault_rate or self.loss_rate or self.secrets_quota)
            and self.time > self.calm_since + NOTICED
        )

    def daemons_beside(self, node):
        return [name for name, each in self.nodes.items() if each.daemon and name != node]

    def put(self, nodes, changes):
        for node in nodes:
            before = dict(self.files[node])
            super().put([node], changes)
            self._note_files(node, before, self.files[node])

    def _note_files(self, node, before, after):
        old, new = names_in(before), names_in(after)
        spans, is_broken = self._unreadable[node], is_unknown(after)
        if is_broken and not is_unknown(before):
            spans.append([self.time, math.inf])
        elif spans and not is_broken:
            spans[-1][1] = min(spans[-1][1], self.time)
        for name in old - new:
            others = self.daemons_beside(node) if self.is_calm else ()
            holders = {other for other in others if name in names_in(self.files[other])}
            is_watched = bool(self.nodes[node].daemon)
            self._lacks[name].append(
                Lack(node, self.time, is_watched, holders, self.leader, unreadable=spans)
            )
        for name in old ^ new:
            for lack in self._lacks[name]:
                lack.holders.discard(node)
                if name in new and lack.node == node:
                    lack.end = min(lack.end, self.time)
        if (chart := self._chart_files(after)) != self._chart_files(before):
            self._chart_versions.add(chart)
            self._chart_changed = True

    def _chart_files(self, files):
        return tuple(sorted((f, text_of(text)) for f, text in files.items() if "web/" in f or f == VARS))

    def note_sync(self, node):
        """It also prunes at once what another node has removed, if its files give that node's revision."""
        for name in self._lacks.keys() - names_in(self.files[node]):
            for lack in self._lacks[name]:
                lack.was_synced |= lack.end == math.inf

    def note_restore_of_etcd(self):
        """What was pruned comes back, and may be pruned again."""
        for name in self.deleted:
            self._lacks[name].append(Lack("", -math.inf, True, set(), None, self.time))

    def allow_rollback(self, numbers, highest):
        for each in numbers.items():
            self._rollbacks[each] = max(self._rollbacks.get(each, 0), highest)

    def allow_found_rollback(self, node, files, highest):
        """Old files at a start may be a rollback, unless another daemon has the same of what runs."""

        def folder(of, addon):
            return {file: text for file, text in of.items() if addon_of(file) in (addon, VARS)}

        own, others = self.files[node], self.daemons_beside(node) if self.is_calm else ()
        shared = {
            file: text
            for file, text in own.items()
            if file != VARS
            and any(folder(own, addon_of(file)) == folder(self.files[e], addon_of(file)) for e in others)
        }
        kept = {key for key, number in numbers_in(shared).items() if self._last(key) == number}
        self.allow_rollback({key: n for key, n in numbers_in(files).items() if key not in kept}, highest)

    def _last(self, key):
        return max(
            (each[-1] for (_, field), each in self._written.items() if field == key and each), default=0
        )

    def _observe(self, who, plural, old, new):
        leader = self.leader
        for lack in (lack for lacks in self._lacks.values() for lack in lacks if lack.holders):
            lack.holders &= set(self.daemons_beside(lack.node))
            lack.leader = lack.leader if lack.leader == leader else None
        metadata = (old or new)["metadata"]
        if who and metadata["namespace"] == "default" and (fault := self._fault(plural, old, new)):
            verb = "wrote" if new else "deleted"
            self.violations.append(
                f"at {self.time:.2f} {who.node.name} {verb} {metadata['name']}, but {fault}"
            )

    def _fault(self, plural, old, new):
        name = (old or new)["metadata"]["name"]
        if old and old["metadata"].get("annotations") == PAUSED:
            return "it is paused"
        if plural == "jobs":
            return new and (self._repeated_hook(new) or self._downgrade(plural, new))
        if not new:
            return self._bad_delete(name, old)
        if old and old["data"] == new["data"]:
            return ""
        if old and mode_of(new) == "EnsureExists":
            return "it is EnsureExists"
        return self._downgrade(plural, new) or (name == LOGIN and self._new_password(new))

    def _bad_delete(self, name, old):
        if mode_of(old) != "Reconcile" or old["metadata"].get("annotations") == KEEP:
            return "it asks to be kept"
        reasons = [lack.why_not_enough(self.time) for lack in self._lacks[name]]
        self._lacks[name] = [lack for lack in self._lacks[name] if lack.end == math.inf]
        return "" if "" in reasons else reasons[-1] if reasons else "no node that held it has removed it"

    def _downgrade(self, plural, new):
        """A number that was never written may come from a file that no daemon has seen, and so is new."""
        fault = ""
        for key, number in fields_of(plural, new).items():
            history = self._written[new["metadata"]["name"], key]
            if number in history and self._rollbacks.get((key, number), 0) < history[-1] > number > 0:
                fault = f"that is a downgrade of {key} from {history[-1]} to {number}"
            history.append(number)
        return fault

    def _repeated_hook(self, job):
        login = self.server.objects["secrets"].get(("default", LOGIN))
        is_applied = login and job["spec"].items() <= login["metadata"]["annotations"].items()
        is_repeat = job["spec"] == self._last_hook and (is_applied or not self._chart_changed)
        self._last_hook, self._chart_changed = job["spec"], False
        return "that hook has run already" if is_repeat else ""

    def _new_password(self, login):
        inputs, password = login["metadata"]["annotations"], login["data"]["password"]
        earlier = [old for old_inputs, old in self._passwords if old_inputs == inputs]
        is_last = self._passwords and self._passwords[-1][0] == inputs
        self._passwords.append((inputs, password))
        is_stored = earlier and (is_last or len(self._chart_versions) < 5)
        return "those inputs had another password" if is_stored and earlier[-1] != password else ""
