"""Simulated subjects. Their anatomy, reconstructions and lesion shapes are not in the default model's training data."""

import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from petdenoise.denoising.runner import Verdict
from petdenoise.evaluation.safety.candidate import Candidate, Method
from petdenoise.scans import read_scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.simulation import LesionKind, Phantom, Scanner, body_phantom, brain_phantom
from petdenoise.simulation.fields import Shape, random_field
from petdenoise.simulation.lesions import GAP_MM, with_lesions
from petdenoise.simulation.phantom import Labels
from petdenoise.simulation.torso import LABELS, painted_body

# Voxel size and scanner, taken in turn. Training has at most 16 subsets, models no blur wider than the real one, and
# shares less between slices. The fourth is penalised likelihood.
PROTOCOLS = [
    ((3.0, 3.2, 3.2), Scanner(counts=45_000, iterations=2, subsets=21)),
    ((3.27, 4.1, 4.1), Scanner(counts=75_000, resolution_mm=6.0, iterations=2, subsets=28, filter_mm=6.0, bed_mm=110)),
    ((2.8, 3.6, 3.6), Scanner(counts=22_000, tof_mm=75.0, iterations=2, subsets=17, modelled_mm=5.5, filter_mm=3.0)),
    (
        (2.8, 2.7, 2.7),
        Scanner(
            counts=25_000,
            resolution_mm=4.5,
            iterations=5,
            subsets=17,
            penalty=0.025,
            modelled_mm=4.5,
            filter_mm=0.0,
            axial_filter_mm=0.0,
        ),
    ),
    (
        (3.0, 3.9, 3.9),
        Scanner(counts=55_000, slice_sharing=0.28, iterations=2, subsets=24, filter_mm=5.0, axial_filter_mm=0.0),
    ),
]
LESIONS = LesionKind(diameter_mm=(7.0, 16.0), contrast=(4.8, 8.5), irregularity=1.0)
_FIELD_MM = (290, 400)
# The tissue of a label map's structure, by the first of these words that its name holds. Any other is soft tissue.
_TISSUE_WORDS = {
    "myocardium": ("myocardium",),
    "blood": ("heart", "aorta", "arter", "vena", "vein", "celiac"),
    "bladder": ("urinary",),
    "bowel": ("bowel", "colon", "duodenum", "stomach", "pancreas"),
    "bone": ("vertebra", "rib_l", "rib_r", "sternum", "clavic", "scapula", "humerus", "hip", "sacrum", "femur"),
    "fat": ("fat", "abdominal_tissue", "mediastinal", "breast"),
    "lung": ("lung", "bronch", "trachea"),
    **{name: (name,) for name in ("liver", "spleen", "kidney")},
}


class Group(NamedTuple):
    """Torsos of one kind.

    Attributes:
        lesions: How many in each.
        labels: A folder with `labels.nii.gz` and `names.json`, for real anatomy in place of drawn organs.
        scans: How often each is scanned at each dose.
    """

    seed: int
    length_mm: float
    lesions: int
    doses: tuple[float, ...]
    labels: Path | None = None
    kind: LesionKind = LESIONS
    hosts: tuple[str, ...] = ("liver", "soft tissue")
    gap_mm: float = GAP_MM
    level_mm: float = -15.0
    scans: int = 1


@dataclass(frozen=True)
class Subject:
    """`truth` is the reconstruction without noise, and `healthy` is that without lesions.

    `rescans` are further scans at each dose, with noise of their own.
    """

    phantom: Phantom
    truth: Volume
    healthy: Volume
    scans: dict[float, Volume]
    rescans: dict[float, list[Volume]] = field(default_factory=dict)

    @property
    def spacing(self) -> Spacing:
        return self.phantom.spacing

    @cached_property
    def body(self) -> NDArray[np.bool_]:
        return self.phantom.regions > 0

    def denoised(self, scan: Volume, method: Method) -> Volume:
        """For a scan on the subject's grid."""
        return self.judged(scan, method)[0]

    def judged(
        self, scan: Volume, method: Method, to_grid: Callable[[Volume], Volume] = np.asarray
    ) -> tuple[Volume, Verdict]:
        """A model's further channels show no lesion. A torso has no MR, so its density stands in.

        Args:
            to_grid: Brings those channels from the subject's grid to the scan's.
        """
        candidate, images = Candidate.of(method), {"ct": self.phantom.ct} | self.phantom.mr
        kinds = candidate.model.description.channels[1:] if candidate.model else ()
        return candidate(
            scan, self.spacing, {kind: to_grid(images.get(kind, self.phantom.attenuation)) for kind in kinds}
        )


def torso(group: Group, number: int) -> Subject:
    """A torso about the liver, scanned at each of the group's doses."""
    rng, (spacing, scanner) = np.random.default_rng([group.seed, number]), PROTOCOLS[number % len(PROTOCOLS)]
    shape = tuple(np.rint(np.divide((group.length_mm, *_FIELD_MM), spacing)).astype(int))
    if group.labels:
        healthy = painted_body(rng, _labelled_regions(rng, group.labels, shape, spacing), spacing)
    else:
        healthy = body_phantom(rng, shape=shape, spacing=spacing, lesions=0, level_mm=group.level_mm)
    phantom = with_lesions(healthy, rng, group.lesions, group.kind, group.hosts, group.gap_mm)
    without = scanner.acquire(healthy, deepcopy(rng)).noise_free() if group.lesions else None
    scan = scanner.acquire(phantom, rng)
    truth = scan.noise_free()
    scans = {dose: scan.reconstruct(dose) for dose in group.doses}
    rescans = {dose: [scan.rescan(rng, dose) for _ in range(group.scans - 1)] for dose in group.doses}
    return Subject(phantom, truth, truth if without is None else without, scans, rescans)


def fine_brain(seed: int, head: Path | None) -> Subject:
    """A sharp brain whose uptake varies within each tissue, with 5% noise at full dose."""
    rng, spacing = np.random.default_rng(seed), (2.0, 1.6, 1.6)
    brain = brain_phantom(rng, labels=head, shape=(32, 136, 112), spacing=spacing)
    brain = replace(brain, activity=brain.activity * np.exp(0.15 * random_field(rng, brain.ct.shape, spacing, 6.0)))
    scanner = Scanner(counts=1e6, resolution_mm=3.5, subsets=21, filter_mm=2.0, axial_filter_mm=0.0)
    scan = scanner.acquire(brain, rng)
    truth = scan.noise_free()
    noise, tissue = scan.reconstruct() - truth, blur(truth, spacing, 4.0) > truth.mean()
    noisy = truth + noise * np.float32(0.05 * truth[tissue].mean() / noise[tissue].std())
    return Subject(brain, truth, truth, {1.0: np.maximum(noisy, 0)})


def _labelled_regions(rng: np.random.Generator, folder: Path, shape: Shape, spacing: Spacing) -> Labels:
    """A view of the label map at a random size and height near the liver."""
    tissues, size = _read_tissues(folder)
    step = np.divide(spacing, size) * rng.uniform(0.95, 1.12)
    height = ndimage.center_of_mass(tissues == LABELS["liver"])[0] + rng.uniform(-50, 10) / size[0]
    centre = (height, *ndimage.center_of_mass(tissues[round(height)] > 0))
    return np.asarray(ndimage.affine_transform(tissues, step, centre - step * np.array(shape) / 2, shape, order=0))


@cache
def _read_tissues(folder: Path) -> tuple[Labels, Spacing]:
    scan, names = read_scan(folder / "labels.nii.gz", pet_only=False), json.loads((folder / "names.json").read_bytes())
    labels, spacing = as_axial(scan.voxels.astype(int), scan.affine)
    lookup = np.zeros(labels.max() + 1, np.uint16)
    for label in range(1, len(lookup)):
        name = names.get(str(label), "")
        found = (tissue for tissue, words in _TISSUE_WORDS.items() if any(word in name for word in words))
        lookup[label] = LABELS[next(found, "soft tissue")]
    return lookup[labels], spacing
