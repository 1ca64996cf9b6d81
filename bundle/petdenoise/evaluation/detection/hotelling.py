"""A channelised Hotelling observer: told where to look, how well can it tell a lesion from none?

It shares no rule with the observer that finds foci, and it is trained on each method's own images,
so it measures the evidence that is left in them, however they look.
"""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, stats
from scipy.spatial import KDTree

from petdenoise.measures.roi import Labels, Mask, box_about, indices_of, sphere_diameter_mm
from petdenoise.measures.statistics import NAN, Estimate, bootstrap
from petdenoise.scans.geometry.smoothing import FWHM_PER_SIGMA
from petdenoise.scans.scan import Spacing, Volume

Rows = NDArray[np.float64]

# Each channel is the difference between two neighbouring Gaussians of these widths.
CHANNEL_FWHM_MM = (4.0, 7.0, 12.0, 20.0, 34.0)
LARGEST_LESION_MM = 25.0
FEWEST_LESIONS = 10
_REACH_MM = 30.0
_ABSENT_PER_LESION = 4
_FOLDS = 5


@dataclass(frozen=True)
class Samples:
    """One row for each place with a lesion, and for each without: voxel positions, or the channels' outputs there."""

    present: Rows
    absent: Rows

    @classmethod
    def joined(cls, parts: Sequence["Samples"]) -> "Samples":
        return cls(np.vstack([part.present for part in parts]), np.vstack([part.absent for part in parts]))


def choose_sites(reference: Volume, lesions: Labels, body: Mask, spacing: Spacing) -> Samples:
    """The small lesions' centres, and for each a few lesion-free places 30 to 60 mm away at a similar level."""
    rng, marked = np.random.default_rng(0), indices_of(lesions)
    labels, tree = lesions[tuple(marked.T)], KDTree(marked * spacing)
    present, absent = [], []
    for label in np.unique(labels):
        voxels = marked[labels == label]
        if sphere_diameter_mm(len(voxels) * float(np.prod(spacing)) / 1000) > LARGEST_LESION_MM:
            continue
        centre, directions = voxels.mean(axis=0), stats.uniform_direction(3).rvs(400, random_state=rng)
        level = np.median(
            ndimage.map_coordinates(reference, (centre + 18 * directions / spacing).T, order=0, mode="nearest")
        )
        places = centre + directions * rng.uniform(30, 60, (len(directions), 1)) / spacing
        usable = ndimage.map_coordinates(body, places.T, order=0) & (tree.query(places * spacing)[0] > 20)
        places = places[usable][: 4 * _ABSENT_PER_LESION]
        mismatch = [abs(_gaussian_means(reference, place, spacing)[-1] - level) for place in places]
        present.append(centre)
        absent += list(places[np.argsort(mismatch)[:_ABSENT_PER_LESION]])
    return Samples(np.reshape(present, (-1, 3)), np.reshape(absent, (-1, 3)))


def channel_outputs(voxels: Volume, sites: Samples, spacing: Spacing, tissue: float) -> Samples:
    """The outputs at each site, over the square root of the local level, so that organs and units can be pooled."""

    def outputs(places: Rows) -> Rows:
        means = np.reshape([_gaussian_means(voxels, place, spacing) for place in places], (-1, len(CHANNEL_FWHM_MM)))
        return -np.diff(means / tissue) / np.sqrt(np.maximum(means[:, -1:] / tissue, 0.5))

    return Samples(outputs(sites.present), outputs(sites.absent))


def area_under_curve(patients: Sequence[Samples]) -> Estimate:
    """The ROC area, cross-validated five-fold, with an interval over patients; NaN with under ten lesions."""
    pooled = Samples.joined(patients)
    if min(len(pooled.present), len(pooled.absent)) < FEWEST_LESIONS:
        return Estimate(NAN)
    scores = _held_out_scores(pooled)
    present = np.split(scores.present, np.cumsum([len(p.present) for p in patients])[:-1])
    absent = np.split(scores.absent, np.cumsum([len(p.absent) for p in patients])[:-1])
    return bootstrap(list(map(Samples, present, absent)), _area, resamples=500)


def _held_out_scores(samples: Samples) -> Samples:
    classes = samples.present, samples.absent
    folds = [np.arange(len(rows)) % _FOLDS for rows in classes]
    scores = [np.empty(len(rows)) for rows in classes]
    for held in range(_FOLDS):
        present, absent = (rows[fold != held] for rows, fold in zip(classes, folds, strict=True))
        covariance = (np.cov(present.T) + np.cov(absent.T)) / 2
        template = np.linalg.pinv(covariance) @ (present.mean(axis=0) - absent.mean(axis=0))
        for rows, fold, score in zip(classes, folds, scores, strict=True):
            score[fold == held] = (rows[fold == held] - absent.mean(axis=0)) @ template
    return Samples(*scores)


def _area(patients: Sequence[Samples]) -> float:
    return roc_area(np.concatenate([p.present for p in patients]), np.concatenate([p.absent for p in patients]))


def roc_area(present: Sized, absent: Sized) -> float:
    """From an observer's scores where there is a lesion, and where there is none."""
    pairs = len(present) * len(absent)
    return float(stats.mannwhitneyu(present, absent, method="asymptotic").statistic) / pairs if pairs else NAN


def _gaussian_means(voxels: Volume, centre: Rows, spacing: Spacing) -> Rows:
    box = box_about(map(round, centre), spacing, _REACH_MM)
    patch, weights = voxels[box], []
    sigmas = np.divide(CHANNEL_FWHM_MM, FWHM_PER_SIGMA)[:, None]
    for side, size, middle, step in zip(box, patch.shape, centre, spacing, strict=True):
        profile = np.exp(-0.5 * ((side.start + np.arange(size) - middle) * step / sigmas) ** 2)
        weights.append(profile / profile.sum(axis=1, keepdims=True))
    return np.einsum("zyg,gz,gy->g", patch @ weights[2].T, weights[0], weights[1])
