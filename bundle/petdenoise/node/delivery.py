"""Sending denoised series to the archive until it has confirmed every image."""

import shutil
import threading
import time
from pathlib import Path
from typing import Any

from pydicom import dcmread, uid
from pynetdicom import AE, build_context, evt
from pynetdicom.association import Association
from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category

from petdenoise.jobs.harmonised import NAME as HARMONISED
from petdenoise.node.connections import TIMEOUT_S, cut, prepare_to_send
from petdenoise.node.entries import Series
from petdenoise.node.receiver import DUPLICATE
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.node.tls import tls_context
from petdenoise.scans.dicom.file import DicomFile, FileReader
from petdenoise.scans.dicom.writer import in_syntax

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 300.0
"""How the mark begins that a series gets then."""
# The statuses by which an archive says that it may take an image later, from PS3.4 table B.2-1.
_OUT_OF_RESOURCES = range(0xA700, 0xA800)
_REJECTED_FOR_GOOD = 1


class RefusalError(ConnectionError):
    """The archive has answered, and does not want this. Only evidence is given up for that; PET is tried again."""


def pause_after(failing_for_s: float) -> float:
    """Seconds until the next attempt: a tenth of the time that the trouble has lasted, within limits."""
    return min(max(failing_for_s / 10, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)


def postpone(spool: Spool, series: Series, reason: str) -> None:
    """Try the same step again later. The audit log gets each reason once."""
    now = time.time()
    if reason != series.reason:
        spool.audit("postponed", series=series.uid, reason=reason)
    spool.update(series, reason=reason, due=now + pause_after(now - series.changed), starts=0)


class Courier:
    """Delivers the outputs of one source at a time, the denoised series first.

    An image's file is removed once the archive has confirmed it. So an attempt goes on where the last one
    stopped, and a kill repeats one image at most.
    """

    def __init__(self, settings: Settings, spool: Spool, stopping: threading.Event) -> None:
        self._archive, self._spool, self._stopping = settings.require_servable(), spool, stopping
        self._tls = tls_context(settings, "forward")
        self._entity = AE(settings.ae_title)
        self._entity.connection_timeout = 10
        self._entity.dimse_timeout = self._entity.network_timeout = TIMEOUT_S
        self._association: Association | None = None

    def hang_up(self) -> None:
        """End the attempt that another thread is making, however the archive stalls it."""
        cut(self._association)

    def deliver_next(self) -> bool:
        """Make one attempt, if any is due."""
        due = [series for series in self._spool.series("sending") if series.due <= time.time()]
        if not due:
            return False
        series = min(due, key=lambda series: series.due)
        try:
            self._send(series)
        except OSError as error:
            if self._spool.is_current(series) and not self._stopping.is_set():
                postpone(self._spool, series, f"{self._archive}: {error}")
        else:
            self._spool.audit("delivered", series=series.uid, result=series.result, archive=str(self._archive))
            self._spool.move(series, "done", delivered=series.result)
        return True

    def _send(self, series: Series) -> None:
        outgoing, marks = self._spool.outgoing(series), series.marks.splitlines()
        # Backwards by name, the measurements come after the segmentation that they refer to.
        further = sorted(filter(Path.is_dir, outgoing.iterdir()), key=lambda each: (_is_pet(each), each), reverse=True)
        self._send_folder(series, outgoing)
        for folder in further:
            try:
                self._send_folder(series, folder)
            except ConnectionError as error:
                if _is_pet(folder) or not isinstance(error, RefusalError):
                    raise ConnectionError(f"has the denoised series, but for the {folder.name} one {error}") from error
                marks.append(f"the archive did not take the evidence's {folder.name}: it {error}")
                self._spool.audit("warning", series=series.uid, reason=marks[-1])
                self._spool.update(series, marks="\n".join(dict.fromkeys(marks)))
                shutil.rmtree(folder)

    def _send_folder(self, series: Series, folder: Path) -> None:
        paths, reader = sorted(folder.glob("*.dcm")), FileReader()
        if not paths:
            return
        association = self._associate(uid.UID(_read(paths[0], reader).header.text("SOPClassUID")))
        warnings = set()
        try:
            for path in paths:
                if self._stopping.is_set() or not self._spool.is_current(series):
                    raise InterruptedError("the node was stopped, or the series corrected or discarded")
                warnings.add(self._offer(association, _read(path, reader)))
                path.unlink()
        finally:
            association.release()
            for warning in sorted(warnings - {""}):
                self._spool.audit("warning", series=series.uid, reason=f"{self._archive}: {warning}")

    def _offer(self, association: Association, file: DicomFile) -> str:
        """Have the archive confirm one image, and return its warning, if any."""
        if not association.is_established:
            raise ConnectionError("broke off")
        output = file.header.text("SeriesInstanceUID")
        number, offered = int(file.path.stem), self._spool.offered(output)
        is_repeat = number <= offered
        if not is_repeat:
            # Noted first: the archive may store the image even if its answer is lost.
            self._spool.set_offered(output, number)
        status = _store(association, file)
        category = code_to_category(status)
        if category == STATUS_SUCCESS:
            return ""
        # The archive's own comment is left out: it may name the patient.
        meaning = f"status {status:04X} ({STORAGE_SERVICE_CLASS_STATUS.get(status, ('', 'unknown'))[1]})"
        if category == STATUS_WARNING or (status == DUPLICATE and is_repeat):
            return meaning
        self._spool.set_offered(output, offered)
        remark = ", though this node has never sent it" if status == DUPLICATE else ""
        raise (ConnectionError if status in _OUT_OF_RESOURCES else RefusalError)(
            f"refuses an image with {meaning}{remark}"
        )

    def _associate(self, sop_class: uid.UID) -> Association:
        archive, connected = self._archive, threading.Event()

        association = self._entity.associate(
            archive.host,
            archive.port,
            # One context each, so that a file goes as it was written if the archive takes both.
            [build_context(sop_class, each) for each in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)],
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


def _is_pet(folder: Path) -> bool:
    return folder.name == HARMONISED or folder.name.startswith("result-")


def _read(path: Path, reader: FileReader) -> DicomFile:
    file = reader.read(path)
    if file is None or file.fault or (file.pixels_at is None and _is_pet(path.parent)):
        raise OSError("the result in the spool is damaged. Discard the series, and send it again")
    return file


def _store(association: Association, file: DicomFile) -> int:
    """Send one image, and return the archive's status."""
    taken = [context.transfer_syntax[0] for context in association.accepted_contexts]
    # To change the syntax, pydicom would decode text, which garbles it if its character set is misdeclared.
    image = dcmread(file.path if file.syntax in taken else in_syntax(file, taken[0]))
    try:
        return int(association.send_c_store(image)["Status"].value)
    except (KeyError, RuntimeError):  # No answer, or the association had just ended.
        raise ConnectionError("broke off, or did not answer") from None
