"""Whether an image shows an outlined lesion that has no peak of its own, as on the flank of a hot organ."""

import numpy as np
from scipy import ndimage

from petdenoise.measures.foci import CHANGE, GRADES, Certainty, Observation
from petdenoise.measures.noise import LocalNoise
from petdenoise.measures.roi import Labels
from petdenoise.measures.uptake import SURROUND_MM
from petdenoise.scans.geometry.boxes import grow_box
from petdenoise.scans.scan import Spacing

# In tissue levels, as for the observer's own contrast.
_LEAST_BACKGROUND = 0.5


def grade_outlines(seen: Observation, lesions: Labels, spacing: Spacing) -> dict[int, Certainty | None]:
    """`suspicious` for each label whose mean rises over its surround as a suspicious focus or focal change must."""
    noise = LocalNoise(seen.image, seen.image, seen.spacing)
    grades: dict[int, Certainty | None] = {}
    for label, tight in enumerate(ndimage.find_objects(lesions), start=1):
        box = grow_box(tight, spacing, SURROUND_MM[1])
        outside_mm = ndimage.distance_transform_edt(lesions[box] != label, sampling=spacing)
        inside, around = (
            (np.argwhere(part) + [side.start for side in box]) // seen.stride
            for part in (outside_mm == 0, (outside_mm > SURROUND_MM[0]) & (outside_mm <= SURROUND_MM[1]))
        )
        surround = float(np.median(seen.image[tuple(around.T)])) if len(around) else 0.0
        height, background = float(seen.image[tuple(inside.T)].mean()) - surround, max(surround, _LEAST_BACKGROUND)
        snr = height / background**0.5 / noise.near(inside[len(inside) // 2])
        if any(height / background >= contrast and snr >= least for contrast, least in (GRADES["suspicious"], CHANGE)):
            grades[label] = "suspicious"
    return grades
