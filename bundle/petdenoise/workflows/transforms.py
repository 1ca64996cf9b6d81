"""The inference config's own steps: read a scan, bring the result back to its grid, check it and write it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from petdenoise.denoising.series import Denoised, is_untouched, with_result
from petdenoise.errors import InputError
from petdenoise.jobs.batch import save_result
from petdenoise.jobs.channels import read_extras
from petdenoise.scans import Scan, read_scan
from petdenoise.scans.geometry.resampling import same_grid
from petdenoise.scans.notes import location
from petdenoise.scans.scan import reverse_axes
from petdenoise.workflows.placement import on_source_grid
from petdenoise.workflows.tensors import affines_of, as_frames, as_image

Item = dict[Hashable, Any]


@dataclass
class Origin:
    """What the later steps need to know of an image. All copies of its metadata share one.

    Attributes:
        source: The scan as it was read.
        extras: Its further images, such as CT. No step changes them.
        seen: The scan as it reached the inferer.
        denoised: The inferer's result, and in the end the one that is written.
    """

    source: Scan
    extras: dict[str, Scan] = field(default_factory=dict)
    seen: Scan | None = None
    denoised: Denoised | None = None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @staticmethod
    def of(*images: object) -> "Origin | None":
        """That of the first image that has one. An image that `ReadScand` did not read has none."""
        found = (image.meta.get("origin") for image in images if isinstance(image, MetaTensor))
        return next((origin for origin in found if isinstance(origin, Origin)), None)


class ReadScand(MapTransform):
    """Reads a file or a series as a `MetaTensor` with a channel for each frame, and the item's `extras` with it."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            scan = read_scan(item[key])
            affine = torch.from_numpy(reverse_axes(scan.affine))
            origin = Origin(scan, read_extras(item.get("extras", {})))
            meta = {"origin": origin, "original_affine": affine, "original_channel_dim": 0}
            # A copy, as some transforms work in place, and the checks need the source as it was.
            item[key] = MetaTensor(as_image(scan.frames.copy()), affine.clone(), meta=meta)
        return item


class RestoreGridd(MapTransform):
    """Brings a result back to its source's grid, from wherever other steps have moved it. See `on_source_grid`."""

    def __call__(self, data: Mapping[Hashable, Any]) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            if (origin := _origin(item, key)) and origin.seen and origin.denoised:
                result = _as_scan(item[key], origin)
                is_in_place = is_untouched(origin.source, origin.seen, origin.denoised, result)
                frames = result.frames if is_in_place else on_source_grid(result, origin.seen, origin.source)
                affine = torch.from_numpy(reverse_axes(origin.source.affine))
                item[key] = MetaTensor(as_image(frames), affine, meta={"origin": origin})
        return item


class SaveScand(MapTransform):
    """Checks a result against its source, and writes it in the source's format with its record.

    An item with no `job` is checked, and left for its host to write.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> Item:
        item = dict(data)
        for key in self.key_iterator(item):
            if (origin := _origin(item, key)) and origin.seen and origin.denoised:
                result = _as_scan(item[key], origin)
                if not same_grid(result, origin.source):
                    remedy = "Put RestoreGridd just before SaveScand"
                    raise InputError(location(origin.source), "has a result on another grid", remedy)
                pipeline, spread = item.get("pipeline"), origin.denoised.spread
                checked = with_result(origin.source, origin.seen, origin.denoised, result.voxels, pipeline)
                origin.denoised = replace(checked, spread=spread)
                if "job" in item:
                    save_result(item["job"], origin.denoised, origin.extras)
                    item["written"] = origin.denoised
        return item


def _origin(item: Item, key: Hashable) -> Origin | None:
    return Origin.of(item[key], item.get("image"))


def _as_scan(image: object, origin: Origin) -> Scan:
    frames = len(origin.source.frames)
    if not isinstance(image, MetaTensor) or image.ndim < 3 or image.shape[:-3].numel() != frames:
        cause = "has a result that has lost its affine, or has another number of frames"
        raise InputError(location(origin.source), cause, "Take out the config's step that does this")
    return Scan(as_frames(image), affines_of(image)[0])
