"""Deciding when a series is whole, and denoising it as `petdenoise denoise` would."""

import shutil
import threading
import time
from dataclasses import replace

from petdenoise.denoising.model import load_model
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError, memory_guard
from petdenoise.node.audit import without_values
from petdenoise.node.completeness import is_known_whole, marked_incomplete, whole_scan
from petdenoise.node.delivery import postpone
from petdenoise.node.drift import reading_of
from petdenoise.node.entries import Series
from petdenoise.node.outputs import write_outputs
from petdenoise.node.routing import Choice, choose, slice_header
from petdenoise.node.settings import Settings
from petdenoise.node.spool import Spool
from petdenoise.packages import require_package
from petdenoise.scans import DicomSource, ScanFiles, read_scan
from petdenoise.scans.dicom.file import FileReader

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
        self._models = {name: load_model(name, settings.device) for name in settings.models}
        for name, model in self._models.items():
            if len(model.description.channels) > 1:
                raise InputError(name, "needs other images beside the PET", "Give the node a model for PET alone")
        if settings.evidence or any(rule.evidence for rule in settings.rules):
            require_package("--evidence", "highdicom")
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
            self._fail(series, f"{error.cause}. {error.remedy}")
        except OSError as error:
            postpone(self._spool, series, f"the spool cannot be used ({error.strerror})")
        except Exception as error:
            self._fail(series, f"a fault in petdenoise: {without_values(error)}")
        return True

    def _is_ready(self, series: Series) -> bool:
        if series.state == "denoising":
            return series.due <= time.time()
        silent_for = time.time() - max(series.changed, self._awake_since)
        return silent_for >= seconds_of_silence(series, self._settings.quiet_seconds)

    def _fail(self, series: Series, reason: str) -> None:
        if self._spool.move(series, "failed", reason):
            self._spool.audit("failed", series=series.uid, reason=reason)

    def _skip(self, series: Series, reason: str) -> None:
        if self._spool.move(series, "skipped", reason):
            self._spool.audit("skipped", series=series.uid, reason=reason)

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
        outdated = self._spool.outdated(series)
        received = self._spool.received(series)
        paths = set(received.iterdir()).difference(outdated)
        choice = choose(self._settings, slice_header(map(FileReader().read, paths)))
        self._spool.update(series, rule=choice.rule, model="" if choice.skip else choice.model)
        if choice.skip:
            self._skip(series, choice.skip)
        else:
            files = whole_scan(series, received, outdated=len(outdated), may_be_cropped=choice.cropped)
            self._denoise(series, files, choice)

    def _stop_if_asked(self, share: float) -> None:
        if self._stopping.is_set():
            raise InterruptedError

    def _denoise(self, series: Series, files: ScanFiles, choice: Choice) -> None:
        started, source = time.monotonic(), read_scan(files)
        denoised = denoise_scan(
            source,
            self._models[choice.model],
            choice.strength,
            grain=choice.grain,
            reuse_memory=not choice.evidence,
            progress=self._stop_if_asked,
        )
        scan, marks = denoised.scan, [f"out of the model's range: {reason}" for reason in denoised.out_of_range]
        assert scan.derivation and isinstance(files.source, DicomSource)
        if not (whole := is_known_whole(series, files.source)):
            scan = replace(scan, derivation=marked_incomplete(scan.derivation, files.source))
            marks.append("may be incomplete: nothing confirms its count of images")

        outgoing = self._spool.outgoing(series)
        for earlier in outgoing.parent.glob("result-*"):
            shutil.rmtree(earlier)
        result, foci, fault = write_outputs(source, scan, choice, outgoing)
        if fault:
            marks.append(f"its evidence could not be made: {fault}")
            self._spool.audit("warning", series=series.uid, reason=marks[-1])

        earlier_result = {"supersedes": series.result} if series.result not in ("", result) else {}
        record = {key: value for key, value in denoised.record.items() if key != "source"}
        facts = {"images": series.images, "may_be_incomplete": not whole, "result": result, **earlier_result}
        facts |= {"rule": choice.rule, "harmonise": choice.harmonise, "foci": foci}
        self._spool.audit("denoised", series=series.uid, **facts, record=record)
        self._spool.add_reading(reading_of(series, denoised, time.time(), time.monotonic() - started))
        if is_repeat := result == series.delivered:
            shutil.rmtree(outgoing)
            # Nothing is sent, so what the archive did not take of this result is still missing there.
            marks = list(dict.fromkeys(marks + series.marks.splitlines())) if result == series.result else marks
        self._spool.move(series, "done" if is_repeat else "sending", result=result, marks="\n".join(marks), foci=foci)
