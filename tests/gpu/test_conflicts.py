"""When `validate` warns of two device plugins."""

import pytest
import yaml

from tests.gpu.objects import shipped_plugin
from tests.source.samples import write
from tests.support.site import addonmgr


def selecting(*requirement):
    expression = dict(zip(("key", "operator", "values"), requirement, strict=False))
    required = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}}


@pytest.mark.parametrize(
    ("image", "pod_spec", "warns"),
    [
        ("nvidia/k8s-device-plugin", {}, True),
        ("nvidia/k8s-device-plugin", selecting("cores", "Gt", ["8"]), True),
        ("nvidia/k8s-device-plugin", selecting("cloud.google.com/gke-accelerator", "Exists"), False),
        ("nvidia/k8s-device-plugin", {"nodeSelector": {"kubernetes.io/os": "windows"}}, False),
        ("rocm/k8s-device-plugin", {}, False),
        ("nvidia/k8s-device-plugin", {"nodeSelector": ["malformed"]}, False),
        (7, {}, False),
    ],
)
def test_only_plugins_of_one_maker_that_can_meet_on_a_node_compete(tmp_path, image, pod_spec, warns):
    other = shipped_plugin()
    other["metadata"]["name"] = "other"
    other["spec"]["template"]["spec"] = {"containers": [{"name": "main", "image": image}], **pod_spec}
    write(tmp_path, {"a.yaml": yaml.dump(shipped_plugin()), "b.yaml": yaml.dump(other)})

    said = addonmgr("validate", "--addon-path", tmp_path).out

    assert ("b.yaml:1: warning: two device plugins" in said and "in a.yaml" in said) == warns
