"""Frame schedules, the input function and the two-tissue compartment model. Activity is in SUV, corrected for decay."""

import re
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from petdenoise.errors import InputError

Curve = NDArray[np.float64]

_MOST_FRAMES, _LONGEST_S = 200, 4 * 3600


class Rates(NamedTuple):
    """Rate constants for each minute, the share of the volume that is blood, and the blood's delay."""

    k1: float
    k2: float
    k3: float = 0.0
    k4: float = 0.0
    blood: float = 0.04
    delay_s: float = 6.0

    def varied(self, rng: np.random.Generator, spread: float) -> Self:
        """Another patient's: each rate constant is multiplied by its own log-normal factor."""
        k1, k2, k3, k4 = (np.multiply(self[:4], np.exp(rng.normal(0, spread, 4)))).tolist()
        return self._replace(k1=k1, k2=k2, k3=k3, k4=k4)


BLOOD = Rates(0.0, 1.0, blood=1.0, delay_s=0.0)
# Rough values for FDG. A tissue that is not listed counts as soft tissue.
TISSUES = {
    "fat": Rates(0.012, 0.15, 0.012, blood=0.015, delay_s=12),
    "soft tissue": Rates(0.04, 0.2, 0.015, blood=0.03, delay_s=12),
    "lung": Rates(0.02, 0.25, 0.012, blood=0.14, delay_s=-5),
    "liver": Rates(0.7, 0.75, 0.003, blood=0.06, delay_s=16),
    "spleen": Rates(1.2, 1.9, 0.008, blood=0.12),
    "myocardium": Rates(0.55, 1.2, 0.06, blood=0.18, delay_s=2),
    "blood": BLOOD,
    "artery": BLOOD._replace(delay_s=3),
    "kidney": Rates(0.7, 0.6, 0.004, blood=0.15, delay_s=4),
    "bowel": Rates(0.2, 0.6, 0.02),
    "bone": Rates(0.15, 0.55, 0.03, delay_s=10),
    "bladder": Rates(0.06, 0.0, blood=0.0, delay_s=200),
    "skull": Rates(0.02, 0.2, 0.012, blood=0.02),
    "csf": Rates(0.003, 0.05, blood=0.01),
    "white matter": Rates(0.05, 0.11, 0.04, 0.005, 0.02),
    "cortex": Rates(0.11, 0.13, 0.08, 0.005, 0.05),
    "temporal cortex": Rates(0.095, 0.13, 0.075, 0.005, 0.05),
    "deep grey matter": Rates(0.12, 0.13, 0.085, 0.005, 0.04),
    "cerebellum": Rates(0.13, 0.18, 0.06, 0.005, 0.05),
}
# One kind of lesion traps the tracer. The other is rich in vessels, and follows the blood.
TRAPPING, WASHING_OUT = Rates(0.3, 0.5, 0.14, blood=0.06), Rates(1.6, 0.8, 0.002, blood=0.3, delay_s=4)


def parse_schedule(text: str) -> Curve:
    """Each frame's seconds, from text such as `6x10,4x60,300`."""
    parts = [
        re.fullmatch(r"(?:(\d{1,4})[x×*])?(\d{1,6})s?", part)
        for part in re.split("[,;]", "".join(text.lower().split()))
    ]
    durations = np.array([float(part[2]) for part in parts if part for _ in range(int(part[1] or 1))])
    if not all(parts) or not 2 <= len(durations) <= _MOST_FRAMES or not durations.all() or durations.sum() > _LONGEST_S:
        remedy = f"Give 2 to {_MOST_FRAMES} frames in whole seconds, within {_LONGEST_S // 3600} hours, as in 6x10,4x60"
        raise InputError("schedule", f"is '{text}'", remedy)
    return durations


class Kinetics:
    """One injection and one schedule. The input function has Feng's form, sampled each second."""

    def __init__(self, rng: np.random.Generator, durations: Curve) -> None:
        self._ends = np.cumsum(durations).astype(int)
        self._durations = durations
        self._arrival_s = rng.uniform(12, 22)
        self._amplitudes = np.array([330.0, 3.4, 3.0]) * rng.uniform(0.8, 1.2, 3)
        self._decays = np.array([4.1, 0.12, 0.0104]) * rng.uniform(0.8, 1.2, 3)

    def curve(self, rates: Rates) -> Curve:
        """A tissue's mean in each frame."""
        minutes = (np.arange(self._ends[-1]) + 0.5) / 60
        blood = self._blood(np.maximum(minutes - (self._arrival_s + rates.delay_s) / 60, 0))
        k1, k2, k3, k4 = rates[:4]
        root = max(np.sqrt((k2 + k3 + k4) ** 2 - 4 * k2 * k4), 1e-9)
        slow, fast = (k2 + k3 + k4 - root) / 2, (k2 + k3 + k4 + root) / 2
        response = (k3 + k4 - slow) * np.exp(-slow * minutes) + (fast - k3 - k4) * np.exp(-fast * minutes)
        tissue = k1 / root * signal.fftconvolve(blood, response)[: len(blood)] / 60
        # The transform's rounding would leave traces of activity before the tracer arrives.
        each_second = np.where(blood > 0, (1 - rates.blood) * tissue + rates.blood * blood, 0)
        return np.asarray(np.diff(np.cumsum(each_second)[self._ends - 1], prepend=0) / self._durations)

    def _blood(self, minutes: Curve) -> Curve:
        bolus, early, late = self._amplitudes
        first, second, third = np.exp(-np.outer(self._decays, minutes))
        return np.asarray((bolus * minutes - early - late) * first + early * second + late * third) * (minutes > 0)
