"""Finds the charts that were rendered for an older Kubernetes than the server's."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from addonmgr.core.model import Problem
from addonmgr.engine.engine import Engine
from addonmgr.kube.errors import KubeError


def older_renderings(engine: Engine) -> Iterator[Problem]:
    """Each has its addon for a file."""
    charts = [(name, each) for name, addon in engine.running.wanted.items() for each in addon.charts]
    with suppress(KubeError):
        version = engine.store.client.get("/version")["gitVersion"] if charts else ""
        for name, chart in sorted(charts, key=lambda each: each[0]):
            if chart.kubernetes and _numbers(chart.kubernetes) < _numbers(version):
                message = (
                    f"its chart's rendering is older than the cluster: it is for Kubernetes "
                    f"{chart.kubernetes}, and this is {version}; "
                    f"`addonmgr sync {shlex.quote(name)} --refresh` renews it"
                )
                yield Problem(name, 0, message, error=False)


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)[:3]))
