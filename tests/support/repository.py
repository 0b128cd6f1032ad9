"""A file server, a Helm repository and a real OCI registry, each on loopback."""

import base64
import gzip
import io
import os
import re
import shutil
import ssl
import subprocess
import tarfile
import threading
from contextlib import suppress
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import bcrypt
import pytest
import trustme
import yaml

from addonmgr.sandbox.programs import cache_home
from tests.support.cluster import eventually


def manifest(name, **data):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}
    return yaml.safe_dump(body).encode()


def archive(name, version, note="first"):
    """A chart with one ConfigMap of its name, which holds the version and the note."""
    files = {
        "Chart.yaml": yaml.safe_dump({"apiVersion": "v2", "name": name, "version": version}).encode(),
        "templates/config.yaml": manifest(name, version=version, note=note),
    }
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for path, data in files.items():
            member = tarfile.TarInfo(f"{name}/{path}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return gzip.compress(packed.getvalue(), mtime=0)


class Repository:
    """Serves `files` by their paths. Each is bytes, or a function that answers the request itself."""

    def __init__(self, *, login=None, ca_file=None):
        """`login` is a user and a password. With `ca_file` it speaks TLS, and writes its authority there."""
        self.files, self.requests, self._index = {}, [], {}
        self.closing = threading.Event()
        expected = login and "Basic " + base64.b64encode(":".join(login).encode()).decode()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                outer.requests.append((self.path, self.headers.get("Authorization")))
                found = outer.files.get(self.path.partition("?")[0].removeprefix("/"))
                with suppress(OSError):
                    if expected and self.headers.get("Authorization") != expected:
                        self.answer(401)
                    elif callable(found):
                        found(self)
                    else:
                        self.answer(404 if found is None else 200, found or b"")

            def answer(self, status, body=b"", **headers):
                """With a body of None, the caller writes it."""
                self.send_response(status)
                for name, value in (
                    ({} if body is None else {"content_length": len(body)}) | headers
                ).items():
                    self.send_header(name.replace("_", "-"), value)
                self.end_headers()
                self.wfile.write(body or b"")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if ca_file:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.cert_pem.write_to_path(ca_file)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(ca_file)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add_chart(self, name, version, data=None):
        """Returns the archive."""
        file, data = f"{name}-{version}.tgz", data or archive(name, version)
        entry = {"apiVersion": "v2", "name": name, "version": version, "urls": [file]}
        self._index.setdefault(name, {})[version] = entry | {"digest": sha256(data).hexdigest()}
        entries = {chart: list(versions.values()) for chart, versions in self._index.items()}
        self.files |= {
            file: data,
            "index.yaml": yaml.safe_dump({"apiVersion": "v1", "entries": entries}).encode(),
        }
        return data

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class Registry:
    """Debian's docker-registry, without TLS. `.ci/run` unpacks it into the cache."""

    def __init__(self, folder, *, login=None):
        path = f"{os.environ['PATH']}:{cache_home()}/addonmgr/docker-registry/usr/bin"
        if not (program := shutil.which("docker-registry", path=path)):
            pytest.skip("docker-registry is not on PATH")
        folder.mkdir()
        self._folder, self._login = folder, login
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
            "http": {"addr": "127.0.0.1:0"},
        }
        if login:
            hashed = bcrypt.hashpw(login[1].encode(), bcrypt.gensalt(4)).decode()
            (folder / "users").write_text(f"{login[0]}:{hashed}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
        (folder / "config.yml").write_text(yaml.safe_dump(config))
        with open(folder / "log", "w") as log:
            self._process = subprocess.Popen(
                [program, "serve", folder / "config.yml"], stdout=log, stderr=log
            )
        self.host = eventually(lambda: re.search(r"listening on ([\d.:]+)", (folder / "log").read_text()))[1]
        self.url = f"oci://{self.host}/charts"

    def add_chart(self, name, version, data=None):
        """Returns the archive. It needs helm on PATH, and leaves no login behind."""
        (file := self._folder / "chart.tgz").write_bytes(data := data or archive(name, version))
        login = ["--username", self._login[0], "--password", self._login[1]] if self._login else []
        subprocess.run(
            ["helm", "push", file, self.url, "--plain-http", *login], check=True, capture_output=True
        )
        return data

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
