"""`petdenoise demo`"""

import argparse
import itertools
from pathlib import Path

_SHAPE, _SPACING = (152, 96, 136), (3.0, 3.0, 3.0)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", metavar="DIR", help="a new folder (default: demo, demo-2, ...)")


def run(arguments: argparse.Namespace) -> int:
    import numpy as np

    from petdenoise.evidence.observer import find_foci
    from petdenoise.jobs.batch import denoise_path
    from petdenoise.reporting.pictures import comparison_figure, save_figure
    from petdenoise.scans import read_scan, to_suv, write_scan
    from petdenoise.scans.geometry.orientation import as_axial, axial_affine
    from petdenoise.simulation import Scanner, body_phantom
    from petdenoise.simulation.cohort import as_series
    from petdenoise.staging import staged

    names = (Path("demo" if number == 1 else f"demo-{number}") for number in itertools.count(1))
    folder = arguments.folder or next(name for name in names if not name.exists())
    with staged(folder) as draft:
        print("Simulating a torso with eight lesions, at full and quarter dose", flush=True)
        rng = np.random.default_rng(1)
        phantom = body_phantom(rng, shape=_SHAPE, spacing=_SPACING, lesions=8)
        scan = Scanner(counts=60_000).acquire(phantom, rng)
        full, low, affine = scan.reconstruct(), scan.reconstruct(0.25), axial_affine(_SPACING)
        write_scan(as_series(full, affine, "DEMO", "full dose", 1), draft / "full_dose")
        write_scan(as_series(low, affine, "DEMO", "quarter dose", 2), draft / "quarter_dose")

        print("Denoising the quarter-dose DICOM series", flush=True)
        checks = denoise_path(draft / "quarter_dose", draft / "denoised").outcomes[0].checks
        result = to_suv(read_scan(draft / "denoised"))
        images = {"Quarter dose": low, "Denoised": as_axial(result.voxels, result.affine)[0], "Full dose": full}
        clearest = max(find_foci(full, _SPACING), key=lambda focus: (focus.diameter_mm < 20, focus.snr))
        save_figure(comparison_figure(images, _SPACING, round(clearest.position[0]), "SUV"), draft / "comparison.png")
    if checks:
        print(*(f"  {line}" for line in checks.summary), sep="\n")
    print(f"Open {folder / 'comparison.png'}. The DICOM series are beside it.")
    return 0
