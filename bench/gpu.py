"""Times `addonmgr gpu` on a large cluster: python -m bench.gpu [--nodes 5000] [--runs 5]

Each node has a device plugin's pod, a driver installer's and a workload's. The plugin is OOMKilled on one
node in a hundred. Nodes carry the labels and image lists that make real ones slow to list.
"""

import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from addonmgr.sandbox.plane import DEFAULT_VERSION, Sandbox
from tests.gpu.objects import HAS_GPU, OOM_KILLED, RUNNING, node, pod_status, shipped_plugin
from tests.support.cluster import Cluster

TARGET_SECONDS = 10
BROKEN_EVERY = 100
LABELS = HAS_GPU | {f"bench.example/label-{index}": f"value-{index}" for index in range(30)}
IMAGES = [
    {"names": [f"registry.example/image-{index}@sha256:{index:064}", f"registry.example/image-{index}:1"]}
    for index in range(20)
]


def daemon_set(name, image):
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "main", "image": image}]},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template},
    }


def add_node(cluster, owners, index):
    """Does the controller's work too, as it would look at every node again for each pod that it made."""
    name, broken = f"gpu-{index:05}", index % BROKEN_EVERY == 0
    body = node(name, LABELS, 0 if broken else 8)
    body["status"]["images"] = IMAGES
    cluster.create(body)
    for owner in owners:
        template, its = owner["spec"]["template"], owner["metadata"]
        reference = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": its["name"], "uid": its["uid"]}
        place = {"name": f"{its['name']}-{index}", "namespace": its["namespace"]}
        metadata = template["metadata"] | place | {"ownerReferences": [reference]}
        spec = template["spec"] | {"nodeName": name}
        cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        status = pod_status(spec, "Running", OOM_KILLED if broken and owner is owners[0] else RUNNING)
        cluster.patch("Pod", place["name"], place["namespace"], {"status": status}, "kubelet", "status")


def populate(cluster, nodes):
    for namespace in ("default", "kube-system"):
        metadata = {"name": "default", "namespace": namespace}
        cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    others = [daemon_set("nvidia-driver-installer", "pause"), daemon_set("training", "trainer")]
    owners = [cluster.create(body) for body in (shipped_plugin(), *others)]
    with ThreadPoolExecutor(8) as pool:
        added = pool.map(lambda index: add_node(cluster, owners, index), range(nodes))
        with click.progressbar(added, nodes, label="Adding nodes", file=sys.stderr) as bar:
            list(bar)


def measure(cluster, nodes):
    command = [
        Path(sys.executable).with_name("addonmgr"),
        "gpu",
        "--kubeconfig",
        cluster.kubeconfig,
        "-o",
        "json",
    ]
    mark, started = cluster.mark(), time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.PIPE)
    seconds = time.perf_counter() - started
    found = json.loads(done.stdout)["nodes"]
    causes = [problem["cause"] for entry in found for problem in entry["problems"]]
    assert (len(found), causes) == (nodes, ["oom-killed"] * len(range(0, nodes, BROKEN_EVERY)))
    return seconds, len(cluster.requests(mark))


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(min=1), default=5000, show_default=True)
@click.option("--runs", type=click.IntRange(min=1), default=5, show_default=True)
@click.option("--k8s", default=DEFAULT_VERSION, show_default=True)
def main(nodes, runs, k8s):
    with Sandbox(k8s, controllers=False, audit=True) as sandbox:
        cluster = Cluster(sandbox)
        populate(cluster, nodes)
        times, requests = zip(*(measure(cluster, nodes) for _ in range(runs)), strict=True)
    print(
        f"addonmgr gpu, {nodes:,} nodes and {3 * nodes:,} pods: median {statistics.median(times):.2f} s "
        f"({min(times):.2f} to {max(times):.2f}, {runs} runs), {max(requests)} requests. "
        f"The target for 5,000 nodes is {TARGET_SECONDS} s."
    )


if __name__ == "__main__":
    main()
