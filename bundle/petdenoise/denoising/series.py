"""Denoising a whole scan: one volume, or all frames together, and then the checks."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from petdenoise import __version__
from petdenoise.denoising.checks import RETRY, Checks, Measures, compare, is_mostly_negative, measure
from petdenoise.denoising.domain import is_far_too_noisy, outside_domain, require_counts
from petdenoise.denoising.model import Model, load_model
from petdenoise.denoising.preprocess import NOISE_MAPS, Source
from petdenoise.denoising.record import (
    JOINT_METHOD,
    Frames,
    Record,
    describe_frames,
    describe_method,
    describe_source,
    new_record,
)
from petdenoise.denoising.sampling import mean_and_spread
from petdenoise.denoising.stacks import require_frames_of_one_scan
from petdenoise.denoising.volume import denoise_source, require_extras, require_settings
from petdenoise.errors import InputError, plural
from petdenoise.scans import Derivation, DicomSource, Mark, NoSuvError, Scan, suv_factor
from petdenoise.scans.dicom.identity import identified
from petdenoise.scans.geometry.resampling import anatomy_on_grid, empty_value
from petdenoise.scans.large import copy_of
from petdenoise.scans.limits import require_geometry
from petdenoise.scans.notes import location, notes_on
from petdenoise.scans.scan import Affine, Volume


@dataclass(frozen=True)
class Denoised:
    """A scan that has passed the checks.

    Attributes:
        scan: The result, which `write_scan` marks as denoised.
        checks: How much the scan changed.
        out_of_range: How the source differs from the scans that the model was trained for. Marked in the headers.
        notes: What else the user should know.
        record: All of this, with the source's UIDs, the weights' hash and the settings, ready for JSON.
        spread: If the result is the mean of several samples, their standard deviation.
    """

    scan: Scan
    checks: Checks
    out_of_range: list[str]
    notes: list[str]
    record: Record
    spread: Volume | None = None


def denoise_scan(
    scan: Scan,
    model: Model | str | Path = "default",
    strength: float = 1.0,
    *,
    grain: float | None = None,
    frames: Frames = "together",
    extras: Mapping[str, Scan] | None = None,
    again: bool = False,
    strict: bool = True,
    reuse_memory: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Denoised:
    """Denoise a scan in its own units and on its own grid. Raises `InputError` if the result fails a check.

    Args:
        scan: From `read_scan`, or `Scan(voxels, affine)` for an array.
        model: A loaded model, or what `load_model` takes.
        strength: The share of the model's change that is applied, from 0 to 1.
        grain: How much of the removed noise is put back, from 0 to 1. By default the model's own.
        frames: Whether the frames or gates of a scan are denoised `together`, or each `alone`.
        extras: By name, the further images that the model takes, such as `t1`. They are resampled to the scan.
        again: Accept a scan that petdenoise has already denoised.
        strict: If false, a result that fails a check is returned, to be measured. `checks.failure` says why it fails.
        reuse_memory: Let the result overwrite `scan.voxels`, which halves the memory.
        progress: Called with the share of the work that is done.
    """
    if scan.derivation and scan.derivation.denoised and not again:
        raise already_denoised(location(scan))
    require_settings(strength, grain)
    require_frames_setting(frames)
    require_geometry(location(scan), scan.affine)
    given, scan = scan, identified(scan)
    loaded = model if isinstance(model, Model) else load_model(model)
    volumes, extras = scan.frames, extras or {}
    channels = further_channels(scan, loaded, extras)
    before = _measure_source(scan)
    require_frames_of_one_scan(scan, before)
    if is_mostly_negative(before):
        raise InputError(location(scan), "is mostly negative, so it is not PET", "Give an image of activity")

    domain, seen, left = loaded.description.domain, before[0], list[int]()
    spread = None
    if len(volumes) > 1 and loaded.samples > 1:
        raise InputError(location(scan), "has several frames, so it can be sampled only once", "Leave out --samples")
    if len(volumes) > 1:
        # Not at the top: only a series needs SciPy.
        from petdenoise.denoising.joint.frames import denoise_frames

        voxels = volumes.astype(np.float32, copy=False) if reuse_memory else copy_of(volumes)
        shared = scan.affine, loaded, strength, channels, progress
        if frames == "alone":
            seen, left = _denoise_each(voxels, before, *shared, grain=grain, subject=location(scan))
        else:
            seen = denoise_frames(voxels, *shared, grain=grain, subject=location(scan)) or seen
    elif source := Source.of(np.asarray(volumes[0], np.float32), scan.affine, channels, seen.noise):
        require_counts(location(scan), source, domain)
        seen = replace(seen, noise=source.noise.typical())
        if not reuse_memory:
            NOISE_MAPS[given] = source.noise
        if loaded.samples > 1:
            voxels, spread = mean_and_spread(
                partial(denoise_source, source, strength=strength, grain=grain), loaded, progress
            )
        else:
            voxels = denoise_source(source, loaded, strength, progress, grain=grain, reuse_memory=reuse_memory)
        voxels = voxels[None]
    else:
        voxels = volumes.astype(np.float32)
    out_of_range = outside_domain(seen, scan, domain)
    derivation = _derivation(loaded, strength, loaded.grain(grain), channels, len(volumes), frames, out_of_range)
    method = describe_method(loaded, strength, grain, frames=frames)
    notes = [f"left as they are, as they hold too few counts alone: frames {', '.join(map(str, left))}"] if left else []
    checked = _checked(scan, before, voxels, derivation, method, out_of_range, RETRY if strict else None, notes)
    return replace(checked, spread=spread)


def require_frames_setting(frames: str) -> None:
    if frames not in get_args(Frames):
        raise InputError("frames", f"is {frames}", f"Give {' or '.join(get_args(Frames))}")


def _denoise_each(
    frames: Volume,
    before: Sequence[Measures],
    affine: Affine,
    model: Model,
    strength: float,
    channels: Sequence[Volume],
    progress: Callable[[float], None] | None,
    *,
    grain: float | None,
    subject: object,
) -> tuple[Measures, list[int]]:
    """Each frame by itself, in place. Returns the noisiest one's measures, and the numbers of those that were left."""
    seen, left, domain = [], [], model.description.domain
    for number, (frame, measures) in enumerate(zip(frames, before, strict=True), start=1):
        source = Source.of(frame, affine, channels, measures.noise)
        if source and is_far_too_noisy(source, domain):
            left.append(number)
            refused = source
        elif source:
            seen.append(replace(measures, noise=source.noise.typical()))
            denoise_source(source, model, strength, grain=grain, reuse_memory=True)
        if progress:
            progress(number / len(frames))
    if left and not seen:
        require_counts(subject, refused, domain)
    return max(seen, key=lambda each: each.noise, default=before[0]), left


def with_result(source: Scan, seen: Scan, denoised: Denoised, voxels: Volume, pipeline: Record | None) -> Denoised:
    """Check and record the voxels that further steps have made of `denoised`. They lie on the source's grid.

    Args:
        seen: The scan that was denoised.
        pipeline: Those steps, as `record.describe_method` takes them.
    """
    derivation, method = denoised.scan.derivation, {key: denoised.record[key] for key in ("model", "settings")}
    assert derivation
    if pipeline:
        # A step may depend on more than its config, so the values count towards the UIDs too.
        marks = f"SHA-256 {pipeline['sha256'][:16]}, CRC-32 {_crc(voxels)}"
        details = f"{derivation.details} With a changed config ({marks}): {', '.join(pipeline['steps'])}."
        derivation = replace(derivation, details=details)
        method["settings"] = method["settings"] | {"pipeline": pipeline}
    elif is_untouched(source, seen, denoised, source.with_voxels(voxels)):
        # No step stands between the source and the result, so its checks hold. The inferer's scan had no headers.
        return _recorded(
            identified(source), voxels, derivation, method, denoised.checks, denoised.out_of_range, denoised.notes
        )
    remedy = "Take out the config's steps that change the values, or undo them in the postprocessing"
    return _checked(
        identified(source), _measure_source(source), voxels, derivation, method, denoised.out_of_range, remedy
    )


def is_untouched(source: Scan, seen: Scan, denoised: Denoised, result: Scan) -> bool:
    """Whether no step changed the scan before it was denoised, and none has changed the result since."""
    return _are_same(seen, source) and _are_same(result, denoised.scan)


def already_denoised(subject: object) -> InputError:
    return InputError(subject, "has already been denoised by petdenoise", "Give the original, or use --again")


def further_channels(scan: Scan, model: Model, extras: Mapping[str, Scan]) -> list[Volume]:
    """The model's further channels, in its order and on the scan's grid."""
    require_extras(model, extras)
    wanted = model.description.channels[1:]
    channels = [anatomy_on_grid(name, extras[name], scan) for name in wanted]
    for name, channel in zip(wanted, channels, strict=True):
        if channel.ndim != 3 or (channel == empty_value(name)).all():
            cause = "is not one volume that overlaps the PET"
            raise InputError(location(extras[name]), cause, "Register it to the PET first")
    return channels


def _measure_source(scan: Scan) -> list[Measures]:
    return [measure(frame, scan.affine, in_series=len(scan.frames) > 1) for frame in scan.frames]


def _are_same(one: Scan, other: Scan) -> bool:
    """Bit for bit, so that NaN equals NaN."""
    first, second = (np.asarray(scan.frames, np.float32).view(np.uint32) for scan in (one, other))
    return np.allclose(one.affine, other.affine) and np.array_equal(first, second)


def _crc(voxels: Volume) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(voxels).data):08x}"


def _derivation(
    model: Model,
    strength: float,
    grain: float,
    channels: Sequence[Volume],
    count: int,
    frames: Frames,
    out_of_range: list[str],
) -> Derivation:
    details = (
        f"Denoised by petdenoise {__version__} with the model {model.description.name} "
        f"(SHA-256 {model.sha256[:16]}) at strength {float(strength)} and grain {grain}"
        f"{', without the guard' if model.bare else ''}. For research only."
    )
    if model.sampling:
        details += f" Sampled with seed {model.seed}, {plural(model.samples, 'time')}."
    if count > 1:
        how = f"together (method {JOINT_METHOD})" if frames == "together" else "one by one"
        details += f" The {count} frames were denoised {how}."
    for name, channel in sorted(zip(model.description.channels[1:], channels, strict=True)):
        details += f" With {name} (CRC-32 {_crc(channel)})."
    derivation = Derivation("Denoised", details, True, model.sha256)
    return derivation.marked(Mark.OUT_OF_RANGE, "; ".join(out_of_range)) if out_of_range else derivation


def _checked(
    source: Scan,
    before: Sequence[Measures],
    voxels: Volume,
    derivation: Derivation,
    method: Record,
    out_of_range: list[str],
    remedy: str | None,
    notes: Sequence[str] = (),
) -> Denoised:
    result = source.with_voxels(voxels)
    checks = compare(before, [measure(frame, result.affine, foci=False) for frame in result.frames])
    if checks.failure and remedy:
        raise InputError(location(source), f"failed its checks: {checks.failure}", remedy)

    notes = list(notes)
    if not_finite := sum(frame.not_finite for frame in before):
        notes.append(f"{not_finite:,} voxels are NaN or infinite; they stay so and do not affect the others")
    if negative := sum(frame.negative for frame in before):
        notes.append(f"{negative:,} voxels are negative; they were denoised with the others, not cut off at zero")
    return _recorded(source, voxels, derivation, method, checks, out_of_range, notes)


def _recorded(
    source: Scan,
    voxels: Volume,
    derivation: Derivation,
    method: Record,
    checks: Checks,
    out_of_range: list[str],
    notes_on_values: list[str],
) -> Denoised:
    notes = notes_on(source)
    if isinstance(source.source, DicomSource):
        try:
            suv_factor(source)
        except NoSuvError as error:
            notes.append(f"{error.cause}; the result is in the source's own units")
    notes += notes_on_values
    job = {"source": describe_source(source.source), **method, **describe_frames(source.voxels.shape)}
    figures = {name: value for name, value in checks._asdict().items() if name != "failure"}
    record = new_record(job, description=derivation.text, checks=figures, out_of_range=out_of_range, notes=notes)
    return Denoised(replace(source.with_voxels(voxels), derivation=derivation), checks, out_of_range, notes, record)
