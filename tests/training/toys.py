"""Tiny cohorts and runs."""

import numpy as np
import torch
from scipy import ndimage

from petdenoise.scans import Scan, new_dicom_source, write_labels, write_scan
from petdenoise.scans.geometry.orientation import axial_affine
from petdenoise.training.run.settings import read_config, run_config

SHAPE = (16, 40, 40)
AFFINE = axial_affine((3.0, 4.0, 4.0))
TINY = {
    "network_def": {"_target_": "petdenoise.networks.pt_wgan.HybridGenerator", "width": 4},
    "losses": {"error": {"_target_": "petdenoise.training.objective.Term", "loss": {"_target_": "torch.nn.MSELoss"}}},
    "optimizer": {"_target_": "torch.optim.Adam", "params": "$@network.parameters()", "lr": "@learning_rate"},
    "augmentations": [],
    "learning_rate": 0.003,
    "patch_size": [8, 16, 16],
    "batch_size": 2,
    "max_epochs": 2,
    "steps_per_epoch": 2,
    "battery": False,
}


def pair(seed):
    """Low and full dose of a random smooth object, in Bq/mL."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(SHAPE), 4)
    truth = 2000 * np.exp(0.6 * field / field.std())
    return tuple((rng.poisson(truth / step) * step).astype(np.float32) for step in (200, 10))


def halves(seed, shape=(24, 64, 64)):
    """A random smooth object, and two images of it with independent noise."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(shape), 4)
    truth = (2000 * np.exp(0.5 * field / field.std())).astype(np.float32)
    noise = (ndimage.gaussian_filter(rng.poisson(truth / 400) * 400 - truth, 0.6) for _ in range(2))
    return truth, *((truth + each).astype(np.float32) for each in noise)


def write(path, voxels, affine=AFFINE, patient=None, **header):
    """NIfTI, or a DICOM series if there is a patient."""
    source = patient and new_dicom_source(voxels.shape, affine, patient=patient, description=path.name, **header)
    write_scan(Scan(voxels, affine, "BQML" if patient else None, source), path)


def write_cohort(folder, count=6):
    """Pairs with CT, masks, MR on a finer grid, and amyloid labels in `cohort.csv`."""
    lines = ["patient,low,full,lesions,ct,t1,t2,flair,label"]
    for number in range(count):
        name = f"p{number}.nii.gz"
        low, full = pair(number)
        write(folder / "low" / name, low)
        write(folder / "full" / name, full)
        write(folder / "ct" / name, np.zeros(SHAPE, np.float32))
        write(folder / "t1" / name, full.repeat(2, axis=2), AFFINE @ np.diag([1, 1, 0.5, 1]))
        write_labels(full > np.quantile(full, 0.99), AFFINE, folder / "lesions" / name)
        paths = [f"{kind}/{name}" for kind in ("low", "full", "lesions", "ct", "t1", "t1", "t1")]
        lines.append(",".join([f"p{number}", *paths, str([0, 1, 0.5][number % 3])]))
    (folder / "cohort.csv").write_text("\n".join(lines))
    return folder


def train(out, data, overlays=(), run_id="training", **overrides):
    """Run in this process. With no overlay, the network is tiny. `__` in a name stands for `#`."""
    settings = ({} if overlays else TINY) | {name.replace("__", "#"): value for name, value in overrides.items()}
    settings = {"battery": False} | settings
    settings |= {"output_dir": str(out), "dataset_dir": data and str(data), "device": "cpu"}
    return run_config(read_config(overlays), settings, run_id)


def weights(run):
    return torch.load(run / "models" / "model.pt")


def same(one, other):
    return one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in one)


def small(method):
    """Overrides that shrink a paper's method to a few steps of tiny networks."""
    short = {"batch_size": 2, "max_epochs": 2, "steps_per_epoch": 2}
    if method.startswith("pt_wgan"):
        network = {"network_def__width": 4} if method == "pt_wgan" else {"network_def__widths": [2, 4, 4]}
        pretraining = {} if method.endswith("adversarial_unet") else {"pretrain_epochs": 1}
        return (
            short | network | pretraining | {"patch_size": [9, 16, 16], "critic__widths": [2, 4], "critic__hidden": 4}
        )
    classifier = short | {"matrix": 32, "network_def#widths": [2, 2, 4, 4]}
    if method == "classifier":
        return classifier
    networks = {"network_def__widths": [4, 4, 8], "discriminator__widths": [2, 2, 4, 4]}
    if method == "ouyang/amyloid":
        networks = {"patch_size": [8, 32, 32]}
    return short | networks | {"matrix": 32, "classifier_settings": classifier}
