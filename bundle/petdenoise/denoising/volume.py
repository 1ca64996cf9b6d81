"""Denoising one volume of any size, scale and axis order."""

from collections.abc import Callable, Sequence

import numpy as np

from petdenoise.denoising.body import Body, Box
from petdenoise.denoising.model import Model
from petdenoise.denoising.noise import positive_mean
from petdenoise.denoising.tiling import plan_tiles, relative_to, shape_of
from petdenoise.errors import InputError
from petdenoise.scans.orientation import as_axial
from petdenoise.scans.scan import Affine, Volume


def denoise_volume(
    voxels: Volume,
    affine: Affine,
    model: Model,
    strength: float = 1.0,
    extras: Sequence[Volume] = (),
    progress: Callable[[float], None] | None = None,
) -> Volume:
    """Return a denoised copy, on the same grid and in the same units. Air far from the body is left as it is.

    Args:
        voxels: A three-dimensional array.
        affine: Maps its indices to RAS+ millimetres.
        strength: The share of the model's change that is applied, from 0 to 1.
        extras: The model's further channels, such as MR, on the same grid.
        progress: Called after each tile with the share of the work that is done.
    """
    voxels = np.asarray(voxels, np.float32)
    _check(voxels, model, strength, extras)
    result = voxels.copy()
    target, spacing = as_axial(result, affine)
    channels = [as_axial(volume, affine)[0] for volume in (voxels, *extras)]
    scales = [positive_mean(volume) for volume in (voxels, *extras)]
    floor = min(float(voxels.min()), 0.0)

    body = Body(channels[0])
    tiles = plan_tiles(body, model.description.tiling)
    for done, (seen, kept) in enumerate(tiles, start=1):
        tile, inside = _network_input(channels, scales, seen), relative_to(kept, seen)
        change = model.predict(tile, spacing)[inside]
        change -= tile[0][inside]
        change *= np.float32(strength * scales[0])
        body.fade(change, kept)
        change += target[kept]
        np.maximum(change, floor, out=target[kept])
        if progress:
            progress(done / len(tiles))
    return result


def _network_input(channels: Sequence[Volume], scales: Sequence[float], box: Box) -> Volume:
    """Each channel within `box`, divided by its scale, and mirrored where the box passes its end."""
    tile = np.empty((len(channels), *shape_of(box)), np.float32)
    for plane, channel, scale in zip(tile, channels, scales, strict=True):
        part = channel[box]
        if part.shape != plane.shape:
            part = np.pad(part, [(0, a - b) for a, b in zip(plane.shape, part.shape, strict=True)], mode="reflect")
        np.divide(part, np.float32(scale), out=plane)
    return tile


def _check(voxels: Volume, model: Model, strength: float, extras: Sequence[Volume]) -> None:
    if voxels.ndim != 3 or not voxels.size:
        raise InputError("voxels", f"have the shape {voxels.shape}", "Give one three-dimensional volume")
    if not 0 <= strength <= 1:
        raise InputError("strength", f"is {strength}", "Give a value from 0 to 1")
    wanted = model.description.channels[1:]
    if [extra.shape for extra in extras] != [voxels.shape] * len(wanted):
        raise InputError(
            f"model {model.description.name}",
            f"takes PET and {', '.join(wanted) or 'nothing else'}",
            "Give exactly those images, on the PET grid",
        )
    if not np.isfinite([voxels.min(), voxels.max()]).all():
        raise InputError("voxels", "hold values that are not finite", "Replace NaN and infinity first")
