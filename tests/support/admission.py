"""Admission webhooks and policies that concern one test's namespace."""

import base64
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.cluster import ApiError, eventually
from tests.support.objects import config_map, dead_webhook, obj

GROUP = "admissionregistration.k8s.io"
PROBE = "admission-probe"


def _selector(namespace):
    return {"matchLabels": {"kubernetes.io/metadata.name": namespace}}


def _await_effect(cluster, namespace):
    """Whatever is installed here denies the probe."""

    def is_denied():
        try:
            cluster.create(config_map(PROBE, namespace=namespace), dryRun="All")
        except ApiError as error:
            return "denied" in str(error)

    eventually(is_denied)


def policy(cluster, namespace, *validations):
    """A ValidatingAdmissionPolicy on ConfigMaps, in effect when this returns."""
    rule = {"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"]}
    spec = {
        "matchConstraints": {
            "resourceRules": [rule | {"resources": ["configmaps"]}],
            "namespaceSelector": _selector(namespace),
        },
        "validations": [{"expression": f"object.metadata.name != '{PROBE}'"}, *validations],
    }
    cluster.create(obj(f"{GROUP}/v1", "ValidatingAdmissionPolicy", namespace, spec=spec))
    binding = {"policyName": namespace, "validationActions": ["Deny"]}
    cluster.create(obj(f"{GROUP}/v1", "ValidatingAdmissionPolicyBinding", namespace, spec=binding))
    _await_effect(cluster, namespace)


class Webhook:
    """A mutating one. `review(request)` gives the fields of the response, with `patch` as a list."""

    def __init__(self, cluster, namespace, review):
        self._cluster, self._name = cluster, namespace

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                request = sent.pop("request")
                said = {"allowed": False} if request["name"] == PROBE else review(request) or {}
                response = {"uid": request["uid"], "allowed": True, **said}
                if "patch" in said:
                    patch = base64.b64encode(json.dumps(said["patch"]).encode()).decode()
                    response |= {"patch": patch, "patchType": "JSONPatch"}
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(sent | {"response": response}).encode())

            def log_message(self, *args):
                pass

        self._server = serve_tls(Handler, cluster.sandbox.authority.issue_cert("127.0.0.1"))
        resources = ["configmaps", "secrets", "deployments"]
        url, operations = f"https://127.0.0.1:{self._server.server_port}", ("CREATE", "UPDATE", "DELETE")
        hook = dead_webhook(
            namespace, url, resources, "*", operations, namespaceSelector=_selector(namespace)
        )
        trusted = base64.b64encode(cluster.sandbox.authority.cert_pem.bytes()).decode()
        hook["webhooks"][0]["clientConfig"]["caBundle"] = trusted
        cluster.create(hook | {"kind": "MutatingWebhookConfiguration"})
        _await_effect(cluster, namespace)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._cluster.delete("MutatingWebhookConfiguration", self._name)
        self._server.shutdown()
        self._server.server_close()


def serve_tls(handler, certificate, client_authority=None):
    """On a loopback port, until its `shutdown`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    if client_authority:
        client_authority.configure_trust(context)
        context.verify_mode = ssl.CERT_OPTIONAL
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.handle_error = lambda *args: None
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    return server
