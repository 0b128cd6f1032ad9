"""A loopback proxy in front of the API server, for faults that the server cannot be asked to have."""

import json
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

PASS, LOSE_ANSWER, HANG_UP = "pass", "lose the answer", "hang up"


def status(code, message="injected", **headers):
    return code, {"kind": "Status", "apiVersion": "v1", "code": code, "message": message}, headers


class Proxy:
    """`fault(method, path)` gives one of the words above, or a `status` to answer with."""

    def __init__(self, cluster):
        self.fault = lambda method, path: PASS
        self.seen = []
        self.headers = {}
        """Added to each request. helm sends no credentials without TLS."""
        self._watches = set()
        self._muted = set()
        self._closed = threading.Event()
        self._upstream = cluster.sandbox.server
        trusted = cluster.sandbox.authority.cert_pem.bytes().decode()
        self._http = urllib3.PoolManager(ca_cert_data=trusted, retries=False, maxsize=64)
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                try:
                    proxy._handle(self)
                except (OSError, urllib3.exceptions.HTTPError):
                    self.close_connection = True

            do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *args):
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def heal(self):
        self.fault = lambda method, path: PASS

    def silence_watches(self):
        """Those that are open now stay open, and never say another word."""
        self._muted |= self._watches
        return len(self._watches)

    def cut_watches(self):
        for handler in list(self._watches):
            with suppress(OSError):
                handler.connection.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _handle(self, handler):
        body = handler.rfile.read(int(handler.headers.get("Content-Length", 0)))
        fault = self.fault(handler.command, handler.path)
        self.seen.append((handler.command, handler.path, fault))
        if isinstance(fault, tuple):
            headers = {"Content-Type": "application/json"} | {
                k.replace("_", "-"): v for k, v in fault[2].items()
            }
            return self._answer(handler, fault[0], headers, json.dumps(fault[1]).encode())
        if fault == HANG_UP:
            raise OSError
        headers = {key: value for key, value in handler.headers.items() if key != "Host"} | self.headers
        url = self._upstream + handler.path
        answer = self._http.request(
            handler.command, url, body=body or None, headers=headers, preload_content=False
        )
        if "watch=true" in handler.path and answer.status == 200:
            return self._stream(handler, answer)
        data = answer.data
        if fault == LOSE_ANSWER:
            raise OSError
        passed = {key: answer.headers[key] for key in ("Content-Type", "Warning") if key in answer.headers}
        return self._answer(handler, answer.status, passed, data)

    def _answer(self, handler, code, headers, data):
        handler.send_response(code)
        for key, value in (headers | {"Content-Length": len(data)}).items():
            handler.send_header(key, str(value))
        handler.end_headers()
        handler.wfile.write(data)

    def _stream(self, handler, answer):
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        self._watches.add(handler)
        try:
            for chunk in answer.stream():
                if handler not in self._muted:
                    handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            if handler in self._muted:
                self._closed.wait()
            handler.wfile.write(b"0\r\n\r\n")
        finally:
            self._watches.discard(handler)
            answer.close()
