"""The parts of benchmark.py that need much memory. Each runs in a process of its own and imports what it needs."""

import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class Recipe(NamedTuple):
    """A public scan, and the grid that it is resampled to: ([frames,] slices, rows, columns)."""

    source: str
    shape: tuple[int, ...]
    spacing: tuple[float, float, float]


SCANS = {
    "body": Recipe("whole_body_fdg", (426, 400, 400), (2.0, 2.0, 2.0)),
    "tenth": Recipe("whole_body_fdg", (43, 400, 400), (2.0, 2.0, 2.0)),
    "brain": Recipe("brain_fdg_mean", (89, 256, 256), (2.78, 1.17, 1.17)),
    "total-body": Recipe("whole_body_fdg", (1300, 440, 440), (0.67, 1.65, 1.65)),
    "gated": Recipe("brain_fdg_mean", (6, 89, 128, 128), (2.78, 2.34, 2.34)),
    "dynamic": Recipe("brain_fdg_mean", (30, 207, 256, 256), (1.22, 1.22, 1.22)),
}
_NOISE, _AIR = 0.25, 0.02


def processor() -> str:
    return re.findall(r"model name\s*: (.*)|\Z", Path("/proc/cpuinfo").read_text())[0]


def seconds_for(job: Callable[[], object], repeats: int = 1) -> float:
    """The shortest of some runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def make_scan(name: str, shape: tuple[int, ...], data: Path, path: Path) -> None:
    """Resample about the centre, put a little activity into the air, and add noise that grows with the activity."""
    import numpy as np

    from petdenoise.measures.body import tissue_level
    from petdenoise.scans import Scan, new_dicom_source, read_scan, resample, write_scan
    from petdenoise.scans.geometry.orientation import axial_affine

    recipe, grid = SCANS[name], shape[-3:]
    source = read_scan(data / recipe.source)
    affine = axial_affine(recipe.spacing)
    affine[:, 3] += source.affine @ (*np.divide(source.voxels.shape, 2), 1) - affine @ (*np.divide(grid, 2), 1)
    clean = resample(source, Scan(np.broadcast_to(np.float32(0), grid), affine)).voxels
    level, rng = tissue_level(source.voxels), np.random.default_rng(0)
    voxels = np.empty(shape, np.float32)
    for index, image in enumerate(voxels.reshape(-1, *grid[1:])):
        mean = np.maximum(clean[index % grid[0]], 0) / level + _AIR
        noise = _NOISE * np.sqrt(mean) * rng.standard_normal(mean.shape, np.float32)
        image[:] = 1000 * np.maximum(mean + noise, 0)
    headers = None if path.suffix else new_dicom_source(shape, affine, patient=name, description="Benchmark")
    write_scan(Scan(voxels, affine, "BQML", headers), path)


def make_quarter_dose(full: Path, path: Path) -> None:
    import numpy as np

    from petdenoise.scans import read_scan, write_scan
    from petdenoise.simulation.lower_dose import with_lower_dose

    write_scan(with_lower_dose(read_scan(full), 0.25, np.random.default_rng(0), "For the benchmark"), path)


def make_diffusion_model(folder: Path) -> None:
    """That of the overlay, with random weights. They cost as much time as trained ones."""
    from monai.bundle import ConfigParser

    from petdenoise.denoising.model import IDENTITY
    from petdenoise.resources import CONFIGS
    from petdenoise.training.saving.export import export_model

    config = ConfigParser(ConfigParser.load_config_file(CONFIGS / "methods" / "diffusion.yaml") | {"channels": ["pet"]})
    network = config.get_parsed_content("network_def")
    export_model(network=network, declaration={}, folder=folder, name="diffusion", domain=IDENTITY.description.domain)


def time_pt_wgan(shape: tuple[int, int, int]) -> tuple[float, float]:
    """Seconds for one slab in PyTorch and on our runtime, in one piece: neither pays for overlaps or files."""
    import torch

    from petdenoise.denoising.model import IDENTITY, load_model
    from petdenoise.networks.pt_wgan import HybridGenerator
    from petdenoise.training.saving.export import export_model

    network, slab = HybridGenerator().eval(), torch.rand(1, 1, *shape)
    with torch.inference_mode():
        network(slab[:, :, :4])
        plain = seconds_for(lambda: network(slab))
    with tempfile.TemporaryDirectory() as folder:
        export_model(network=network, declaration={}, folder=folder, name="", domain=IDENTITY.description.domain)
        predict = load_model(folder, "cpu").predict
    return plain, seconds_for(lambda: predict(slab[0].numpy(), (2.0, 2.0, 2.0)), repeats=2)


def network_rates(name: str, tiny: bool) -> tuple[float, float]:
    """GFLOP/s of the network on one large tile, and of the faster of NumPy's and PyTorch's matrix products."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from petdenoise.denoising.model import load_model, load_network, model_folder

    sample = torch.rand(1, 1, 32, 32, 32)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        load_network(model_folder(name))(sample)
    tile = (sample if tiny else torch.rand(1, 1, 128, 160, 224))[0].numpy()
    predict = load_model(name, "cpu").predict
    seconds = seconds_for(lambda: predict(tile, (2.0, 2.0, 2.0)), repeats=4)

    edge = 256 if tiny else 2048
    matrix = torch.rand(edge, edge)
    products = (lambda: matrix @ matrix, lambda: matrix.numpy() @ matrix.numpy())
    peak = 2 * edge**3 / min(seconds_for(product, repeats=8) for product in products)
    return counter.get_total_flops() / sample.numel() * tile.size / seconds / 1e9, peak / 1e9


def time_peers(series: Path, output: Path, model: str) -> dict[str, float]:
    import SimpleITK as sitk
    from scipy.ndimage import gaussian_filter
    from skimage.restoration import denoise_nl_means

    from petdenoise.denoising.model import load_model
    from petdenoise.denoising.series import denoise_scan
    from petdenoise.scans import read_scan, write_scan

    def read_with_itk() -> sitk.Image:
        return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series)), sitk.sitkFloat32)

    def write_with_itk() -> None:
        for index in range(stored.GetDepth()):
            sitk.WriteImage(stored[:, :, index], output / f"itk-{index}.dcm")

    scan, loaded = read_scan(series), load_model(model)
    stored = sitk.Cast(read_with_itk() / float(scan.voxels.max()) * 32767, sitk.sitkInt16)
    block = scan.voxels[tuple(slice(edge * 3 // 8, edge * 5 // 8) for edge in scan.voxels.shape)]
    return {
        "Read the series: petdenoise": seconds_for(lambda: read_scan(series)),
        "Read the series: SimpleITK": seconds_for(read_with_itk),
        "Write the series: petdenoise": seconds_for(lambda: write_scan(scan, output / "ours")),
        "Write the series: SimpleITK (one slope, no PET headers)": seconds_for(write_with_itk),
        "Denoise and check: petdenoise": seconds_for(lambda: denoise_scan(scan, loaded)),
        "Denoise: SciPy's Gaussian, σ = 1.3 voxels": seconds_for(lambda: gaussian_filter(scan.voxels, 1.3)),
        f"Denoise: scikit-image's non-local means, patch 3, distance 3 (scaled from {block.size:,} voxels)": (
            seconds_for(lambda: denoise_nl_means(block, 3, 3, h=float(block.std()))) * scan.voxels.size / block.size
        ),
    }
