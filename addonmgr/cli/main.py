"""The `addonmgr` command. Commands import what is heavy when they run, so that --help is quick."""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="addonmgr")
def main() -> None:
    """Keep a Kubernetes cluster in step with a directory of addon manifests."""
