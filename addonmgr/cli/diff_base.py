"""`addonmgr diff --base`: this directory against a git revision or another directory."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from addonmgr.cli import diff_view as view
from addonmgr.cli.every_profile import Picks, merged, to_cover
from addonmgr.cli.options import addon_named, as_addon_name
from addonmgr.cli.report_json import object_json, problems_json
from addonmgr.cli.terminal import fail
from addonmgr.core.addon.changes import AddonChanges
from addonmgr.core.addon.profiles import in_words
from addonmgr.core.addon.state import is_lower
from addonmgr.core.model import SETTINGS_FILE, Json, Problem
from addonmgr.core.object.outcome import State
from addonmgr.engine.offline.addons import compare
from addonmgr.engine.offline.contents import Checkout, Contents, without_key
from addonmgr.source import git
from addonmgr.source.directory import named_profiles
from addonmgr.source.interface import Failed


class Comparison(NamedTuple):
    by_profiles: Mapping[Picks, Sequence[AddonChanges]]
    problems: list[Problem]

    @property
    def has_changes(self) -> bool:
        return any(each.is_sent for addons in self.by_profiles.values() for each in addons)

    def sections(self) -> list[view.Section]:
        """An addon that changes alike under several profiles has one."""
        alike: list[tuple[AddonChanges, list[Picks]]] = []
        for picks, addons in self.by_profiles.items():
            for changes in addons:
                if not (same := next((where for each, where in alike if each == changes), [])):
                    alike.append((changes, same))
                same.append(picks)
        sections = (view.Section(changes, self._in_words(where)) for changes, where in alike)
        return sorted(sections, key=lambda each: each.changes.name)

    def _in_words(self, picks: Sequence[Picks]) -> str:
        if not any(self.by_profiles):
            return ""
        return "every profile" if len(picks) == len(self.by_profiles) > 1 else in_words(*picks)

    def document(self, base: str) -> Json:
        results = [
            {
                "profiles": picks,
                "summary": {each.name: each.summary() for each in addons},
                "objects": [
                    object_json(outcome) | {"diff": view.as_text(outcome, base)}
                    for each in addons
                    for outcome in each.outcomes
                ],
            }
            for picks, addons in self.by_profiles.items()
        ]
        return {
            "changed": self.has_changes,
            "base": base,
            "results": results,
            "problems": problems_json(self.problems),
        }


def against(base: str, addon: str | None, kube_version: str | None, options: Mapping[str, Any]) -> Comparison:
    path, admission = Path(options["addon_path"]), Path(options["admission_path"])
    if not path.is_dir():
        fail(f"the directory {path} does not exist: give it with --addon-path", 2)
    vars_file = options["vars_file"] and Path(options["vars_file"])
    head = Checkout(path, admission, vars_file, kube_version, stands_in=True)
    with _base_paths(base, path, admission, vars_file) as where:
        old = Checkout(*where, kube_version, stands_in=True, is_running=True, cache=head.loader.cache)
        had, has = named_profiles(old.path), named_profiles(path)
        changes, problems, known = {}, {}, set[str]()
        for picks in to_cover(options["profiles"], has):
            # No cluster has a profile that is new, so that is shown against none.
            before = old.read([name for name in picks if name in had])
            after = head.read(picks, before.charts)
            changes[picks], known = compare(before, after), known | before.addons | after.addons
            if addon is not None:
                name = as_addon_name(addon)
                changes[picks] = [each for each in changes[picks] if each.name == name]
                before, after = before.only(name), after.only(name)
            problems[picks] = list(_problems(before, after, changes[picks], options["allow_empty"]))
    if addon is not None:
        addon_named(addon, known, f"{path} or {base}")
    gone = (name for name in had if name not in has and options["profiles"] is None)
    message = "the profile {} is gone, so a cluster that uses it would take no more changes"
    return Comparison(
        changes, merged(problems) + [Problem(SETTINGS_FILE, 0, message.format(e), False) for e in gone]
    )


def _problems(
    before: Contents, after: Contents, changes: Sequence[AddonChanges], allow_empty: bool
) -> Iterator[Problem]:
    """A change that mends the base must be able to pass."""
    yield from (own := without_key(after))
    for each in without_key(before):
        if each.error and each not in own:
            message = f"the base has an error here, so what this holds may be shown as new: {each.message}"
            yield replace(each, message=message, error=False)
    for outcome in (outcome for each in changes for outcome in each.outcomes):
        if outcome.state is State.FAILED:
            yield Problem(outcome.file, outcome.line, f"{outcome.ref}: {outcome.message}")
        yield from (
            Problem(outcome.file, outcome.line, f"{outcome.ref}: {e}", False) for e in outcome.warnings
        )
    if is_lower(after.release, before.release):
        yield Problem(
            SETTINGS_FILE, 0, "its `release` is lower than the base's, so no node would apply these files"
        )
    if before.declared and not (after.declared or allow_empty or any(f.doubt for f in after.files.values())):
        yield Problem("", 0, "the directory holds no addons, so pruning would be held; pass --allow-empty")


@contextmanager
def _base_paths(
    base: str, path: Path, admission: Path, vars_file: Path | None
) -> Iterator[tuple[Path, Path, Path | None]]:
    if os.path.isdir(base):
        if git.is_revision(path, base):
            fail(f"{base} is both a directory and a git revision: write ./{base} or {base}^0", 2)
        yield Path(base).absolute(), admission, vars_file
        return
    with tempfile.TemporaryDirectory(prefix="addonmgr-") as folder:
        try:
            addons, controls, *more = git.export(
                base, [path, admission, *filter(None, [vars_file])], Path(folder)
            )
        except Failed as error:
            fail(error, 2)
        # The directory itself may be new, or a link that leads out of the copy.
        if addons.resolve().is_relative_to(Path(folder).resolve()):
            addons.resolve().mkdir(parents=True, exist_ok=True)
        yield addons, controls, next(filter(os.path.exists, more), vars_file)
