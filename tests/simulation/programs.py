"""Stand-ins for helm, kustomize and sops. Their input and output is JSON, one object to a line."""

import base64
import json

from addonmgr.source.interface import Failed
from addonmgr.source.render import program
from tests.simulation.world import World
from tests.support.objects import obj

LOGIN = "web-login"
NOT_YAML = "{{ a template }} :\n- ["
"""It begins each template, so that none passes for a plain manifest."""


def _require(name):
    if not World.current.acting.node.can_build:
        raise program.Missing(f"the program {name} is not on PATH: install it", retry=True)


def _lines(data):
    return [json.loads(line) for line in data.splitlines()]


def _printed(objects):
    return "\n---\n".join(map(json.dumps, objects)).encode()


def _with_data(objects, data):
    return [each | {"data": each["data"] | data} if "data" in each else each for each in objects]


def helm_template(chart, _cluster=None, *, upgrade=False, revision=1):
    """The template's ConfigMaps with the values in them, a Secret with a new password, and a migration."""
    _require("helm")
    try:
        values = json.loads(chart.files["values.yaml"]) | json.loads(chart.values) | {"chart": chart.version}
        objects = _lines(chart.files["templates/all.yaml"].removeprefix(NOT_YAML.encode()))
        inputs = values | {"template": max(each["data"]["version"] for each in objects if "data" in each)}
    except (KeyError, ValueError):
        raise Failed("helm failed: the chart is not whole") from None
    password = base64.b64encode(World.current.dice.randbytes(6)).decode()
    login = obj("v1", "Secret", LOGIN, mode="Reconcile", annotations=inputs, data={"password": password})
    events = values.get("events", "pre-install,pre-upgrade")
    hook = obj("batch/v1", "Job", "migrate", annotations={"helm.sh/hook": events}, spec=inputs)
    return _printed([*_with_data(objects, values), login, hook])


def run(name, _arguments, folder, _env, stdin=b""):
    _require(name)
    if name == "sops":
        return json.loads(stdin)["text"].encode()
    try:
        overlay = json.loads((folder / "kustomization.yaml").read_bytes())["overlay"]
        return _printed(_with_data(_lines((folder / "base.yaml").read_bytes()), {"overlay": overlay}))
    except (OSError, ValueError):
        raise program.Exited("the kustomization is not whole", 1) from None
