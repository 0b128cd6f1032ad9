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
    """One for each step, until a tool does not end a step as the story has it."""
    for _ in range(3):
        found = _compared(cluster, folder, steps)
        if not _has_missed_its_crd(found[0]):
            break
    return found


def _has_missed_its_crd(install):
    """Helm races the server's discovery for what it has installed from crds/, and may lose."""
    helm = install.helm
    is_missing = "Widget widget" in install.ours.objects.keys() - helm.objects.keys()
    return is_missing or "no matches for kind" in helm.done.err


def _compared(cluster, folder, steps):
    run = secrets.token_hex(4)
    folder /= run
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
