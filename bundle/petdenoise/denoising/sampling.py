"""Models that give a random sample, as diffusion models do: the noise that they start from, and their spread."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from petdenoise.denoising.model import Model
from petdenoise.denoising.runtime import Predict
from petdenoise.scans.scan import Spacing, Volume

Progress = Callable[[float], None]

_PERIOD = 128
"""The starting noise repeats after this many voxels, which is further than a network looks."""


def with_start(predict: Predict, model: Model, corner: Sequence[int]) -> Predict:
    """For a model that samples, `predict` with the white noise that it starts from as a last channel.

    That noise depends on the seed and on the place alone, so tiles agree wherever they overlap.

    Args:
        corner: The place of the tile's first voxel.
    """

    def started(tile: Volume, spacing: Spacing, *noise: Volume) -> Volume:
        places = ((at + np.arange(size)) % _PERIOD for at, size in zip(corner, tile.shape[1:], strict=True))
        return predict(np.concatenate([tile, _white_noise(model.seed)[np.ix_(*places)][None]]), spacing, *noise)

    return started if model.description.sampled else predict


@lru_cache(maxsize=1)
def _white_noise(seed: int) -> Volume:
    return np.random.default_rng(seed).standard_normal((_PERIOD,) * 3, np.float32)


def mean_and_spread(
    denoise: Callable[..., Volume], model: Model, progress: Progress | None = None
) -> tuple[Volume, Volume]:
    """The mean and the standard deviation of the model's `samples`. Each has the seed after the last one's.

    Args:
        denoise: Takes a `model` and a `progress`, and gives a new volume.
    """

    def advance(done: int, share: float) -> None:
        if progress:
            progress((done + share) / model.samples)

    def sample(number: int) -> Volume:
        return denoise(model=replace(model, seed=model.seed + number, samples=1), progress=partial(advance, number))

    first = sample(0)
    # Sums of differences from the first sample lose no precision, and leave a voxel that no sample changes as it is.
    sums, squares, is_finite = np.zeros_like(first), np.zeros_like(first), np.isfinite(first)
    for number in range(1, model.samples):
        difference = np.subtract(sample(number), first, out=np.zeros_like(first), where=is_finite)
        sums += difference
        squares += np.square(difference, out=difference)
    first += sums / model.samples
    return first, np.sqrt(np.maximum(squares - sums**2 / model.samples, 0) / (model.samples - 1))
