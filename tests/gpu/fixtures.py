"""Nodes are cluster-wide, so these tests share a control plane only with each other."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.gpu.fleet import Fleet
from tests.support.cluster import new_cluster


@pytest.fixture(scope="module")
def own_cluster(kubernetes_version):
    with new_cluster(kubernetes_version) as cluster:
        yield cluster


@pytest.fixture
def fleet(own_cluster):
    fleet = Fleet(own_cluster)
    fleet.clear()
    return fleet


class _Logs(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        log = self.server.logs[self.path.split("/")[3]]
        self.send_response(500 if log is None else 200)
        self.end_headers()
        self.wfile.write((log or "").encode(errors="surrogateescape"))


@pytest.fixture
def kubelet(own_cluster):
    """It serves only `logs`, by pod. One that is None gets an error."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    own_cluster.sandbox.authority.issue_cert("127.0.0.1").configure_cert(context)
    with ThreadingHTTPServer(("127.0.0.1", 0), _Logs) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.logs, server.asked = {}, []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()
