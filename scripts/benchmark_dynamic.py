"""Time and memory of `petdenoise denoise` on a large dynamic DICOM series, for docs/speed.md.

The series is a small simulated one without noise, enlarged, with noise added that grows with the uptake.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

from petdenoise.measures.blocks import interpolated
from petdenoise.scans import Scan, new_dicom_source, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.scans.large import new_voxels
from petdenoise.simulation.cohort import Phantoms
from petdenoise.simulation.dynamic.cohort import Series

# The anatomy, the grid, its voxel size in millimetres, and the number of frames.
SIZES = {"brain": ("brain", (207, 256, 256), 1.22, 30), "long-axis": ("body", (645, 440, 440), 1.65, 69)}
_ENLARGED, _NOISE, _AIR, _BQ_ML = 3, 0.4, 0.01, 3000


def write_series(size: str, frames: int, path: Path) -> None:
    anatomy, shape, voxel_mm, _ = SIZES[size]
    schedule = f"{frames // 3}x15,{frames // 3}x60,{frames - 2 * (frames // 3)}x{7200 // frames}"
    phantoms = Phantoms(anatomy=anatomy, count=1, dose=1, spacing=(_ENLARGED * voxel_mm,) * 3)
    subject, rng = Series(phantoms, schedule=schedule).draw(0)
    pixels, voxels = shape[1] * shape[2], new_voxels((frames, *shape))
    noise = ndimage.gaussian_filter(rng.standard_normal((100 * shape[1], shape[2]), np.float32), 0.8).ravel()
    noise /= noise.std()
    for frame, phantom, counts in zip(voxels, subject.frames, subject.counts, strict=True):
        small = blur(phantom.activity, phantom.spacing, 5.0)
        lengths = [-(-edge // _ENLARGED) - own for edge, own in zip(shape, small.shape, strict=True)]
        margins = [(more // 2, more - more // 2) for more in lengths]
        # A torso is mirrored along the axis until it fills the scanner.
        small = np.pad(small, [margins[0], (0, 0), (0, 0)], "symmetric" if anatomy == "body" else "constant")
        frame[:] = interpolated(np.pad(small, [(0, 0), *margins[1:]]), (_ENLARGED,) * 3, shape)
        for image, start in zip(frame, rng.integers(len(noise) - pixels, size=len(frame)), strict=True):
            mean = image + np.float32(_AIR)
            spread = np.sqrt(mean * np.float32(_NOISE**2 / counts))
            image[:] = _BQ_ML * np.maximum(mean + spread * noise[start : start + pixels].reshape(shape[1:]), 0)
    affine, durations = axial_affine((voxel_mm,) * 3), subject.durations.tolist()
    source = new_dicom_source(voxels.shape, affine, patient=size, description="Benchmark", duration_s=durations)
    write_scan(Scan(voxels, affine, "BQML", source), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", choices=SIZES)
    parser.add_argument("--frames", type=int, help="fewer, for a smaller disk; each voxel needs 8 bytes under TMPDIR")
    arguments = parser.parse_args()
    frames = arguments.frames or SIZES[arguments.size][3]
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # So that the command does not start from this process's peak memory.
            pool.submit(write_series, arguments.size, frames, Path(folder, "in")).result()
        start = time.perf_counter()
        command = subprocess.Popen([sys.executable, "-m", "petdenoise", "denoise", "in", "out"], cwd=folder)
        _, status, used = os.wait4(command.pid, 0)
    print(
        f"Exit status {os.waitstatus_to_exitcode(status)}: {time.perf_counter() - start:.1f} s, "
        f"{used.ru_utime + used.ru_stime:.1f} s of processor time, {used.ru_maxrss * 1024 / 1e9:.2f} GB"
    )


if __name__ == "__main__":
    main()
