"""Patlak's and Logan's plots. Curves have the frames along their first axis, and are corrected for decay."""

from typing import NamedTuple, Self

import numpy as np

from petdenoise.evaluation.dynamic.times import Curve, FrameTimes


class InputFunction(NamedTuple):
    """The input function, and its integral over minutes, at the middle of each frame."""

    values: Curve
    integrals: Curve

    @classmethod
    def of_region(cls, curve: Curve, times: FrameTimes) -> Self:
        return cls(curve, integrals(curve, times))


def integrals(curves: Curve, times: FrameTimes) -> Curve:
    """From the first frame's start to each frame's middle. A pause counts with the mean of its two neighbours."""
    pauses = np.r_[0, times.starts[1:] - (times.starts + times.durations)[:-1]]
    own, in_pauses = curves.T * times.durations, (curves + np.roll(curves, 1, axis=0)).T / 2 * pauses
    return np.asarray(np.cumsum(own + in_pauses, axis=-1) - own / 2).T


def patlak_slope(curves: Curve, blood: InputFunction, late: np.ndarray) -> Curve:
    """The net influx for each minute, fitted to the `late` frames."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _slope(blood.integrals[late] / blood.values[late], curves[late].T / blood.values[late])


def logan_slope(curves: Curve, blood: InputFunction, times: FrameTimes, late: np.ndarray) -> Curve:
    """The distribution volume; or its ratio, if the input is a reference region."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _slope(blood.integrals[late] / curves[late].T, integrals(curves, times)[late].T / curves[late].T)


def _slope(x: Curve, y: Curve) -> Curve:
    """By least squares along the last axis."""
    x = x - x.mean(axis=-1, keepdims=True)
    return np.asarray((x * y).sum(axis=-1) / (x * x).sum(axis=-1))
