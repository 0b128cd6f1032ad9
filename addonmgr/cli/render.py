"""`addonmgr render` and `addonmgr images`: what the directory asks for, with no cluster."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from addonmgr.cli.options import as_addon_name, directory_options, kube_version_option, no_such_addon
from addonmgr.cli.terminal import fail, say, show_problems

if TYPE_CHECKING:
    from addonmgr.core.model import Problem
    from addonmgr.engine.offline.contents import Contents

_CODES = "\b\nExit codes: 0 done; 1 errors, so something is missing; 2 bad usage.\n\n"
_RENDER = """\b
Examples:
  addonmgr render --addon-path ./addons
  addonmgr render dns --addon-path ./addons --vars-file prod.yaml
"""
_IMAGES = """\b
Examples, to fill the mirror that `images` names, and to check for gaps:
  addonmgr images --mirrored --addon-path ./addons | xargs -rn2 crane copy
  addonmgr images --unmirrored --addon-path ./addons
"""


@click.command(epilog=_CODES + _RENDER)
@click.argument("addon", required=False)
@directory_options
@kube_version_option
def render(addon: str | None, **options: Any) -> None:
    """Print what would be sent, as YAML, with secret values hidden."""
    from addonmgr.cli.yaml_lines import yaml_lines
    from addonmgr.core.object.outcome import with_template
    from addonmgr.core.object.redact import hide_values
    from addonmgr.core.text import printable

    contents = next(_read(addon, **options))
    for want in (*contents.objects, *contents.hooks):
        manifest, body = want.manifest, want.in_namespace()
        _, shown = hide_values(None, body, sensitive=manifest.sensitive)
        source = with_template(manifest.file, manifest.template)
        click.echo("\n".join(["---", f"# {printable(source)}", *yaml_lines(shown)]))
    _finish(contents.problems)


@click.command(epilog=_CODES + _IMAGES)
@click.argument("addon", required=False)
@directory_options
@kube_version_option
@click.option(
    "--mirrored", is_flag=True, help="List only what `images` rewrites: the original, then the mirror's."
)
@click.option("--unmirrored", is_flag=True, help="List only what no rule covers, and exit 1 if there is any.")
def images(addon: str | None, mirrored: bool, unmirrored: bool, **options: Any) -> None:
    """List each container image once, as the cluster would pull it."""
    from addonmgr.core.model import SECRET
    from addonmgr.source.settings.images import images_in
    from addonmgr.source.settings.mirrors import full_name

    if mirrored and unmirrored:
        raise click.UsageError("give either --mirrored or --unmirrored")
    contents, upgraded = _read(addon, **options)
    lines: dict[str, str] = {}
    for ref, manifest, *_ in (*contents.objects, *contents.hooks, *upgraded.objects, *upgraded.hooks):
        if mirrored:
            pairs = [(full_name(old), new) for old, new in manifest.mirrored]
            lines |= {f"{old} {new}": f"{old} {new}" for old, new in pairs if old != full_name(new)}
        elif ref.group_kind != SECRET:
            covered = {new for _, new in manifest.mirrored if unmirrored}
            for image in images_in(manifest.body()):
                if image not in covered:
                    lines.setdefault(full_name(image), image)
    for line in sorted(lines.values()):
        say(line)
    _finish(contents.problems, failed=unmirrored and bool(lines))


def _read(addon: str | None, profiles: tuple[str, ...] | None, **where: Any) -> Iterator["Contents"]:
    """With the charts as an install renders them, and then as an upgrade does."""
    from addonmgr.core.text import some
    from addonmgr.engine.offline.contents import Checkout
    from addonmgr.source.directory import named_profiles

    checkout = Checkout(**where)
    if profiles is None and (named := named_profiles(checkout.path)):
        say(f"note: this is with no profile; pick from {some(named, 20)} with --profile", stderr=True)
    contents = checkout.read(profiles or ())
    name = None if addon is None else as_addon_name(addon)
    if name is not None and name not in contents.addons:
        show_problems(problem for problem in contents.problems if problem.error)
        fail(no_such_addon(name, contents.addons, checkout.path))
    yield contents.only(name) if name else contents
    checkout.loader.is_running = True
    contents = checkout.read(profiles or ())
    yield contents.only(name) if name else contents


def _finish(problems: "list[Problem]", *, failed: bool = False) -> None:
    show_problems(problems)
    sys.exit(int(failed or any(problem.error for problem in problems)))
