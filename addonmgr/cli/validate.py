"""`addonmgr validate` and `addonmgr schema`: the checks that need no cluster of yours."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import directory_options, kube_version_option
from addonmgr.cli.terminal import fail, print_json, say

if TYPE_CHECKING:
    from addonmgr.core.model import Problem
    from addonmgr.engine.offline.contents import Checkout, Contents

_EXAMPLES = """\b
Exit codes: 0 no errors; 1 errors; 2 bad usage.

\b
Examples:
  addonmgr validate --addon-path ./addons
  addonmgr validate --addon-path ./addons --profile prod --sandbox --kube-version 1.34
"""


@click.command(epilog=_EXAMPLES)
@directory_options
@kube_version_option
@click.option("--sandbox", is_flag=True, help="Also have a throwaway API server judge every object.")
def validate(profiles: tuple[str, ...] | None, sandbox: bool, **where: Any) -> None:
    """Check the directory without a cluster.

    It is checked with no profile and with each, unless --profile says which.
    """
    from addonmgr.cli.every_profile import merged, to_cover
    from addonmgr.core.addon.profiles import in_words
    from addonmgr.core.text import count
    from addonmgr.engine.offline.contents import Checkout
    from addonmgr.source.directory import named_profiles

    checkout, found, objects = Checkout(**where, stands_in=True), {}, 0
    for picks in to_cover(profiles, named_profiles(checkout.path)):
        contents, refusals = _rehearse(checkout, picks) if sandbox else (checkout.read(picks), [])
        found[picks], objects = [*_problems(contents), *refusals], max(objects, len(contents.declared))
    problems = merged(found)
    for problem in problems:
        _tell(problem, where["addon_path"])
    errors = sum(problem.error for problem in problems)
    covered = f"with {in_words(*found)}: {'up to ' if len(found) > 1 else ''}" if any(found) else ""
    tally = count(objects, "object"), count(errors, "error"), count(len(problems) - errors, "warning")
    say(covered + ", ".join(tally), stderr=True)
    sys.exit(int(errors > 0))


def _problems(contents: "Contents") -> "list[Problem]":
    from addonmgr.core.model import Problem
    from addonmgr.engine.offline.contents import without_key
    from addonmgr.gpu.conflicts import competing_plugins

    message = "not checked, as it is encrypted and nothing here opens it; the rest is checked with stand-ins"
    stood_in = (file for key in contents.stood_in for file in contents.encrypted[key])
    notes = (Problem(file, 0, message, error=False) for file in stood_in)
    return [*without_key(contents), *competing_plugins(contents.objects), *notes]


def _rehearse(checkout: "Checkout", picks: tuple[str, ...]) -> "tuple[Contents, list[Problem]]":
    """On a server of its own, which no other profile's CRDs have reached."""
    from addonmgr.cli.session import open_sandbox
    from addonmgr.engine.offline.rehearsal import Rehearsal
    from addonmgr.kube.client import Client
    from addonmgr.kube.errors import KubeError
    from addonmgr.kube.kubeconfig import Kubeconfig

    with open_sandbox(".".join(checkout.version[1:].split(".")[:2]), controllers=False) as plane:
        try:
            rehearsal = Rehearsal(Client(Kubeconfig((str(plane.kubeconfig),))))
            contents = checkout.read(picks, install=rehearsal.install)
            return contents, rehearsal.check(contents)
        except KubeError as error:
            fail(f"the sandbox has failed, so the directory is not checked: {error}")


def _tell(problem: "Problem", addon_path: str) -> None:
    """So that an editor or a CI annotation can open it."""
    from dataclasses import replace
    from pathlib import Path

    path = os.path.join(addon_path, problem.file)
    path = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
    message = problem.message if problem.error else f"warning: {problem.message}"
    shown = replace(problem, file=path, line=problem.line or 1, message=message)
    say(str(shown), "red" if problem.error else "yellow")


@click.command(epilog="\b\nExample:\n  addonmgr schema > addonmgr.schema.json")
def schema() -> None:
    """Print the JSON Schema of addonmgr.yaml, for editors."""
    from addonmgr.source.settings.model import json_schema

    print_json(json_schema())
