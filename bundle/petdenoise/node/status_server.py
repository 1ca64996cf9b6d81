"""The read-only HTTP side of a node: `/`, `/health` and `/metrics`."""

import base64
import hmac
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from urllib.parse import urlsplit

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from petdenoise.errors import InputError
from petdenoise.http_server import Handler, Server, with_certificate
from petdenoise.node.addresses import is_loopback
from petdenoise.node.audit import LOG, without_values
from petdenoise.node.monitor import Monitor
from petdenoise.node.settings import Settings
from petdenoise.node.tls import read_secret

_SHORTEST_PASSWORD = 12
_REFRESH_S = 30


@contextmanager
def serving(settings: Settings, monitor: Monitor) -> Iterator[None]:
    """Answer in the background."""
    with _StatusServer(settings, monitor) as server:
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


class _StatusServer(Server):
    """A page with a password is encrypted if the node has a certificate."""

    def __init__(self, settings: Settings, monitor: Monitor) -> None:
        self.monitor, file, certificate = monitor, settings.status_password_file, settings.tls_certificate
        self.password = _read_password(file) if file else None
        tls = with_certificate(certificate, settings.tls_key) if file and certificate else None
        super().__init__(settings.status_host, settings.status_port or 0, _StatusHandler, tls)


class _StatusHandler(Handler):
    server: _StatusServer
    timeout = 10
    policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"

    def do_GET(self) -> None:
        try:
            status, text, headers = self._page(self.path.partition("?")[0])
        except Exception as error:
            LOG.error("The status cannot be read: %s", without_values(error))
            status, text, headers = HTTPStatus.SERVICE_UNAVAILABLE, "The spool cannot be read", {}
        self.answer(status, text, headers)

    do_HEAD = do_GET

    def _page(self, path: str) -> tuple[HTTPStatus, str, dict[str, str]]:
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
            return is_loopback(urlsplit(f"//{self.headers.get('Host', 'localhost')}").hostname or "")
        except ValueError:
            return False
