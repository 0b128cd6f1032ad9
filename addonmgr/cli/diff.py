"""`addonmgr diff`: what a sync would do."""

import sys
from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import option, set_options
from addonmgr.cli.terminal import say

if TYPE_CHECKING:
    from addonmgr.core.outcome import Outcome

_EXAMPLES = """\b
Exit codes: 0 no changes; 1 changes; 2 an error, or pruning would be held.

\b
Examples:
  addonmgr diff
  addonmgr diff --addon-path ./next-release --name production
"""
_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


@click.command(epilog=_EXAMPLES)
@set_options
@option("--prune-legacy", is_flag=True, help="Also show what `sync --prune-legacy` would delete.")
def diff(**options: Any) -> None:
    """Show what sync would create, change and prune. Writes nothing."""
    from addonmgr.cli.session import open_session, walk_once
    from addonmgr.cli.sync_view import show_troubles
    from addonmgr.engine.settings import Purpose

    with open_session(Purpose.DIFF, **options) as session:
        _, report = walk_once(session, json=False, error_code=2)
    changes = [outcome for outcome in report.outcomes if outcome.action]
    for outcome in changes:
        _show(outcome)
    show_troubles(report)
    sys.exit(2 if report.has_errors or report.hold else 1 if changes else 0)


def _show(outcome: "Outcome") -> None:
    import difflib

    from addonmgr.cli.yaml_lines import yaml_lines

    say(f"# {outcome.ref} would be {outcome.action}: {outcome.message}", "yellow")
    old = f"cluster: {outcome.ref}" if outcome.before else "/dev/null"
    new = f"{outcome.file}: {outcome.ref}" if outcome.after else "/dev/null"
    for line in difflib.unified_diff(
        yaml_lines(outcome.before), yaml_lines(outcome.after), old, new, lineterm=""
    ):
        say(line, _COLOURS.get(line[:1]))
