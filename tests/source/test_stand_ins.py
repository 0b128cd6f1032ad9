import base64
import json

import pytest
import yaml

from addonmgr.source.render.stand_ins import STAND_IN, encrypted_keys, with_stand_ins
from addonmgr.source.yaml.encrypted import sops_format
from tests.source.samples import encrypted, manifest, new_key

VALUES = {"password": "hunter2", "port": 5432, "ratio": 0.5, "yes1": True, "no1": False, "list": ["hunter2"]}


@pytest.fixture
def seal(programs, tmp_path):
    recipient = new_key(tmp_path / "key")
    return lambda text, *options, **more: encrypted(text, recipient, *options, **more).encode()


@pytest.mark.parametrize(
    ("kind", "saved"),
    [("yaml", bytes), ("yaml", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")), ("json", bytes)],
)
def test_each_value_keeps_its_type(seal, kind, saved):
    data = saved(
        seal(f"# hunter2\n{yaml.safe_dump(VALUES)}" if kind == "yaml" else json.dumps(VALUES), kind=kind)
    )
    found = yaml.safe_load(with_stand_ins(data, f"v.{kind}"))
    assert STAND_IN.fullmatch(word := found.pop("password")) and STAND_IN.fullmatch(found.pop("list")[0])
    assert base64.b64decode(word, validate=True).isalpha()
    assert found == {"port": 1000, "ratio": 100, "yes1": True, "no1": False}
    assert encrypted_keys(data) == VALUES.keys() - {"list"}


@pytest.mark.parametrize(
    ("kind", "text", "start"),
    [("dotenv", "A=hunter2\n", "A="), ("ini", "[s]\nA = hunter2\n", "[s]\nA = "), ("binary", "hunter2", "")],
)
def test_the_other_formats(seal, kind, text, start):
    found = with_stand_ins(seal(text, kind=kind), "file").decode()
    assert STAND_IN.match(found.removeprefix(start)) and "sops" not in found


def test_a_manifest_needs_its_name_in_the_clear(seal):
    text = "---\n".join(manifest(name, "data: {k: v}\n") for name in "ab")
    assert with_stand_ins(whole := seal(text), "a.yaml") == whole
    found = with_stand_ins(seal(text, "--encrypted-regex=^data$"), "a.yaml")
    assert [each["metadata"]["name"] for each in yaml.safe_load_all(found)] == ["a", "b"]
    assert not sops_format(found, "a.yaml") and b"sops" not in found
