"""What turns a scan's values into SUV, or why nothing does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from petdenoise.errors import InputError


class NoSuvError(InputError):
    """An input to SUV is missing or implausible. None is ever assumed."""

    def __init__(self, reason: str, subject: object = "the scan") -> None:
        super().__init__(subject, f"SUV is unavailable, because {reason}", "Use the scan's own units")
        self.args = (reason, subject)
        self.reason = reason


@dataclass(frozen=True, eq=False)
class SuvFactor:
    """Body-weight SUV for each unit of a scan's values.

    Attributes:
        values: Multiplies the voxels. It differs between slices only if decay was not corrected.
        method: How it was derived, in words.
    """

    values: NDArray[np.float64]
    method: str

    @property
    def single(self) -> float | None:
        """The factor, if all slices have the same."""
        return float(self.values.flat[0]) if self.values.min() == self.values.max() else None
