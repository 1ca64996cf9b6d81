"""How the patient moved between frames, and what that does to the regions' curves."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial.transform import Rotation

from petdenoise.denoising.joint.grids import new_array
from petdenoise.denoising.joint.motion import Motion
from petdenoise.denoising.joint.region import Region
from petdenoise.evaluation.dynamic.curves import Areas
from petdenoise.evaluation.dynamic.times import Curve, FrameTimes
from petdenoise.measures.blocks import binned
from petdenoise.measures.roi import corner_of, indices_of
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import as_axial
from petdenoise.scans.scan import LPS_TO_RAS
from petdenoise.tables import write_table

SHIFTS, TURNS = ("x_mm", "y_mm", "z_mm"), ("turn_x_deg", "turn_y_deg", "turn_z_deg")
_COLUMNS = ("frame", "start_s", *SHIFTS, *TURNS, "distance_mm", "coordinates")
SPOILED = 0.05
_MOST_POINTS = 5000


@dataclass(frozen=True, eq=False)
class Movement:
    """A scan's rigid motion, from the position that the patient held for most of it."""

    scan: Scan
    region: Region
    motion: Motion

    @classmethod
    def of(cls, scan: Scan) -> Self | None:
        """None if the scan is empty."""
        if (region := Region.of(scan.frames, scan.affine)) is None:
            return None
        bins = new_array((len(scan.frames), *binned(region.weights, region.bin).shape))
        for number in range(len(bins)):
            bins[number] = binned(region.read(number), region.bin)
        return cls(scan, region, Motion.of(bins, region.bin, region.spacing))

    @property
    def parameters(self) -> Curve:
        """For each frame, the shift of the patient's centre and the turn about it, in LPS. NaN where unknown."""
        axes, poses = (LPS_TO_RAS @ self.region.affine)[:3, :3] / self.region.spacing, self.motion.poses
        shifts = (poses[:, :3] @ (*self.motion.centre, 1) - self.motion.centre) @ axes.T
        turns = Rotation.from_matrix(axes @ poses[:, :3, :3] @ np.linalg.inv(axes)).as_rotvec(degrees=True)
        return np.where(self.motion.known[:, np.newaxis], np.hstack([shifts, turns]).round(2) + 0.0, np.nan)

    def warnings(self, areas: Areas) -> dict[str, str]:
        """For each region whose mean would differ in some frame, had the region moved with the patient."""
        frames, spacing = as_axial(self.scan.frames, self.scan.affine)
        corner = corner_of(self.region.box)
        moved = [number for number, pose in enumerate(self.motion.poses) if not np.allclose(pose, np.eye(4))]
        found = {}
        for name, (box, mask) in areas.items() if moved else ():
            voxels = indices_of(mask, box)
            voxels = np.random.default_rng(0).permutation(voxels)[:_MOST_POINTS]
            places, errors = np.column_stack([(voxels - corner) * spacing, np.ones(len(voxels))]), {}
            for number in filter(self.motion.known.__getitem__, moved):
                there = (places @ self.motion.poses[number, :3].T / spacing + corner).T
                right = ndimage.map_coordinates(frames[number], there, order=1, cval=np.nan)
                known = np.isfinite(right + (taken := frames[number][*voxels.T]))
                if right[known].sum() > 0 and abs(error := taken[known].sum() / right[known].sum() - 1) > SPOILED:
                    errors[number + 1] = float(error)
            if errors:
                worst = max(errors, key=lambda number: abs(errors[number]))
                found[name] = f"motion spoils {len(errors)} of its frames, frame {worst} by {errors[worst]:+.0%}"
        return found

    def write(self, path: Path, times: FrameTimes | None) -> None:
        starts = 60 * times.starts if times else np.full(len(self.motion.poses), np.nan)
        cells = (
            (number, start, *row.tolist(), round(float(np.linalg.norm(row[:3])), 2), "LPS")
            for number, (start, row) in enumerate(zip(starts.tolist(), self.parameters, strict=True), start=1)
        )
        write_table(path, (dict(zip(_COLUMNS, each, strict=True)) for each in cells), _COLUMNS)

    def figure(self, times: FrameTimes | None) -> Figure:
        figure, values = Figure(figsize=(10, 2.4), layout="constrained"), self.parameters
        along = times.middles if times else np.arange(len(values)) + 1
        parts = zip(figure.subplots(1, 2), np.hsplit(values, 2), ("Shift, mm", "Turn, degrees"), strict=True)
        for axes, part, label in parts:
            axes.plot(along, part, marker="o", markersize=3, label=("x, left", "y, back", "z, head"))
            reach = 1.1 * max(np.nanmax(np.abs(part)), 2)
            axes.set(ylabel=label, xlabel="Minutes" if times else "Frame or gate", ylim=(-reach, reach))
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=3, frameon=False)
        return figure
