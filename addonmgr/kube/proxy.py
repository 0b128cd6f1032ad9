"""Which proxy the environment names for a server, by the rules of Go and so of kubectl."""

import ipaddress
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit


def proxy_for(server: str, environment: Mapping[str, str]) -> str:
    """Its URL, or "" for none."""

    def variable(name: str) -> str:
        return environment.get(name.upper()) or environment.get(name, "")

    url = urlsplit(server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    proxy = variable(f"{url.scheme}_proxy")
    exempt = ["127.0.0.0/8", "::1", *variable("no_proxy").lower().split(",")]
    if not proxy or host == "localhost" or any(_covers(entry.strip(), host, port) for entry in exempt):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str, port: int) -> bool:
    """`example.com` covers itself and the names below. `.example.com` and `*.example.com` leave it out."""
    with suppress(ValueError):
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    name = entry.removesuffix(f":{port}").strip("[]")
    return entry == "*" or host == name or bool(name and host.endswith("." + name.lstrip("*.")))
