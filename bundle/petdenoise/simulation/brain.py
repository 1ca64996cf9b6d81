"""FDG and amyloid brains, with matching MR."""

from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.scans.scan import Volume
from petdenoise.simulation.amyloid import PLAQUE_SUV, AmyloidPattern
from petdenoise.simulation.fields import Shape, Triple, random_field
from petdenoise.simulation.heads import LABELS, Head, random_head, read_head
from petdenoise.simulation.lesions import LesionKind, with_lesions
from petdenoise.simulation.phantom import AIR_HU, Labels, Phantom


class Tissue(NamedTuple):
    """SUV for both tracers (without plaques), Hounsfield units, and MR signals from 0 to 1."""

    fdg: float
    amyloid: float
    ct: float
    t1: float
    t2: float
    flair: float


AIR = Tissue(0, 0, AIR_HU, 0, 0, 0)
TISSUES = {
    "scalp": Tissue(0.9, 0.55, 20, 0.7, 0.4, 0.5),
    "skull": Tissue(0.4, 0.35, 900, 0.1, 0.05, 0.05),
    "csf": Tissue(0.2, 0.1, 10, 0.15, 1.0, 0.1),
    "white matter": Tissue(2.5, 2.0, 28, 0.9, 0.35, 0.55),
    "cortex": Tissue(9.0, 1.0, 38, 0.55, 0.55, 0.75),
    "temporal cortex": Tissue(8.0, 1.0, 38, 0.55, 0.55, 0.75),
    "deep grey matter": Tissue(9.5, 1.3, 38, 0.65, 0.45, 0.65),
    "cerebellum": Tissue(7.5, 0.95, 38, 0.55, 0.55, 0.75),
}
# Four points in each voxel, at a tetrahedron's corners, give partial volumes.
_SAMPLES = np.array([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) / 4


def brain_phantom(
    rng: np.random.Generator,
    tracer: Literal["fdg", "amyloid"] = "fdg",
    amyloid: float | None = None,
    labels: Path | Head | None = None,
    *,
    shape: Shape = (80, 112, 112),
    spacing: Triple = (2.0, 2.0, 2.0),
    centre_mm: Triple = (0.0, 0.0, 0.0),
    lesions: int = 0,
    kind: LesionKind | None = None,
    pattern: AmyloidPattern | None = None,
) -> Phantom:
    """A head in a slightly random pose, with lesions, if any, in the white matter.

    Args:
        amyloid: The status of an amyloid brain: 0, 0.5 (borderline) or 1. Random if None.
        labels: A FreeSurfer label map for the anatomy, which is otherwise drawn at random.
        centre_mm: The middle of the grid, from the middle of the brain.
        pattern: The ranges from which an amyloid brain is drawn.
    """
    head = read_head(labels) if isinstance(labels, Path) else labels or random_head(rng)
    samples = _posed(head, rng, shape, spacing, centre_mm)
    tissues, pattern = TISSUES, pattern or AmyloidPattern()
    if tracer == "amyloid":
        samples = pattern.with_atrophy(rng, samples, spacing)
        tissues = TISSUES | {name: TISSUES[name]._replace(amyloid=suv) for name, suv in pattern.levels(rng).items()}
    table = dict(zip(Tissue._fields, np.array([AIR, *(tissues[name] for name in LABELS)], np.float32).T, strict=True))

    def paint(values: Volume) -> Volume:
        return np.asarray(np.mean([values[sample] for sample in samples], axis=0), np.float32)

    activity = paint(table[tracer] * rng.uniform(0.9, 1.1, len(LABELS) + 1).astype(np.float32))
    if tracer == "amyloid":
        amyloid = float(rng.choice(list(PLAQUE_SUV), p=(0.4, 0.2, 0.4))) if amyloid is None else amyloid
        activity += pattern.plaques(rng, amyloid, samples, spacing, centre_mm)
        activity *= pattern.patches(rng, samples, spacing)
    healthy = Phantom(
        activity=activity * np.exp(0.06 * random_field(rng, shape, spacing, 35.0)),
        ct=paint(table["ct"]),
        spacing=spacing,
        regions=samples[0],
        region_names={label: name for name, label in LABELS.items()},
        lesions=np.zeros(shape, np.uint16),
        amyloid=amyloid if tracer == "amyloid" else None,
        mr={name: abs(paint(table[name]) + 0.02 * rng.standard_normal(shape, "f")) for name in ("t1", "t2", "flair")},
    )
    return with_lesions(healthy, rng, lesions, kind or LesionKind(), ("white matter",)) if lesions else healthy


def _posed(head: Head, rng: np.random.Generator, shape: Shape, spacing: Triple, centre_mm: Triple) -> list[Labels]:
    """The head's tissues at each of `_SAMPLES` in each voxel of the new grid."""
    turn = Rotation.from_rotvec(rng.normal(0, 4, 3), degrees=True).as_matrix() * rng.uniform(0.95, 1.05)
    matrix = turn * spacing / np.reshape(head.spacing, (3, 1))
    centre = 2 * np.array(ndimage.center_of_mass(head.tissues[::2, ::2, ::2] >= LABELS["white matter"]))
    offsets = centre + np.divide(centre_mm, head.spacing) + (_SAMPLES - (np.array(shape) - 1) / 2) @ matrix.T
    return [ndimage.affine_transform(head.tissues, matrix, at, shape, np.uint16, order=0) for at in offsets]
