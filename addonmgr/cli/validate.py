"""`addonmgr validate` and `addonmgr schema`: the checks that need no cluster."""

import os
import sys

import click

from addonmgr.cli.options import directory_options
from addonmgr.cli.terminal import print_json, say

_EXAMPLES = """\b
Exit codes: 0 no errors; 1 errors; 2 bad usage.

\b
Example:
  addonmgr validate --addon-path ./addons
"""


@click.command(epilog=_EXAMPLES)
@directory_options
def validate(addon_path: str, admission_path: str, vars_file: str | None) -> None:
    """Check the directory without a cluster, for CI and pre-commit."""
    from dataclasses import replace
    from pathlib import Path

    from addonmgr.core.text import count
    from addonmgr.engine.offline import check

    objects, problems = check(Path(addon_path), Path(admission_path), Path(vars_file) if vars_file else None)
    for problem in problems:
        # So that an editor or a CI annotation can open it.
        path = os.path.join(addon_path, problem.file)
        path = os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
        message = problem.message if problem.error else f"warning: {problem.message}"
        say(
            str(replace(problem, file=path, line=problem.line or 1, message=message)),
            "red" if problem.error else "yellow",
        )
    errors = sum(problem.error for problem in problems)
    say(
        f"{count(objects, 'object')}, {count(errors, 'error')}, {count(len(problems) - errors, 'warning')}",
        stderr=True,
    )
    sys.exit(int(errors > 0))


@click.command(epilog="\b\nExample:\n  addonmgr schema > addonmgr.schema.json")
def schema() -> None:
    """Print the JSON Schema of addonmgr.yaml, for editors."""
    from addonmgr.source.settings.model import json_schema

    print_json(json_schema())
