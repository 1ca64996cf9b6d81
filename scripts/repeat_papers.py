"""Repeat both papers' experiments on simulated cohorts, at a scale that one core trains in minutes.

    python scripts/repeat_papers.py OUT [ouyang] [loft] [gradients] [--vgg16 timm/vgg16.tv_in1k]

Within a paper every method has the same patients, patches and number of generator updates. The tables are
printed as Markdown, with 95% intervals. The same command resumes.
"""

import argparse
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from petdenoise.cohorts.case import CaseFiles
from petdenoise.evaluation.detection.matching import compare_foci, lesions_hit
from petdenoise.evaluation.detection.tallies import Counts
from petdenoise.evaluation.metrics.amyloid import slice_error, slice_scores, uptake_ratio
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr, slice_metrics, volume_metrics
from petdenoise.evidence.observer import Observation
from petdenoise.losses.perceptual import ContentLoss, StyleLoss
from petdenoise.measures.brain import Brain, vote
from petdenoise.measures.pooling import Sums, paired_difference
from petdenoise.measures.roi import body_mask
from petdenoise.measures.statistics import bootstrap
from petdenoise.measures.uptake import lesion_uptakes
from petdenoise.scans import read_scan
from petdenoise.simulation.heads import LABELS
from petdenoise.training.data.phantoms import phantom_cases
from petdenoise.training.objective import Term, Values
from petdenoise.training.run.folds import Cases
from petdenoise.training.run.settings import read_config, run_config

Settings = dict[str, Any]
LOW, GAUSSIAN = "Low dose", "Best Gaussian"

UPDATES, SEEDS = 2400, (0, 1, 2)
BRAINS = {"anatomy": "amyloid", "count": 45, "dose": 0.01, "spacing": (2.78, 2.8, 2.8)}
CLASSIFIER = {"matrix": 64, "network_def#widths": [16, 32, 64, 128], "max_epochs": 8, "steps_per_epoch": 150}
OUYANG = {
    "folds": 3,
    "matrix": 48,
    "network_def#widths": [24, 48, 96, 96],
    "discriminator#widths": [16, 32, 64, 128],
    "learning_rate": 0.001,
    "schedule": {"_target_": "petdenoise.Cosine", "steps": "$@max_epochs * @steps_per_epoch"},
    "max_epochs": 2,
    "steps_per_epoch": f"${UPDATES} // @max_epochs // @generator#steps",
    "patch#margin": 8,
    # The perceptual terms grow as the classifier and the patch shrink. These pull as the paper's do at full size.
    "losses#content#weight": 15,
    "losses#style#weight": 200,
}
GAN = {"adversarial": "plain", "perceptual": False}
# Each method's overlay, its overrides, and the method that the paper sets it against.
OUYANG_METHODS: dict[str, tuple[str, Settings, str]] = {
    "Chen PET-only": ("ouyang/chen_pet", {}, LOW),
    "Chen PET-MR": ("ouyang/chen_pet_mr", {}, "Chen PET-only"),
    "1 slice, GAN": ("ouyang", GAN | {"slices": 1}, "Chen PET-only"),
    "5 slices, GAN": ("ouyang", GAN | {"slices": 5}, "1 slice, GAN"),
    "9 slices, GAN": ("ouyang", GAN, "5 slices, GAN"),
    "Feature matching": ("ouyang", {"perceptual": False}, "9 slices, GAN"),
    "Whole method": ("ouyang", {}, "Feature matching"),
    "Whole, L1 weight 50": ("ouyang", {"l1_weight": 50}, "Whole method"),
    "Whole, L1 weight 200": ("ouyang", {"l1_weight": 200}, "Whole method"),
    "Whole, paper order": ("ouyang/paper_order", {}, "Whole method"),
}

BODIES = {"anatomy": "body", "count": 36, "dose": 0.25, "spacing": (3.0, 3.2, 3.2)}
LOFT = {
    "folds": 2,
    "patch_size": [9, 24, 24],
    "batch_size": 2,
    "critic#widths": [8, 16, 32],
    "critic#hidden": 64,
    "steps_per_epoch": 150,
    "pretrain_learning_rate": 0.001,
    "learning_rate": 0.0001,
}
HYBRID, UNET = {"network_def#width": 16}, {"network_def#widths": [16, 32, 64]}
# An iteration of pretraining is five updates, so each of these is 1050.
LOFT_METHODS: dict[str, tuple[str, Settings]] = {
    "PT-WGAN": ("pt_wgan", HYBRID | {"pretrain_epochs": 1, "max_epochs": 3}),
    "Its generator, MSE only": ("pt_wgan", HYBRID | {"adversarial": False}),
    "3D U-Net": ("pt_wgan/unet", UNET),
    "Residual 3D U-Net": ("pt_wgan/residual_unet", UNET),
    "Adversarial U-Net": ("pt_wgan/adversarial_unet", UNET),
}
# The others get PT-WGAN's rates too: ten times lower for the last 300 updates.
WITHOUT_PRETRAINING = {"max_epochs": 7, "val_interval": 7, "schedule#start_epoch": 5, "schedule#before": 10}


def train(folder: Path, name: str, overlay: str, cases: Sequence[CaseFiles], settings: Settings) -> Path:
    """The run's folder, with the held-out images of fold 0. A finished run is not repeated."""
    run = folder / "_".join(name.lower().replace(",", "").split())
    if not (run / "seconds").exists():
        start = time.process_time()
        shared = {"cases": Cases(cases), "fold": 0, "cache_dir": str(folder / "cache"), "output_dir": str(run)}
        run_config(read_config([overlay]), shared | settings | {"battery": False})
        (run / "seconds").write_text(f"{time.process_time() - start:.0f}")
    return run


def held_out(
    cases: Sequence[CaseFiles], runs: Mapping[Any, Path]
) -> Iterator[tuple[CaseFiles, dict[str, Any], dict[Any, Any]]]:
    """Each held-out case, what is known about it, and each method's image."""
    for case in cases:
        path = case.images["full"].path
        if all((run / "held_out" / path.name).exists() for run in runs.values()):
            kinds = ("low", "full", "regions", "lesions")
            known = {kind: read_scan(path.parent.with_name(kind) / path.name).voxels for kind in kinds}
            known["spacing"] = spacing = tuple(case.images["full"].spacing)
            known["body"] = body_mask(known["full"], spacing)
            images = {
                LOW: known["low"],
                GAUSSIAN: best_gaussian(known["low"], known["full"], spacing, known["body"])[0],
            }
            yield (
                case,
                known,
                images | {name: read_scan(run / "held_out" / path.name).voxels for name, run in runs.items()},
            )


def interval(values: Sequence[Any], form: str, statistic: Any = np.mean) -> str:
    value, low, high = bootstrap(list(values), statistic, 1000)
    return f"{value:{form}} ({low:{form}} to {high:{form}})"


def print_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    for row in (columns, ["---"] * len(columns), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)


def ouyang(folder: Path, vgg16: str | None) -> None:
    cases = phantom_cases(settings=BRAINS, realisations=1, run_dir=folder)
    classifier_dir = train(folder, "classifier", "classifier", cases, CLASSIFIER | {"folds": OUYANG["folds"]})
    methods = OUYANG_METHODS | ({"VGG16": ("ouyang", {"vgg16": vgg16}, "Feature matching")} if vgg16 else {})
    shared = OUYANG | {"classifier_dir": str(classifier_dir)}
    runs = {
        (name, seed): train(folder, f"{name} {seed}", overlay, cases, shared | own | {"seed": seed})
        for seed in SEEDS
        for name, (overlay, own, _) in methods.items()
    }
    measured: dict[Any, list[dict[str, float]]] = {key: [] for key in (LOW, GAUSSIAN, *runs)}
    for case, known, images in held_out(cases, runs):
        full, temporal = known["full"], known["regions"] == LABELS["temporal cortex"]
        ratio = temporal | (known["regions"] == LABELS["cortex"]), known["regions"] == LABELS["cerebellum"]
        brain = Brain.find(full, known["spacing"])
        for key, image in images.items():
            scores = slice_scores(image, brain)
            measured[key].append(
                slice_metrics(full, image)
                | {
                    "temporal": psnr(full, image, temporal),
                    "ratio": 100 * abs(uptake_ratio(image, *ratio) / uptake_ratio(full, *ratio) - 1),
                    "mae": slice_error(scores, case.status),
                    "wrong": vote(scores) == 1 - case.status,
                }
            )

    def grid(name: str, metric: str) -> np.ndarray:
        """A row for each seed, and a column for each brain."""
        keys = [(name, seed) for seed in SEEDS] if name in methods else [name]
        return np.array([[row[metric] for row in measured[key]] for key in keys], float)

    def gain(first: str, second: str, metric: str, form: str) -> str:
        grids = (grid(name, metric) for name in (first, second))
        value, low, high = paired_difference(*(Sums(each, np.ones_like(each)) for each in grids)).estimate
        return f"{value:{form}} ({low:{form}} to {high:{form}})"

    print(f"Ouyang: {len(measured[LOW])} held-out brains\n")
    means = {"psnr": ".2f", "ssim": ".3f", "rmse": ".3f", "fbm": ".3f", "ebm": ".3f"}
    means |= {"temporal": ".1f", "ratio": ".1f", "mae": ".2f", "wrong": ".0%"}
    print_table(
        ["Method", "PSNR (dB)", "SSIM", "RMSE", "FBM", "EBM", "Temporal PSNR", "Ratio error (%)", "MAE", "Wrong votes"],
        [
            [name, *(f"{grid(name, metric).mean():{form}}" for metric, form in means.items())]
            for name in (LOW, GAUSSIAN, *methods)
        ],
    )
    pairs = [(name, against) for name, (*_, against) in methods.items()]
    pairs += [("Whole method", against) for against in (LOW, "Chen PET-only", "Chen PET-MR", GAUSSIAN)]
    print_table(
        ["Method", "Against", "PSNR gain (dB)", "EBM gain"],
        [[a, b, gain(a, b, "psnr", "+.2f"), gain(a, b, "ebm", "+.3f")] for a, b in pairs],
    )


def loft(folder: Path) -> None:
    cases = phantom_cases(settings=BODIES, realisations=1, run_dir=folder)
    runs = {
        name: train(folder, name, overlay, cases, LOFT | (own if name == "PT-WGAN" else WITHOUT_PRETRAINING | own))
        for name, (overlay, own) in LOFT_METHODS.items()
    }
    measured: dict[str, list[dict[str, Any]]] = {name: [] for name in (LOW, GAUSSIAN, *runs)}
    for _, known, images in held_out(cases, runs):
        full, spacing, lesions = known["full"], known["spacing"], known["lesions"].astype(int)
        reference = Observation(full, spacing)
        uptakes = lesion_uptakes(full, lesions, spacing)
        for name, image in images.items():
            ours = lesion_uptakes(image, lesions, spacing)
            matches = compare_foci(reference, Observation(image, spacing, reference), spacing)
            hits = lesions_hit([match.focus for match in matches], lesions, spacing)
            measured[name].append(
                volume_metrics(full, image, known["body"])
                | {
                    "matches": matches,
                    "real": [match for match, hit in zip(matches, hits, strict=True) if hit],
                    "peak": np.mean([100 * (ours[label].peak / uptakes[label].peak - 1) for label in uptakes]),
                }
            )
    print(f"Loft: {len(measured[LOW])} held-out bodies\n")
    fidelity, detection = [], []
    for name, rows in measured.items():
        values = {metric: [row[metric] for row in rows] for metric in rows[0]}
        counts = Counts.of(match for matches in values["matches"] for match in matches)
        values["lead"] = np.subtract([row["psnr"] for row in measured["PT-WGAN"]], values["psnr"])
        forms = {"psnr": ".1f", "lead": "+.2f", "ssim": ".3f", "r2": ".2f", "peak": "+.0f"}
        fidelity.append([name, *(interval(values[metric], form) for metric, form in forms.items())])
        found = Counts.of(match for matches in values["real"] for match in matches).sensitivity
        detection.append(
            [name, counts.tp, counts.fp, counts.fn, counts.sensitivity, counts.false_discovery_rate, found]
        )
    print_table(["Method", "PSNR (dB)", "PT-WGAN's lead (dB)", "SSIM", "R²", "SUVpeak bias (%)"], fidelity)
    print_table(["Method", "TP", "FP", "FN", "Sensitivity", "FDR", "Sensitivity, true lesions only"], detection)


def gradients(folder: Path) -> None:
    """Each term's pull on the full-size generator after a short training, on both perceptual scales."""
    settings = {"phantoms": BRAINS | {"count": 4, "spacing": (2.78, 1.17, 1.17)}, "output_dir": str(folder)}
    settings |= {
        "max_epochs": 1,
        "steps_per_epoch": 12,
        "classifier_settings": {"max_epochs": 1, "steps_per_epoch": 25},
    }
    parser = run_config(read_config(["ouyang"]), settings | {"clean_up": None, "export": None})
    network, objective, discriminator, perception, loader = map(
        parser.get_parsed_content, ("network", "objective", "discriminator", "perception", "train#dataloader")
    )
    for name, loss, weight in (("content", ContentLoss(), 1e3), ("style", StyleLoss(), 1e4)):
        objective.terms[f"{name}, paper's scale"] = Term(loss=loss, inputs=objective.terms[name].inputs, weight=weight)
    values = Values(next(iter(loader)), {"discriminator": discriminator, "perception": perception})
    values.set_prediction(network.train()(values["image"]))
    lengths = {
        name: torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(network.parameters()), retain_graph=True))
        for name, loss in objective(values).items()
    }
    print_table(["Term", "Gradient, relative to L1's"], [[n, f"{v / lengths['l1']:.2g}"] for n, v in lengths.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("experiments", nargs="*", default=["ouyang", "loft", "gradients"])
    parser.add_argument("--vgg16", help="weights for the VGG16 row, which is otherwise left out")
    arguments = parser.parse_args()
    experiments = {"ouyang": lambda folder: ouyang(folder, arguments.vgg16), "loft": loft, "gradients": gradients}
    for name in arguments.experiments:
        experiments[name](arguments.out / name)


if __name__ == "__main__":
    main()
