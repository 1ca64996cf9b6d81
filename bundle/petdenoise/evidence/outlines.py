"""Where a report measures: the user's outlines, or else the hottest spots, the liver and the blood pool."""

from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.evidence.observer import DIMMEST
from petdenoise.evidence.rules import Comparison, Listed
from petdenoise.measures.blocks import neighbours, repeated
from petdenoise.measures.noise import BEYOND_DOUBT
from petdenoise.measures.organs import BLOOD_SPHERE_MM, Organs
from petdenoise.measures.regions import BLOOD_NAMES, Regions, region_names_for
from petdenoise.measures.roi import Labels, Mask, ball, bounding_box
from petdenoise.measures.uptake import LIVER_SPHERE_MM, PEAK_SPHERE_MM, liver_sphere
from petdenoise.scans import Scan, ScanFiles, find_scans, read_labels
from petdenoise.scans.geometry.boxes import Box, enclosing, grow_box, placed_in, relative_to, shape_of
from petdenoise.scans.geometry.orientation import axial_geometry
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.tables import normalise

Kind = Literal["hot spot", "lesion", "liver", "blood pool", "region", "focus"]

HOT_SPOTS = 5
ISOCONTOUR = 0.41
MOST_OUTLINES = 2000

# So many peaks are tried, and so many spots are measured to choose the hottest by their SUVpeak.
_PEAKS, _SPOTS = 60, 12
# A spot reaches this far from its peak at most. Its outline is at 41% of that peak, or in steps up to this share.
_REACH_MM, _STEP, _HIGHEST = 150.0, 0.1, 0.8
# An outline has run into normal tissue if it is larger than this, at a level of under so many tissue levels.
_LEAKED_ML, _NORMAL = 500.0, 3.0
# A focus's outline is drawn after this filter, so that noise does not fray it.
_OUTLINE_MM = 5.0


@dataclass(frozen=True, eq=False)
class Outline:
    """A mask, in its own box of a volume. It is never empty."""

    name: str
    kind: Kind
    box: Box
    mask: Mask

    @classmethod
    def of(cls, name: str, kind: Kind, box: Box, mask: Mask) -> Self:
        """In the smallest box."""
        tight = bounding_box(mask)
        return cls(name, kind, placed_in(tight, box), mask[tight])

    @property
    def is_lesion(self) -> bool:
        return self.kind in ("hot spot", "lesion")


@dataclass(frozen=True)
class OwnOutlines:
    """The user's lesions and regions, in the axial view of the whole scan."""

    lesions: list[Outline] = field(default_factory=list)
    regions: list[Outline] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        scan: Scan | ScanFiles,
        lesions: Path | str | None = None,
        regions: Path | str | None = None,
        region_names: Path | str | None = None,
    ) -> Self:
        """In a mask of lesions with one value, each connected part is a lesion."""
        own = cls()
        if lesions:
            labels = _labels_on(scan, Path(lesions))
            if labels.max() == labels[labels > 0].min():
                labels = ndimage.label(labels, np.ones((3, 3, 3)))[0]
            own.lesions.extend(_outlines(Regions(labels, {}), "lesion", Path(lesions)))
        if regions:
            names = region_names_for(Path(regions), Path(region_names) if region_names else None)
            own.regions.extend(_outlines(Regions(_labels_on(scan, Path(regions)), names), "region", Path(regions)))
        return own

    @property
    def boxes(self) -> list[Box]:
        return [each.box for each in (*self.lesions, *self.regions)]

    def within(self, box: Box) -> "OwnOutlines":
        """For the part of the scan that `box` cuts, which must hold them."""
        moved = (
            [Outline(each.name, each.kind, relative_to(each.box, box), each.mask) for each in outlines]
            for outlines in (self.lesions, self.regions)
        )
        return OwnOutlines(*moved)


def _labels_on(scan: Scan | ScanFiles, path: Path) -> Labels:
    """A map of the scan's own size that lies elsewhere has lost its header."""
    files = find_scans(path, pet_only=False).only_scan(path)
    shape, affine = axial_geometry((scan.voxels if isinstance(scan, Scan) else scan).shape[-3:], scan.affine)
    own_shape, own_affine = axial_geometry(files.shape[-3:], files.affine)
    remedy = "Give outlines in the scan's coordinates"
    if own_shape == shape and np.linalg.norm((own_affine - affine)[:, 3]) > scan.spacing.max():
        raise InputError(path, "has the scan's size, but lies elsewhere", remedy)
    labels = read_labels(files, Scan(np.broadcast_to(np.float32(0), shape), affine))
    if labels.max() <= 0:
        raise InputError(path, "outlines nothing inside the scan", remedy)
    return np.maximum(labels, 0, out=labels)


def _outlines(regions: Regions, kind: Kind, path: Path) -> list[Outline]:
    found = [
        Outline(name.replace("label", "lesion") if kind == "lesion" else name, kind, box, mask)
        for name, box, mask in islice(regions, MOST_OUTLINES + 1)
    ]
    if len(found) > MOST_OUTLINES:
        raise InputError(path, f"has over {MOST_OUTLINES:,} outlines", "Give a mask or a label map with fewer")
    if not found:
        raise InputError(path, "has no named label inside the scan", "Name its labels with --region-names")
    return found


def references(raw: Volume, spacing: Spacing, own: OwnOutlines) -> list[Outline]:
    """The liver's sphere and the blood pool, as far as they are found, and then the user's other regions."""
    named = {normalise(each.name): each for each in own.regions}
    liver, blood = named.get("liver"), next((named[name] for name in BLOOD_NAMES if name in named), None)
    organs, found = Organs(raw, spacing), []
    if liver:
        healthy = liver.mask & ~_painted(own.lesions, raw.shape)[liver.box]
        if healthy.any() and (sphere := liver_sphere(raw[liver.box], healthy, spacing)).any():
            found.append(Outline.of("liver", "liver", liver.box, sphere))
    elif (room := organs.liver).any():
        found.append(_sphere("liver", organs.deepest(room), LIVER_SPHERE_MM, spacing, raw.shape))
    if blood:
        found.append(Outline(blood.name, "blood pool", blood.box, blood.mask))
    elif (room := organs.blood_pool()).any():
        found.append(_sphere("blood pool", organs.deepest(room), BLOOD_SPHERE_MM, spacing, raw.shape))
    # A sphere that was found with no labels may lie in what the user calls a lesion.
    lesions = _painted(own.lesions, raw.shape)
    found = [each for each in found if each.kind != "liver" or not lesions[each.box][each.mask].any()]
    whole = [Outline("whole liver", "region", liver.box, liver.mask)] if liver else []
    return [*found, *whole, *(each for each in own.regions if each not in (liver, blood))]


def hot_spots(comparison: Comparison, spacing: Spacing, shape: tuple[int, ...]) -> list[Outline]:
    """The hottest distinct places of the raw image, so the same for any model. Any uptake gives one at least."""
    view = comparison.views[-1][0]
    guide, steps = view.image, (view.stride * comparison.factors).tolist()
    peaks = np.argwhere((guide == neighbours(np.maximum, guide)) & (guide > DIMMEST))
    peaks = peaks[np.argsort(-guide[*peaks.T], kind="stable")]
    taken, spots = np.zeros(guide.shape, bool), list[Outline]()
    for peak in islice((each for each in peaks if not taken[*each]), _PEAKS):
        near = grow_box(tuple(slice(at, at + 1) for at in peak), tuple(view.spacing), _REACH_MM)
        centre = tuple(peak - [side.start for side in near])
        part = _distinct(guide[near], centre, float(view.sd[*peak]), float(view.spacing.prod()) / 1000)
        if part is not None:
            taken[near] |= part
            tight = placed_in(bounding_box(part), near)
            box = tuple(
                slice(a.start * step, min(a.stop * step, end)) for a, step, end in zip(tight, steps, shape, strict=True)
            )
            spots.append(Outline("", "hot spot", box, repeated(part[relative_to(tight, near)], steps, shape_of(box))))
        if len(spots) == _SPOTS:
            break
    if len(peaks) and not spots:
        return [_sphere("hot spot", (peaks[0] + 0.5) * steps - 0.5, 2 * PEAK_SPHERE_MM, spacing, shape)]
    return spots


def _distinct(guide: Volume, peak: tuple[int, ...], sd: float, voxel_ml: float) -> Mask | None:
    """The outline at the lowest level that parts a peak from anything hotter, and from normal tissue."""
    top = float(guide[peak])
    level = ISOCONTOUR * top
    # The level is about halfway to the background, so this asks for a rise that is beyond doubt.
    while level <= min(_HIGHEST * top, top - BEYOND_DOUBT / 2 * sd):
        parts, _ = ndimage.label(guide >= level)
        values = guide[part := parts == parts[peak]]
        if level < _NORMAL and values.size * voxel_ml > _LEAKED_ML:
            level = max(level + _STEP * top, (top + float(np.median(values))) / 2)
        elif values.max() > top:
            level += _STEP * top
        else:
            return np.asarray(part)
    return None


def focus_outline(image: Volume, listed: Listed, number: int, spacing: Spacing) -> Outline:
    """A region's blocks, or the voxels that join a focus above half its height and lie inside its shell."""
    if listed.blocks:
        near = enclosing(*listed.blocks)
        inside = np.zeros(image[near].shape, bool)
        for block in listed.blocks:
            inside[relative_to(block, near)] = True
    else:
        near = grow_box(tuple(slice(at, at + 1) for at in listed.voxel), spacing, listed.radius_mm)
        smooth = blur(image[near], spacing, _OUTLINE_MM)
        centre = tuple(at - side.start for at, side in zip(listed.voxel, near, strict=True))
        offsets = (np.moveaxis(np.indices(smooth.shape), 0, -1) - centre) * spacing
        half = min((smooth[centre] + np.median(smooth)) / 2, smooth[centre])
        parts, _ = ndimage.label((smooth >= half) & (np.linalg.norm(offsets, axis=-1) <= listed.radius_mm))
        inside = parts == parts[centre]
    return Outline.of(f"place {number}", "focus", near, inside)


def _sphere(kind: Kind, centre: ArrayLike, diameter_mm: float, spacing: Spacing, shape: tuple[int, ...]) -> Outline:
    box, shares = ball(np.minimum(centre, np.subtract(shape, 1)), diameter_mm, spacing, shape)
    return Outline.of(kind, kind, box, shares >= shares.max() / 2)


def _painted(outlines: list[Outline], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for each in outlines:
        mask[each.box] |= each.mask
    return mask
