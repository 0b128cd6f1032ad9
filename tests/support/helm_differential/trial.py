"""Takes a story's steps with both tools at once, each in a namespace of its own."""

import secrets
from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import eventually
from tests.support.helm_differential.compare import Comparison
from tests.support.helm_differential.story import LABEL
from tests.support.helm_differential.with_addonmgr import WithAddonmgr
from tests.support.helm_differential.with_helm import WithHelm
from tests.support.helm_differential.witness import Witness
from tests.support.objects import namespace_object


def comparisons(cluster, folder, steps):
    """One for each step, until one tool fails where the other does not."""
    run = secrets.token_hex(4)
    tools = (
        WithHelm(cluster, folder / "helm", f"helm-{run}"),
        WithAddonmgr(cluster, folder / "ours", f"ours-{run}"),
    )
    for tool in tools:
        cluster.create(namespace_object(tool.namespace))
    eventually(lambda: all(cluster.get("ServiceAccount", "default", tool.namespace) for tool in tools))
    witnesses, found = [Witness(cluster, tool) for tool in tools], []
    try:
        with ThreadPoolExecutor(2) as pool:
            for step in steps:
                helm, ours = pool.map(Witness.watch, witnesses, (step, step))
                found.append(Comparison(step, helm, ours, tuple(found)))
                if found[-1].has_parted:
                    break
    finally:
        # Each CRD that stays makes every later discovery slower.
        for tool in tools:
            crds = cluster.path("CustomResourceDefinition")
            cluster.request("DELETE", crds, labelSelector=f"{LABEL}={tool.namespace}")
            cluster.delete("Namespace", tool.namespace)
    return found
