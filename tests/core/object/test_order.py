import pytest

from addonmgr.core.object.order import apply_stage, is_custom, prune_stage

WEBHOOK = ("admissionregistration.k8s.io", "ValidatingWebhookConfiguration")
WIDGET = ("example.com", "Widget")
DEPLOYMENT = ("apps", "Deployment")
SECRET = ("", "Secret")
ACCOUNT = ("", "ServiceAccount")
CRD = ("apiextensions.k8s.io", "CustomResourceDefinition")


@pytest.mark.parametrize("group", ["example.com", "gateway.networking.k8s.io", "snapshot.storage.k8s.io"])
def test_a_group_that_kubernetes_does_not_ship_is_custom(group):
    assert is_custom((group, "Any"))


@pytest.mark.parametrize("group", ["", "apps", "networking.k8s.io", "storage.k8s.io", "resource.k8s.io"])
def test_a_built_in_group_is_not_custom(group):
    assert not is_custom((group, "Any"))


def test_an_account_is_applied_before_its_token():
    stages = [apply_stage(kind) for kind in (CRD, ACCOUNT, SECRET, DEPLOYMENT, WEBHOOK)]
    assert stages == sorted(set(stages))
    assert apply_stage(WIDGET) == apply_stage(DEPLOYMENT)


def test_custom_resources_are_pruned_after_webhooks_and_before_their_operator():
    stages = [prune_stage(kind) for kind in (WEBHOOK, WIDGET, DEPLOYMENT, SECRET, ACCOUNT, CRD)]
    assert stages == sorted(set(stages))
    assert stages[0] > apply_stage(WEBHOOK)
