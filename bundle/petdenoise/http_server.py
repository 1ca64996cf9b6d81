"""The HTTP server of the node's status page and of a reader study, and the certificate that either listens with."""

import socket
import socketserver
import ssl
import sys
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any

from petdenoise.errors import InputError

_CHUNK_BYTES = 2**20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Type": "text/plain; charset=utf-8",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def with_certificate(certificate: Path, key: Path | None, context: ssl.SSLContext | None = None) -> ssl.SSLContext:
    """By default the context is a server's, which asks no client for a certificate."""
    context = context or ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "cannot be read as a certificate with its key"
        raise InputError(certificate, cause, "Give matching PEM files with no passphrase") from error
    return context


class Handler(BaseHTTPRequestHandler):
    """Logs no request, as an address may hold a secret. A subclass sets `timeout` and the pages' `policy`."""

    policy = "frame-ancestors 'none'"

    def answer(self, status: HTTPStatus, body: bytes | str, headers: Mapping[str, str] | None = None) -> None:
        body = body.encode(errors="replace") if isinstance(body, str) else body
        own = {"Content-Security-Policy": self.policy, "Content-Length": str(len(body))}
        self.send_response(status)
        for name, value in {**_HEADERS, **own, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        # The time limit is for each write, and a whole body on a slow line would pass it.
        for start in range(0, 0 if self.command == "HEAD" else len(body), _CHUNK_BYTES):
            self.wfile.write(body[start : start + _CHUNK_BYTES])

    def version_string(self) -> str:
        """It names no program, so a reader's browser learns nothing of the study."""
        return "server"

    def log_message(self, format: str, *args: Any) -> None:
        pass


class Server(socketserver.ThreadingTCPServer):
    """Unlike `http.server`'s own, it asks no name server for its host's name. Port 0 takes a free one."""

    daemon_threads = True
    # On Windows it would let a second server take the port of the first.
    allow_reuse_address = sys.platform != "win32"

    def __init__(
        self, host: IPv4Address | IPv6Address, port: int, handler: type[Handler], tls: ssl.SSLContext | None
    ) -> None:
        self.host, self.tls, self._timeout_s = host, tls, handler.timeout
        self.address_family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        try:
            super().__init__((str(host), port), handler)
        except (OSError, OverflowError) as error:
            remedy = "Stop the program that uses it, or choose another port"
            raise InputError(f"port {port} of {host}", f"cannot be listened on ({error.args[-1]})", remedy) from error

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(self._timeout_s)
        with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that breaks off, or speaks another protocol, is no news."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)
