"""Plays the scheduler and the kubelets on a real control plane, and runs the installed command there."""

import json
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.gpu.objects import PLUGIN, node, pod_status
from tests.support.cluster import Cluster, eventually
from tests.support.site import addonmgr

ADDONMGR = Path(sys.executable).with_name("addonmgr")


@dataclass(frozen=True)
class Fleet:
    cluster: Cluster

    def join(self, *args, **settings):
        return self.cluster.create(node(*args, **settings))

    def advertise(self, name, gpus):
        self.cluster.patch("Node", name, None, {"status": node(gpus=gpus)["status"]}, "kubelet", "status")

    def pod_for(self, node_name, daemon_set=PLUGIN):
        """The pod that the DaemonSet controller makes for the node."""

        def is_it(pod):
            made_by_it = pod["metadata"].get("generateName") == f"{daemon_set}-"
            return made_by_it and json.dumps([node_name]) in json.dumps(pod["spec"]["affinity"])

        return eventually(lambda: next(filter(is_it, self.cluster.list("Pod")), None))

    def run_pod(self, pod, node_name, phase, *reports, **status):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        if not self.cluster.get("Pod", name, namespace)["spec"].get("nodeName"):
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node_name}}
            self.cluster.request("POST", self.cluster.path("Pod", name, namespace) + "/binding", binding)
        self.set_status(pod, pod_status(pod["spec"], phase, *reports, **status))

    def set_status(self, pod, status):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        self.cluster.patch("Pod", name, namespace, {"status": status}, "kubelet", "status")

    def run_plugin(self, node_name, *status, daemon_set=PLUGIN, **more):
        self.run_pod(self.pod_for(node_name, daemon_set), node_name, *status, **more)

    def serve_logs(self, node_name, kubelet):
        status = {
            "addresses": [{"type": "InternalIP", "address": kubelet.server_address[0]}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet.server_address[1]}},
        }
        self.cluster.patch("Node", node_name, None, {"status": status}, "kubelet", "status")

    def start(self, *args, command="gpu", **options):
        words = [ADDONMGR, command, "--kubeconfig", self.cluster.kubeconfig, *args]
        return subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)

    def run(self, *args, command="gpu", env=None):
        done = addonmgr(command, "--kubeconfig", self.cluster.kubeconfig, *args, env=env, code=None)
        return subprocess.CompletedProcess(args, done.code, done.out, done.err)

    def nodes(self, *args):
        return {entry["name"]: entry for entry in json.loads(self.run("-o", "json", *args).stdout)["nodes"]}

    def causes(self, *args):
        return {name: [p["cause"] for p in entry["problems"]] for name, entry in self.nodes(*args).items()}

    def paste(self, remedy):
        """Runs the kubectl command in a remedy, which must itself say which cluster it is for."""
        (line,) = (line for line in remedy.splitlines() if line.strip().startswith("kubectl "))
        words = shlex.split(line)[1:]
        assert f"--kubeconfig={self.cluster.kubeconfig}" in words
        subprocess.run([self.cluster.sandbox.kubectl, *words], check=True, capture_output=True)

    def clear(self):
        for daemon_set in self.cluster.list("DaemonSet"):
            self.cluster.delete(
                "DaemonSet", daemon_set["metadata"]["name"], daemon_set["metadata"]["namespace"]
            )
        self.cluster.request("DELETE", self.cluster.path("Node"))
        for namespace in ("default", "kube-system"):
            self.cluster.request("DELETE", self.cluster.path("Event", None, namespace))

        def no_pods():
            pods = [pod["metadata"] for pod in self.cluster.list("Pod")]
            for namespace in {pod["namespace"] for pod in pods}:
                self.cluster.request(
                    "DELETE", self.cluster.path("Pod", None, namespace), gracePeriodSeconds=0
                )
            return not pods

        eventually(no_pods)
