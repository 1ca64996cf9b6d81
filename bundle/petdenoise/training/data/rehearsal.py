"""Rehearsal: while a model is fine-tuned, it goes on seeing scans like those that it first learnt from."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from petdenoise.errors import InputError

Scan = Mapping[str, Any]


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
        total = 100 * len(scans) * len(simulated)
        self._own, self._total = round((1 - share) * total), total

    def __len__(self) -> int:
        return self._total

    def __getitem__(self, index: int) -> Scan:  # type: ignore[override]
        if range(self._total)[index] < self._own:
            return self.scans[index % len(self.scans)]
        scan = self.simulated[index % len(self.simulated)]
        blank = scan["image"].new_zeros(self.channels - 1, *scan["image"].shape[1:])
        return {**scan, "image": torch.cat([scan["image"], blank])}


def collate_patches(patches: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """A batch of the values that all patches have. Beside a noisy target, any other target is its own estimate."""
    if any("estimate" in patch for patch in patches):
        patches = [
            {
                "estimate": each["label"],
                "steady": torch.ones_like(each["label"]),
                "noise_share": torch.tensor(1.0),
                **each,
            }
            for each in patches
        ]
    shared = [key for key in patches[0] if all(key in patch for patch in patches)]
    return {key: default_collate([patch[key] for patch in patches]) for key in shared}
