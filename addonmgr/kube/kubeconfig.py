"""Finding and loading the way to the cluster, by kubectl's rules.

The kubernetes client has a loader. But it is slow to import, it copies embedded keys to /tmp, and it differs
from kubectl in which file, token and context it picks.
"""

import base64
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import urllib3
import yaml

from addonmgr.core.model import Json
from addonmgr.kube import plugin
from addonmgr.kube.errors import NoKubeconfig

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PEM_KEYS = ("certificate-authority", "client-certificate", "client-key")
_FILE_KEYS = (*_PEM_KEYS, "tokenFile")


@dataclass(frozen=True)
class Access:
    """What one reading of a kubeconfig gives. The certificates are PEM, and None if it names none."""

    server: str
    context: str | None
    namespace: str
    authority: bytes | None = field(repr=False)
    certificate: bytes | None = field(repr=False)
    """With its key."""
    authorization: str = field(repr=False)
    files: tuple[str, ...]
    """Those that the certificates came from."""
    verifies: bool
    server_name: str | None
    proxy: str = field(repr=False)


class _Unusable(Exception):
    """Its text follows the kubeconfig's name."""


@dataclass(frozen=True)
class Kubeconfig:
    """The files to read and the context to use. No files means the pod's service account."""

    paths: tuple[str, ...]
    context: str | None = None

    @classmethod
    def find(cls, path: str | None, context: str | None) -> "Kubeconfig":
        listed = path or os.environ.get("KUBECONFIG", "")
        if paths := tuple(map(os.path.expanduser, filter(None, listed.split(os.pathsep)))):
            return cls(paths, context)
        home = os.path.expanduser("~/.kube/config")
        in_pod = os.environ.get("KUBERNETES_SERVICE_HOST") and not context
        return cls(() if in_pod and not os.path.exists(home) else (home,), context)

    def stamp(self) -> tuple[object, ...]:
        return stamp_of(self.paths)

    def load(self) -> Access:
        name = os.pathsep.join(self.paths) or "the pod's service account"
        try:
            access = self._from_files() if self.paths else _from_pod()
        except yaml.YAMLError as error:
            # The parser's message quotes the file, which holds credentials.
            line = f" at line {error.problem_mark.line + 1}" if hasattr(error, "problem_mark") else ""
            raise NoKubeconfig(f"kubeconfig {name} is not valid YAML{line}") from None
        except (_Unusable, OSError) as error:
            raise NoKubeconfig(f"cannot use kubeconfig {name}: {error}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise NoKubeconfig(f"{name} is not a kubeconfig; check --kubeconfig") from None
        if not access.server.startswith(("https://", "http://")):
            raise NoKubeconfig(f"kubeconfig {name} gives its cluster no https:// server")
        if not (access.authorization.isascii() and access.authorization.isprintable()):
            raise NoKubeconfig(f"the token of kubeconfig {name} holds a line break or other stray character")
        return access

    def _from_files(self) -> Access:
        there = filter(os.path.exists, self.paths)
        files = {path: yaml.load(Path(path).read_bytes(), yaml.CSafeLoader) for path in there}
        if not files:
            raise NoKubeconfig(
                f"no kubeconfig at {os.pathsep.join(self.paths)}; give one with --kubeconfig or KUBECONFIG"
            )
        if not (files := {path: file for path, file in files.items() if file is not None}):
            raise _Unusable("it is empty")
        current = (file.get("current-context") for file in files.values())
        name, contexts = self.context or next(filter(None, current), None), _entries(files, "context")
        if name not in contexts:
            lacks = f"context {name!r}" if name else "current context"
            raise _Unusable(f"it has no {lacks}; --context takes one of: {', '.join(sorted(contexts))}")
        context, _ = contexts[name]
        if not (cluster := _entries(files, "cluster").get(context.get("cluster", ""))):
            raise _Unusable(f"it lacks the cluster that its context {name!r} names")
        user, folder = _entries(files, "user").get(context.get("user", ""), ({}, ""))
        return _access(cluster[0], user, folder, name, str(context.get("namespace") or "default"))


def stamp_of(paths: Iterable[str]) -> tuple[object, ...]:
    """Changes whenever one of the files does."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            stat = os.stat(path)
            stamps.append((stat.st_ino, stat.st_size, stat.st_ctime_ns))
    return tuple(stamps)


def _entries(files: dict[str, Json], kind: str) -> dict[str, tuple[Json, str]]:
    """By name, each with its file's folder, where its paths start. The first of a name counts."""
    found: dict[str, tuple[Json, str]] = {}
    for path, file in files.items():
        folder = os.path.dirname(os.path.abspath(path))
        for entry in file.get(f"{kind}s") or ():
            body = {key: value for key, value in (entry.get(kind) or {}).items() if value}
            paths = {
                key: os.path.normpath(os.path.join(folder, body[key])) for key in body.keys() & _FILE_KEYS
            }
            found.setdefault(entry["name"], (body | paths, folder))
    return found


def _from_pod() -> Access:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise _Unusable("KUBERNETES_SERVICE_HOST or KUBERNETES_SERVICE_PORT is not set")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt")}
    file = SERVICE_ACCOUNT / "namespace"
    namespace = file.read_text().strip() if file.exists() else "default"
    return _access(cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")}, "", None, namespace)


def _access(cluster: Json, user: Json, folder: str, context: str | None, namespace: str) -> Access:
    if user.keys() & {"as", "as-uid", "as-groups", "as-user-extra"}:
        raise _Unusable("it impersonates a user, which addonmgr cannot do; give that user's own credentials")
    server = cluster.get("server", "").rstrip("/")
    authority = _pem(cluster, "certificate-authority")
    if "exec" in user and not user.keys() & {"token", "tokenFile"}:
        # A plugin is given the CA itself.
        embedded = {"certificate-authority-data": base64.b64encode(authority).decode()} if authority else {}
        user = user | plugin.credentials(user["exec"], cluster | embedded, folder)
    certificate = _pem(user, "client-certificate")
    return Access(
        server,
        context,
        namespace,
        authority,
        certificate and b"\n".join((certificate, _pem(user, "client-key") or b"")),
        _authorization(user, has_certificate=bool(certificate)),
        tuple(each[key] for each in (cluster, user) for key in _PEM_KEYS if key in each),
        not cluster.get("insecure-skip-tls-verify"),
        cluster.get("tls-server-name"),
        cluster.get("proxy-url", ""),
    )


def _pem(entry: Json, key: str) -> bytes | None:
    if f"{key}-data" in entry:
        pem = base64.b64decode(entry[f"{key}-data"])
    elif key in entry:
        pem = Path(entry[key]).read_bytes()
    else:
        return None
    if not pem:
        raise _Unusable(f"its {key} is empty")
    return pem


def _authorization(user: Json, *, has_certificate: bool) -> str:
    if "auth-provider" in user and (provided := plugin.provided(user["auth-provider"])):
        return provided
    # kubectl prefers the file, which is the one that gets renewed. It usually ends in a newline.
    token = Path(user["tokenFile"]).read_text() if "tokenFile" in user else user.get("token", "")
    if token := token.strip():
        return f"Bearer {token}"
    if "tokenFile" in user and not has_certificate:
        raise _Unusable("its token file gave no credentials")
    if "username" in user:
        login = f"{user['username']}:{user.get('password', '')}"
        return urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")["authorization"]
    return ""
