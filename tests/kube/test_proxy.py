import pytest

from addonmgr.kube.proxy import proxy_for

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"HTTPS_PROXY": "proxy.test:3128"}, PROXY),
        ({"https_proxy": PROXY}, PROXY),
        ({"HTTPS_PROXY": PROXY, "https_proxy": "http://other.test"}, PROXY),
        ({"ALL_PROXY": PROXY, "all_proxy": PROXY, "HTTP_PROXY": PROXY}, ""),
    ],
)
def test_the_variables_that_kubectl_reads(environment, expected):
    assert proxy_for("https://api.example.test", environment) == expected


@pytest.mark.parametrize(
    ("server", "no_proxy", "is_direct"),
    [
        ("api.example.test", "*.example.test", True),
        ("api.example.test", "other.test, .Example.Test", True),
        ("api.example.test", "example.test", True),
        ("example.test", "*.example.test", False),
        ("notexample.test", "example.test", False),
        ("api.example.test:6443", "example.test:6443", True),
        ("api.example.test", "example.test:6443", False),
        ("api.example.test", "*", True),
        ("api.example.test", ",", False),
        ("192.0.2.7:6443", "192.0.2.0/24", True),
        ("192.0.2.7:6443", "192.0.2.7:6443", True),
        ("192.0.2.7", "192.0.3.0/24", False),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", True),
        ("localhost:6443", "", True),
        ("[::1]:6443", "", True),
    ],
)
def test_what_no_proxy_covers(server, no_proxy, is_direct):
    environment = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}
    assert proxy_for(f"https://{server}", environment) == ("" if is_direct else PROXY)
