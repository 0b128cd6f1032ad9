"""Judges the rules that a scan left open, because only a chart's objects could match them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from addonmgr.core.model import Problem, SourceFile
from addonmgr.source.settings.patches import suspects, unmatched_problem, withhold
from addonmgr.source.settings.scope import Rule

Changes = dict[str, SourceFile | None]
Matches = dict[Rule, bool | None]
"""Whether each open rule selects an object of one chart. None until the chart is rendered."""


class OpenRules:
    def __init__(self) -> None:
        self._files: dict[str, SourceFile] = {}
        self._charts: Mapping[str, Matches] = {}
        self._unmatched: list[Rule] = []
        self._withheld: dict[str, SourceFile] = {}
        self._undecided: list[tuple[list[str], list[str]]] = []
        """For each such rule, the charts that have yet to tell, and the files that it could mean."""

    def take(self, changes: Changes, charts: Mapping[str, Matches]) -> Changes:
        """The changes, and with them the files that are withheld now or no longer."""
        if not changes and charts == self._charts:
            return {}
        for path, file in changes.items():
            self._files.pop(path, None)
            self._files |= {path: file} if file else {}
        self._charts = charts
        self._judge()
        files = withhold(self._files, self._unmatched) if self._unmatched else {}
        freed = {path: self._files.get(path) for path in self._withheld}
        self._withheld = {path: file for path, file in files.items() if file is not self._files[path]}
        return freed | changes | self._withheld

    def _judge(self) -> None:
        answers: defaultdict[Rule, dict[str, bool | None]] = defaultdict(dict)
        for path, matches in self._charts.items():
            for rule, answer in matches.items():
                answers[rule][path] = answer
        self._unmatched, self._undecided = [], []
        for rule, by_chart in answers.items():
            if any(by_chart.values()):
                continue
            if silent := [path for path, answer in by_chart.items() if answer is None]:
                self._undecided.append((silent, list(suspects(self._files, rule))))
            else:
                self._unmatched.append(rule)

    def problems(self) -> Iterator[Problem]:
        return map(unmatched_problem, self._unmatched)

    def waiting(self, is_coming: Callable[[str], bool]) -> set[str]:
        """The files that a chart may be about to have withheld. One that itself waits holds nobody up."""
        return {
            path
            for silent, meant in self._undecided
            if any(map(is_coming, silent))
            for path in meant
            if path not in silent
        }
