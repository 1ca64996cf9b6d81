"""Rehearsal: while a model is fine-tuned, it goes on seeing scans like those that it first learnt from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from monai.data import list_data_collate

from petdenoise.errors import InputError

Scan = Mapping[str, Any]

_MOST_PLACES = 1_000_000
"""A sampler shuffles all places in each epoch. So many still give every scan nearly the same chance."""


class Rehearsed(Sequence[Scan]):
    """A cohort's scans and simulated ones, repeated so that a random draw gives a simulated one at the rate `share`.

    A few scans from one scanner would make the model forget other noise and finer structure, and invent foci there.

    Args:
        channels: How many the network takes. The further ones are blank in the simulated scans.
    """

    def __init__(self, *, scans: Sequence[Scan], simulated: Sequence[Scan], share: float, channels: int = 1) -> None:
        if not 0 <= share < 1:
            raise InputError("rehearsal_share", f"is {share}", "Give a share from 0 to under 1")
        self.scans, self.simulated, self.channels = scans, simulated, channels
        total = min(100 * len(scans) * len(simulated), _MOST_PLACES)
        self._own, self._total = round((1 - share) * total), total

    def __len__(self) -> int:
        return self._total

    def __getitem__(self, index: int) -> Scan:  # type: ignore[override]
        if range(self._total)[index] < self._own:
            return self.scans[index % len(self.scans)]
        scan = self.simulated[index % len(self.simulated)]
        blank = scan["image"].new_zeros(self.channels - 1, *scan["image"].shape[1:])
        return {**scan, "image": torch.cat([scan["image"], blank])}


def collate_patches(batch: Sequence[Scan | list[Scan]]) -> Any:
    """MONAI's batch of the values that all patches have. Beside a noisy target, any other is its own estimate."""
    patches = [patch for item in batch for patch in (item if isinstance(item, list) else [item])]
    if any("estimate" in patch for patch in patches):
        patches = [patch if "estimate" in patch else _as_own_estimate(patch) for patch in patches]
    shared = [key for key in patches[0] if all(key in patch for patch in patches)]
    return list_data_collate([{key: patch[key] for key in shared} for patch in patches])


def _as_own_estimate(patch: Scan) -> Scan:
    label = patch["label"]
    return {**patch, "estimate": label, "steady": torch.ones_like(label), "noise_share": torch.tensor(1.0)}
