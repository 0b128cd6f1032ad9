"""Certificates, proxies, redirects and exec plugins, against servers on loopback."""

import base64
import json
import os
import pty
import select
import socket
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from addonmgr.kube import plugin
from addonmgr.kube.client import Client
from addonmgr.kube.errors import NoKubeconfig, Refused, Unreachable
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.kube.watch import SENTINEL_SPAN
from tests.support.admission import serve_tls

DEFAULT = "/api/v1/namespaces/default"


def encoded(blob):
    return base64.b64encode(blob.bytes()).decode()


def trusting(authority):
    return {"certificate-authority-data": encoded(authority.cert_pem)}


@pytest.fixture
def connect(tmp_path):
    def make(cluster, user=None):
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user or {"token": "sesame"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        return Client(Kubeconfig.find(str(tmp_path / "config"), None))

    return make


class Echo(BaseHTTPRequestHandler):
    """Says what it was sent. `/to/URL` redirects there."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        is_moved = self.path.startswith("/to/")
        self.send_response(307 if is_moved else 200)
        self.send_header("Location", self.path[4:].partition("?")[0])
        self.end_headers()
        credentials = [self.headers["Authorization"], bool(self.connection.getpeercert())]
        self.wfile.write(json.dumps({"credentials": credentials, "path": self.path, "body": body}).encode())

    do_POST = do_GET

    def log_message(self, *args):
        pass


@contextmanager
def echo(certificate, client_authority=None):
    server = serve_tls(Echo, certificate, client_authority)
    yield f"https://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_an_intermediate_certificate_can_be_the_ca_and_verification_stays_on(connect):
    intermediate = trustme.CA().create_child_ca()
    with echo(intermediate.issue_cert("127.0.0.1")) as url:
        assert connect({"server": url, **trusting(intermediate)}).get("/")["path"] == "/"
        for wrong in (trusting(trustme.CA()), trusting(intermediate) | {"tls-server-name": "other.test"}, {}):
            with pytest.raises(Unreachable, match="certificate verify failed"):
                connect({"server": url, **wrong}).get("/")
        assert connect({"server": url, "insecure-skip-tls-verify": True}).get("/")["path"] == "/"


def test_a_certificate_needs_no_authority_key_identifier(connect):
    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    old = x509.load_pem_x509_certificate(leaf.cert_chain_pems[0].bytes())
    kept = [each for each in old.extensions if not isinstance(each.value, x509.AuthorityKeyIdentifier)]
    dates = old.not_valid_before_utc.replace(tzinfo=None), old.not_valid_after_utc.replace(tzinfo=None)
    builder = x509.CertificateBuilder(old.issuer, old.subject, old.public_key(), 7, *dates, kept)
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    pem = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    with echo(trustme.LeafCert(leaf.private_key_pem.bytes(), pem, [])) as url:
        assert connect({"server": url, **trusting(authority)}).get("/")["path"] == "/"


def test_a_certificate_that_is_no_pem_is_named(connect):
    with pytest.raises(NoKubeconfig, match="must be PEM"):
        connect({"server": "https://127.0.0.1:1", "certificate-authority-data": "bm8="})


def test_a_redirect_is_followed_and_credentials_stay_with_their_host(connect):
    authority = trustme.CA()
    mine, theirs = authority.issue_cert("client"), authority.issue_cert("127.0.0.1", "localhost")
    user = {
        "token": "sesame",
        "client-certificate-data": encoded(mine.cert_chain_pems[0]),
        "client-key-data": encoded(mine.private_key_pem),
    }
    with echo(theirs, authority) as url:
        client = connect({"server": url, **trusting(authority)}, user)
        answer = client.create("/to//new", {"a": 1}, dry_run=True)
        assert (answer["credentials"], answer["body"]) == (["Bearer sesame", True], '{"a":1}')
        assert answer["path"].startswith("/new?") and "dryRun=All" in answer["path"]
        elsewhere = url.replace("127.0.0.1", "localhost")
        assert client.get(f"/to/{elsewhere}/new")["credentials"] == [None, False]
        with pytest.raises(Unreachable, match="without TLS"):
            client.get(f"/to/{url.replace('https', 'http')}/new")
        with pytest.raises(Refused, match=r"/to/"):
            client.get("/to/" * 9)


@pytest.fixture
def tunnel(cluster):
    """A proxy that leads every CONNECT to the sandbox, and the logins that it saw."""
    logins, upstream = [], urlsplit(cluster.sandbox.server)

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            logins.append(
                base64.b64decode(self.headers.get("Proxy-Authorization", "").removeprefix("Basic "))
            )
            self.send_response(200)
            self.end_headers()
            with socket.create_connection((upstream.hostname, upstream.port)) as far:
                other = {far: self.connection, self.connection: far}
                while (ready := select.select(list(other), [], [], 5)[0]) and (data := ready[0].recv(65536)):
                    other[ready[0]].sendall(data)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}", logins
        server.shutdown()


def test_proxy_url_may_hold_a_login_and_beats_no_proxy(cluster, connect, tunnel, monkeypatch):
    address, logins = tunnel
    monkeypatch.setenv("NO_PROXY", "*")
    settings = {"server": cluster.sandbox.server, "proxy-url": f"http://me:p%40ss@{address}"}
    client = connect(settings | trusting(cluster.sandbox.authority), {"token": cluster.token})
    assert client.get(DEFAULT)["kind"] == "Namespace" and logins == [b"me:p@ss"]


def test_https_proxy_needs_no_scheme(cluster, connect, tunnel, monkeypatch):
    address, logins = tunnel
    monkeypatch.setenv("HTTPS_PROXY", address)
    monkeypatch.setenv("NO_PROXY", "other.test")
    settings = {"server": "https://api.example.test", "tls-server-name": "127.0.0.1"}
    client = connect(settings | trusting(cluster.sandbox.authority), {"token": cluster.token})
    assert client.get(DEFAULT)["kind"] == "Namespace" and logins == [b""]


def test_the_kernel_gives_up_on_a_dead_peer_before_the_sentinel_would(cluster):
    client = Client(Kubeconfig.find(str(cluster.kubeconfig), None))
    with client.stream("GET", cluster.path("LimitRange"), {"watch": "true"}) as response:
        read = response.connection.sock.getsockopt
        assert read(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        names = socket.TCP_KEEPIDLE, socket.TCP_KEEPCNT, socket.TCP_KEEPINTVL
        idle, probes, spacing = (read(socket.IPPROTO_TCP, name) for name in names)
    assert idle + probes * spacing < SENTINEL_SPAN


def test_the_servers_clock_is_read_from_its_answers(connect, monkeypatch):
    authority = trustme.CA()
    monkeypatch.setattr(Echo, "date_time_string", lambda self: "Sun, 09 Sep 2001 01:46:40 GMT")
    with echo(authority.issue_cert("127.0.0.1")) as url:
        client = connect({"server": url, **trusting(authority)})
        client.get("/")
    first = client.server_time()
    time.sleep(0.05)
    assert 1e9 <= first < client.server_time() < 1e9 + 60


def exec_user(script, **more):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", script], **more}}


@contextmanager
def standard_input(is_terminal):
    saved, ends = os.dup(0), pty.openpty() if is_terminal else os.pipe()[::-1]
    os.dup2(ends[1], 0)
    try:
        yield
    finally:
        os.dup2(saved, 0)
        for each in (saved, *ends):
            os.close(each)


@pytest.mark.parametrize(
    ("mode", "is_terminal", "told"),
    [
        ("IfAvailable", True, True),
        ("IfAvailable", False, False),
        ("Never", True, False),
        ("Always", True, True),
    ],
)
def test_a_plugin_is_told_whether_it_may_ask(mode, is_terminal, told, tmp_path):
    script = (
        "import json, os; spec = json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec'];"
        "print(json.dumps({'status': {'token': f'{spec[\"interactive\"]} {os.isatty(0)}'}}))"
    )
    with standard_input(is_terminal):
        given = plugin.credentials(exec_user(script, interactiveMode=mode)["exec"], {}, str(tmp_path))
    assert given == {"token": f"{told} {told}"}


@pytest.mark.parametrize(
    ("user", "words"),
    [
        (exec_user("import time; time.sleep(60)"), "did not finish in 1 s"),
        (exec_user("", interactiveMode="Always"), "no terminal"),
        (exec_user("print('sesame')"), "no ExecCredential"),
        (
            exec_user("", command="./absent", installHint="Install it."),
            "No such file or directory. Install it",
        ),
    ],
)
def test_a_plugin_that_gives_nothing_is_an_error(connect, monkeypatch, user, words):
    if "finish" in words:
        monkeypatch.setattr(plugin, "TIME_LIMIT", 1)
    with standard_input(False), pytest.raises(NoKubeconfig, match=words) as caught:
        connect({"server": "https://127.0.0.1:1"}, user)
    assert "sesame" not in str(caught.value)


def test_a_plugin_may_give_a_certificate(cluster, connect):
    issued = {key: base64.b64decode(value).decode() for key, value in cluster.certificate("me").items()}
    status = {
        "clientCertificateData": issued["client-certificate-data"],
        "clientKeyData": issued["client-key-data"],
    }
    user = exec_user(f"print({json.dumps({'status': status})!r})")
    client = connect({"server": cluster.sandbox.server, **trusting(cluster.sandbox.authority)}, user)
    assert client.get(DEFAULT)["kind"] == "Namespace"
