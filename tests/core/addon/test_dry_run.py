import pytest

from addonmgr.core.addon.dry_run import Refusal, Upgrade, holds_back, is_substantial
from addonmgr.core.model import Ref

WEB, OTHER = Ref("apps", "Deployment", "home", "web"), Ref("apps", "Deployment", "home", "other")
SERVICE, SETTINGS = Ref("", "Service", "home", "web"), Ref("", "ConfigMap", "home", "limits")
POLICY = Ref("admissionregistration.k8s.io", "ValidatingAdmissionPolicy", "", "p")
QUOTA, HOME = Ref("", "ResourceQuota", "home", "q"), Ref("", "Namespace", "", "home")
RULE = Ref("kyverno.io", "ClusterPolicy", "", "no-latest")

INVALID = Refusal(WEB, "spec.selector cannot be changed")
DENIED = Refusal(WEB, 'admission webhook "judge.io" denied the request: no-latest: web', is_denial=True)
FULL = Refusal(WEB, "exceeded quota: q", is_permanent=False, is_forbidden=True)
TAKEN = Refusal(SERVICE, "provided port is already allocated", is_permanent=False)
NO_RIGHTS = Refusal(WEB, 'User "a" cannot patch resource', is_permanent=False, is_forbidden=True)


@pytest.mark.parametrize(
    ("refusal", "upgrade", "holds"),
    [
        (INVALID, Upgrade([WEB, POLICY, QUOTA, HOME], pruned=[SERVICE]), True),
        (INVALID._replace(is_permanent=False), Upgrade([WEB]), False),
        (DENIED, Upgrade([WEB, SERVICE, OTHER, SETTINGS]), True),
        (DENIED, Upgrade([WEB, POLICY]), False),
        (DENIED, Upgrade([WEB], pruned=[POLICY]), False),
        (DENIED, Upgrade([WEB, HOME]), False),
        (DENIED, Upgrade([WEB, HOME._replace(name="away")]), True),
        (DENIED, Upgrade([WEB, RULE]), False),
        (DENIED, Upgrade([WEB, RULE._replace(name="web")]), True),
        (DENIED, Upgrade([WEB, OTHER], webhooks={"judge.io"}), False),
        (DENIED, Upgrade([WEB, SERVICE], webhooks={"judge.io"}), True),
        (DENIED._replace(parameter="limits"), Upgrade([WEB, SETTINGS]), False),
        (FULL, Upgrade([WEB], [OTHER], [SERVICE]), True),
        (FULL, Upgrade([WEB, OTHER]), False),
        (INVALID._replace(crd=RULE), Upgrade([RULE]), False),
        (INVALID._replace(crd=RULE), Upgrade([WEB]), True),
        (FULL, Upgrade([WEB, QUOTA]), False),
        (FULL, Upgrade([WEB], pruned=[OTHER]), False),
        (TAKEN, Upgrade([SERVICE, WEB]), True),
        (TAKEN, Upgrade([SERVICE], pruned=[SERVICE._replace(name="old")]), False),
        (NO_RIGHTS, Upgrade([WEB, SERVICE]), True),
        (NO_RIGHTS, Upgrade([WEB, Ref("rbac.authorization.k8s.io", "Role", "home", "r")]), False),
    ],
)
def test_only_what_the_upgrade_cannot_cure_holds_it_back(refusal, upgrade, holds):
    assert holds_back(refusal, upgrade) is holds


@pytest.mark.parametrize(
    ("ref", "fields", "counts"),
    [
        (QUOTA, [], False),
        (QUOTA, ["/metadata/labels/team"], False),
        (QUOTA, ["/metadata/labels/team", "/spec/hard/pods"], True),
        (HOME, ["/metadata/labels/app.kubernetes.io~1version"], False),
        (HOME, ["/metadata/labels/team"], True),
    ],
)
def test_a_version_label_cures_nothing(ref, fields, counts):
    assert is_substantial(ref, fields) is counts
