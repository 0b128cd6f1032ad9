"""The commands that need no cluster, on any directory."""

import os
import time

from addonmgr.sandbox.programs import fetch_renderers
from bench.figures import row, spread
from tests.support.site import addonmgr


def measure(directory, runs, version):
    env = {"PATH": f"{fetch_renderers()}:{os.environ['PATH']}", "ADDONMGR_SETTINGS_FILE": ""}
    places = "--addon-path", directory, "--admission-path", directory / "none", "--kube-version", version
    commands = {
        "validate": ["validate"],
        "validate --sandbox": ["validate", "--sandbox"],
        "validate --sandbox, with no profile": ["validate", "--sandbox", "--profile="],
        "diff --base, against itself": ["diff", "--base", directory],
    }
    for name, command in commands.items():
        seconds = []
        for _ in range(runs):
            started = time.perf_counter()
            addonmgr(*command, *places, env=env)
            seconds.append(time.perf_counter() - started)
        row(name, spread(seconds, digits=1))
