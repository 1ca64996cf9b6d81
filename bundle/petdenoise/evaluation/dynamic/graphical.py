"""Patlak's and Logan's plots. Curves have the frames along their first axis, and are corrected for decay."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.tables import read_table

FEWEST_FRAMES = 3
_ALIASES = {"time_s": "time", "plasma_radioactivity": "activity", "plasma": "activity"}
_PARENT = "metabolite_parent_fraction"


class Input(NamedTuple):
    """The input function, and its integral over minutes, at the middle of each frame."""

    values: Curve
    integrals: Curve

    @classmethod
    def of_region(cls, curve: Curve, times: FrameTimes) -> Self:
        return cls(curve, integrals(curve, times))


class Samples(NamedTuple):
    """A measured input function. Its times are minutes after the injection."""

    minutes: Curve
    values: Curve

    @classmethod
    def read(cls, path: Path) -> Self:
        """From a table with `time` in seconds and `activity`, such as PET-BIDS's table of blood samples."""
        rows = read_table(path, ["time", "activity"], _ALIASES)
        samples, parent = (
            np.array(
                sorted((row.number("time"), row.number(name)) for row in rows if row.given("time") and row.given(name))
            )
            .reshape(-1, 2)
            .T
            for name in ("activity", _PARENT)
        )
        if len(set(samples[0])) < FEWEST_FRAMES:
            raise InputError(path, f"has samples at under {FEWEST_FRAMES} times", "Give the whole input function")
        if parent.size and not 0 <= parent[1].min() <= parent[1].max() <= 1:
            raise InputError(path, f"has a {_PARENT} outside 0 to 1", "Give it as a fraction")
        return cls(samples[0] / 60, samples[1] * (np.interp(samples[0], *parent) if parent.size else 1))

    def at(self, times: FrameTimes) -> Input:
        """Straight lines join the samples, from 0 at the injection."""
        minutes, values = self if self.minutes[0] <= 0 else (np.r_[0, self.minutes], np.r_[0, self.values])
        grid = np.union1d(minutes, times.middles)
        curve = np.interp(grid, minutes, values)
        running = np.r_[0, np.cumsum(np.diff(grid) * (curve[1:] + curve[:-1]) / 2)]
        return Input(np.interp(times.middles, grid, curve), np.interp(times.middles, grid, running))


def integrals(curves: Curve, times: FrameTimes) -> Curve:
    """From the first frame's start to each frame's middle. A pause counts with the mean of its two neighbours."""
    pauses = np.r_[0, times.starts[1:] - (times.starts + times.durations)[:-1]]
    own, in_pauses = curves.T * times.durations, (curves + np.roll(curves, 1, axis=0)).T / 2 * pauses
    return np.asarray(np.cumsum(own + in_pauses, axis=-1) - own / 2).T


def patlak_slope(curves: Curve, blood: Input, late: np.ndarray) -> Curve:
    """The net influx for each minute, fitted to the `late` frames."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _slope(blood.integrals[late] / blood.values[late], curves[late].T / blood.values[late])


def logan_slope(curves: Curve, blood: Input, times: FrameTimes, late: np.ndarray) -> Curve:
    """The distribution volume; or its ratio, if the input is a reference region."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _slope(blood.integrals[late] / curves[late].T, integrals(curves, times)[late].T / curves[late].T)


def _slope(x: Curve, y: Curve) -> Curve:
    """By least squares along the last axis."""
    x = x - x.mean(axis=-1, keepdims=True)
    return np.asarray((x * y).sum(axis=-1) / (x * x).sum(axis=-1))
