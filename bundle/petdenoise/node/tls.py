"""TLS 1.2 or later, as DICOM's BCP 195 profile asks, and the files that hold secrets."""

import ssl
from pathlib import Path
from typing import Literal

from petdenoise.errors import InputError
from petdenoise.http_server import with_certificate
from petdenoise.node.settings import Settings


def tls_context(settings: Settings, direction: Literal["listen", "forward"]) -> ssl.SSLContext | None:
    """The context for one direction, or None if that direction is not encrypted.

    The archive's certificate and host name are always checked: against `tls_ca`, or else the system's
    authorities. Senders must show a certificate only if there is a `tls_ca`.
    """
    return checked_context(settings, direction == "listen") if settings.tls in (direction, "both") else None


def checked_context(settings: Settings, listening: bool) -> ssl.SSLContext:
    if listening and settings.tls_certificate is None:
        raise InputError("--tls-certificate", "is missing", "Give the certificate that the node listens with")
    try:
        context = ssl.create_default_context(
            ssl.Purpose.CLIENT_AUTH if listening else ssl.Purpose.SERVER_AUTH, cafile=settings.tls_ca
        )
    except OSError as error:
        raise InputError(settings.tls_ca, "cannot be read as a certificate", "Give a PEM file") from error
    if settings.tls_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return (
        with_certificate(settings.tls_certificate, settings.tls_key, context) if settings.tls_certificate else context
    )


def read_secret(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        raise InputError(path, "cannot be read as UTF-8 text", "Give a file that holds the secret") from error
