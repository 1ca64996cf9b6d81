"""Deciding when a series is whole, and denoising it as `petdenoise denoise` would."""

import shutil
import threading
import time

from petdenoise.denoising.model import load_model
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError, memory_guard
from petdenoise.node.audit import without_values
from petdenoise.node.completeness import IncompleteError, is_known_whole, whole_scan
from petdenoise.node.corrections import Alert, as_edition
from petdenoise.node.delivery import pause_after
from petdenoise.node.drift import reading_of
from petdenoise.node.entries import Series, State
from petdenoise.node.outbox import RESULT
from petdenoise.node.outputs import marked, write_outputs
from petdenoise.node.parcels import ORIGINAL, results_in
from petdenoise.node.routing import Choice, choose, slice_header, with_approval
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.qualification.approval import read_approval
from petdenoise.scans import DicomSource, ScanFiles, read_scan
from petdenoise.scans.dicom.file import FileReader
from petdenoise.scans.dicom.header import Header
from petdenoise.scans.dicom.identity import checksums

# Even the declared count waits this long, in case the scanner counts by bed position and more follow.
SETTLE_S, SETTLE_UNRELEASED_S = 2.0, 10.0
MAX_STARTS = 10


def seconds_of_silence(series: Series, quiet_seconds: float) -> float:
    """How long nothing more must come before a series is judged."""
    if series.accepted:
        return 0.0
    if not series.counted:
        return quiet_seconds
    return min(quiet_seconds, SETTLE_S if series.released else SETTLE_UNRELEASED_S)


class Processor:
    """Keeps every model that the settings name loaded, and denoises one series at a time."""

    def __init__(self, settings: Settings, spool: Spool, stopping: threading.Event | None = None) -> None:
        self._settings, self._spool, self._stopping = settings, spool, stopping or threading.Event()
        self.approvals = [read_approval(path) for path in settings.approved]
        self._models = {name: load_model(name, settings.device) for name in settings.models}
        for name, model in self._models.items():
            if len(model.description.channels) > 1:
                raise InputError(name, "needs other images beside the PET", "Give the node a model for PET alone")
        self.weights = {name: model.sha256 for name, model in self._models.items()}
        # Silence while the node was down says nothing about a sender.
        self._awake_since = time.time()

    def process_next(self) -> bool:
        """Take the oldest series that is ready, if any, one step on."""
        series = next(filter(self._is_ready, self._spool.series("waiting", "denoising")), None)
        if series is None:
            return False
        try:
            with memory_guard(series.uid):
                self._process(series)
        except InterruptedError:
            self._spool.update(series, starts=series.starts, due=0)
        except InputError as error:
            self._pass_on(series, "failed", f"{error.cause}. {error.remedy}", isinstance(error, IncompleteError))
        except OSError as error:
            self._postpone(series, f"the spool cannot be used ({error.strerror})")
        except Exception as error:
            self._pass_on(series, "failed", f"a fault in petdenoise: {without_values(error)}")
        return True

    def _is_ready(self, series: Series) -> bool:
        if series.state == "denoising":
            return series.due <= time.time()
        silent_for = time.time() - max(series.changed, self._awake_since)
        return silent_for >= seconds_of_silence(series, self._settings.quiet_seconds)

    def _postpone(self, series: Series, reason: str) -> None:
        """The audit log gets each reason once."""
        now = time.time()
        if reason != series.reason:
            self._spool.audit("postponed", series=series.uid, reason=reason)
        self._spool.update(series, reason=reason, due=now + pause_after(now - series.changed), starts=0)

    def _pass_on(self, series: Series, state: State, reason: str, incomplete: bool = False) -> None:
        """End without a result. The originals go in its place."""
        spool, originals, header = self._spool, self._spool.unposted(series), self._header(series)
        with spool.transaction():
            if not spool.move(series, state, reason, forwards=True, incomplete=incomplete, marks=""):
                return
            spool.outbox.post(series, ORIGINAL, originals)
            spool.audit(state, series=series.uid, reason=reason)
            for alert in spool.corrections.alert_outdated(series, header):
                self._announce(alert)

    def _announce(self, alert: Alert) -> None:
        self._spool.audit("alert", series=alert.series, outdated=alert.result, reason=alert.text)

    def _header(self, series: Series) -> Header:
        paths = set(self._spool.received(series).glob("*")).difference(self._spool.outdated(series))
        return slice_header(map(FileReader().read, paths))

    def _process(self, series: Series) -> None:
        if series.starts >= MAX_STARTS:
            cause = f"the node died {MAX_STARTS} times while denoising it"
            raise InputError(series.uid, cause, "Give the node more memory, and retry")
        # If the node dies on this series again, the next attempt waits ever longer and lets the others pass.
        due = time.time() + 2**series.starts if series.starts else 0
        if not self._spool.update(series, state="denoising", starts=series.starts + 1, due=due):
            return
        if series.counted:
            self._spool.drop_outdated(series)
        choice = choose(self._settings, self._header(series))
        self._spool.update(series, rule=choice.rule, model="" if choice.skip else choice.model)
        if choice.skip:
            self._pass_on(series, "skipped", choice.skip)
            return
        outdated = len(self._spool.outdated(series))
        files = whole_scan(series, self._spool.received(series), outdated=outdated, may_be_cropped=choice.cropped)
        choice = with_approval(choice, files, self._models[choice.model], self.approvals, self._settings)
        if choice.skip:
            self._pass_on(series, "skipped", choice.skip)
        else:
            self._denoise(series, files, choice)

    def _stop_if_asked(self, share: float) -> None:
        if self._stopping.is_set():
            raise InterruptedError

    def _denoise(self, series: Series, files: ScanFiles, choice: Choice) -> None:
        spool, started, source = self._spool, time.monotonic(), read_scan(files)
        values = checksums(source.voxels)
        denoised = denoise_scan(
            source,
            self._models[choice.model],
            choice.strength,
            grain=choice.grain,
            frames=choice.frames,
            reuse_memory=not choice.evidence,
            progress=self._stop_if_asked,
        )
        assert isinstance(files.source, DicomSource)
        whole = is_known_whole(series, files.source)
        scan, marks = marked(denoised, choice, None if whole else len(files.source.planes))
        edition, outdated = spool.corrections.edition_of(series, scan, values, choice.is_test)

        outgoing = spool.outgoing(series)
        for earlier in outgoing.parent.glob("result-*"):
            shutil.rmtree(earlier, ignore_errors=True)
        result, foci, fault = write_outputs(source, as_edition(scan, edition), choice, outgoing)
        if fault:
            marks.append(f"its evidence could not be made: {fault}")
            spool.audit("warning", series=series.uid, reason=marks[-1])

        record = {key: value for key, value in denoised.record.items() if key != "source"}
        facts = {"images": series.images, "may_be_incomplete": not whole, "result": result}
        facts |= {"supersedes": outdated.result} if outdated else {}
        facts |= {"approval": choice.approval, "rule": choice.rule, "harmonise": choice.harmonise, "foci": foci}
        spool.audit("denoised", series=series.uid, **facts, record=record)
        if marks:
            spool.audit("marked", series=series.uid, reason="; ".join(marks))
        spool.add_reading(reading_of(series, denoised, time.time(), time.monotonic() - started))

        is_repeat, results = result == series.delivered, results_in(outgoing)
        if result == series.result:
            # What was confirmed is not sent again, so what a destination did not take is still missing there.
            marks = list(dict.fromkeys(marks + series.marks.splitlines()))
        # A file under the series' UID that is no part of the volume, such as a screenshot, is not denoised.
        used = () if self._settings.originals or series.forwards else {path.name for path in files.paths}
        originals = spool.unposted(series, but=used)
        state: State = "done" if is_repeat else "sending"
        with spool.transaction():
            if not spool.move(series, state, result=result, marks="\n".join(marks), foci=foci):
                return
            spool.corrections.add(series, edition)
            if outdated:
                self._announce(spool.corrections.alert_replaced(series, outdated, edition))
            spool.outbox.post(series, ORIGINAL, originals)
            if not is_repeat:
                spool.outbox.forget(parcel.instance for parcel in results if result != series.result)
                spool.outbox.post(series, RESULT, results)
        spool.drop_delivered_result(series)
