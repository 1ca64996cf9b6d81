"""The lesions and regions that a user has outlined."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage

from petdenoise.errors import InputError
from petdenoise.evidence.outlines import Outline
from petdenoise.measures.regions import Regions, region_names_for
from petdenoise.measures.roi import Labels
from petdenoise.scans import Scan, ScanFiles, find_scans, read_labels
from petdenoise.scans.geometry.boxes import Box, relative_to
from petdenoise.scans.geometry.orientation import axial_geometry

MOST_OUTLINES = 2000


@dataclass(frozen=True)
class OwnOutlines:
    """The user's lesions and regions, in the axial view of the whole scan."""

    lesions: list[Outline] = field(default_factory=list)
    regions: list[Outline] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        scan: Scan | ScanFiles,
        lesions: Path | str | None = None,
        regions: Path | str | None = None,
        region_names: Path | str | None = None,
    ) -> Self:
        """In a mask of lesions with one value, each connected part is a lesion."""
        own = cls()
        if lesions:
            labels = labels_on(scan, Path(lesions))
            if labels.max() == labels[labels > 0].min():
                labels = ndimage.label(labels, np.ones((3, 3, 3)))[0]
            own.lesions.extend(_listed(_lesions(labels), Path(lesions)))
        if regions:
            names = region_names_for(Path(regions), Path(region_names) if region_names else None)
            named = Regions(labels_on(scan, Path(regions)), names)
            own.regions.extend(
                _listed((Outline(name, "region", box, mask) for name, box, mask in named), Path(regions))
            )
        return own

    @property
    def boxes(self) -> list[Box]:
        return [each.box for each in (*self.lesions, *self.regions)]

    def within(self, box: Box) -> "OwnOutlines":
        """For the part of the scan that `box` cuts, which must hold them."""
        moved = (
            [replace(each, box=relative_to(each.box, box)) for each in outlines]
            for outlines in (self.lesions, self.regions)
        )
        return OwnOutlines(*moved)


def labels_on(scan: Scan | ScanFiles, given: Path | ScanFiles) -> Labels:
    """On the scan's grid, in axial order. A map of the scan's own size that lies elsewhere has lost its header."""
    files = given if isinstance(given, ScanFiles) else find_scans(Path(given), pet_only=False).only_scan(Path(given))
    shape, affine = axial_geometry((scan.voxels if isinstance(scan, Scan) else scan).shape[-3:], scan.affine)
    own_shape, own_affine = axial_geometry(files.shape[-3:], files.affine)
    remedy = "Give outlines in the scan's coordinates"
    if own_shape == shape and np.linalg.norm((own_affine - affine)[:, 3]) > scan.spacing.max():
        raise InputError(files.path, "has the scan's size, but lies elsewhere", remedy)
    labels = read_labels(files, Scan(np.broadcast_to(np.float32(0), shape), affine))
    if labels.max() <= 0:
        raise InputError(files.path, "outlines nothing inside the scan", remedy)
    return np.maximum(labels, 0, out=labels)


def _lesions(labels: Labels) -> Iterator[Outline]:
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        if box:
            yield Outline(f"lesion {label}", "lesion", box, labels[box] == label, label)


def _listed(outlines: Iterator[Outline], path: Path) -> list[Outline]:
    found = list(islice(outlines, MOST_OUTLINES + 1))
    if len(found) > MOST_OUTLINES:
        raise InputError(path, f"has over {MOST_OUTLINES:,} outlines", "Give a mask or a label map with fewer")
    if not found:
        raise InputError(path, "has no named label inside the scan", "Name its labels with --region-names")
    return found
