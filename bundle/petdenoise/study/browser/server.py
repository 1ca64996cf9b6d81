"""The readers' server. Every address starts with a reader's secret, and none names a file."""

import hmac
import socket
import ssl
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from http import HTTPStatus
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

import msgspec

from petdenoise.errors import InputError
from petdenoise.http_server import Handler, Server
from petdenoise.reporting.page import filled
from petdenoise.reporting.viewer import ViewerImages, viewer_script
from petdenoise.study.blinding import read_ct, read_pet
from petdenoise.study.browser.answers import LONGEST_NOTE, MOST_FOCI, AnswerUpdate, OutOfTurnError, Reader, cached_body
from petdenoise.study.browser.protocol import StudyProtocol
from petdenoise.study.layout import SIDES_IN_DOUBT
from petdenoise.study.sheets import QUALITY_WORDS

_LARGEST_REQUEST_BYTES = 1_000_000
_JSON = {"Content-Type": "application/json"}
# Joining voxels would remove noise, which is what readers judge. This holds 440 × 440 pixels from head to toe.
MOST_VOXELS = 250_000_000


class StudyServer(Server):
    """It keeps the protocol once it has its port, so a start that fails changes nothing."""

    def __init__(
        self,
        study: Path,
        rounds: Sequence[Sequence[Path]],
        protocol: StudyProtocol,
        host: IPv4Address | IPv6Address,
        port: int,
        tls: ssl.SSLContext | None,
    ) -> None:
        super().__init__(host, port, _ReaderHandler, tls)
        protocol.keep(study)
        self.protocol, self._study = protocol, study
        self._readers = {name: Reader(name, study, rounds, protocol) for name in protocol.secrets}

    @property
    def links(self) -> dict[Reader, str]:
        host = f"[{self.host}]" if self.host.version == 6 else self.host
        place = f"{socket.gethostname() if self.host.is_unspecified else host}:{self.server_address[1]}"
        start = f"{'https' if self.tls else 'http'}://{place}"
        return {self._readers[name]: f"{start}/{secret}/" for name, secret in self.protocol.secrets.items()}

    def reader_with(self, secret: str) -> Reader | None:
        """The secrets are read again, so that a link which another server has replaced ends here too."""
        for name, known in StudyProtocol.of(self._study).secrets.items():
            if hmac.compare_digest(known.encode(), secret.encode()):
                return self._readers.get(name)
        return None


@lru_cache(maxsize=3)
def _packed_series(folder: Path) -> bytes:
    pet, to_suv = read_pet(folder)
    units, sides_known = "SUV" if to_suv else "", not (folder / SIDES_IN_DOUBT).exists()
    images = ViewerImages({"PET": pet.voxels}, pet.affine, units, to_suv or 1.0, read_ct(folder), sides_known)
    return images.packed(MOST_VOXELS)


class _ReaderHandler(Handler):
    server: StudyServer
    timeout = 60

    def do_GET(self) -> None:
        secret, slash, place = self.path.partition("?")[0][1:].partition("/")
        try:
            if (reader := self.server.reader_with(secret)) is None:
                self.answer(HTTPStatus.NOT_FOUND, "This link is not known. Ask the study's organiser for yours.")
            elif not slash:  # A mail program may drop it, and the page's addresses are relative.
                self.answer(HTTPStatus.TEMPORARY_REDIRECT, "", {"Location": f"/{secret}/"})
            else:
                self._serve(reader, place)
        except OutOfTurnError:
            self.answer(HTTPStatus.CONFLICT, "Your link was opened in another window, where the reading goes on.")
        except msgspec.DecodeError:
            self.answer(HTTPStatus.BAD_REQUEST, "The answer was not understood.")
        except (ConnectionError, TimeoutError, ssl.SSLError):
            raise
        except (InputError, OSError) as error:
            # The cause names a path, which may say more than a reader must know.
            print(f"petdenoise: error: {error}", file=sys.stderr)
            self.answer(HTTPStatus.SERVICE_UNAVAILABLE, "The server cannot use the study's files. Tell the organiser.")

    do_POST = do_GET

    def _serve(self, reader: Reader, place: str) -> None:
        match self.command, place.split("/"):
            case "GET", [""]:
                self.answer(HTTPStatus.OK, self._page(reader), {"Content-Type": "text/html; charset=utf-8"})
            case "GET", ["images", code]:
                current, *later = reader.from_series(code)
                self.answer(HTTPStatus.OK, _packed_series(current), {"Content-Type": "application/octet-stream"})
                # While the reader looks, prepare their first mark and their next series. Errors show when those come.
                with suppress(InputError, OSError):
                    cached_body(current)
                    _packed_series(later[0] if later else current)
            case "POST", ["open"]:
                self.answer(HTTPStatus.OK, msgspec.json.encode(reader.open()), _JSON)
            case "POST", ["answer"]:
                progress = reader.change(msgspec.json.decode(self._body(), type=AnswerUpdate))
                self.answer(HTTPStatus.OK, msgspec.json.encode(progress), _JSON)
            case _:
                self.answer(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _page(self, reader: Reader) -> str:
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
        return "".join(page)

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "")
        return self.rfile.read(int(length)) if length.isdecimal() and int(length) <= _LARGEST_REQUEST_BYTES else b""
