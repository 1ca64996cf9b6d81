"""Listening: C-ECHO, and C-STORE into the spool."""

import hashlib
import re
import socket
import socketserver
import sqlite3
import ssl
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, build_context, evt
from pynetdicom.association import Association
from pynetdicom.transport import ThreadedAssociationServer

from petdenoise.errors import InputError
from petdenoise.node.completeness import declared_files
from petdenoise.node.connections import TIMEOUT_S, acknowledge_at_once, cut, end_if_never_requested, tune_socket
from petdenoise.node.entries import LONGEST_TEXT, Image, short_hash
from petdenoise.node.parcels import original
from petdenoise.node.repeats import change_from
from petdenoise.node.routing import choose
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.node.tls import tls_context
from petdenoise.scans.dicom.file import PET_CLASSES, FileReader
from petdenoise.scans.dicom.jpeg import decoder_for

SUCCESS, DUPLICATE, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0x0111, 0xA700, 0xC000
MAX_IMAGE_BYTES = 4 * 2**30
MAX_ASSOCIATIONS = 32

# Result, source and reason of a rejection, from PS3.8 table 9-21. The first is permanent, the second transient.
_UNKNOWN_CALLER, _TOO_MANY = (1, 1, 3), (2, 3, 2)
_VERIFICATION = uid.UID("1.2.840.10008.1.1")
_SERVICES = {_VERIFICATION, *(context.abstract_syntax for context in AllStoragePresentationContexts)}
# Transfer syntaxes, the most wanted first.
_LOSSLESS = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian),
    *(uid.ExplicitVRBigEndian, uid.RLELossless, uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEGLossless),
    *(uid.JPEG2000Lossless, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL),
)
# These hold images with or without loss, so they come before those that always lose.
_EITHER = (uid.JPEG2000, uid.HTJ2K, uid.JPEGLSNearLossless)
_IN_ORDER = list(dict.fromkeys(map(uid.UID, (*_LOSSLESS, *_EITHER, *ALL_TRANSFER_SYNTAXES))))


@contextmanager
def listening(settings: Settings, spool: Spool) -> Iterator[None]:
    """Accept images in the background."""
    entity = AE(settings.ae_title)
    entity.require_called_aet = True
    # pynetdicom would also count connections that have asked for nothing, so `_answer_request` counts instead.
    entity.maximum_associations = sys.maxsize
    entity.maximum_pdu_size = 2**17
    entity.network_timeout = TIMEOUT_S
    tls = tls_context(settings, "listen")
    try:
        server = entity.make_server(
            (str(settings.host), settings.port),
            contexts=[build_context(_VERIFICATION)],
            evt_handlers=[
                (evt.EVT_REQUESTED, _answer_request, [settings, spool]),
                (evt.EVT_DATA_SENT, acknowledge_at_once),
                (evt.EVT_CONN_CLOSE, end_if_never_requested),
            ],
            server_class=_Server,
            settings=settings,
            spool=spool,
            tls=tls,
        )
    except OSError as error:
        cause = f"cannot be listened on ({error.strerror})"
        raise InputError(f"port {settings.port} of {settings.host}", cause, "Choose another") from error
    threading.Thread(target=server.serve_forever, name="listener").start()
    try:
        yield
    finally:
        socketserver.BaseServer.shutdown(server)
        server.server_close()
        for association in server.active_associations:
            cut(association)


class _Server(ThreadedAssociationServer):
    """Turns strangers away before reading from them, and keeps a stalled TLS handshake from holding up others."""

    daemon_threads = True
    request_queue_size = socket.SOMAXCONN

    def __init__(self, *arguments: Any, settings: Settings, spool: Spool, tls: ssl.SSLContext | None, **more: Any):
        super().__init__(*arguments, **more)
        self._settings, self._spool, self._tls = settings, spool, tls

    def verify_request(self, request: Any, client_address: Any) -> bool:
        admitted = self._settings.admits(client_address[0])
        if not admitted:
            self._spool.audit("rejected", sender=client_address[0], reason="not an allowed address")
        return admitted

    def finish_request(self, request: Any, client_address: Any) -> None:
        tune_socket(request)
        if self._tls:
            try:
                request = self._tls.wrap_socket(request, server_side=True)
            except OSError as error:
                self._spool.audit("rejected", sender=client_address[0], reason=f"TLS failed: {error}")
                return
        super().finish_request(request, client_address)


def _answer_request(event: evt.Event, settings: Settings, spool: Spool) -> None:
    association = event.assoc
    request: Any = association.requestor.primitive
    sender = f"{request.calling_ae_title}@{association.requestor.address}"

    def reject(answer: tuple[int, int, int], reason: str) -> None:
        association.acse.send_reject(*answer)
        spool.audit("rejected", sender=sender, reason=reason)
        association.kill()

    if not settings.admits(association.requestor.address, request.calling_ae_title):
        reject(_UNKNOWN_CALLER, "not an allowed AE title")
        return
    if sum(other.is_established for other in association.ae.active_associations) >= MAX_ASSOCIATIONS:
        reject(_TOO_MANY, f"{MAX_ASSOCIATIONS} associations are open")
        return
    if request.called_ae_title != settings.ae_title:
        spool.audit("rejected", sender=sender, reason=f"called {request.called_ae_title}, not {settings.ae_title}")
    # pynetdicom copies a server's contexts for each association, which for every storage class is slow.
    asked = {context.abstract_syntax for context in request.presentation_context_definition_list}
    association.acceptor.supported_contexts = [build_context(each, syntaxes_for(each)) for each in asked & _SERVICES]
    _AssociationHandler(sender, settings, spool).attend(association)


class _AssociationHandler:
    """One association of one sender."""

    def __init__(self, sender: str, settings: Settings, spool: Spool) -> None:
        self._sender, self._settings, self._spool = sender, settings, spool
        self._reader = FileReader()
        # The names of its images, by the name of their series in the spool.
        self._brought: dict[str, set[str]] = defaultdict(set)
        self._refused = False
        self._buffered = 0

    def attend(self, association: Association) -> None:
        association.bind(evt.EVT_DATA_RECV, self._count_bytes)
        association.bind(evt.EVT_C_STORE, self._store)
        association.bind(evt.EVT_RELEASED, self._release)

    def _count_bytes(self, event: evt.Event) -> None:
        self._buffered += len(event.data)
        if self._buffered > MAX_IMAGE_BYTES:
            self._buffered = 0
            self._spool.audit("refused", sender=self._sender, reason=f"an image of over {MAX_IMAGE_BYTES} bytes")
            event.assoc.abort()

    def _store(self, event: evt.Event) -> Dataset | int:
        self._buffered = 0
        try:
            return self._keep(event.encoded_dataset())
        except (OSError, sqlite3.Error) as error:
            return self._refuse(OUT_OF_RESOURCES, f"the spool cannot be written ({error})")

    def _keep(self, content: bytes) -> Dataset | int:
        with self._spool.incoming(content) as path:
            file = self._reader.read(path)
            assert file is not None, "pynetdicom writes the preamble"
            if file.fault:
                return self._refuse(CANNOT_UNDERSTAND, f"the image {file.fault.cause}")
            uids = [file.header.text(f"{level}InstanceUID") for level in ("Study", "Series", "SOP")]
            if not all(0 < len(each) <= 128 for each in uids):
                return self._refuse(CANNOT_UNDERSTAND, "the image lacks a study, series or instance UID")
            study, series, instance = map(_printable, uids)
            declared = declared_files(file)
            description, accession = (
                file.header.readable(key)[:LONGEST_TEXT] for key in ("SeriesDescription", "AccessionNumber")
            )
            digest = hashlib.sha256(content).hexdigest()
            image = Image(study, series, instance, declared, digest, description, accession, self._sender)
            begun = next(iter(self._spool.series_of(image)), None)
            if self._spool.free_bytes < self._settings.min_free_gb * 1e9:
                if begun:
                    self._spool.update(begun, released=False)
                return self._refuse(OUT_OF_RESOURCES, "the spool's disk is nearly full", series=series)
            try:
                held = self._spool.held_copy(image)
                change = change_from(*held, file, self._reader) if held else "new"
            except InputError as error:
                return self._refuse(CANNOT_UNDERSTAND, f"the image {error.cause}", series=series, image=instance)
            brought = self._brought[begun.name] if begun else set()
            # Two images of one transfer under one UID are a fault of the sender's, not a correction.
            if change == "pixels" and image.name in brought and begun and begun.state == "waiting":
                return self._refuse(DUPLICATE, "another image has come with this UID", series=series, image=instance)
            forwards = (
                self._settings.originals or (begun and begun.forwards) or choose(self._settings, file.header).skip
            )
            parcel = original(file, image.name, self._sender) if forwards else None
            before = self._spool.store(image, path, change, brought, parcel)
        self._brought[before.name].add(image.name)
        if change in ("headers", "pixels") and before.state != "waiting":
            self._spool.audit("corrected", series=series, sender=self._sender, changed=change)
        if not before.images:
            self._spool.audit("receiving", series=series, study=study, sender=self._sender, declared=declared)
        return SUCCESS

    def _refuse(self, status: int, reason: str, **facts: str) -> Dataset:
        self._spool.audit("refused", sender=self._sender, status=f"{status:04X}", reason=reason, **facts)
        self._refused = True
        answer = Dataset()
        answer.Status, answer.ErrorComment = status, reason.encode("ascii", "replace").decode()[:64]
        return answer

    def _release(self, event: evt.Event) -> None:
        # After a refusal, even an orderly end does not mean that a series is whole.
        for name, images in () if self._refused else self._brought.items():
            self._spool.mark_released(name, images)


def _printable(text: str) -> str:
    """A UID that is safe to show. What is not a UID may be anything, even a name, so a hash stands for it."""
    return text if re.fullmatch(r"[0-9.]+", text) else f"invalid-{short_hash(text)}"


def syntaxes_for(sop_class: str) -> list[str]:
    """For PET, only what can be decoded here. Other classes are forwarded unread, so any will do."""
    return [syntax for syntax in _IN_ORDER if sop_class not in PET_CLASSES or can_decode(syntax)]


@cache
def can_decode(syntax: uid.UID) -> bool:
    try:
        return decoder_for(syntax).is_available
    except NotImplementedError:
        return False
