"""The `addonmgr` command. Commands import what is heavy when they run, so that --help is quick."""

import atexit
import gc
import signal
import sys

import click

from addonmgr.cli.diff import diff
from addonmgr.cli.gpu import gpu
from addonmgr.cli.history import history
from addonmgr.cli.incident import pause, remove, resume, retry, rollback
from addonmgr.cli.init import init
from addonmgr.cli.render import images, render
from addonmgr.cli.run import run
from addonmgr.cli.status import status
from addonmgr.cli.sync import sync
from addonmgr.cli.validate import schema, validate
from addonmgr.cli.vendor import outdated, vendor

_USUAL = run, sync, diff, status, history, validate, render, images, vendor, outdated, gpu, init, schema
_EXAMPLES = """\b
Examples:
  addonmgr init addons                          start from the shipped addons
  addonmgr run --sandbox --addon-path addons    try them on a throwaway control plane
  addonmgr diff --addon-path addons             see what they would change in your cluster
  addonmgr rollback dns                         undo an upgrade, from any machine
"""


@click.group(
    commands=[*_USUAL, rollback, retry, pause, resume, remove],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=_EXAMPLES,
)
@click.version_option(package_name="addonmgr", prog_name="addonmgr")
def main() -> None:
    """Keep a Kubernetes cluster in step with a directory of addon manifests."""
    # A short command makes many objects and few cycles. Collecting, now or at exit, would only revisit them.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # So that a command clears away its temporary files and processes.
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))


@main.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(addonmgr completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the shell's completion script."""
    from click.shell_completion import shell_complete

    shell_complete(main, {}, "addonmgr", "_ADDONMGR_COMPLETE", f"{shell}_source")
