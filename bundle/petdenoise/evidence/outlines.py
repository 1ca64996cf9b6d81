"""Where a report measures: the user's outlines, or else the hottest spots, the liver and the blood pool."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.evidence.observer import DIMMEST, GRADES, Observation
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
_REACH_MM, _STEP, _HIGHEST = 150.0, 0.1, 0.82
# An outline has run into normal tissue if it is larger than this, at a level of under so many tissue levels.
_LEAKED_ML, _NORMAL = 500.0, 3.0
# In tissue levels. A mass that is outlined below this may be the whole body.
_WARM, _MASS = 1.2, "mass"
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

    def volume_ml(self, spacing: Spacing) -> float:
        return np.count_nonzero(self.mask) * math.prod(spacing) / 1000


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


def references(raw: Volume, spacing: Spacing, own: OwnOutlines, comparison: Comparison) -> list[Outline]:
    """The liver's sphere and the blood pool, as far as they are found, and then the user's other regions."""
    named = {normalise(each.name): each for each in own.regions}
    liver, blood = named.get("liver"), next((named[name] for name in BLOOD_NAMES if name in named), None)
    organs, found = Organs(raw, spacing), []
    if liver:
        healthy = liver.mask & ~_painted(own.lesions, raw.shape)[liver.box]
        if healthy.any() and (sphere := liver_sphere(raw[liver.box], healthy, spacing)).any():
            found.append(Outline.of("liver", "liver", liver.box, sphere))
    elif organs.is_healthy(comparison.noise_at):
        found.append(_sphere("liver", organs.deepest(organs.liver), LIVER_SPHERE_MM, spacing, raw.shape))
    if blood:
        found.append(Outline(blood.name, "blood pool", blood.box, blood.mask))
    elif (room := organs.blood_pool()).any():
        found.append(_sphere("blood pool", organs.deepest(room), BLOOD_SPHERE_MM, spacing, raw.shape))
    # A sphere that was found with no labels may lie in what the user calls a lesion.
    lesions = _painted(own.lesions, raw.shape)
    found = [each for each in found if each.kind != "liver" or not lesions[each.box][each.mask].any()]
    whole = [Outline("whole liver", "region", liver.box, liver.mask)] if liver else []
    return [*found, *whole, *(each for each in own.regions if each not in (liver, blood))]


def hot_spots(raw: Volume, comparison: Comparison, spacing: Spacing, liver: Outline | None) -> list[Outline]:
    """The hottest distinct places of the raw image, so the same for any model. Any uptake gives one at least."""
    fine, wide = (view for view, _ in comparison.views)
    spots = list(_areas(wide, (wide.stride * comparison.factors).tolist(), raw.shape))
    if liver:  # The liver itself is no hot spot.
        sphere = _painted([liver], raw.shape)
        spots = [each for each in spots if not sphere[each.box][each.mask].any()]
    # Small lesions hardly show under the wide filter, so the observer's hottest foci are added.
    # They may lie in a warm mass, such as a liver full of lesions.
    apart = [each for each in spots if each.name != _MASS]
    taken, steps = _painted(apart, raw.shape), (slice(None, None, each) for each in fine.stride * comparison.factors)
    foci = fine.standing_out(*GRADES["suspicious"], ~taken[*steps])
    foci.sort(key=lambda each: -fine.image[fine.index(each)])
    supported = (comparison.on_scan(each) for each in foci if comparison.weigh(each).well_supported)
    small = (
        Outline.of("", "hot spot", *_about_focus(raw, voxel, focus.shell_mm, spacing))
        for focus in supported
        if not taken[voxel := tuple(round(at) for at in focus.position)]
    )
    spots += islice(small, _SPOTS)
    if not spots and wide.image.max() > 0:
        hottest = np.unravel_index(wide.image.argmax(), wide.image.shape)
        centre = np.add(hottest, 0.5) * wide.stride * comparison.factors - 0.5
        return [_sphere("hot spot", centre, 2 * PEAK_SPHERE_MM, spacing, raw.shape)]
    return spots


def _areas(view: Observation, steps: list[int], shape: tuple[int, ...]) -> Iterator[Outline]:
    """Those of a smoothed image, from the hottest down. `steps` are its voxels' edges in the scan's."""
    guide, taken, count = view.image, np.zeros(view.image.shape, bool), 0
    peaks = np.argwhere((guide == neighbours(np.maximum, guide)) & (guide > DIMMEST))
    peaks = peaks[np.argsort(-guide[*peaks.T], kind="stable")]
    for peak in islice((each for each in peaks if not taken[*each]), _PEAKS):
        near = grow_box(tuple(slice(at, at + 1) for at in peak), tuple(view.spacing), _REACH_MM)
        centre = tuple(peak - [side.start for side in near])
        name, part = _distinct(
            guide[near], taken[near], centre, float(view.sd[*peak]), float(view.spacing.prod()) / 1000
        )
        if part is not None:
            taken[near] |= part
            tight = placed_in(bounding_box(part), near)
            sides = zip(tight, steps, shape, strict=True)
            box = tuple(slice(side.start * step, min(side.stop * step, end)) for side, step, end in sides)
            yield Outline(name, "hot spot", box, repeated(part[relative_to(tight, near)], steps, shape_of(box)))
            if (count := count + 1) == _SPOTS:
                return


def _distinct(guide: Volume, taken: Mask, peak: tuple[int, ...], sd: float, voxel_ml: float) -> tuple[str, Mask | None]:
    """The outline at the lowest level that parts a peak from the hotter spots, and from normal tissue.

    If it is only a ripple on a large, warm mass, that mass is the spot, and is named so.
    """
    top, mass, least = float(guide[peak]), None, 0.0
    for level in top * np.arange(ISOCONTOUR, _HIGHEST, _STEP):
        # The level is about halfway to the background, so this asks for a rise that is beyond doubt.
        if level > top - BEYOND_DOUBT / 2 * sd:
            break
        if level < least:
            continue
        parts, _ = ndimage.label(guide >= level)
        part = np.asarray(parts == parts[peak])
        if taken[part].any():
            continue
        if level >= _NORMAL or np.count_nonzero(part) * voxel_ml <= _LEAKED_ML:
            return "", part
        if level > _WARM:
            mass, least = part if mass is None else mass, (top + float(np.median(guide[part]))) / 2
    return _MASS, mass


def focus_outline(image: Volume, listed: Listed, number: int, spacing: Spacing) -> Outline:
    """That of a place to check."""
    if not listed.blocks:
        return Outline.of(f"place {number}", "focus", *_about_focus(image, listed.voxel, listed.radius_mm, spacing))
    near = enclosing(*listed.blocks)
    inside = np.zeros(image[near].shape, bool)
    for block in listed.blocks:
        inside[relative_to(block, near)] = True
    return Outline.of(f"place {number}", "focus", near, inside)


def _about_focus(image: Volume, voxel: tuple[int, ...], radius_mm: float, spacing: Spacing) -> tuple[Box, Mask]:
    """The voxels that join a focus above half its height, as far as they lie inside its shell."""
    near = grow_box(tuple(slice(at, at + 1) for at in voxel), spacing, radius_mm)
    smooth = blur(image[near], spacing, _OUTLINE_MM)
    centre = tuple(at - side.start for at, side in zip(voxel, near, strict=True))
    offsets = (np.moveaxis(np.indices(smooth.shape), 0, -1) - centre) * spacing
    half = min((smooth[centre] + np.median(smooth)) / 2, smooth[centre])
    parts, _ = ndimage.label((smooth >= half) & (np.linalg.norm(offsets, axis=-1) <= radius_mm))
    return near, parts == parts[centre]


def _sphere(kind: Kind, centre: ArrayLike, diameter_mm: float, spacing: Spacing, shape: tuple[int, ...]) -> Outline:
    box, shares = ball(np.minimum(centre, np.subtract(shape, 1)), diameter_mm, spacing, shape)
    return Outline.of(kind, kind, box, shares >= shares.max() / 2)


def _painted(outlines: list[Outline], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for each in outlines:
        mask[each.box] |= each.mask
    return mask
