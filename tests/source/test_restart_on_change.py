import json
import operator

import pytest
import yaml

from addonmgr.source.build import build
from addonmgr.source.restart_on_change import ANNOTATION, with_stamps
from tests.source.samples import scanned
from tests.support.objects import config_map, deployment, job, secret

USES = {"envFrom": [{"configMapRef": {"name": "settings"}}, {"secretRef": {"name": "login"}}]}
WEB, SETTINGS, LOGIN = deployment(container=USES), config_map(), secret(data={"password": "hunter2"})
OTHER = {"level": "2"}


@pytest.fixture
def built(tmp_path):
    def make(*objects, key=b"key", wanted=None, settings=""):
        files = {
            "app/addonmgr.yaml": f"mode: Reconcile\nrestartOnChange: true\n{settings}",
            "app/a.yaml": yaml.safe_dump_all(objects),
        }
        found = scanned(tmp_path, files).files
        return build("app", found, {}, key, blocks={}, why_not=lambda each: each.error, wanted=wanted).addon

    return make


def stamp(addon):
    return addon.objects[0].body()["spec"]["template"]["metadata"].get("annotations", {}).get(ANNOTATION)


@pytest.mark.parametrize(
    ("configs", "rolls"),
    [
        ([config_map(data=OTHER), LOGIN], True),
        ([config_map(binaryData={"a": "YQ=="}), LOGIN], True),
        ([SETTINGS, secret(data={"password": "other"})], True),
        ([config_map(data=OTHER, namespace="maybe-the-default"), LOGIN], True),
        ([config_map(labels={"a": "b"}), LOGIN], False),
        ([config_map(data=OTHER, mode="EnsureExists"), LOGIN], False),
        ([SETTINGS, config_map(data=OTHER, namespace="elsewhere"), config_map("unused"), LOGIN], False),
        ([LOGIN], False),
        ([], False),
    ],
)
def test_only_a_change_of_data_rolls_a_workload(built, configs, rolls):
    before = built(WEB, SETTINGS, LOGIN)
    after = built(WEB, *configs, wanted=before)
    assert (stamp(after) != stamp(before)) is rolls
    assert before.has(after.objects[0]) is not rolls


@pytest.mark.parametrize("path", ["/data", "/data/level"])
def test_ignored_data_rolls_nothing(built, path):
    ignore = f"ignore: [{{target: {{kind: ConfigMap}}, paths: [{path}]}}]"
    one, two = (stamp(built(WEB, each, settings=ignore)) for each in (SETTINGS, config_map(data=OTHER)))
    assert one and one == two


def pulls():
    made = deployment()
    made["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "login"}]
    return made


@pytest.mark.parametrize(
    "workload",
    [
        deployment(container=USES, mode="EnsureExists"),
        job(spec={"template": WEB["spec"]["template"]}),
        pulls(),
        deployment(spec={"template": WEB["spec"]["template"] | {"metadata": "wrong"}}),
        deployment(spec={"template": {"spec": "wrong"}}),
    ],
)
def test_what_gets_no_annotation(built, workload):
    assert ANNOTATION not in json.dumps(built(workload, SETTINGS, LOGIN).objects[0].body())


def test_a_guess_at_a_secret_cannot_be_tested_without_the_key(built):
    def shown(password, key):
        addon = built(WEB, secret(data={"password": password}), key=key)
        return {stamp(addon), addon.objects[0].digest, addon.revision, addon.outline}

    assert shown("x", b"key").isdisjoint(shown("y", b"key") | shown("x", b"guessed"))
    assert shown("x", b"") == shown("y", b"")
    assert built(WEB, SETTINGS).revision == built(WEB, SETTINGS, key=b"").revision


def test_stamping_again_gives_the_very_same_manifests(built):
    first = built(WEB, WEB, SETTINGS, LOGIN)
    again = built(WEB, WEB, SETTINGS, LOGIN, wanted=first)
    assert all(map(operator.is_, first.objects[:2], again.objects))
    assert tuple(with_stamps(list(first.objects), b"key", None)) == first.objects
