"""Where a report measures: the user's outlines, or else the hottest spots, the liver and the blood pool."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from petdenoise.evidence.observer import GRADES, Observation
from petdenoise.evidence.rules import Comparison, Listed
from petdenoise.measures.blocks import repeated
from petdenoise.measures.noise import BEYOND_DOUBT
from petdenoise.measures.organs import BLOOD_SPHERE_MM, Organs
from petdenoise.measures.regions import BLOOD_NAMES
from petdenoise.measures.roi import Mask, ball_outline, bounding_box, box_about, corner_of
from petdenoise.measures.uptake import LIVER_SPHERE_MM, PEAK_SPHERE_MM, liver_sphere
from petdenoise.scans.geometry.boxes import Box, enclosing, placed_in, relative_to, shape_of
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.tables import normalise

Kind = Literal["hot spot", "lesion", "liver", "blood pool", "region", "focus"]

HOT_SPOTS = 5
ISOCONTOUR = 0.41

# So many peaks are tried, and so many spots are measured to choose the hottest by their SUVpeak.
_PEAKS, _SPOTS = 60, 12
# A spot reaches this far from its peak at most. Its outline is at 41% of that peak, or in steps up to this share.
_REACH_MM, _STEP, _HIGHEST = 150.0, 0.1, 0.82
# An outline has run into normal tissue if it is larger than this, at a level of under so many tissue levels.
_LEAKED_ML, _NORMAL = 500.0, 3.0
# In tissue levels. A mass that is outlined below this may be the whole body.
_WARM = 1.2
# A focus's outline is drawn after this filter, so that noise does not fray it.
_OUTLINE_MM = 5.0


@dataclass(frozen=True, eq=False)
class Outline:
    """A mask, in its own box of a volume. It is never empty. `number` is that in a lesion's name."""

    name: str
    kind: Kind
    box: Box
    mask: Mask
    number: int = 0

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


def references(comparison: Comparison, lesions: list[Outline], regions: list[Outline]) -> list[Outline]:
    """The liver's sphere and the blood pool, as far as they are found, and then the user's other regions."""
    raw, spacing, named = comparison.raw, comparison.spacing, {normalise(each.name): each for each in regions}
    liver, blood = named.get("liver"), next((named[name] for name in BLOOD_NAMES if name in named), None)
    organs, is_lesion, found = Organs(raw, spacing), _painted(lesions, raw.shape), []
    if liver:
        healthy = liver.mask & ~is_lesion[liver.box]
        if healthy.any() and (sphere := liver_sphere(raw[liver.box], healthy, spacing)).any():
            found.append(Outline.of("liver", "liver", liver.box, sphere))
    elif organs.is_healthy(comparison.noise_at):
        found.append(_sphere("liver", organs.deepest(organs.liver), LIVER_SPHERE_MM, spacing, raw.shape))
    # A sphere that was found with no labels may lie in what the user calls a lesion.
    found = [each for each in found if not is_lesion[each.box][each.mask].any()]
    if blood:
        found.append(Outline(blood.name, "blood pool", blood.box, blood.mask))
    elif (room := organs.blood_pool()).any():
        found.append(_sphere("blood pool", organs.deepest(room), BLOOD_SPHERE_MM, spacing, raw.shape))
    whole = [Outline("whole liver", "region", liver.box, liver.mask)] if liver else []
    return [*found, *whole, *(each for each in regions if each not in (liver, blood))]


def hot_spots(comparison: Comparison, liver: Outline | None) -> list[Outline]:
    """The hottest distinct places of the raw image, so the same for any model. Any uptake gives one at least."""
    raw, spacing, (fine, wide) = comparison.raw, comparison.spacing, (view for view, _ in comparison.views)
    areas = list(_areas(wide, raw.shape))
    if liver:  # The liver itself is no hot spot.
        sphere = _painted([liver], raw.shape)
        areas = [(spot, is_mass) for spot, is_mass in areas if not sphere[spot.box][spot.mask].any()]
    # Small lesions hardly show under the wide filter, so the observer's hottest foci are added.
    # They may lie in a warm mass, such as a liver full of lesions.
    taken = _painted([spot for spot, is_mass in areas if not is_mass], raw.shape)
    foci = fine.standing_out(*GRADES["suspicious"], ~taken[*(slice(None, None, step) for step in fine.stride)])
    foci.sort(key=lambda each: -fine.image[fine.index(each)])
    small = (
        Outline.of("", "hot spot", *_about_focus(raw, focus.voxel, focus.shell_mm, spacing))
        for focus in foci
        if not taken[focus.voxel] and comparison.weigh(focus).well_supported
    )
    spots = [*(spot for spot, _ in areas), *islice(small, _SPOTS)]
    if not spots and wide.image.max() > 0:
        centre = wide.position(np.unravel_index(wide.image.argmax(), wide.image.shape))
        return [_sphere("hot spot", centre, 2 * PEAK_SPHERE_MM, spacing, raw.shape)]
    return spots


def _areas(view: Observation, shape: tuple[int, ...]) -> Iterator[tuple[Outline, bool]]:
    """Those of a smoothed image, from the hottest down, and whether each is a warm mass."""
    guide, taken, steps, count = view.image, np.zeros(view.image.shape, bool), view.stride.tolist(), 0
    peaks = view.local_maxima[np.argsort(-guide[*view.local_maxima.T], kind="stable")]
    for peak in islice((each for each in peaks if not taken[*each]), _PEAKS):
        near = box_about(peak, tuple(view.spacing), _REACH_MM)
        centre = tuple(peak - corner_of(near))
        part, is_mass = _distinct(guide[near], taken[near], centre, float(view.sd[*peak]), view.spacing.prod() / 1000)
        if part is not None:
            taken[near] |= part
            tight = placed_in(bounding_box(part), near)
            sides = zip(tight, steps, shape, strict=True)
            box = tuple(slice(side.start * step, min(side.stop * step, end)) for side, step, end in sides)
            yield Outline("", "hot spot", box, repeated(part[relative_to(tight, near)], steps, shape_of(box))), is_mass
            if (count := count + 1) == _SPOTS:
                return


def _distinct(
    guide: Volume, taken: Mask, peak: tuple[int, ...], sd: float, voxel_ml: float
) -> tuple[Mask | None, bool]:
    """The outline at the lowest level that parts a peak from the hotter spots, and from normal tissue.

    If it is only a ripple on a large, warm mass, that mass is the spot, and the second value is true.
    """
    top, mass, least, box = float(guide[peak]), None, 0.0, tuple(slice(0, size) for size in guide.shape)
    for level in top * np.arange(ISOCONTOUR, _HIGHEST, _STEP):
        # The level is about halfway to the background, so this asks for a rise that is beyond doubt.
        if level > top - BEYOND_DOUBT / 2 * sd:
            break
        if level < least:
            continue
        parts, part = ndimage.label(guide[box] >= level)[0], np.zeros(guide.shape, bool)
        part[box] = parts == parts[*np.subtract(peak, corner_of(box))]
        box = bounding_box(part)  # At the next level it can only be smaller.
        if (taken[box] & part[box]).any():
            continue
        if level >= _NORMAL or np.count_nonzero(part) * voxel_ml <= _LEAKED_ML:
            return part, False
        if level > _WARM:
            mass, least = part if mass is None else mass, (top + float(np.median(guide[part]))) / 2
    return mass, True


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
    near = box_about(voxel, spacing, radius_mm)
    smooth = blur(image[near], spacing, _OUTLINE_MM)
    centre = tuple(at - side.start for at, side in zip(voxel, near, strict=True))
    offsets = (np.moveaxis(np.indices(smooth.shape), 0, -1) - centre) * spacing
    half = min((smooth[centre] + np.median(smooth)) / 2, smooth[centre])
    parts, _ = ndimage.label((smooth >= half) & (np.linalg.norm(offsets, axis=-1) <= radius_mm))
    return near, parts == parts[centre]


def _sphere(kind: Kind, centre: ArrayLike, diameter_mm: float, spacing: Spacing, shape: tuple[int, ...]) -> Outline:
    return Outline.of(kind, kind, *ball_outline(np.minimum(centre, np.subtract(shape, 1)), diameter_mm, spacing, shape))


def _painted(outlines: list[Outline], shape: tuple[int, ...]) -> Mask:
    mask = np.zeros(shape, bool)
    for each in outlines:
        mask[each.box] |= each.mask
    return mask
