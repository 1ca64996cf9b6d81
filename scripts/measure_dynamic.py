"""Joint denoising beside its peers, on simulated dynamic and gated scans: the tables of docs/validation.md."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from petdenoise.denoising.joint.components import Components
from petdenoise.denoising.model import Model, load_model
from petdenoise.denoising.noise_map import MILLILITRE_MM
from petdenoise.denoising.preprocess import estimate_noise
from petdenoise.denoising.series import denoise_scan
from petdenoise.denoising.volume import denoise_volume
from petdenoise.evaluation.dynamic.graphical import InputFunction, logan_slope, patlak_slope
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.evaluation.metrics.fidelity import psnr
from petdenoise.evaluation.safety.false_positives import LENGTH_MM, count_false_foci
from petdenoise.measures.body import body_box
from petdenoise.measures.roi import Mask
from petdenoise.scans import Scan, read_scan
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation.cohort import Phantoms
from petdenoise.simulation.dynamic.cohort import Series
from petdenoise.simulation.dynamic.kinetics import BLOOD, Kinetics
from petdenoise.simulation.dynamic.motion import moved, single_move
from petdenoise.simulation.dynamic.subjects import Subject
from petdenoise.simulation.dynamic.trials import Trial
from petdenoise.simulation.fields import coordinates
from petdenoise.simulation.scanner import Scanner

SEEDS = {"validation": 100, "test": 900}
# Subjects take these in turn.
SCANNERS = (
    Scanner(counts=30_000, modelled_mm=4.5, iterations=2, subsets=21, filter_mm=2.0, axial_filter_mm=2.0),
    Scanner(counts=30_000),
)
_BODY = Phantoms(anatomy="body", count=1, dose=0.25, spacing=(4.0,) * 3, lesions=15)
_FULL = replace(_BODY, dose=1.0)
SCENES = {
    "Body, 25%": Series(_BODY),
    "Body, 100%": Series(_FULL),
    "Brain, 25%": Series(replace(_BODY, anatomy="brain", spacing=(3.0,) * 3, lesions=7)),
    "Back-projected, 100%": Series(_FULL),
    "Moves once, 25%": Series(_BODY, moves=True),
    "Respiratory, 100%": Series(_FULL, "respiratory"),
    "Cardiac, 100%": Series(_FULL, "cardiac"),
    "No lesions, 25%": Series(replace(_BODY, lesions=0)),
    "No lesions, respiratory, 100%": Series(replace(_FULL, lesions=0), "respiratory"),
    "No lesions, respiratory, 25%": Series(replace(_BODY, lesions=0), "respiratory"),
    "Restless head, 25%": Series(replace(_BODY, anatomy="brain", spacing=(3.0,) * 3, lesions=7)),
}
# Between two frames, a restless head goes this share of a single move further.
_RESTLESS = 0.25
_FRAME_COUNTS = (2, 3, 6, 12, 30)
_EARLY_S, _LATE_S, _FIT_FROM_MIN, _FIRST_PASS_S = 180, 1800, 10, 60
# The regions that trap the tracer. Elsewhere the slope is near zero, and its relative error means little.
_TRAPPING = ("soft tissue", "myocardium", "bone", "cortex", "deep grey matter", "white matter", "cerebellum")
# Lesions that show in one frame: their size and blur, their heights, and so few in a frame that they make no crowd.
_SINGLE_MM, _SINGLE_BLUR_MM, _HEIGHTS, _IN_A_FRAME = 14.0, 7.0, (2, 3, 5, 7, 10), 2
_HYPR_MM, _RANKS, _MOVING_MM = (6, 10, 16, 24), (2, 3, 4, 6, 8), 4.0


class Value(NamedTuple):
    """A figure is the sum of all subjects' amounts over the sum of their weights."""

    name: str
    amount: float
    weight: float = 1.0


@dataclass(frozen=True)
class Case:
    subject: Subject
    raw: Volume
    truth: Volume

    @property
    def spacing(self) -> tuple[float, float, float]:
        return self.subject.frames[0].spacing

    def curve(self, frames: Volume, masks: list[Mask]) -> Curve:
        return np.array([frame[mask].mean() for frame, mask in zip(frames, masks, strict=True)], float)

    def lesions(self) -> dict[int, list[Mask]]:
        """By label, each frame's mask; of the lesions that stay in the field."""
        labels = range(1, int(self.subject.frames[0].lesions.max()) + 1)
        masks = {label: [frame.lesions == label for frame in self.subject.frames] for label in labels}
        return {label: each for label, each in masks.items() if all(mask.any() for mask in each)}

    def psnr(self, frames: Volume) -> float:
        rows = zip(self.truth, frames, self.subject.frames, strict=True)
        return float(np.mean([psnr(truth, frame, at.regions > 0) for truth, frame, at in rows if at.activity.any()]))


def simulate(scene: str, seed: int, number: int) -> Case:
    series, scanner = SCENES[scene], SCANNERS[number % len(SCANNERS)]
    if scene.startswith("Back-projected"):
        scanner = replace(scanner, iterations=0, filter_mm=6.0)
    subject, rng = replace(series, phantoms=replace(series.phantoms, seed=seed)).draw(number)
    if scene.startswith("Restless"):
        offsets = np.cumsum([_RESTLESS * single_move(frame, rng) for frame in subject.frames], axis=0)
        subject = replace(subject, frames=list(map(moved, subject.frames, offsets)))
    scanner = replace(scanner, counts=scanner.counts * series.phantoms.dose)
    images = [(each.reconstruct(), each.noise_free()) for each in subject.acquire(scanner, rng)]
    return Case(subject, *map(np.stack, zip(*images, strict=True)))


def frame_by_frame(frames: Volume, case: Case, model: Model) -> Volume:
    return np.stack([denoise_volume(frame, axial_affine(case.spacing), model) for frame in frames])


def best_hypr(case: Case) -> Volume:
    """HYPR-LR with the filter that is best against the truth, and the sum of all frames as its composite."""
    composite = np.maximum(np.average(case.raw, 0, case.subject.counts), 1e-3).astype(np.float32)

    def hypr(width_mm: float) -> Volume:
        detail = composite / blur(composite, case.spacing, width_mm)
        return np.stack([detail * blur(frame, case.spacing, width_mm) for frame in case.raw])

    return max(map(hypr, _HYPR_MM), key=case.psnr)


def best_pca(case: Case) -> Volume:
    """Noise-weighted temporal PCA at the rank that is best against the truth."""
    noise = Components.of(case.raw).noise[:, np.newaxis].astype(np.float32)
    rows = case.raw.reshape(len(noise), -1) / np.where(noise > 0, noise, 1)
    vectors = np.linalg.eigh((rows @ rows.T).astype(float))[1].astype(np.float32)
    kept = ((noise * vectors[:, -rank:]) @ (vectors[:, -rank:].T @ rows) for rank in _RANKS)
    return max((each.reshape(case.raw.shape) for each in kept), key=case.psnr)


def dynamic_values(case: Case, frames: Volume, with_slopes: bool) -> Iterator[Value]:
    durations, brief, lesions = case.subject.durations, list(case.subject.brief), case.lesions()
    ends, last = np.cumsum(durations), int(case.subject.frames[0].lesions.max())
    for label, masks in lesions.items():
        found, raw, true = (case.curve(each, masks) for each in (frames, case.raw, case.truth))
        if brief and label == last:
            yield Value("Brief lesion: bias while it shows, %", 100 * (found[brief].sum() / true[brief].sum() - 1))
            continue
        kind = "trapping" if label % 2 else "blood-like"
        for name, part in (("early", ends <= _EARLY_S), ("late", ends > _LATE_S)):
            yield Value(
                f"Bias of {kind} lesions, {name}, %",
                100 * ((found - true)[part] @ durations[part]) / (true[part] @ durations[part]),
            )
        yield Value(
            "RMS error of lesions' curves, of raw",
            *(np.sqrt(np.mean((each - true) ** 2)) / true.mean() for each in (found, raw)),
        )
    artery = [frame.mask("artery") for frame in case.subject.frames]
    if all(mask.any() for mask in artery):
        found, true = (case.curve(each, artery) for each in (frames, case.truth))
        yield Value("Artery's peak, %", 100 * (found.max() / true.max() - 1))
        yield Value("Artery's area, %", 100 * (found @ durations / (true @ durations) - 1))
    if with_slopes:
        yield from slope_values(case, frames)


def slope_values(case: Case, frames: Volume) -> Iterator[Value]:
    """All images get the same typical input function, so only the tissue's curves differ."""
    durations, first = case.subject.durations, case.subject.frames[0]
    times = FrameTimes((np.cumsum(durations) - durations) / 60, durations / 60)
    blood = InputFunction.of_region(Kinetics(np.random.default_rng(0), durations).curve(BLOOD), times)
    body = first.regions > 0
    found, raw, true = (
        patlak_slope(each[:, body], blood, times.middles >= _FIT_FROM_MIN) for each in (frames, case.raw, case.truth)
    )
    regions = {name: first.mask(name) & (first.lesions == 0) for name in _TRAPPING}
    regions["trapping lesions"] = (first.lesions % 2 == 1) & (first.lesions < first.lesions.max())
    for name, mask in regions.items():
        if mask.any():
            yield Value(f"Patlak slope of {name}, %", 100 * (found[mask[body]].mean() / true[mask[body]].mean() - 1))
    # The voxels' slopes are held against that of the region's curve without noise.
    if (soft := ndimage.binary_erosion(first.mask("soft tissue") & (first.lesions == 0), iterations=2)).any():
        late = times.middles >= _FIT_FROM_MIN
        voxels, whole = (
            logan_slope(each, blood, times, late) for each in (frames[:, soft], case.truth[:, soft].mean(1))
        )
        yield Value("Mean of the Logan map in soft tissue, %", 100 * (np.nanmean(voxels) / whole - 1))
    plain = ndimage.binary_erosion(first.mask("liver", "white matter") & (first.lesions == 0), iterations=2)[body]
    for name, where in (("liver or white matter", plain), ("the whole body", slice(None))):
        yield Value(f"Patlak voxel error in {name}, of raw", *(np.std((each - true)[where]) for each in (found, raw)))


def gated_values(case: Case, frames: Volume) -> Iterator[Value]:
    for masks in case.lesions().values():
        yield Value(
            "Lesions' uptake, %", 100 * (case.curve(frames, masks).mean() / case.curve(case.truth, masks).mean() - 1)
        )
        gates = (0, len(frames) // 2)
        path = ndimage.binary_dilation(masks[gates[0]] | masks[gates[1]])
        found, true = (
            np.diff([_centre(each[gate], path) for gate in gates], axis=0)[0] * case.spacing
            for each in (frames, case.truth)
        )
        if np.linalg.norm(true) > _MOVING_MM:
            yield Value("Amplitude of motion, %", 100 * (found - true) @ true, true @ true)


def _centre(frame: Volume, mask: Mask) -> Curve:
    """Of what rises over half way from the mask's median to its peak."""
    values = frame[mask]
    return np.average(np.argwhere(mask), 0, np.maximum(values - (values.max() + np.median(values)) / 2, 1e-12))


def false_foci(case: Case, frames: Volume, is_dynamic: bool) -> Iterator[Value]:
    """In the first pass, most tissue has next to no uptake, so any speck is far above it."""
    length = frames.shape[1] * case.spacing[0] / LENGTH_MM
    for frame, truth, phantom, end in zip(
        frames, case.truth, case.subject.frames, np.cumsum(case.subject.durations), strict=True
    ):
        if phantom.activity.any():
            count = count_false_foci(
                frame, SimpleNamespace(truth=truth, spacing=case.spacing, body=phantom.regions > 0)
            )
            when = ", first minute" if is_dynamic and end <= _FIRST_PASS_S else ""
            yield Value(f"False foci in 11 cm of a frame{when}", count / length)


def single_lesions(case: Case, rng: np.random.Generator) -> tuple[Volume, list[tuple[int, Box, int]]]:
    """Lesions that each show in one frame after the first minute; and the frame, place and height of each.

    The height is the rise of a lesion's central millilitre, in standard deviations of that frame's noise.
    """
    added, lesions, reach = np.zeros_like(case.raw), [], np.ceil(np.divide(_SINGLE_MM, case.spacing)).astype(int)
    distances = np.sqrt(sum(np.square(axis) for axis in coordinates(tuple(2 * reach + 1), case.spacing)))
    ball = np.clip(0.5 + (_SINGLE_MM / 2 - distances) / np.mean(case.spacing), 0, 1).astype(np.float32)
    shape = blur(ball, case.spacing, _SINGLE_BLUR_MM)
    shape /= shape[distances < MILLILITRE_MM / 2].mean()
    inside = np.argwhere(ndimage.binary_erosion(case.subject.frames[0].regions > 0, iterations=reach.max()))
    heights = cycle(_HEIGHTS)
    for number in np.flatnonzero(np.cumsum(case.subject.durations) > _FIRST_PASS_S):
        noise = estimate_noise(case.raw[number], axial_affine(case.spacing))
        for voxel, height in zip(rng.choice(inside, _IN_A_FRAME), heights, strict=False):
            box = tuple(map(slice, voxel - reach, voxel + reach + 1))
            added[number][box] += height * noise.sd_at("millilitre", case.truth[number][*voxel], voxel) * shape
            lesions.append((number, box, height))
    return added, lesions


def single_values(rise: Volume, added: Volume, lesions: list[tuple[int, Box, int]]) -> Iterator[Value]:
    for number, box, height in sorted(lesions, key=lambda lesion: lesion[2]):
        found, true = rise[number][box], added[number][box]
        core = true > true.max() / 4
        yield Value(f"Rise of a lesion of {height} SD in one frame, %", 100 * found[core].sum() / true[core].sum())


def denoised(raw: Volume, case: Case, model: Model) -> dict[str, Volume]:
    joint = denoise_scan(Scan(raw, axial_affine(case.spacing)), model).scan.voxels
    return {"Raw": raw, "Frame by frame": frame_by_frame(raw, case, model), "Joint": joint}


def measure(scene: str, case: Case, model: Model, peers: bool) -> Iterator[tuple[str, Value]]:
    series = SCENES[scene]
    images = denoised(case.raw, case, model)
    if peers and series.phantoms.lesions:
        images |= {"HYPR-LR": best_hypr(case), "PCA": (pca := best_pca(case))}
        images["PCA, then frame by frame"] = frame_by_frame(pca, case, model)
    base = case.psnr(images["Frame by frame"])
    for method, frames in images.items():
        values = [Value("PSNR over frame by frame, dB", case.psnr(frames) - base)]
        if not series.phantoms.lesions:
            values += false_foci(case, frames, series.kind == "dynamic")
        elif series.kind == "dynamic":
            values += dynamic_values(case, frames, with_slopes=not (series.moves or scene.startswith("Restless")))
        else:
            values += gated_values(case, frames)
        yield from ((method, value) for value in values)
    if not series.phantoms.lesions and series.kind == "dynamic":
        added, lesions = single_lesions(case, np.random.default_rng(case.raw.view(np.uint32).sum()))
        for method, frames in denoised(case.raw + added, case, model).items():
            yield from ((method, value) for value in single_values(frames - images[method], added, lesions))


def print_trials(anatomies: list[tuple[Volume, Spacing]], repeats: int, seed: int, model: Model) -> None:
    """Each frame of random series against the same frame alone. A rise past the true one is noise, and no gain."""
    print(
        "\n| Frames | Rise alone, % | Worst rise, points | Alone there, % | Worst ghost, % | Alone, % | Worst error |"
    )
    print("|---|---|---|---|---|---|---|")
    for count in _FRAME_COUNTS:
        rows: dict[str, list[float]] = defaultdict(list)
        for number in range(repeats * len(anatomies)):
            anatomy, spacing = anatomies[number % len(anatomies)]
            trial = Trial.draw(anatomy, spacing, count, np.random.default_rng([seed, count, number]))
            scan = Scan(trial.raw, axial_affine(spacing))
            alone, joint = (
                trial.scores(denoise_scan(scan, model, frames=how).scan.voxels) for how in ("alone", "together")
            )
            rows["alone"] += alone.rises[trial.shows].tolist()
            rows["rise"] += (joint.rises - np.minimum(alone.rises, 1))[trial.shows].tolist()
            rows["ghost"] += joint.rises[~trial.shows].tolist()
            rows["noise"] += alone.rises[~trial.shows].tolist()
            rows["error"] += (joint.errors / trial.scores(trial.raw).errors).tolist()
        shares = (
            np.mean(rows["alone"]),
            min(rows["rise"]),
            rows["alone"][np.argmin(rows["rise"])],
            *(max(rows[name], default=np.nan) for name in ("ghost", "noise")),
        )
        print(
            f"| {count} | {' | '.join(f'{100 * each:.0f}' for each in shares)} | {max(rows['error']):.2f} |", flush=True
        )


def real_anatomy(path: Path) -> tuple[Volume, Spacing]:
    """A real scan, smoothed so that its own noise does not pass for anatomy."""
    scan = read_scan(path)
    voxels, spacing = as_axial(scan.voxels, scan.affine)
    return blur(np.nan_to_num(voxels[body_box(voxels)]), spacing, 6.0), spacing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=SEEDS, default="validation")
    parser.add_argument("--subjects", type=int, default=4, help="in each scene")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES), metavar="NAME")
    parser.add_argument("--model", default="default")
    parser.add_argument("--grain", type=float, help="in place of the model's own, for frames alone too")
    parser.add_argument("--peers", action="store_true", help="also HYPR-LR and temporal PCA")
    parser.add_argument("--trials", nargs="+", type=Path, metavar="SCAN", help="random series of these, and no scenes")
    arguments = parser.parse_args()
    model = load_model(arguments.model)
    model = replace(model, description=replace(model.description, grain=model.grain(arguments.grain)))
    if arguments.trials:
        print_trials(list(map(real_anatomy, arguments.trials)), arguments.subjects, SEEDS[arguments.split], model)
        return
    for scene in arguments.scenes:
        sums: dict[str, dict[str, Curve]] = defaultdict(lambda: defaultdict(lambda: np.zeros(2)))
        for number in range(arguments.subjects):
            case = simulate(scene, SEEDS[arguments.split] + list(SCENES).index(scene), number)
            for method, value in measure(scene, case, model, arguments.peers):
                sums[value.name][method] += value[1:]
        methods = list(next(iter(sums.values())))
        print(f"\n| {scene} | {' | '.join(methods)} |\n|{'---|' * (len(methods) + 1)}")
        for name, by_method in sums.items():
            print(f"| {name} | {' | '.join(f'{np.divide(*by_method[each]):.2f}' for each in methods)} |", flush=True)


if __name__ == "__main__":
    main()
