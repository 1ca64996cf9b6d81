"""Denoising one volume of any size, scale and axis order. Every interface comes through here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real

import numpy as np

from petdenoise.denoising.coarse import CoarsePass
from petdenoise.denoising.grain import grain_of
from petdenoise.denoising.guard import raw_shares
from petdenoise.denoising.model import Model
from petdenoise.denoising.noise_map import NoiseMap
from petdenoise.denoising.preprocess import MOST_CONTRAST, Source
from petdenoise.denoising.runtime import Predict, in_turn, release_memory
from petdenoise.denoising.sampling import with_start
from petdenoise.denoising.tiling import Tile, plan_tiles, side_by_side, voxels_seen
from petdenoise.errors import InputError
from petdenoise.measures.blocks import redistribute
from petdenoise.scans.geometry.boxes import Box, placed_in, relative_to
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import Affine, Volume
from petdenoise.threads import in_threads

# A network changes a flat level by less than this share. More is a fault, and is left for the checks to find.
_GAIN_ERROR = 0.02
_RIM_BLOCK, _MARGIN = (8, 8, 8), 8


def denoise_volume(
    voxels: Volume,
    affine: Affine,
    model: Model,
    strength: float = 1.0,
    extras: Sequence[Volume] = (),
    progress: Callable[[float], None] | None = None,
    *,
    grain: float | None = None,
    reuse_memory: bool = False,
) -> Volume:
    """Return the denoised volume, on the same grid and in the same units.

    Air far from the body, padding, the outside of a mask and values that are not finite are left as they are.
    The result is not checked: `denoise_scan` does that.

    Args:
        voxels: A three-dimensional array.
        affine: Maps its indices to RAS+ millimetres.
        model: From `load_model`.
        strength: The share of the model's change that is applied, from 0 to 1.
        extras: The model's further channels, such as MR, on the same grid.
        progress: Called after each tile with the share of the work that is done.
        grain: How much of the removed noise is put back, from 0 to 1. By default the model's own.
        reuse_memory: Let the result overwrite `voxels`.
    """
    voxels = np.asarray(voxels, np.float32)
    require_settings(strength, grain)
    _require_shapes(voxels, model, extras)
    if (source := Source.of(voxels, affine, extras)) is None:
        return voxels if reuse_memory else voxels.copy()
    return denoise_source(source, model, strength, progress, grain=grain, reuse_memory=reuse_memory)


def denoise_source(
    source: Source,
    model: Model,
    strength: float = 1.0,
    progress: Callable[[float], None] | None = None,
    *,
    grain: float | None = None,
    reuse_memory: bool = False,
) -> Volume:
    """`denoise_volume`, for a caller that has prepared the volume already, to look at its noise map."""
    tiles, predict = _plan(source, model)
    noise = source.noise if model.description.takes_noise or not model.bare else None
    change_in = partial(_change, source, noise, in_turn(predict), model, model.grain(grain))
    changes = []
    for tile, change in zip(tiles, side_by_side(change_in, tiles), strict=True):
        changes.append((tile.kept, change))
        if progress:
            progress(len(changes) / len(tiles))
    if len(tiles) > 1:  # What follows can use that memory.
        release_memory()
    if source.pedestal:
        _remove_drift([change for _, change in changes], source.pedestal / source.scales[0])

    # Tiles overlap, so none is changed until all have been seen.
    result = source.voxels if reuse_memory else source.voxels.copy()
    target = as_axial(result, source.affine)[0][source.box]

    def apply(part: tuple[Box, Volume]) -> None:
        place, change = part
        change *= np.float32(strength * source.scales[0])
        source.body.fade(change, place)
        change += target[place]
        np.maximum(
            change, min(source.lowest, 0.0), out=target[place], where=source.is_finite or np.isfinite(target[place])
        )

    in_threads(apply, changes)
    return result


def require_settings(strength: float, grain: float | None) -> None:
    for name, value in (("strength", strength), ("grain", 0 if grain is None else grain)):
        if not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise InputError(name, f"is {value}", "Give a value from 0 to 1")


def _plan(source: Source, model: Model) -> tuple[list[Tile], Predict]:
    """The tiles, and what to run on each."""
    description = model.description
    tiling = description.tiling
    coarse = CoarsePass(source.spacing, source.noise.typical(), description.masked) if description.coarse_pass else None
    # A strided network's result depends a little on where its grid falls. Tied to the hottest voxel, the grid falls
    # on the same anatomy however the scan was cropped or shifted. That takes padding, which must not be mirrored.
    anchor = source.hottest if description.masked else None
    tiles = plan_tiles(source.body, coarse.tiling(tiling) if coarse else tiling, anchor)
    is_large = sum(map(voxels_seen, tiles)) > tiling.voxels
    predict = (is_large and model.predict_quickly) or model.predict
    return tiles, coarse.added_to(predict) if coarse else predict


def _change(source: Source, noise: NoiseMap | None, predict: Predict, model: Model, grain: float, tile: Tile) -> Volume:
    """What the network, the grain and the guard together add to the kept part of a tile, on the network's scale."""
    channels, missing, rim = source.network_input(tile.seen, model.description.masked)
    if not model.bare:
        np.minimum(channels[0], np.float32(MOST_CONTRAST * source.tissue), out=channels[0])
    # The guard and the grain work in blocks. With a margin of whole blocks, neighbouring tiles agree on them.
    kept = relative_to(tile.kept, tile.seen)
    inside = tuple(slice(max(side.start // _MARGIN - 1, 0) * _MARGIN, side.stop + _MARGIN) for side in kept)
    kept = relative_to(kept, inside)
    seen = placed_in(tile.seen, source.box)
    told = [noise.under(seen)] if noise and model.description.takes_noise else []
    predict = with_start(predict, model, [side.start - at for side, at in zip(tile.seen, source.hottest, strict=True)])
    raw, result = channels[0][inside], predict(channels, source.spacing, *told)[inside]
    change = result - raw
    change[missing[inside]] = 0
    if not change.any() or not np.isfinite(change.sum()):  # A broken network is left for the checks to find.
        return change[kept]
    shares, corner = None, [side.start for side in placed_in(inside, seen)]
    if noise and not model.bare:
        scaled = replace(noise, scale=1.0, pedestal=0.0)  # The same map on the network's scale.
        shares = raw_shares(raw, result, source.spacing, source.tissue, partial(scaled.sd, corner=corner))
    if shares is not None:
        change -= shares * change
    if rim is not None:
        # No network can tell how the image went on past a mask, but the rim's own counts tell its mean.
        change -= redistribute(change * rim[inside], np.maximum(result, 0) * rim[inside], _RIM_BLOCK)
    if grain:
        wide = noise.relative("wide", raw.shape, corner) if noise else 0.0
        change += grain_of(-change, raw + change, source.spacing, source.tissue, grain, wide)
    change[missing[inside] if shares is None else missing[inside] | (shares == 1)] = 0
    return change[kept]


def _remove_drift(changes: Sequence[Volume], pedestal: float) -> None:
    """A slight change of the pedestal would be a large one beside the activity, so the mean change is taken off."""
    count = sum(map(np.count_nonzero, changes)) or 1
    drift = sum(change.sum(dtype=np.float64) for change in changes) / count
    for change in changes:
        change[change != 0] -= np.clip(drift, -_GAIN_ERROR * pedestal, _GAIN_ERROR * pedestal)


def _require_shapes(voxels: Volume, model: Model, extras: Sequence[Volume]) -> None:
    if voxels.ndim != 3 or not voxels.size:
        raise InputError("voxels", f"have the shape {voxels.shape}", "Give one three-dimensional volume")
    if [extra.shape for extra in extras] != [voxels.shape] * len(model.description.channels[1:]):
        raise other_channels(model, "Give exactly those images, on the PET grid")


def require_extras(model: Model, given: Collection[str], option: str = "--with {}=PATH") -> None:
    """Refuse other images than the model takes. `option` is how one is given, with `{}` for its name."""
    wanted = model.description.channels[1:]
    if set(given) != set(wanted):
        raise other_channels(model, f"Give {' '.join(map(option.format, wanted)) or 'no ' + option.format('NAME')}")


def other_channels(model: Model, remedy: str) -> InputError:
    further = ", ".join(model.description.channels[1:]) or "nothing else"
    return InputError(f"model {model.description.name}", f"takes PET and {further}", remedy)
