"""Churn, to see that memory, threads and descriptors stay flat: python -m bench.soak [--minutes 20]"""

import random
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click

from addonmgr.sandbox.plane import Sandbox
from bench import workload
from bench.resident import usage
from tests.support.cluster import ApiError, Cluster, eventually

SIZE = 1000
LIVE_FOLDERS = 10


def churn(site, dice, step):
    number = dice.randrange(SIZE // workload.PER_FILE)
    name = f"app-{dice.randrange(SIZE // 2)}"
    if step % 4 == 0:
        site.write(
            workload.file_name(number), workload.text(workload.objects(number, site.namespace, str(step)))
        )
    elif step % 4 == 1:
        # Names that are never used again, so that whatever is kept per object would pile up.
        documents = list(workload.objects(step, site.namespace, prefix="brief"))[:2]
        site.write(f"brief-{step}/a.yaml", workload.text(documents))
        shutil.rmtree(site.path / f"brief-{step - 4 * LIVE_FOLDERS}", ignore_errors=True)
    else:
        with suppress(ApiError):
            site.edit("ConfigMap", name, {"data": {"level": "x"}}) if step % 4 == 2 else site.delete(
                "ConfigMap", name
            )


@click.command()
@click.option("--minutes", default=20)
@click.option("--pause", default=0.2, help="Seconds between changes.")
def main(minutes, pause):
    with Sandbox(controllers=False) as sandbox, tempfile.TemporaryDirectory() as folder:
        site = workload.new_site(Cluster(sandbox), Path(folder), SIZE)
        daemon, dice, step = site.daemon(), random.Random(1), 0
        try:
            for minute in range(1, minutes + 1):
                end = time.monotonic() + 60
                if minute % 2:
                    sandbox.stop_apiserver()
                    sandbox.start_apiserver()
                while time.monotonic() < end - 4:
                    churn(site, dice, step := step + 1)
                    time.sleep(pause)
                time.sleep(4)
                now = usage(daemon.process.pid)
                print(
                    f"minute {minute}: {step} changes, {now['resident']:.1f} MB (peak {now['peak']:.1f}), "
                    f"{now['threads']} threads, {now['descriptors']} descriptors",
                    flush=True,
                )
            eventually(lambda: site.command("diff", code=None).code == 0, 60)
            print("converged")
        finally:
            daemon.stop()


if __name__ == "__main__":
    main()
