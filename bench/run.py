"""`make bench`. Run it on a machine that is doing nothing else."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import click

from addonmgr.sandbox.plane import DEFAULT_VERSION, Sandbox
from bench import charts, commands, handover, resident, review, rollback, stack, user, workload
from tests.support.cluster import Cluster
from tests.support.site import Site

PARTS = ["stack", "1000", "10000", "strangers", "corpus", "rest", "charts", "rollback", "review", "handover"]
EXAMPLE = Path(__file__).parents[1] / "examples/addons"


@contextmanager
def own_site(version, path, set_user):
    with Sandbox(version, controllers=False, audit=True, durable=True) as sandbox:
        site = Site(Cluster(sandbox), path, "default")
        set_user(site)
        yield site


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--runs", default=5, show_default=True, help="Of each command.")
@click.option("--rest", default=120, show_default=True, help="Seconds at rest; the resync comes every 60.")
@click.option("--slow-up-to", default=1000, show_default=True, help="Above it, slow peers run less.")
@click.option("--rbac", is_flag=True, help="As the user of deploy/rbac.yaml, but for `handover`.")
@click.option("--version", envvar="ADDONMGR_TEST_K8S", default=DEFAULT_VERSION, show_default=True)
@click.option("--corpus", envvar="ADDONMGR_TEST_CORPUS", type=click.Path(exists=True, path_type=Path))
@click.option("--addons", default=EXAMPLE, type=click.Path(exists=True, path_type=Path), help="For `review`.")
@click.option("--charts", "real", type=click.Path(exists=True, path_type=Path), help="For `stack`.")
def main(parts, runs, rest, slow_up_to, rbac, version, corpus, addons, real):
    """Measures the PARTS given, or all.

    `stack` is eight charts, or those in the folders of --charts, with any values in NAME.yaml beside them.
    `strangers` is 1,000 objects beside 10,000 that are not ours. `rest` is the daemon on the corpus.
    """
    parts, set_user = parts or PARTS, user.restrict if rbac else user.leave
    print(f"Kubernetes {version}, {os.cpu_count()} cores; medians, with the least and the most")
    commands.start_up()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if "stack" in parts:
            print(f"The charts in {real}" if real else "A stack of eight charts")
            stack.measure(folder, real, runs, version, set_user)
        if "corpus" in parts or "rest" in parts:
            print("The vendors' corpus" if corpus else "The corpus is left out: set ADDONMGR_TEST_CORPUS")
        if corpus and "corpus" in parts:
            commands.compare_on_corpus(corpus / "current", folder, runs, version, set_user)
        if corpus and "rest" in parts:
            with own_site(version, folder / "rest", set_user) as site:
                resident.measure_corpus(site, corpus / "current", rest)
        if "charts" in parts:
            print("A chart of 21 objects")
            with own_site(version, folder / "charts", set_user) as site:
                charts.measure(site, 4 * runs)
        if "review" in parts:
            print(f"With no cluster, on {addons}")
            review.measure(addons.absolute(), runs, version)
        for components in (4, 25) if "rollback" in parts else ():
            print(f"Rolling back a chart of {5 * components + 1} objects")
            with own_site(version, folder / f"rollback-{components}", set_user) as site:
                rollback.measure(site, 2 * runs, components)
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
                    # The bare script knows only tokens, and --prune lists kinds that the role lacks.
                    peers += [] if rbac else [commands.FLOOR, commands.PRUNE]
                    commands.unpack_earlier(folder)
                    peers.append(commands.EARLIER)
                site = workload.new_site(cluster, folder, size)
                set_user(site)
                commands.compare(site, size, runs, peers, slow_up_to)
                resident.measure(site, size, rest)
                workload.empty(site)


if __name__ == "__main__":
    main()
