"""What the battery's tests take and give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from petdenoise.denoising.model import Model
from petdenoise.denoising.volume import denoise_volume
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.scan import Spacing, Volume

_BETWEEN_MACHINES = 0.01


@dataclass(frozen=True)
class Row:
    """One measure, and the range in which it meets its target. A row with no bounds only informs."""

    name: str
    value: float
    unit: str = ""
    least: float | None = None
    most: float | None = None

    @property
    def met(self) -> bool:
        return (self.least is None or self.value >= self.least) and (self.most is None or self.value <= self.most)

    def is_worse_than(self, before: float) -> bool:
        """Whether it misses its target, and by more than machines differ beyond what an earlier value did."""
        nearest = min(
            max(before, -math.inf if self.least is None else self.least), math.inf if self.most is None else self.most
        )
        return not (self.met or (abs(self.value - nearest) <= abs(before - nearest) + _BETWEEN_MACHINES * abs(before)))

    @property
    def target(self) -> str:
        if self.least is not None and self.most is not None:
            return f"{self.least:g} to {self.most:g}{self.unit}"
        bounds = {"at least": self.least, "at most": self.most}
        return next((f"{words} {bound:g}{self.unit}" for words, bound in bounds.items() if bound is not None), "")


def table(rows: Sequence[Row]) -> str:
    """The rows in Markdown."""
    lines = [
        f"| {row.name} | {row.value:.3g}{row.unit} | {row.target} | {'' if row.met else 'missed'} |" for row in rows
    ]
    return "\n".join(["| Measure | Value | Target | |", "|---|---|---|---|", *lines])


def denoised(
    voxels: Volume, spacing: Spacing, model: Model, grain: float | None = None, extras: Sequence[Volume] = ()
) -> Volume:
    return denoise_volume(voxels, axial_affine(spacing), model, extras=extras, grain=grain)
