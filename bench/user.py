"""The user of deploy/rbac.yaml. Unlike an administrator, it is subject to API Priority and Fairness."""

from pathlib import Path

from tests.support.objects import obj

RBAC = Path(__file__).parents[1] / "deploy/rbac.yaml"
_GROUP = "rbac.authorization.k8s.io"
CUSTOM_GROUPS = ["monitoring.coreos.com"]
"""Of the custom resources in the vendors' corpus, which the file leaves for the operator to add."""


def restrict(site):
    """From now on, the site's commands and their peers run as that user."""
    cluster = site.cluster
    cluster.kubectl("apply", "-f", RBAC)
    if not cluster.get("ClusterRole", "custom"):
        rules = [{"apiGroups": CUSTOM_GROUPS, "resources": ["*"], "verbs": ["*"]}]
        role = {"apiGroup": _GROUP, "kind": "ClusterRole", "name": "custom"}
        subjects = [{"apiGroup": _GROUP, "kind": "User", "name": "addonmgr"}]
        cluster.create(obj(f"{_GROUP}/v1", "ClusterRole", "custom", rules=rules))
        cluster.create(obj(f"{_GROUP}/v1", "ClusterRoleBinding", "custom", roleRef=role, subjects=subjects))
    user = cluster.certificate("addonmgr", group="none")
    site.kubeconfig = cluster.kubeconfig_for(cluster.kubeconfig.with_name("restricted"), user=user)


def leave(_site):
    """The sandbox's own user is an administrator."""
