"""Sending by DICOMweb's STOW-RS, one image a request, so that a broken connection repeats one at most."""

import base64
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import responses
from pathlib import Path
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset, dcmread
from pynetdicom.status import STATUS_FAILURE, STATUS_WARNING, code_to_category
from requests.adapters import HTTPAdapter, MaxRetryError

from petdenoise.errors import InputError
from petdenoise.node.addresses import WebDestination
from petdenoise.node.connections import TIMEOUT_S
from petdenoise.node.entries import Series
from petdenoise.node.parcels import NotStoredError, Parcel, RefusalError, Store
from petdenoise.node.settings import Settings
from petdenoise.node.tls import checked_context, read_secret

_PROCESSING_FAILURE, _COERCED = 0x0110, 0xB000
# The answers of PS3.18 table 10.5.3-1 that are about the image, and not about the server or the sender.
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.CONFLICT, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
_WITH_REPORT = (HTTPStatus.OK, HTTPStatus.ACCEPTED, HTTPStatus.CONFLICT)


class _Adapter(HTTPAdapter):
    """Trusts the node's authorities alone. requests would add a list of its own."""

    def __init__(self, context: ssl.SSLContext) -> None:
        self._context = context
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, ssl_context=self._context, **options)

    def cert_verify(self, *arguments: Any, **options: Any) -> None:
        """The context requires a certificate, and checks it."""


class _Session(requests.Session):
    """Talks to the one URL: it follows no redirect, and takes no proxy or password from the environment."""

    status = 0

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        # dicomweb-client's own Host leaves out the port.
        headers = {name: value for name, value in (options.get("headers") or {}).items() if name != "Host"}
        self.trust_env = False
        options |= {"headers": headers, "allow_redirects": False}
        response = super().request(method, url, *arguments, **options)
        self.status = response.status_code
        # It reads no report whose type has a parameter, nor that of a conflict, which gives the reason.
        response.headers["Content-Type"] = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
        if self.status == HTTPStatus.CONFLICT:
            response.status_code = HTTPStatus.ACCEPTED
        return response


class StowLink:
    """No error of a library is quoted, as it may hold a header or the server's own words."""

    def __init__(self, archive: WebDestination, settings: Settings) -> None:
        self._url, self._context = archive.url, checked_context(settings, listening=False)
        self._token_file, self._password_file = settings.secrets_for(archive)
        self._authorization()

    def hang_up(self) -> None:
        """A request cannot be ended from outside. Its thread ends with the process."""

    def _authorization(self) -> dict[str, str]:
        """Read for each attempt, so that another program can renew a token."""
        if self._token_file:
            token = re.sub(r"(?i)^bearer\s+", "", read_secret(self._token_file))
            if not re.fullmatch(r"[!-~]+", token):
                raise InputError(self._token_file, "holds no usable token", "Write it alone, on one line")
            return {"Authorization": f"Bearer {token}"}
        if self._password_file:
            if not re.fullmatch(r"[^:\n]+:.+", given := read_secret(self._password_file)):
                raise InputError(self._password_file, "holds no user and password", "Write one line, USER:PASSWORD")
            return {"Authorization": f"Basic {base64.b64encode(given.encode()).decode()}"}
        return {}

    @contextmanager
    def _client(self) -> Iterator[tuple[DICOMwebClient, _Session]]:
        try:
            headers = self._authorization() | {"Accept": "application/dicom+json, application/dicom+xml;q=0.5"}
        except InputError as error:
            raise ConnectionError(f"cannot be signed in to: {error.subject} {error.cause}") from None
        with _Session() as session:
            session.mount("https://", _Adapter(self._context))
            client = DICOMwebClient(self._url, session, headers=headers, chunk_size=2**62, timeout=(10, TIMEOUT_S))
            client.set_http_retry_params(retry=False)
            yield client, session

    def held_of(self, series: Series) -> set[str]:
        with self._client() as (client, _):
            try:
                found = client.search_for_instances(series.study, series.uid)
                return {each["00080018"]["Value"][0] for each in found}
            except (OSError, ValueError, LookupError, TypeError):  # It may allow no search.
                return set()

    @contextmanager
    def opened(self, first: Parcel) -> Iterator[Store]:
        with self._client() as (client, session):
            yield lambda path: _store(client, session, path)


def _store(client: DICOMwebClient, session: _Session, path: Path) -> int:
    image, report, session.status = dcmread(path), Dataset(), 0
    try:
        report = client.store_instances([image])
    except requests.exceptions.SSLError:
        raise ConnectionError("fails at TLS: its certificate is not trusted, or it wants another") from None
    except (requests.ConnectionError, requests.Timeout) as error:
        if isinstance(error.args[0], MaxRetryError):  # No connection was made.
            raise NotStoredError("cannot be reached") from None
        raise ConnectionError("broke off, or did not answer") from None
    except Exception:
        # Otherwise the answer's status says what is wrong, or its report cannot be read.
        if not session.status:
            raise
    answer = f"HTTP {session.status} ({responses.get(session.status, 'unknown')})"
    if session.status in _WITH_REPORT:
        for failed in (*report.get("FailedSOPSequence", ()), *report.get("OtherFailuresSequence", ())):
            reason = int(failed.get("FailureReason") or _PROCESSING_FAILURE)
            return reason if code_to_category(reason) == STATUS_FAILURE else _PROCESSING_FAILURE
    if session.status in _REFUSALS:
        raise RefusalError(f"refuses an image with {answer}")
    if session.status in _WITH_REPORT:
        for stored in report.get("ReferencedSOPSequence", ()):
            if stored.get("ReferencedSOPInstanceUID") == image.SOPInstanceUID:
                warning = int(stored.get("WarningReason") or 0)
                return warning if not warning or code_to_category(warning) == STATUS_WARNING else _COERCED
        raise ConnectionError(f"answers {answer}, but does not list the image as stored. Check the URL")
    if 300 <= session.status < 400:
        raise NotStoredError(f"answers {answer}, and the node follows no redirect. Give the final URL")
    hint = ". Check the token or password" * (session.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN))
    raise (NotStoredError if 400 <= session.status < 500 else ConnectionError)(f"answers {answer}{hint}")
