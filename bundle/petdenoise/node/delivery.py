"""Sending results and originals to one destination until it has confirmed every image."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pynetdicom.status import STATUS_SUCCESS, STATUS_WARNING, STORAGE_SERVICE_CLASS_STATUS, code_to_category

from petdenoise.node.addresses import Destination, WebDestination, is_at
from petdenoise.node.audit import without_values
from petdenoise.node.dimse import DimseLink
from petdenoise.node.entries import Series, file_name
from petdenoise.node.outbox import RESULT, Delivery
from petdenoise.node.parcels import DENOISED, ORIGINAL, Link, NotStoredError, Parcel, RefusalError, Store
from petdenoise.node.receiver import DUPLICATE
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.scans.dicom.file import FileReader

SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 2.0, 300.0
# The statuses by which an archive says that it may take an image later, from PS3.4 table B.2-1.
_OUT_OF_RESOURCES = range(0xA700, 0xA800)


def pause_after(failing_for_s: float) -> float:
    """Seconds until the next attempt: a tenth of the time that the trouble has lasted, within limits."""
    return min(max(failing_for_s / 10, SHORTEST_PAUSE_S), LONGEST_PAUSE_S)


def link_to(archive: Destination | WebDestination, settings: Settings) -> Link:
    if isinstance(archive, Destination):
        return DimseLink(archive, settings)
    from petdenoise.node.stow import StowLink

    return StowLink(archive, settings)


class Courier:
    """Works through one destination's queue.

    Each confirmation is noted before the next image goes. So an attempt goes on where the last one stopped, and a
    kill repeats one image at most.
    """

    def __init__(
        self, archive: Destination | WebDestination, settings: Settings, spool: Spool, stopping: threading.Event
    ) -> None:
        self._archive, self._settings, self._spool, self._stopping = archive, settings, spool, stopping
        self.name, self.link, self._outbox = str(archive), link_to(archive, settings), spool.outbox
        self._reader = FileReader()

    def deliver_next(self) -> bool:
        """Make one attempt, if any is due."""
        if not (delivery := self._outbox.next_for(self.name)) or not (series := self._spool.named(delivery.series)):
            return False
        try:
            if delivery.kind == RESULT:
                self._deliver_result(series, delivery)
            else:
                self._forward_originals(series, delivery)
        except InterruptedError:
            pass
        except OSError as error:
            self._postpone(series, delivery, error.strerror or str(error))
        except Exception as error:  # One odd file must not hold up the queue.
            self._postpone(series, delivery, f"was not sent an image, after a fault: {without_values(error)}")
        else:
            with self._spool.transaction():
                self._outbox.complete(delivery)
                self._spool.drop_delivered_result(series)
        return True

    def _postpone(self, series: Series, delivery: Delivery, reason: str) -> None:
        """The audit log gets each reason once."""
        if not self._stopping.is_set() and self._outbox.owed(delivery):
            if reason != delivery.reason:
                self._spool.audit("postponed", series=series.uid, reason=f"{self.name}: {reason}")
            self._outbox.postpone(delivery, reason, time.time() + pause_after(time.time() - delivery.since))

    def _deliver_result(self, series: Series, delivery: Delivery) -> None:
        for parcels in _batches(self._outbox.owed(delivery)):
            part = parcels[0].part
            try:
                self._send(series, delivery, parcels)
            except ConnectionError as error:
                if part == DENOISED:
                    raise
                if not (parcels[0].is_evidence and isinstance(error, RefusalError)):
                    raise ConnectionError(f"has the denoised series, but for the {part} one {error}") from error
                mark = f"{self.name} did not take the evidence's {part}: it {error}"
                self._spool.audit("warning", series=series.uid, reason=mark)
                self._spool.add_mark(series, mark)
                self._outbox.confirm(delivery, parcels, sent=False)
        if not self._spool.is_current(series):
            raise InterruptedError
        self._spool.audit("delivered", series=series.uid, result=series.result, archive=self.name)

    def _forward_originals(self, series: Series, delivery: Delivery) -> None:
        self._outbox.confirm(delivery, self._its_own(series, delivery), sent=False)
        owed, refusal = self._outbox.owed(delivery), None
        for parcels in _batches(owed):
            try:
                self._send(series, delivery, parcels)
            except RefusalError as error:
                refusal = error
        if refusal:
            raise refusal
        if owed:
            self._spool.audit("forwarded", series=series.uid, images=delivery.sent + len(owed), archive=self.name)

    def _its_own(self, series: Series, delivery: Delivery) -> list[Parcel]:
        """The originals that came from this destination. In doubt an image is sent, since a repeat does no harm.

        Titles are not unique in practice, and one host runs several programs. So unless the settings name it, a sender
        must have the destination's address, and either its title or, in DICOMweb, an image that it says it holds.
        """
        archive, owed = self._archive, self._outbox.owed(delivery)
        aliases = [each.sender for each in self._settings.sends_as if each.destination == archive]
        callers = {each.sender: each.sender.rpartition("@")[::2] for each in owed if each.sender}
        own = {name for name, (title, at) in callers.items() if any(each.matches(at, title) for each in aliases)}
        near = {name: title for name, (title, at) in callers.items() if name not in own and is_at(archive.host, at)}
        held: set[str] = set()
        if isinstance(archive, WebDestination):
            held = set(map(file_name, self.link.held_of(series))) if near else held
        elif not any(_are_alike(archive, other) for other in self._settings.forward):
            own |= {name for name, title in near.items() if title == archive.title}
        return [
            each
            for each in owed
            if each.sender in own
            or (each.sender in near and each.instance in held and not self._outbox.has_confirmed(delivery, each))
        ]

    def _send(self, series: Series, delivery: Delivery, parcels: Sequence[Parcel]) -> None:
        """A result is useless in part, so it stops at a refusal. The other originals still go."""
        warnings, refusal = set(), None
        try:
            with self.link.opened(parcels[0]) as store:
                for parcel in parcels:
                    if self._stopping.is_set():
                        raise InterruptedError
                    if self._outbox.owed(delivery, parcel.file) != [parcel]:  # It was corrected or discarded.
                        continue
                    try:
                        warnings.add(self._offer(store, parcel, self._spool.folder(series) / parcel.file))
                        self._outbox.confirm(delivery, [parcel], sent=True)
                    except RefusalError as error:
                        refusal = error
                        if parcel.part != ORIGINAL:
                            break
        finally:
            for warning in sorted(warnings - {""}):
                self._spool.audit("warning", series=series.uid, reason=f"{self.name}: {warning}")
        if refusal:
            raise refusal

    def _offer(self, store: Store, parcel: Parcel, path: Path) -> str:
        """Have the destination confirm one image, and return its warning, if any."""
        if parcel.part == ORIGINAL:
            # The scanner may have sent it there too.
            return _judged(store(path), may_have_it=True)
        file = self._reader.read(path)
        if file is None or file.fault or (file.pixels_at is None and not parcel.is_evidence):
            raise OSError("cannot be sent a result that is damaged in the spool. Discard the series, and send it again")
        output = file.header.text("SeriesInstanceUID")
        number, offered = int(path.stem), self._outbox.offered(output, self.name)
        if number > offered:
            # Noted first: the archive may store the image even if its answer is lost.
            self._outbox.set_offered(output, self.name, number)
        try:
            return _judged(store(path), may_have_it=number <= offered)
        except NotStoredError:
            self._outbox.set_offered(output, self.name, offered)
            raise


def _are_alike(one: Destination, other: Destination | WebDestination) -> bool:
    """Whether two destinations differ only in their port, which a sender does not show."""
    return isinstance(other, Destination) and one != other and (one.title, one.host) == (other.title, other.host)


def _judged(status: int, may_have_it: bool) -> str:
    """The warning in a status, if any. A failure is raised."""
    category = code_to_category(status)
    if category == STATUS_SUCCESS:
        return ""
    # The archive's own comment is left out: it may name the patient.
    meaning = f"status {status:04X} ({STORAGE_SERVICE_CLASS_STATUS.get(status, ('', 'unknown'))[1]})"
    if category == STATUS_WARNING or (status == DUPLICATE and may_have_it):
        return meaning
    remark = ", though this node has never sent it" if status == DUPLICATE else ""
    raise (NotStoredError if status in _OUT_OF_RESOURCES else RefusalError)(f"refuses an image with {meaning}{remark}")


def _batches(parcels: Sequence[Parcel]) -> list[list[Parcel]]:
    """Those that can go in one association."""
    batches = defaultdict(list)
    for parcel in parcels:
        batches[parcel.part, parcel.sop_class, parcel.syntax].append(parcel)
    return list(batches.values())
