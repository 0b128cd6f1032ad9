"""Takes a step with the real Helm."""

import os
import subprocess

from tests.support.helm_differential.story import RELEASE, Verb
from tests.support.site import Done


class WithHelm:
    agent = "Helm"

    def __init__(self, cluster, folder, namespace):
        self.namespace, self._folder, self._kubeconfig = namespace, folder, cluster.kubeconfig

    def take(self, step):
        if step.verb is Verb.REMOVE:
            return self._helm("uninstall", RELEASE)
        if step.verb is Verb.ROLLBACK:
            return self._helm("rollback", RELEASE, str(step.to + 1))
        chart, values = step.edition.write(inputs := self._folder / "inputs", self.namespace)
        options = [f"--values={inputs / name}" for name in values]
        if any("generateName" in text for text in step.edition.files.values()) and self._is_helm_4():
            # A server-side apply needs a name. Later steps go on as the release began.
            options.append("--server-side=false")
        return self._helm("upgrade", "--install", "--reset-values", RELEASE, inputs / chart, *options)

    def _is_helm_4(self):
        return self._run("version", "--short").out.lstrip("v").startswith("4")

    def _helm(self, *args):
        return self._run(*args, f"--namespace={self.namespace}", "--timeout=60s")

    def _run(self, *args):
        homes = ("HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR")
        env = {"PATH": os.environ["PATH"]} | {name: str(self._folder / name.lower()) for name in homes}
        command = ["helm", *args, f"--kubeconfig={self._kubeconfig}"]
        run = subprocess.run(command, capture_output=True, text=True, env=env, timeout=150)
        return Done(run.returncode, run.stdout, run.stderr)
