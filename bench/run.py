"""`make bench`. Run it on a machine that is doing nothing else."""

import os
import tempfile
from pathlib import Path

import click

from addonmgr.sandbox.plane import DEFAULT_VERSION, Sandbox
from bench import commands, handover, resident, workload
from tests.support.cluster import Cluster

PARTS = ["1000", "10000", "strangers", "corpus", "handover"]


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", default=5, show_default=True, help="Of each command.")
@click.option("--rest", default=120, show_default=True, help="Seconds at rest; the resync comes every 60.")
@click.option("--slow-up-to", default=1000, show_default=True, help="Above it, slow peers run less.")
@click.option("--version", envvar="ADDONMGR_TEST_K8S", default=DEFAULT_VERSION, show_default=True)
@click.option("--corpus", envvar="ADDONMGR_TEST_CORPUS", type=click.Path(exists=True, path_type=Path))
def main(parts, runs, rest, slow_up_to, version, corpus):
    """Measures the PARTS given, or all. `strangers` is 1,000 objects beside 10,000 that are not ours."""
    parts = parts or PARTS
    print(f"Kubernetes {version}, {os.cpu_count()} cores; medians, with the least and the most")
    commands.start_up()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if "corpus" in parts:
            print("The vendors' corpus" if corpus else "The corpus is left out: set ADDONMGR_TEST_CORPUS")
            if corpus:
                commands.compare_on_corpus(corpus / "current", folder, runs, version, rest)
        with Sandbox(version, controllers=False, audit=True, durable=True) as sandbox:
            cluster = Cluster(sandbox)
            if "handover" in parts:
                print("Two nodes")
                handover.measure(cluster, folder, runs)
            for part in [part for part in ("1000", "10000", "strangers") if part in parts]:
                size, peers = int(part) if part.isdecimal() else 1000, [commands.SERVER_SIDE]
                if part == "strangers":
                    print("1,000 objects, beside 10,000 that are not ours")
                    workload.add_strangers(cluster, 10_000)
                else:
                    print(f"{size:,} objects")
                    peers += [commands.FLOOR, commands.PRUNE]
                site = workload.new_site(cluster, folder, size)
                commands.compare(site, size, runs, peers, slow_up_to)
                resident.measure(site, size, rest)
                workload.empty(site)


if __name__ == "__main__":
    main()
