"""`addonmgr init`: start a directory from the shipped addons."""

import shlex
from typing import TYPE_CHECKING

import click

from addonmgr.cli.terminal import fail, say

if TYPE_CHECKING:
    from pathlib import Path


@click.command(epilog="\b\nExample:\n  addonmgr init /etc/kubernetes/addons")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, readable=False))
def init(directory: str) -> None:
    """Write the shipped addons into DIR, overwriting nothing."""
    from pathlib import Path

    if not directory:
        raise click.BadParameter("it is empty; give . for the current folder", param_hint="DIR")
    shipped = _shipped(Path(__file__).parents[1])
    for source in sorted(shipped.rglob("*.yaml")):
        target = Path(directory) / source.relative_to(shipped)
        try:
            written = _write_new(target, source.read_bytes())
        except OSError as error:
            fail(f"cannot write {target}: {error.strerror}; give a folder that you may write to")
        say(f"wrote {target}" if written else f"kept {target}, which exists already")
    say(f"Apply them with: addonmgr sync --addon-path {shlex.quote(directory)}")


def _shipped(package: "Path") -> "Path":
    """A wheel carries the checkout's addons/ inside the package."""
    return package / "shipped" if (package / "shipped").is_dir() else package.parent / "addons"


def _write_new(target: "Path", content: bytes) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.touch(exist_ok=False)
    except FileExistsError:
        return False
    try:
        target.write_bytes(content)
    except OSError:
        # The next run would keep a half-written file as the operator's own.
        target.unlink()
        raise
    return True
