"""Sending by C-STORE."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pydicom import Dataset, dcmread, uid
from pynetdicom import AE, _config, build_context, evt
from pynetdicom.association import Association

from petdenoise.node.addresses import Destination
from petdenoise.node.connections import TIMEOUT_S, cut, prepare_to_send
from petdenoise.node.entries import Series
from petdenoise.node.parcels import Parcel, RefusalError, Store
from petdenoise.node.settings import Settings
from petdenoise.node.tls import tls_context

_REJECTED_FOR_GOOD = 1
_PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


class DimseLink:
    def __init__(self, archive: Destination, settings: Settings) -> None:
        self._archive, self._tls = archive, tls_context(settings, "forward")
        self._entity = AE(settings.ae_title)
        self._entity.connection_timeout = 10
        self._entity.dimse_timeout = self._entity.network_timeout = TIMEOUT_S
        self._association: Association | None = None
        # A file then goes byte for byte, and is not decoded first.
        _config.STORE_SEND_CHUNKED_DATASET = True

    def hang_up(self) -> None:
        cut(self._association)

    def held_of(self, series: Series) -> set[str]:
        return set()

    @contextmanager
    def opened(self, first: Parcel) -> Iterator[Store]:
        association = self._associate(uid.UID(first.sop_class), uid.UID(first.syntax))
        try:
            yield partial(_store, association, first.syntax)
        finally:
            association.release()

    def _associate(self, sop_class: uid.UID, syntax: uid.UID) -> Association:
        archive, connected = self._archive, threading.Event()
        association = self._entity.associate(
            archive.host,
            archive.port,
            # One context each, so that a file goes as it is if the archive takes its syntax at all.
            [build_context(sop_class, each) for each in dict.fromkeys((syntax, *_PLAIN))],
            archive.title,
            tls_args=(self._tls, archive.host) if self._tls else None,
            evt_handlers=[
                (evt.EVT_REQUESTED, lambda event: setattr(self, "_association", event.assoc)),
                (evt.EVT_CONN_OPEN, prepare_to_send),
                (evt.EVT_CONN_OPEN, lambda _: connected.set()),
            ],
        )
        if association.is_established:
            return association
        if not connected.is_set():
            raise ConnectionError("cannot be reached" + (", or its certificate is not trusted" if self._tls else ""))
        if association.is_rejected:
            answer: Any = association.acceptor.primitive
            kind = RefusalError if answer.result == _REJECTED_FOR_GOOD else ConnectionError
            raise kind(f"rejects the association ({answer.reason_str})")
        if association.rejected_contexts:
            raise RefusalError(f"does not accept {sop_class.name}")
        raise ConnectionError("broke off the association")


def _store(association: Association, syntax: str, path: Path) -> int:
    if not association.is_established:
        raise ConnectionError("broke off")
    taken = [context.transfer_syntax[0] for context in association.accepted_contexts]
    image = path if syntax in taken else _converted(path, taken[0])
    try:
        return int(association.send_c_store(image)["Status"].value)
    except (KeyError, RuntimeError):  # No answer, or the association had just ended.
        raise ConnectionError("broke off, or did not answer") from None


def _converted(path: Path, syntax: uid.UID) -> Dataset:
    """The same instance, uncompressed. Each other value keeps its bytes."""
    image = dcmread(path)
    own = image.file_meta.TransferSyntaxUID
    try:
        if not own.is_little_endian:
            raise ValueError
        if own.is_compressed and "PixelData" in image:
            image.decompress(generate_instance_uid=False)
    except (ValueError, RuntimeError, NotImplementedError):
        raise RefusalError(f"does not accept {own.name}, which the node cannot convert") from None
    _relabel(image, syntax.is_implicit_VR)
    image.file_meta.TransferSyntaxUID = syntax
    return image


def _relabel(data_set: Dataset, implicit_vr: bool) -> None:
    """Left to itself, pydicom would decode all text, which garbles it if its character set is misdeclared."""
    for tag in list(data_set.keys()):
        raw: Any = data_set.get_item(tag)
        element = data_set[tag]
        if element.VR == "SQ":
            for item in element.value:
                _relabel(item, implicit_vr)
        elif raw.is_raw:
            data_set._dict[tag] = raw._replace(VR=element.VR[:2])
    data_set.set_original_encoding(implicit_vr, True, data_set._character_set)
