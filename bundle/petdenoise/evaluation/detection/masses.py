"""Lost and invented masses: too large to be one focus, and often the seat of several."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import compress

import numpy as np
from scipy import ndimage

from petdenoise.evaluation.detection.matching import Match, Outcome
from petdenoise.evidence.observer import CHANGE, LEAST_BACKGROUND, Focus, Observation
from petdenoise.measures.roi import Mask, corner_of, indices_of
from petdenoise.scans.geometry.boxes import Box, grow_box
from petdenoise.scans.scan import Volume

SMALLEST_ML = 20.0
# A mass is gone if under this share of its height is left.
LEFT_SHARE = 0.25
_MARGIN_MM = 8.0


def with_masses(matches: Sequence[Match], reference: Observation, test: Observation) -> list[Match]:
    """Add each mass that only one image shows, in place of the foci in it. Those in both are mostly organs."""
    noise = cache(lambda: reference.noise * reference.noise_in(test.image - reference.image))
    directions: dict[Outcome, tuple[Observation, Observation]] = {"FN": (reference, test), "FP": (test, reference)}
    masses: list[Match] = []
    for outcome, (home, other) in directions.items():
        for mass, box, extent in _masses(home, other, noise):
            places = np.reshape([home.index(match.focus) for match in matches], (-1, 3)) - corner_of(box)
            inside = ndimage.map_coordinates(extent, places.T, order=0)
            parts = tuple(compress(matches, inside))
            matches = [match for match, absorbed in zip(matches, inside, strict=True) if not absorbed]
            masses.append(Match(outcome, mass, parts=parts))
    return [*masses, *matches]


def _masses(home: Observation, other: Observation, noise: Callable[[], Volume]) -> Iterator[tuple[Focus, Box, Mask]]:
    """The large regions where `home` is twice `other`, beyond noise: each as a focus, with its box and extent."""
    voxel_ml = float(np.prod(home.spacing)) / 1000
    raised = np.array([own - rest > np.maximum(rest, 0.5) for own, rest in zip(home.image, other.image, strict=True)])
    if np.count_nonzero(raised) * voxel_ml <= SMALLEST_ML:
        return
    gain = home.image - other.image
    raised &= gain > CHANGE[1] * noise() * np.sqrt(np.maximum(other.image, LEAST_BACKGROUND))
    regions, _ = ndimage.label(raised)
    large, boxes = np.bincount(regions[raised])[1:] * voxel_ml > SMALLEST_ML, ndimage.find_objects(regions)
    for index in np.flatnonzero(large):
        box = grow_box(boxes[index], tuple(home.spacing), _MARGIN_MM)
        region = regions[box] == index + 1
        # Small lesions may touch at their skirts; a mass is large at 40% of its height too.
        cores, _ = ndimage.label(region & (gain[box] >= 0.4 * np.percentile(gain[box][region], 90)))
        core = cores == np.bincount(cores.ravel())[1:].argmax() + 1
        extent = ndimage.distance_transform_edt(~region, sampling=home.spacing) <= _MARGIN_MM
        if core.sum() * voxel_ml <= SMALLEST_ML or not (rim := extent & ~region).any():
            continue
        background = max(float(np.percentile(home.image[box][rim], 75)), LEAST_BACKGROUND)
        height, left = (float(each.image[box][core].mean()) - background for each in (home, other))
        if height > background / 2 and left < LEFT_SHARE * height:
            score = height / background**0.5
            focus = Focus(
                position=home.position(indices_of(core, box).mean(axis=0)),
                height=height,
                score=score,
                contrast=height / background,
                snr=score / float(noise()[box][core].mean()),
                volume_ml=float(core.sum()) * voxel_ml,
            )
            yield focus, box, extent
