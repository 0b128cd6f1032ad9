"""`addonmgr vendor` and `addonmgr outdated`: the only commands that reach a chart's repository or a URL."""

import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from addonmgr.cli.options import (
    Duration,
    as_addon_name,
    directory_options,
    group,
    no_such_addon,
    option,
    output_option,
)
from addonmgr.cli.terminal import Row, console, fail, print_json, say, show_problems, table
from addonmgr.core.text import count, printable, some

if TYPE_CHECKING:
    from addonmgr.cli.every_profile import Picks
    from addonmgr.core.model import Json, Problem
    from addonmgr.source.settings.lock import Download
    from addonmgr.vendor.folders import Folder

_VENDOR = """\b
Exit codes: 0 done; 1 errors, so nothing is changed; 2 bad usage.

\b
Examples:
  addonmgr vendor --addon-path ./addons
  addonmgr vendor cilium --update --addon-path ./addons
"""
_OUTDATED = """\b
Exit codes: 0 done, whether or not anything is newer; 1 errors; 2 bad usage.

\b
Examples:
  addonmgr outdated --addon-path ./addons
  addonmgr outdated cilium --profile prod -o json --addon-path ./addons
"""

_options = group(
    click.argument("addon", required=False),
    directory_options,
    option(
        "--timeout", type=Duration(1), default="2m", show_default=True, help="The limit for each download."
    ),
    option("--plain-http", is_flag=True, help="Let helm use HTTP, as for an OCI registry that has no TLS."),
)


@click.command(epilog=_VENDOR)
@_options
@click.option("--update", is_flag=True, help="Fetch everything again, and lock it as it is now.")
def vendor(addon: str | None, update: bool, timeout: float, plain_http: bool, **where: Any) -> None:
    """Fetch and lock the charts and URLs that any profile names."""
    from addonmgr.vendor.commit import commit
    from addonmgr.vendor.helm import ChartFetcher
    from addonmgr.vendor.plan import plan_folder
    from addonmgr.vendor.urls import download

    @cache
    def fetch(each: "Download") -> bytes:
        with _progress(f"fetching {each}") as tell:
            return (
                ChartFetcher(timeout, plain_http).pull(each)
                if each.chart
                else download(each.url, timeout, tell)
            )

    found = _read(addon, None, where)
    everywhere = [folder for folders in found.values() for folder in folders]
    # Below a disabled folder, settings need only be whole under the profiles that enable it.
    whole = {folder.path: folder for folder in reversed(everywhere) if not folder.faults}
    problems = _faults(found, lambda folder: folder.enabled or folder.path not in whole)
    folders = [] if problems else sorted(whole.values(), key=lambda folder: folder.key)
    plans = [plan_folder(folder, fetch, update=update) for folder in folders]
    problems += (each for plan in plans for each in plan.problems)
    show_problems(problems)
    if any(each.error for each in problems):
        say("nothing was changed", stderr=True)
        sys.exit(1)
    try:
        commit(plans)
    except OSError as error:
        place = Path(error.filename).parent if error.filename else "the directory"
        fail(f"cannot write to {place} ({error.strerror}): mend that, and run this again")
    for line in (changes := [line for plan in plans for line in plan.changes]):
        say(line)
    locked = count(sum(len(folder.settings.all_downloads) for folder in folders), "download")
    say(f"{locked} locked, {count(len(changes), 'change')}", stderr=True)


@click.command(epilog=_OUTDATED)
@_options
@output_option
def outdated(
    addon: str | None, profiles: "Picks | None", output: str, timeout: float, plain_http: bool, **where: Any
) -> None:
    """List the newer versions of each chart, for each profile."""
    from addonmgr.core.addon.profiles import in_words
    from addonmgr.core.model import SETTINGS_FILE, Problem
    from addonmgr.core.semver import newer
    from addonmgr.source.files.tree import join
    from addonmgr.source.interface import Failed
    from addonmgr.vendor.helm import ChartFetcher

    found, helm = _read(addon, profiles, where), ChartFetcher(timeout, plain_http)
    users: defaultdict[tuple[str, str, Download], list[Picks]] = defaultdict(list)
    for picks, folders in found.items():
        for folder in folders:
            for chart in (each for each in folder.settings.downloads if each.chart and folder.enabled):
                users[folder.key, folder.addon, chart].append(picks)
    problems, charts, rows = _faults(found, lambda folder: folder.enabled), [], []
    for (key, name, chart), used_by in sorted(users.items(), key=lambda each: each[0][0]):
        versions, error = None, None
        try:
            with _progress(f"asking {chart.source} for {chart.chart}"):
                versions = newer(chart.version, helm.versions(chart))
        except Failed as failed:
            problems.append(
                Problem(join(key, SETTINGS_FILE), chart.line, f"{chart}: {(error := str(failed))}")
            )
        latest = None if versions is None else [*versions, chart.version][0]
        about: Json = {"addon": name, "folder": key, "repo": chart.source, "chart": chart.chart}
        about |= {"profiles": [",".join(each) for each in used_by], "version": chart.version}
        charts.append(about | {"latest": latest, "newer": versions, "error": error})
        words = "unknown" if versions is None else some(versions, 4) or "none"
        who = "all" if profiles is None and len(used_by) == len(found) else in_words(*used_by)
        rows.append(Row([key, chart.chart, who, chart.version, words]))
    if output == "json":
        print_json({"charts": charts, "errors": list(map(str, problems))})
    elif rows:
        colours = {"none": "green", "unknown": "red"}
        table(("ADDON", "CHART", "FOR", "VERSION", "NEWER"), rows, colours, may_cut=("CHART", "FOR"))
    elif not problems:
        say("no chart comes from a repository: name one with `helm.repo`", stderr=True)
    show_problems(problems)
    sys.exit(int(any(each.error for each in problems)))


def _read(addon: str | None, profiles: "Picks | None", where: dict[str, Any]) -> "dict[Picks, list[Folder]]":
    """From here on a signal unwinds the stack, which ends helm and removes its files."""
    from addonmgr.cli.every_profile import to_cover
    from addonmgr.source.directory import directories, named_profiles
    from addonmgr.vendor.commit import SIGNALS
    from addonmgr.vendor.folders import read_folders

    for number in SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    root, source = where["addon_path"], click.get_current_context().get_parameter_source
    # Work on a checkout must not write to this machine's own admission directory.
    given = {name for name in ("addon_path", "admission_path") if source(name) is not ParameterSource.DEFAULT}
    is_checkout = given == {"addon_path"}
    _, *admission = directories(Path(root), None if is_checkout else Path(where["admission_path"]))
    more = [folder for each in admission for folder in read_folders(str(each.root), (), admission=True)]
    named = named_profiles(Path(root))
    found = {picks: read_folders(root, picks) + more for picks in to_cover(profiles, named)}
    if addon is None:
        return found
    name, known = as_addon_name(addon), {e.addon for each in found.values() for e in each}
    if name not in known:
        show_problems(_faults(found, lambda folder: not folder.key))
        fail(no_such_addon(name, known - {""}, root))
    return {picks: [e for e in each if e.addon == name or not e.key] for picks, each in found.items()}


def _faults(found: "dict[Picks, list[Folder]]", counts: "Callable[[Folder], bool]") -> "list[Problem]":
    from addonmgr.cli.every_profile import merged

    return merged({picks: [f for e in each if counts(e) for f in e.faults] for picks, each in found.items()})


@contextmanager
def _progress(doing: str) -> Iterator[Callable[[int, int | None], None]]:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = BarColumn(20), TaskProgressColumn(), TimeElapsedColumn()
    words = TextColumn("{task.description}", markup=False)
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    with Progress(*columns, words, console=console(stderr=True), transient=True) as bar:
        task = bar.add_task(printable(doing), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
