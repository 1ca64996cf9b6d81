"""From paths to paths: read, denoise, check and write each scan, and go on past one that fails."""

import shutil
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

from petdenoise.denoising.checks import Checks
from petdenoise.denoising.model import Model, load_model
from petdenoise.denoising.record import (
    Frames,
    Record,
    describe_frames,
    describe_method,
    describe_source,
    read_record,
    write_record,
)
from petdenoise.denoising.runtime import release_memory
from petdenoise.denoising.series import Denoised, denoise_scan, require_frames_setting
from petdenoise.denoising.volume import require_extras, require_settings
from petdenoise.errors import InputError, memory_guard
from petdenoise.jobs.channels import describe_extras, read_extras, with_extras
from petdenoise.jobs.old_records import is_still_right
from petdenoise.jobs.plan import Job, Plan, plan_jobs
from petdenoise.jobs.resume import EarlierResult
from petdenoise.scans import Derivation, Scan, read_scan
from petdenoise.scans.files import write_draft
from petdenoise.scans.formats.names import RECORD_NAME, REPORT_NAME, SPREAD_NAME, companion
from petdenoise.staging import is_free, reserved, staged

_REPLACED = "the {} has changed, so its earlier result was replaced; withdraw any copies of it"
_REDONE = "an earlier release had denoised its frames in another way, so that result was replaced"

WriteReport = Callable[[Scan, Scan, Path], object]
"""Takes the source, the result and a folder to write into."""


@dataclass(frozen=True)
class Outcome:
    """What became of one scan. Without `checks` or `error`, an earlier run had already written its result.

    Attributes:
        job: Its `files` are the scan, and its `output` is the result's path.
        checks: How much the scan changed.
        out_of_range: How the scan differs from those that the model was trained for.
        notes: What else the user should know.
        error: Why the scan has no result.
    """

    job: Job
    checks: Checks | None = None
    out_of_range: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None


@dataclass(frozen=True)
class Run:
    """What `denoise_path` returns.

    Attributes:
        outcomes: One for each scan that was found and not refused.
    """

    plan: Plan
    outcomes: list[Outcome]

    @property
    def errors(self) -> list[InputError]:
        """Why each scan that has no result was refused or failed."""
        return self.plan.found.refused + [outcome.error for outcome in self.outcomes if outcome.error]


class RunObserver(Protocol):
    """Is told how a run goes, in this order."""

    def planned(self, plan: Plan) -> None: ...
    def started(self, job: Job) -> None: ...
    def advanced(self, share: float) -> None: ...
    def finished(self, outcome: Outcome) -> None: ...


def denoise_path(
    source: Path | str,
    output: Path | str,
    model: Model | str | Path = "default",
    strength: float = 1.0,
    *,
    grain: float | None = None,
    frames: Frames = "together",
    device: str = "auto",
    extras: Mapping[str, Path | str] | None = None,
    again: bool = False,
    report: WriteReport | None = None,
    observer: RunObserver | None = None,
) -> Run:
    """Denoise a file, a series or a folder of scans, as `petdenoise denoise` does.

    A single scan that cannot be denoised raises `InputError`. A batch goes on and lists such scans in the result's
    `errors`; run again, it does only what is left, and replaces the results of scans that have been corrected.

    Args:
        source: A file, a series' folder, or a folder or zip archive of scans.
        output: A new file or folder. A batch's folder may be used again.
        model: A loaded model, or what `load_model` takes.
        strength: The share of the model's change that is applied, from 0 to 1.
        grain: How much of the removed noise is put back, from 0 to 1. By default the model's own.
        frames: Whether the frames or gates of a scan are denoised `together`, or each `alone`.
        device: As for `load_model`. A loaded model keeps its own.
        extras: By name, the further images that the model takes, such as `ct`: one image, or a folder with each
            patient's.
        again: Also denoise scans that petdenoise has already denoised.
        report: Writes a report for each scan, such as `write_report`.
        observer: Is told when each scan starts, advances and ends.
    """
    require_settings(strength, grain)
    require_frames_setting(frames)
    with memory_guard(source), ThreadPoolExecutor(1) as background:
        # The network is compiled while the first scan is found and read.
        loading = background.submit(lambda: model if isinstance(model, Model) else load_model(model, device))
        plan = plan_jobs(source, output, again=again)
        if extras:
            require_extras(loading.result(), extras)
            plan = with_extras(plan, source, extras)
        if observer:
            observer.planned(plan)
        worker, outcomes = _Worker(loading, strength, grain, frames, report, observer), []
        for job in plan.jobs:
            if observer:
                observer.started(job)
            try:
                outcome = worker.run(job)
            except InputError as error:
                if not plan.is_batch or loading.exception():
                    raise
                require_extras(loading.result(), job.extras)  # No other scan would do better.
                # Its traceback would keep the scan's voxels alive.
                outcome = Outcome(job, error=InputError(error.subject, error.cause, error.remedy))
            outcomes.append(outcome)
            if observer:
                observer.finished(outcome)
    return Run(plan, outcomes)


def is_done(
    job: Job,
    model: Model,
    strength: float,
    grain: float | None,
    pipeline: Record | None = None,
    frames: Frames = "together",
) -> bool:
    """Whether an earlier run wrote this job's result. One from older images, or an older method, does not count.

    Raises `InputError` if anything else is in its place.
    """
    if is_free(job.output):
        return False
    earlier = _earlier_result(job, describe_method(model, strength, grain, pipeline, frames))
    if not earlier.has(describe_frames(job.files.shape)):
        done = False
    elif earlier.record["format"] == 1 and not job.extras:
        done = earlier.is_from_version_of(job.files.source) and is_still_right(
            earlier, job.files, lambda scan: denoise_scan(scan, model, strength, grain=grain, again=True).scan
        )
    else:
        done = earlier.has({"source": describe_source(job.files.source) | describe_extras(read_extras(job.extras))})
    if not done:
        _require_replaceable(earlier, job)
    return done


def save_result(
    job: Job, denoised: Denoised, extras: Mapping[str, Scan], add_report: Callable[[Path], object] | None = None
) -> bool:
    """Write a result with its record, whole or not at all. Several processes may save at once, even the same job.

    Returns whether it took the place of a result from before a correction of the scan or of its `extras`.
    """
    record = denoised.record | {"source": denoised.record["source"] | describe_extras(extras)}
    with reserved(job.output):
        if replaces := not is_free(job.output):
            earlier = _earlier_result(job, {key: record[key] for key in ("model", "settings")})
            if earlier.has({"source": record["source"]} | describe_frames(job.files.shape)):
                return False
            _require_replaceable(earlier, job)
            if earlier.series:
                record = record | {"supersedes": earlier.series.header.text("SeriesInstanceUID")}
            earlier.remove()
        # What is left beside a result that the user has removed describes nothing.
        for name in (RECORD_NAME, SPREAD_NAME):
            companion(job.output, name).unlink(missing_ok=True)
        shutil.rmtree(companion(job.output, REPORT_NAME), ignore_errors=True)
        with staged(job.output) as draft:
            write_draft(denoised.scan, draft)
            write_record(record, draft)
            if denoised.spread is not None:
                mark = Derivation("Spread of the samples", "their standard deviation", denoised=True)
                write_draft(Scan(denoised.spread, denoised.scan.affine, derivation=mark), companion(draft, SPREAD_NAME))
            if add_report:
                add_report(companion(draft, REPORT_NAME))
    return replaces


def _earlier_result(job: Job, method: Record) -> EarlierResult:
    earlier = EarlierResult.at(job.output)
    if earlier is None or not earlier.has(method):
        raise _occupied(job)
    return earlier


def _require_replaceable(earlier: EarlierResult, job: Job) -> None:
    if not earlier.is_from_version_of(job.files.source):
        raise _occupied(job)
    if earlier.holds_other_files:
        cause = "holds the result from before the scan was changed, and other files too"
        raise InputError(job.output, cause, "Move the other files away, and run again")


def _occupied(job: Job) -> InputError:
    cause = "already exists, and is not the result of this scan, model and settings"
    return InputError(job.output, cause, "Choose another output path, or remove it")


@dataclass(frozen=True)
class _Worker:
    """Does each job of one run, with that run's settings."""

    loading: Future[Model]
    strength: float
    grain: float | None
    frames: Frames
    report: WriteReport | None
    observer: RunObserver | None

    def run(self, job: Job) -> Outcome:
        try:
            with memory_guard(job.files.path):
                record = read_record(job.output)
                if not self._is_finished(job):
                    with reserved(job.output):
                        # Another run may have done it while this one waited.
                        if read_record(job.output) == record or not self._is_finished(job):
                            return self._denoise(job)
                if self.report:
                    _add_missing_report(job, self.report)
                return Outcome(job)
        except OSError as error:
            cause = f"could not be made from {job.files.path} ({error.strerror or error})"
            raise InputError(job.output, cause, "Check the free space and permissions, and run again") from error

    def _is_finished(self, job: Job) -> bool:
        return not is_free(job.output) and is_done(
            job, self.loading.result(), self.strength, self.grain, frames=self.frames
        )

    def _advance(self, share: float) -> None:
        if self.observer:
            self.observer.advanced(share)
        if self.report and share == 1:
            release_memory()  # A report needs the source beside the result, and they take the network's room.

    def _denoise(self, job: Job) -> Outcome:
        scan, extras, report = read_scan(job.files), read_extras(job.extras), self.report
        denoised = denoise_scan(
            scan,
            self.loading.result(),
            self.strength,
            grain=self.grain,
            frames=self.frames,
            extras=extras,
            again=True,
            reuse_memory=not report,
            progress=self._advance,
        )
        earlier = EarlierResult.at(job.output)
        replaced = save_result(job, denoised, extras, partial(report, scan, denoised.scan) if report else None)
        notes = [_REPLACED.format(" or its ".join(("scan", *extras)))] if replaced else []
        if replaced and earlier and not earlier.has(describe_frames(job.files.shape)):
            notes = [_REDONE]
        return Outcome(job, denoised.checks, denoised.out_of_range, denoised.notes + notes)


def _add_missing_report(job: Job, report: WriteReport) -> None:
    folder = companion(job.output, REPORT_NAME)
    if folder.exists():
        return
    with reserved(job.output):
        if not folder.exists():
            with staged(folder) as draft:
                report(read_scan(job.files), read_scan(job.output), draft)
