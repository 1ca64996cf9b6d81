"""The classical filters that a denoiser is compared with: total variation, non-local means and BM4D.

Each works on the square root of the image, where the noise of counts is about even, in units of that noise.
The noise map gives its level, and for BM4D its spectrum.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product

import numpy as np
from scipy import fft, optimize
from skimage.restoration import denoise_nl_means, denoise_tv_chambolle

from petdenoise.denoising.preprocess import Source
from petdenoise.denoising.record import Record
from petdenoise.denoising.runner import Verdict, judge
from petdenoise.errors import InputError
from petdenoise.measures.blocks import redistribute
from petdenoise.measures.roi import Mask
from petdenoise.scans.geometry.boxes import Box
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Scan, Volume

_SEARCHED_FACTOR = 4.0
"""How far from a filter's usual strength the best one is looked for."""
_MOST_ALIKE = 0.95
_CUBE, _CUBES = 32, 24
_BLOCK = (8, 8, 8)
"""A region is three of these across, as for the default model."""


class _Root:
    """The square root of a scan's body, in units of its noise. Beyond a mask it holds the tissue's mirror image."""

    def __init__(self, source: Source) -> None:
        self._source, self._box = source, source.body.box()
        (pet,), self._missing, _ = source.network_input(self._box, masked=False)
        # One level for the scan. Dividing by the map at each place would turn even tissue into slopes.
        self._unit = np.float32(source.noise.typical() ** 2 * source.tissue / 4)
        steps = source.noise.typical("slice step"), *[source.noise.typical("pixel step")] * 2
        self._alike = np.clip(1 - np.square(np.divide(steps, source.noise.typical())), 0, _MOST_ALIKE).tolist()
        self.voxels: Volume = np.sqrt(np.maximum(pet, 0) / self._unit)

    def within(self, volume: np.ndarray) -> np.ndarray:
        """The same part of a volume on the scan's grid, as a view."""
        return as_axial(volume, self._source.affine)[0][self._source.box][self._box]

    def filtered(self, baseline: "Baseline", strength: float, part: Box = ()) -> Volume:
        """In the scan's units. A smooth root's square is too low, so each region gets its activity back."""
        source, root = self._source, self.voxels[part]
        squared = np.square(baseline.filter(root, strength, self._alike), dtype=np.float32)
        squared += redistribute(np.square(root) - squared, squared, _BLOCK)
        result = squared * (self._unit * np.float32(source.scales[0])) - np.float32(source.pedestal)
        return np.where(self._missing[part], self.within(source.voxels)[part], result)


@dataclass(frozen=True)
class Baseline:
    """A filter with its strength. It is called as a `Runner` is.

    Attributes:
        filter: Takes a volume whose noise has a standard deviation of 1; the strength; and the correlation of
            neighbours' noise along each axis.
        strength: By default the one with the highest PSNR on the safety battery's validation torsos.
    """

    name: str
    filter: Callable[[Volume, float, Sequence[float]], Volume]
    strength: float

    @property
    def record(self) -> Record:
        return {"model": self.name, "strength": self.strength}

    def __call__(self, scan: Scan, extras: Mapping[str, Scan] | None = None) -> tuple[Volume, Verdict]:
        result = np.array(scan.voxels, np.float32)
        if source := Source.of(result, scan.affine):
            root = _Root(source)
            root.within(result)[:] = root.filtered(self, self.strength)
        return result, judge(scan, Scan(result, scan.affine))

    def best(self, low: Scan, target: Volume, mask: Mask) -> tuple[Volume, float]:
        """As `best_gaussian`: the result with the highest PSNR against the target over the mask, and its strength."""
        result = np.array(low.voxels, np.float32)
        source = Source.of(result, low.affine)
        assert source, "A scan without activity is refused when it is read"
        root = _Root(source)
        expected, inside = root.within(target), root.within(mask)
        parts = _sample(np.square(root.within(result) - expected) * inside)

        def error(log: float) -> float:
            return sum(
                weight * np.square(root.filtered(self, np.exp(log), part) - expected[part])[inside[part]].sum()
                for part, weight in parts
            )

        bounds = np.log([self.strength / _SEARCHED_FACTOR, self.strength * _SEARCHED_FACTOR])
        strength = float(np.exp(optimize.minimize_scalar(error, bounds=bounds, options={"xatol": 0.1}).x))
        root.within(result)[:] = root.filtered(self, strength)
        return result, strength


def _sample(errors: Volume) -> list[tuple[Box, float]]:
    """A small volume whole; or some cubes, with the weights that make their errors stand for the volume's.

    A cube's chance goes with the input's error in it, since a few hot organs hold most of that.
    """
    if errors.size <= _CUBES * _CUBE**3 or not errors.any():
        return [((), 1.0)]
    edges = (np.linspace(0, size, max(round(size / _CUBE), 1) + 1).astype(int) for size in errors.shape)
    cubes = list(product(*(map(slice, along[:-1], along[1:]) for along in edges)))
    sums = np.array([errors[cube].sum(dtype=np.float64) for cube in cubes])
    drawn = Counter(np.searchsorted(sums.cumsum(), (np.arange(_CUBES) + 0.5) / _CUBES * sums.sum()).tolist())
    return [(cubes[index], count / sums[index]) for index, count in drawn.items()]


def _total_variation(root: Volume, strength: float, _: Sequence[float]) -> Volume:
    # The default tolerance stops 0.1 dB short.
    return np.asarray(denoise_tv_chambolle(root, strength, eps=2e-5))


def _non_local_means(root: Volume, strength: float, _: Sequence[float]) -> Volume:
    # A search of 7 voxels across takes three times as long as this one of 5, and gains under 0.1 dB.
    return np.reshape(denoise_nl_means(root, patch_size=3, patch_distance=2, h=strength), root.shape)


def _bm4d(root: Volume, strength: float, alike: Sequence[float]) -> Volume:
    """It is told the noise's spectrum, taken as that of a Gaussian filter."""
    from bm4d import BM4DProfile, bm4d

    # Its defaults for white noise. Choosing them from the spectrum calls a function that NumPy 2.4 has removed.
    profile = BM4DProfile()
    profile.lambda_thr, profile.mu2 = 3.0, 0.4
    lags = (fft.fftfreq(length, 1 / length) for length in root.shape)
    z, y, x = np.ix_(*(abs(fft.fft(each ** np.square(lag))) for each, lag in zip(alike, lags, strict=True)))
    return np.asarray(bm4d(root, strength**2 * root.size * z * y * x, profile))


BASELINES = {
    "tv": Baseline("Total variation", _total_variation, 1.0),
    "nlm": Baseline("Non-local means", _non_local_means, 1.2),
    "bm4d": Baseline("BM4D", _bm4d, 1.5),
}


def installed_baselines() -> list[str]:
    return [key for key in BASELINES if key != "bm4d" or find_spec("bm4d")]


def baseline(key: str) -> Baseline:
    """By its key in `BASELINES`."""
    if key not in BASELINES:
        raise InputError(key, "is not a baseline", f"Give one of {', '.join(BASELINES)}")
    if key not in installed_baselines():
        raise InputError(
            key, "is not installed", "Its licence is non-commercial. If that suits you, `pip install bm4d`"
        )
    return BASELINES[key]
