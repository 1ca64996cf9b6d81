"""From a case's files to the tensors that training takes."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from skimage import measure
from torch import Tensor

from petdenoise import __version__
from petdenoise.cohorts.case import CaseFiles
from petdenoise.cohorts.names import PET
from petdenoise.denoising.model import PARENT, Model, load_model
from petdenoise.denoising.volume import denoise_volume
from petdenoise.measures.body import body_box, positive_mean
from petdenoise.measures.pairs import NoisyPair, grain_mm
from petdenoise.resources import MODELS
from petdenoise.scans import Scan, read_labels, read_scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.resampling import anatomy_on_grid
from petdenoise.scans.scan import Spacing, Volume
from petdenoise.scans.suv.units import SharedUnits
from petdenoise.simulation.lower_dose import with_lower_dose
from petdenoise.training.data.independent import other_events

_MOST_INSERTED = 0.8
"""Above this dose, the rest of the events are too few to be a target."""
_DETECTOR_MM = 5.0
"""A scanner's usual blur. With the blur that its noise shows, it is how sharp an inserted lesion may be."""
_COARSEST_MM = 15.0
"""No scanner is more blurred. A pair that seems so differs by more than noise."""
_CACHE_VERSION = 3
"""Raise this when the same files come to give other tensors."""


@cache
def _teacher() -> Model:
    """The shipped model. A user's bundle lacks that, and has its own model's parent or else its own model."""
    return load_model(MODELS / PARENT if (MODELS / PARENT).is_dir() else "default")


def read_pair(case: CaseFiles) -> dict[str, Scan]:
    """The case's PET scans by kind, with the full dose on the low dose's scale."""
    pair = {kind: read_scan(case.images[kind]) for kind in PET if kind in case.images}
    if "low" in pair:
        pair["full"] = SharedUnits(pair["low"]).as_stored(pair["full"])
    return pair


def noisy_pair(scan: Scan, partner: Scan) -> NoisyPair:
    (image, spacing), (other, _) = (as_axial(each.voxels, each.affine) for each in (scan, partner))
    return NoisyPair.of(image, other, spacing)


class Images(NamedTuple):
    """A sample's scans in their own units. `extras` are the further channels, on the grid of `low`."""

    low: Scan
    full: Scan
    extras: list[Volume]


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One low-dose realisation of a case.

    Attributes:
        dose: The fraction to simulate, if the case has no low-dose scan.
        realisation: Which draw of that noise.
        cropped: Leave out the air beside the body.
        noisy_targets: The objective is unbiased against a target with independent noise. So an inserted low dose
            gets such a target, in place of the full dose, whose noise it shares.
    """

    case: CaseFiles
    channels: tuple[str, ...]
    dose: float | None
    realisation: int = 0
    cropped: bool = False
    noisy_targets: bool = False

    @cached_property
    def key(self) -> str:
        """Changes whenever the tensors would."""
        files = {
            kind: [(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns) for path in image.paths]
            for kind, image in self.case.images.items()
        }
        settings = self.case.status, self.channels, self.dose, self.realisation, self.cropped
        pairing = [self.case.part, self.case.full.source.fingerprint] if self.is_independent else []
        return repr((__version__, _CACHE_VERSION, files, *settings, *pairing))

    @property
    def is_independent(self) -> bool:
        """Whether the target has noise of its own, as much as matters, and none of the input's."""
        is_inserted = "low" not in self.case.images and (self.dose or 1) <= _MOST_INSERTED
        return bool(self.case.part) or (self.noisy_targets and is_inserted)

    def read(self) -> Images:
        pair = read_pair(self.case)
        low = pair.get("low") or self._lower_dose(pair["full"])
        return Images(low, pair["full"], [self._on_grid(kind, low) for kind in self.channels[1:]])

    def tensors(self) -> dict[str, Tensor]:
        """`image` and `label`, divided by the low dose's positive mean, and whatever else the case has."""
        low, full, extras = self.read()
        scale = np.float32(positive_mean(low.voxels))
        volumes = {"image": np.stack([low.voxels / scale, *(extra / positive_mean(extra) for extra in extras)])}
        volumes["lesions"] = self._lesions(low)[None]
        if "ct" in self.case.images:
            volumes["ct"] = self._on_grid("ct", low)[None].astype(np.int16)
        axial = {key: as_axial(volume, low.affine)[0] for key, volume in volumes.items()}
        axial["label"], spacing = as_axial(full.voxels[None] / scale, full.affine)
        share = None
        if self.is_independent:
            targets, share = self._independent_targets(axial["image"], axial["label"][0], spacing)
            axial |= {key: volume[None] for key, volume in targets.items()}
        rows, columns = body_box(axial["label"][0])[1:] if self.cropped else (slice(None), slice(None))
        tensors = {key: torch.from_numpy(volume[..., rows, columns].copy()) for key, volume in axial.items()}
        numbers = {"spacing": spacing, "status": self.case.status, "becquerels": scale if low.units == "BQML" else None}
        noise = (tensors["image"][0] - tensors["label"][0]) * tensors.get("steady", torch.ones(1))[0]
        resolution = np.minimum(np.hypot(_DETECTOR_MM, grain_mm(noise.numpy(), spacing)), _COARSEST_MM)
        numbers |= {"noise_share": share, "resolution": resolution.tolist()}
        return tensors | {key: torch.tensor(value) for key, value in numbers.items() if value is not None}

    def _independent_targets(
        self, channels: Volume, label: Volume, spacing: Spacing
    ) -> tuple[dict[str, NDArray], float]:
        """`label`, `estimate` and `steady`, and the input's share of the variance of its difference from `label`.

        `estimate` is the shipped model's image from all the events. It stands in for the truth wherever a noisy
        target would mislead: it places inserted lesions, weighs the errors, and tells a false peak.
        """
        image = channels[0]
        if self.case.part:
            pair = NoisyPair.of(image, label, spacing)
            label, whole, steady, share = pair.partner, pair.mean, pair.steady, pair.image_share
        else:
            dose = self.dose or 1
            label, whole, steady, share = other_events(image, label, dose), label, np.ones(image.shape, bool), 1 - dose
        further = [channels[self.channels.index(kind)] for kind in _teacher().description.channels[1:]]
        all_events = np.where(steady, whole, image)
        estimate = denoise_volume(all_events, axial_affine(spacing), _teacher(), extras=further, grain=0)
        return {"label": label, "estimate": estimate, "steady": steady}, share

    def _lesions(self, onto: Scan) -> NDArray[np.integer]:
        """A number for each separate lesion of the mask."""
        if "lesions" not in self.case.images:
            return np.zeros(onto.voxels.shape, np.uint8)
        return np.asarray(measure.label(read_labels(self.case.images["lesions"], onto)), np.int16)

    def _on_grid(self, kind: str, onto: Scan) -> Volume:
        return anatomy_on_grid(kind, read_scan(self.case.images[kind]), onto)

    def _lower_dose(self, full: Scan) -> Scan:
        if self.dose is None or self.dose == 1:
            return full
        name = int(hashlib.sha256(self.case.name.encode()).hexdigest(), 16)
        return with_lower_dose(full, self.dose, np.random.default_rng([name, self.realisation]), "noise inserted")
