"""Eight charts in the shape of a real cluster's addons: the CNI, DNS, ingress, an autoscaler, and so on.

Each has about as many objects, templates and bytes of CRDs as the vendor's chart that it stands for, and
asks the cluster in the same ways.
"""

import shutil
from typing import NamedTuple

import yaml

from bench.charts import CHART

_LOOKS_UP = """\
{{- $found := lookup "v1" "ConfigMap" .Release.Namespace .Release.Name }}
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}-seen}
data: {known: {{ kindIs "map" $found | quote }}}
"""
_ASKS_FOR_AN_API = """\
{{- if .Capabilities.APIVersions.Has "policy/v1/PodDisruptionBudget" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: {{ .Release.Name }}}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: {{ .Release.Name }}-part-0}}}
{{- end }}
"""
_GENERATES = """\
{{- $ca := genCA .Release.Name 365 }}
{{- $pair := genSignedCert .Release.Name nil nil 365 $ca }}
apiVersion: v1
kind: Secret
metadata: {name: {{ .Release.Name }}-tls}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
"""
_SWITCHED_OFF = "{{- if .Values.feature%d }}\n%s{{- end }}\n"
_ABOUT = "It says how the controller treats this part of the workload, and what it does if that is left out."


class Shape(NamedTuple):
    components: int
    """Five objects each."""
    features: int
    """Templates that its values leave switched off."""
    templates: tuple[str, ...] = ()
    crds: tuple[int, ...] = ()
    """The size of each, in kB."""
    crd_folder: str = "crds"


SHAPES = {
    "cni": Shape(4, 140, (_LOOKS_UP, _ASKS_FOR_AN_API, _GENERATES)),
    "dns": Shape(1, 12, (_ASKS_FOR_AN_API,)),
    "ingress": Shape(1, 30, (_LOOKS_UP, _ASKS_FOR_AN_API), (110, 30, 25, 25, *[12] * 21)),
    "autoscaler": Shape(4, 30, (_LOOKS_UP,), (660, 30, 30, 25, 10, 10), "templates"),
    "records": Shape(1, 8, (), (5,)),
    "secrets": Shape(2, 12, (_LOOKS_UP,), (7,)),
    "reboots": Shape(1, 8),
    "storage": Shape(2, 8),
}


def _schema(size):
    """Of about that many bytes, as YAML."""
    if size < 2000:
        leaves = {f"field{n}": {"description": _ABOUT, "type": "string"} for n in range(1 + size // 260)}
        return {"type": "object", "properties": leaves}
    parts = {f"part{n}": _schema(size // 4) for n in range(4)}
    return {"description": _ABOUT, "type": "object", "properties": parts}


def _crd(group, number, size):
    schema = {"type": "object", "properties": {"spec": _schema(size * 1000)}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"kind{number}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": f"Kind{number}", "plural": f"kind{number}s"},
            "versions": [
                {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
            ],
        },
    }


def write(folder):
    """A chart in each subfolder."""
    for name, shape in SHAPES.items():
        chart = shutil.copytree(CHART, folder / name)
        values = yaml.safe_load((chart / "values.yaml").read_text())
        values["components"] = [f"part-{n}" for n in range(shape.components)]
        (chart / "values.yaml").write_text(yaml.safe_dump(values))
        components = (chart / "templates/components.yaml").read_text()
        texts = [*shape.templates, *(_SWITCHED_OFF % (n, components * 2) for n in range(shape.features))]
        for number, text in enumerate(texts):
            (chart / f"templates/more-{number}.yaml").write_text(text)
        for number, size in enumerate(shape.crds):
            (chart / shape.crd_folder).mkdir(exist_ok=True)
            crd = _crd(f"{name}.example.com", number, size)
            (chart / shape.crd_folder / f"crd-{number}.yaml").write_text(
                yaml.dump(crd, Dumper=yaml.CSafeDumper)
            )
