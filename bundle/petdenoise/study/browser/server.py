"""The readers' server. Every address starts with a reader's secret, and none names a file."""

import hmac
import socket
import socketserver
import ssl
import sys
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from typing import Any

import msgspec

from petdenoise.errors import InputError
from petdenoise.reporting.page import filled
from petdenoise.reporting.viewer import viewer_script
from petdenoise.study.browser.answers import LONGEST_NOTE, MOST_FOCI, Change, OutOfTurnError, Reader
from petdenoise.study.browser.protocol import Protocol
from petdenoise.study.browser.series import cached_body, packed_series
from petdenoise.study.sheets import QUALITY_WORDS

_LARGEST_REQUEST_BYTES = 1_000_000
_TIMEOUT_S, _CHUNK_BYTES = 60, 2**20
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class StudyServer(socketserver.ThreadingTCPServer):
    """Unlike `http.server`'s own, it asks no name server for its host's name. Port 0 takes a free one."""

    daemon_threads = True
    # On Windows it would let a second server take the port of the first.
    allow_reuse_address = sys.platform != "win32"

    def __init__(
        self,
        study: Path,
        rounds: Sequence[Sequence[Path]],
        protocol: Protocol,
        host: IPv4Address | IPv6Address,
        port: int,
        tls: ssl.SSLContext | None,
    ) -> None:
        self.readers = {secret: Reader(name, study, rounds, protocol) for name, secret in protocol.secrets.items()}
        self.protocol, self._host, self._tls = protocol, host, tls
        self.address_family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
        try:
            super().__init__((str(host), port), _Handler)
        except (OSError, OverflowError) as error:
            remedy = "Stop the program that uses it, or give another --port"
            raise InputError(f"port {port} of {host}", f"cannot be listened on ({error.args[-1]})", remedy) from error

    @property
    def links(self) -> dict[Reader, str]:
        host = f"[{self._host}]" if self._host.version == 6 else self._host
        place = f"{socket.gethostname() if self._host.is_unspecified else host}:{self.server_address[1]}"
        return {reader: f"http{'s' * bool(self._tls)}://{place}/{secret}/" for secret, reader in self.readers.items()}

    def finish_request(self, request: Any, client_address: Any) -> None:
        request.settimeout(_TIMEOUT_S)
        with self._tls.wrap_socket(request, server_side=True) if self._tls else request as connection:
            super().finish_request(connection, client_address)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A browser that was closed is no news."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def tls_context(certificate: Path, key: Path | None) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "cannot be read as a certificate with its key"
        raise InputError(certificate, cause, "Give matching PEM files with no passphrase") from error
    return context


class _Handler(BaseHTTPRequestHandler):
    server: StudyServer

    def do_GET(self) -> None:
        secret, slash, place = self.path.partition("?")[0][1:].partition("/")
        known = (
            each for key, each in self.server.readers.items() if hmac.compare_digest(key.encode(), secret.encode())
        )
        try:
            if (reader := next(known, None)) is None:
                self._say(HTTPStatus.NOT_FOUND, "This link is not known. Ask the study's organiser for yours.")
            elif not slash:  # A mail program may drop it, and the page's addresses are relative.
                self._send(HTTPStatus.TEMPORARY_REDIRECT, b"", Location=f"/{secret}/")
            else:
                self._answer(reader, place)
        except OutOfTurnError:
            self._say(HTTPStatus.CONFLICT, "Your link was opened in another window, where the reading goes on.")
        except msgspec.DecodeError:
            self._say(HTTPStatus.BAD_REQUEST, "The answer was not understood.")
        except (ConnectionError, TimeoutError, ssl.SSLError):
            raise
        except (InputError, OSError) as error:
            # The cause names a path, which may say more than a reader must know.
            print(f"petdenoise: error: {error}", file=sys.stderr)
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, "The server cannot use the study's files. Tell the organiser.")

    do_POST = do_GET

    def _answer(self, reader: Reader, place: str) -> None:
        match self.command, place.split("/"):
            case "GET", [""]:
                self._send(HTTPStatus.OK, self._page(reader), "text/html; charset=utf-8")
            case "GET", ["images", code]:
                current, *later = reader.from_series(code)
                self._send(HTTPStatus.OK, packed_series(current), "application/octet-stream")
                # While the reader looks, prepare their first mark and their next series. Errors show when those come.
                with suppress(InputError, OSError):
                    cached_body(current)
                    packed_series(later[0] if later else current)
            case "POST", ["open"]:
                self._send(HTTPStatus.OK, msgspec.json.encode(reader.open()), "application/json")
            case "POST", ["answer"]:
                progress = reader.change(msgspec.json.decode(self._body(), type=Change))
                self._send(HTTPStatus.OK, msgspec.json.encode(progress), "application/json")
            case _:
                self._say(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _page(self, reader: Reader) -> bytes:
        page = filled(
            "reading.html",
            script=viewer_script(*(Path(__file__).with_name(name) for name in ("saving.js", "form.js", "reading.js"))),
            reader=reader.name.replace("_", " ").capitalize(),
            tasks=self.server.protocol.tasks,
            organs=self.server.protocol.organs,
            quality=QUALITY_WORDS,
            most_foci=MOST_FOCI,
            longest_note=LONGEST_NOTE,
        )
        return "".join(page).encode()

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        return self.rfile.read(int(length)) if length.isdecimal() and int(length) <= _LARGEST_REQUEST_BYTES else b""

    def _say(self, status: HTTPStatus, text: str) -> None:
        self._send(status, text.encode())

    def _send(self, status: HTTPStatus, body: bytes, kind: str = "text/plain; charset=utf-8", **more: str) -> None:
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(body))} | more).items():
            self.send_header(name, value)
        self.end_headers()
        # The time limit is for each write, and a whole body on a slow line would pass it.
        for start in range(0, len(body), _CHUNK_BYTES):
            self.wfile.write(body[start : start + _CHUNK_BYTES])

    def version_string(self) -> str:
        return "reading"

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged, as each holds a secret."""
