"""The files and flags of each program. Paths are relative to the sandbox's folder, where they all run."""

import base64
import json
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trustme

HOST = "127.0.0.1"
KUBECONFIG = "kubeconfig"
AUDIT_LOG = "audit.log"

# etcd has no credentials, so it listens only inside the private folder. It wants a "port" even there.
_ETCD_CLIENTS = "unix://etcd-clients:0"
_ETCD_PEERS = "unix://etcd-peers:0"

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
        {"level": "Metadata", "omitStages": ["ResponseStarted"]},
    ],
}

ETCD = (
    "--data-dir=etcd",
    f"--listen-client-urls={_ETCD_CLIENTS}",
    f"--advertise-client-urls={_ETCD_CLIENTS}",
    f"--listen-peer-urls={_ETCD_PEERS}",
    f"--initial-advertise-peer-urls={_ETCD_PEERS}",
    f"--initial-cluster=default={_ETCD_PEERS}",
    "--enable-grpc-gateway=false",
    # The only member would otherwise wait up to a second to elect itself.
    "--heartbeat-interval=20",
    "--election-timeout=100",
    "--log-level=warn",
)

CONTROLLER_MANAGER = (
    f"--kubeconfig={KUBECONFIG}",
    "--secure-port=0",
    "--leader-elect=false",
    # No kubelet reports, so this controller would mark every Node unreachable and evict its pods.
    "--controllers=*,-nodelifecycle",
    "--service-account-private-key-file=accounts.key",
    "--root-ca-file=ca.crt",
    # It creates this folder, by default under /usr.
    "--flex-volume-plugin-dir=volume-plugins",
    "--kube-api-qps=200",
    "--kube-api-burst=400",
)


def apiserver(port: int, audit: bool) -> list[str]:
    flags = [
        f"--etcd-servers={_ETCD_CLIENTS}",
        f"--bind-address={HOST}",
        f"--advertise-address={HOST}",
        f"--secure-port={port}",
        "--permit-address-sharing",
        "--tls-cert-file=server.pem",
        "--tls-private-key-file=server.pem",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--service-account-key-file=accounts.key",
        "--service-account-signing-key-file=accounts.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--allow-privileged",
        # An Endpoints object may not hold a loopback address.
        "--endpoint-reconciler-type=none",
        # Without it, webhooks and APIServices make the server dial cluster IPs, which are real addresses.
        "--enable-aggregator-routing",
        # Only the node lifecycle controller would take off the taint that this puts on new Nodes.
        "--disable-admission-plugins=TaintNodesByCondition",
    ]
    if audit:
        flags += [
            "--audit-policy-file=audit-policy.json",
            f"--audit-log-path={AUDIT_LOG}",
            "--audit-log-mode=blocking",
            # Readers keep offsets into the file, so it must not rotate.
            "--audit-log-maxsize=1000000",
        ]
    return flags


def write_files(folder: Path, server: str, token: str, authority: "trustme.CA") -> None:
    authority.cert_pem.write_to_path(folder / "ca.crt")
    authority.issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(
        folder / "server.pem"
    )
    authority.issue_cert("accounts").private_key_pem.write_to_path(folder / "accounts.key")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    (folder / "audit-policy.json").write_text(json.dumps(_AUDIT_POLICY))
    trusted = base64.b64encode(authority.cert_pem.bytes()).decode()
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": "sandbox", "cluster": {"server": server, "certificate-authority-data": trusted}}
        ],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "admin"}}],
        "current-context": "sandbox",
    }
    (folder / KUBECONFIG).touch(mode=0o600)
    (folder / KUBECONFIG).write_text(json.dumps(kubeconfig, indent=2))
