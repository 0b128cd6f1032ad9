"""A node's directory of addons, and the installed command run against it."""

import json
import os
import signal
import threading
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import yaml

from tests.support import forks
from tests.support.cluster import eventually
from tests.support.forks import ADDONMGR


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def objects(self):
        return {each["name"]: each for each in self.json["objects"]}

    @property
    def actions(self):
        """What this run wrote itself. Beside a daemon, either may be first, so look at the cluster."""
        return {name: each["action"] for name, each in self.objects.items() if each["action"]}


def addonmgr(*args, env=None, code=0, cwd=None):
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        process = forks.start(*args, env=env, cwd=cwd, stdout=out, stderr=err)
        try:
            process.wait(150)
        finally:
            process.kill()
        out.seek(0)
        err.seek(0)
        done = Done(process.returncode, out.read(), err.read())
    assert "Traceback" not in done.text and "has a bug" not in done.text, done.text
    assert code is None or done.code == code, done.text
    return done


class Daemon:
    def __init__(self, args, env=None):
        self.lines = []
        ours, theirs = os.pipe()
        with open(theirs, "w") as log:
            self.process = forks.start("run", *args, env=env, stderr=log)
        self._reader = threading.Thread(target=self._read, args=(ours,), daemon=True)
        self._reader.start()

    def _read(self, pipe):
        with open(pipe) as log:
            for line in log:
                self.lines.append(line)

    def logged(self, event=None, *words):
        """The JSON lines of this event that hold all the words."""
        lines = [
            json.loads(line) for line in list(self.lines) if line[0] == "{" and all(w in line for w in words)
        ]
        return [line for line in lines if event in (None, line["event"])]

    def wait_for(self, event, *words, times=1, timeout=30):
        __tracebackhide__ = True
        eventually(
            lambda: len(self.logged(event, *words)) >= times or self.process.poll() is not None, timeout
        )
        assert len(self.logged(event, *words)) >= times, f"it exited with {self.process.poll()}"
        return self.logged(event, *words)[times - 1]

    def memory(self, field="VmRSS"):
        """In MB."""
        assert not isinstance(self.process, forks.Fork), "start it with env=UNFORKED"
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6

    def send(self, number):
        self.process.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        self.send(number)
        code = self.process.wait(20)
        self._reader.join(5)
        return code


class Site:
    """Its root settings put everything in the test's namespace, as Reconcile."""

    def __init__(self, cluster, path, namespace, node="a", daemons=None):
        self.cluster, self.path, self.namespace, self.node = cluster, path, namespace, node
        self.name = namespace
        self.kubeconfig = cluster.kubeconfig
        self.env = {}
        self.admission = path.with_name(f"{path.name}-admission")
        self._daemons = [] if daemons is None else daemons
        self.settings()

    def other_node(self, node):
        """With an empty directory of its own, in the same set."""
        return Site(self.cluster, self.path.with_name(f"node-{node}"), self.namespace, node, self._daemons)

    def write(self, file, *documents):
        """Text as it is, or objects as YAML."""
        path = self.path / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            documents[0] if documents and isinstance(documents[0], str) else yaml.safe_dump_all(documents)
        )
        return path

    def remove(self, *files):
        for file in files:
            (self.path / file).unlink()

    def settings(self, folder="", **keys):
        base = {} if folder else {"mode": "Reconcile", "namespace": self.namespace}
        self.write(Path(folder, "addonmgr.yaml"), {k: v for k, v in (base | keys).items() if v is not None})

    @property
    def args(self):
        places = [
            "--addon-path",
            self.path,
            "--admission-path",
            self.admission,
            "--kubeconfig",
            self.kubeconfig,
        ]
        return [*places, "--name", self.name, "--node-name", self.node]

    @property
    def variables(self):
        """For a shell in which a plain `addonmgr` and `kubectl` mean this site."""
        return {
            "PATH": f"{Path(ADDONMGR).parent}:{self.cluster.sandbox.kubectl.parent}:{os.environ['PATH']}",
            "KUBECONFIG": str(self.kubeconfig),
            "ADDON_PATH": str(self.path),
            "ADDONMGR_ADMISSION_PATH": str(self.admission),
            "ADDONMGR_NAME": self.name,
            "ADDONMGR_NODE_NAME": self.node,
        }

    def command(self, name, *args, env=None, **options):
        __tracebackhide__ = True
        return addonmgr(name, *self.args, *args, env=self.env | (env or {}), **options)

    def sync(self, *args, **options):
        __tracebackhide__ = True
        return self.command("sync", "-o", "json", *args, **options)

    def status(self, *args, **options):
        __tracebackhide__ = True
        return self.command("status", "-o", "json", *args, **options)

    def daemon(self, *args, env=None, until="watching"):
        args = [*self.args, "--log-format", "json", "--prune-delay", "1s", *args]
        daemon = Daemon(args, self.env | (env or {}))
        self._daemons.append(daemon)
        if until:
            daemon.wait_for(until)
        return daemon

    def get(self, kind, name):
        return self.cluster.get(kind, name, self.namespace)

    def uid(self, kind, name):
        return (self.get(kind, name) or {"metadata": {}})["metadata"].get("uid")

    def data(self, name="settings"):
        return (self.get("ConfigMap", name) or {}).get("data")

    def edit(self, kind, name, patch, **how):
        return self.cluster.patch(kind, name, self.namespace, patch, **how)

    def delete(self, kind, name):
        return self.cluster.delete(kind, name, self.namespace)

    def kubectl(self, *args, documents=()):
        return self.cluster.kubectl("-n", self.namespace, *args, input=yaml.safe_dump_all(documents))

    def levels(self):
        """Of the ConfigMaps that have one, by name."""
        found = self.cluster.list("ConfigMap", self.namespace)
        levels = {each["metadata"]["name"]: each.get("data", {}).get("level") for each in found}
        return {name: int(level) for name, level in levels.items() if level}

    def leader(self):
        lease = self.cluster.get("Lease", f"addonmgr.{self.name}", "kube-system") or {"spec": {}}
        return lease["spec"].get("holderIdentity", "").rpartition("_")[0]

    def node_lease(self):
        """In which this node's daemon gives its signs of life."""
        found = self.cluster.list("Lease", "kube-system", labelSelector=f"addonmgr/inventory={self.name}")
        of_nodes = (each for each in found if ".node-" in each["metadata"]["name"])
        return next((each for each in of_nodes if each["spec"].get("holderIdentity") == self.node), None)

    def shards(self):
        return self.cluster.list("Secret", "kube-system", labelSelector=f"addonmgr/inventory={self.name}")

    def lose_inventory(self):
        for shard in self.shards():
            self.cluster.delete("Secret", shard["metadata"]["name"], "kube-system")

    def close(self):
        for daemon in self._daemons:
            daemon.stop(signal.SIGKILL)
            print("".join(daemon.lines))
        for daemon in self._daemons:
            assert not any("Traceback" in line or "has a bug" in line for line in daemon.lines)
