"""The read-only HTTP side of a node: `/`, `/health` and `/metrics`."""

import base64
import hmac
import ipaddress
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from petdenoise.errors import InputError
from petdenoise.node.audit import LOG, without_values
from petdenoise.node.monitor import Monitor
from petdenoise.node.settings import Settings
from petdenoise.node.tls import read_secret, status_context

_SHORTEST_PASSWORD = 12
_TIMEOUT_S, _REFRESH_S = 10, 30
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'",
}


@contextmanager
def serving(settings: Settings, monitor: Monitor) -> Iterator[None]:
    """Answer in the background."""
    password = _read_password(settings.status_password_file) if settings.status_password_file else None
    tls = status_context(settings)
    try:
        server = _Server(settings, monitor, password, tls)
    except OSError as error:
        place = f"status port {settings.status_port} of {settings.status_host}"
        raise InputError(place, f"cannot be listened on ({error.strerror})", "Choose another") from error
    with server:
        threading.Thread(target=server.serve_forever, name="status").start()
        try:
            yield
        finally:
            server.shutdown()


def _read_password(path: Path) -> bytes:
    password = read_secret(path)
    if len(password) < _SHORTEST_PASSWORD or "\n" in password:
        raise InputError(path, "holds no usable password", f"Write one line of {_SHORTEST_PASSWORD} characters or more")
    return password.encode()


class _Server(socketserver.ThreadingTCPServer):
    """Unlike `http.server`'s own, it asks no name server for its host's name."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, settings: Settings, monitor: Monitor, password: bytes | None, tls: ssl.SSLContext | None):
        self.monitor, self.password, self._tls = monitor, password, tls
        self.address_family = socket.AF_INET6 if settings.status_host.version == 6 else socket.AF_INET
        super().__init__((str(settings.status_host), settings.status_port or 0), _Handler)

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_TIMEOUT_S)
        with self._tls.wrap_socket(request, server_side=True) if self._tls else request as connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that breaks off, or speaks another protocol, is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        try:
            status, text, headers = self._answer(self.path.partition("?")[0])
        except Exception as error:
            LOG.error("The status cannot be read: %s", without_values(error))
            status, text, headers = HTTPStatus.SERVICE_UNAVAILABLE, "The spool cannot be read", {}
        body = text.encode(errors="replace")
        self.send_response(status)
        usual = {"Content-Type": "text/plain; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | usual | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_GET

    def _answer(self, path: str) -> tuple[HTTPStatus, str, dict[str, str]]:
        monitor, password = self.server.monitor, self.server.password
        if path == "/health":
            troubles = monitor.troubles()
            return (HTTPStatus.SERVICE_UNAVAILABLE, "\n".join(troubles), {}) if troubles else (HTTPStatus.OK, "ok", {})
        if password and not hmac.compare_digest(self._given_password(), password):
            return HTTPStatus.UNAUTHORIZED, "Give the password", {"WWW-Authenticate": 'Basic realm="petdenoise"'}
        # Otherwise a web site could have its own name point at loopback, and read the page through a browser here.
        if not password and not self._is_called_by_loopback_name():
            return HTTPStatus.FORBIDDEN, "Without a password, the page answers only as localhost or 127.0.0.1", {}
        if path == "/metrics":
            return HTTPStatus.OK, generate_latest(monitor).decode(), {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        if path == "/":
            headers = {"Content-Type": "text/html; charset=utf-8", "Refresh": str(_REFRESH_S)}
            return HTTPStatus.OK, monitor.page(), headers
        return HTTPStatus.NOT_FOUND, "There are /, /health and /metrics", {}

    def _given_password(self) -> bytes:
        try:
            return base64.b64decode(self.headers.get("Authorization", "").partition(" ")[2]).partition(b":")[2]
        except ValueError:
            return b""

    def _is_called_by_loopback_name(self) -> bool:
        try:
            host = urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or ""
            return host == "localhost" or ipaddress.ip_address(host).is_loopback
        except ValueError:
            return False

    def version_string(self) -> str:
        return "petdenoise"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""
