import os
import subprocess
import sys

from tests.source.samples import manifest
from tests.support.helm import put_chart


def test_sync_waits_for_a_rendering_that_outlasts_its_patience(site, programs, tmp_path):
    slow = tmp_path / "bin/helm"
    slow.parent.mkdir()
    slow.write_text(f'#!/bin/sh\n[ "$1" = template ] && sleep 6\nexec "{programs}/helm" "$@"\n')
    slow.chmod(0o755)
    put_chart(site, {"a.yaml": manifest("a")})
    impatient = (
        "from addonmgr.engine import once; once.PATIENCE = 4; from addonmgr.cli.main import main; main()"
    )
    env = os.environ | {"PATH": f"{slow.parent}:{os.environ['PATH']}"}
    command = [sys.executable, "-c", impatient, "sync", *site.args]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and site.get("ConfigMap", "a"), done.stderr
