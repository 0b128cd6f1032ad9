import base64
import json
import random
import string
from urllib.parse import quote

import pytest

from addonmgr.core.object.redact import hide_values, scrub
from tests.support.objects import container_of, deployment, secret


def test_a_sensitive_object_of_any_kind_shows_its_fields_and_no_value():
    old, new = (deployment(container={"env": [{"name": "PIN", "value": pin}]}) for pin in (1234, 5678))
    assert hide_values(old, new) == (old, new)
    before, after = hide_values(old, new, sensitive=True)
    assert (after["kind"], after["metadata"]) == ("Deployment", {"name": "web"})
    assert container_of(before)["env"] == [{"name": "(hidden)", "value": "(hidden)"}]
    assert container_of(after)["env"] == [{"name": "(hidden)", "value": "(hidden, changed)"}]


@pytest.mark.parametrize(("type_", "shown"), [("kubernetes.io/tls",) * 2, ("sesame", "(hidden)")])
def test_only_a_built_in_type_is_shown(type_, shown):
    assert hide_values(None, secret(data={}, type=type_))[1]["type"] == shown


@pytest.mark.parametrize(
    "message",
    [
        'admission webhook "policy-7.example.com" denied the request: a Secret needs the label team',
        'Secret "login-2" is invalid: data[tls.crt]: Required value',
        'type: Unsupported value: supported values: "ExternalName", "NodePort"',
        "data: Too long: may not be more than 1048576 bytes",
        'User "system:serviceaccount:kube-system:a1" cannot patch resource "secrets" in API group ""',
    ],
)
def test_what_is_safe_in_a_message_is_kept(message):
    assert scrub(message, secret("login-2", {"password": "hunter2"})) == message


def test_no_way_of_quoting_a_value_gets_through():
    dice = random.Random(1)
    alphabets = [
        string.ascii_lowercase,
        string.digits,
        string.ascii_letters + "<>&\"'\\ \n",
        string.punctuation,
    ]
    for _ in range(500):
        value = "".join(dice.choices(dice.choice(alphabets), k=dice.randint(8, 24))).strip()
        escaped = json.dumps(value).replace("<", "\\u003c").replace("&", "\\u0026")
        forms = [
            value,
            escaped,
            quote(value),
            value.encode().hex(),
            base64.b64encode(value.encode()).decode(),
        ]
        for form in (*forms, value.upper(), value[:7], f"key={value}", str(list(value.encode()))):
            shown = scrub(f"no: {form} is weak", secret(data={"key": value})).replace("(hidden)", "")
            shown = shown.replace("key=", "").removeprefix("no:").removesuffix("weak")
            assert not any(form[at : at + 5] in shown for at in range(len(form) - 4)), (value, form, shown)
