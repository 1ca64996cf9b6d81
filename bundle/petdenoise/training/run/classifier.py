"""The amyloid classifier's runs: saving one, scoring held-out scans, and lending it to the perceptual loss."""

import logging
import warnings
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch

from petdenoise.cohorts.names import TEST
from petdenoise.errors import InputError
from petdenoise.measures.brain import MATRIX, VOTING_SLICES, vote
from petdenoise.networks.classifier import AmyloidClassifier
from petdenoise.networks.weights import load_weights, read_weights
from petdenoise.resources import CLASSIFIER
from petdenoise.tables import write_table
from petdenoise.training.cohort import Cohort, read_roles
from petdenoise.training.engine.inferers import voting_scores
from petdenoise.training.run.settings import read_config, run_config
from petdenoise.training.saving.export import flat_weights
from petdenoise.training.split import HELD_OUT

WEIGHTS, GRAPH = "classifier.pt", "classifier.onnx"

logger = logging.getLogger(__name__)


def save_classifier(*, network: AmyloidClassifier, run_dir: Path) -> None:
    """Write its weights, and a graph that scores a brain's voting slices without PyTorch."""
    if idist.get_rank() == 0:
        torch.save(flat_weights(network), run_dir / WEIGHTS)
        example = torch.ones(1, 1, VOTING_SLICES, MATRIX, MATRIX)
        # With an axis for the channel, it runs as a generator's graph does.
        graph = torch.nn.Sequential(deepcopy(network), torch.nn.Unflatten(0, (1, 1))).cpu().eval()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(graph, (example,), run_dir / GRAPH, input_names=["image"], dynamo=False)
    idist.barrier()


def load_classifier(run_dir: Path = CLASSIFIER) -> AmyloidClassifier:
    """The classifier that a run saved, or the shipped one. Its weights say how wide it is."""
    weights = read_weights(run_dir / WEIGHTS)
    network = AmyloidClassifier(widths=[len(weights.get(f"resnet.layer{n}.0.bn1.bias", [0])) for n in (1, 2, 3, 4)])
    load_weights(network, weights, run_dir / WEIGHTS)
    return network.eval()


def classifier_for(
    *, cohort: Cohort, run_dir: Path, trained_in: Path | str | None, settings: Mapping[str, Any]
) -> AmyloidClassifier:
    """A classifier that has seen none of the cohort's held-out patients.

    Args:
        trained_in: A run or a cross-validation of `classifier.yaml`. None trains one now, inside `run_dir`.
        settings: Overrides for that training.
    """
    if trained_in is None:
        folder = run_dir / "classifier"
        logger.info("Training the amyloid classifier first")
        shared = {"cohort": cohort, "split_seed": cohort.seed, "output_dir": str(folder)}
        run_config(read_config(["classifier"]), {**shared, **settings})
        return load_classifier(folder)
    folder = Path(str(trained_in))
    if (folder / f"fold_{cohort.fold}").is_dir():
        folder /= f"fold_{cohort.fold}"
    network, roles = load_classifier(folder), read_roles(folder)
    unseen = [sample.case for role in (HELD_OUT, TEST) for sample in cohort.samples(role)]
    if any(roles.get(name, TEST) not in (HELD_OUT, TEST) for case in unseen for name in (case.name, case.scan)):
        remedy = "Train it with the same fold and split_seed"
        raise InputError(folder, "has seen patients that this run holds out", remedy)
    return network


def write_votes(*, network: AmyloidClassifier, cohort: Cohort | None, folder: Path | str) -> None:
    """Tabulate each held-out full-dose scan's status, majority vote and slice-wise mean absolute error."""
    if cohort is None or not cohort.held_out() or idist.get_rank() > 0:
        return
    rows = []
    for sample in cohort.held_out():
        scan = sample.tensors()
        with torch.no_grad():
            scores = voting_scores({"label": scan["label"][None]}, network.cpu().eval())
        error = float((scores - scan["status"]).abs().mean())
        rows.append(
            {"case": sample.case.name, "status": sample.case.status, "vote": int(vote(scores.numpy())), "mae": error}
        )
    Path(folder).mkdir(exist_ok=True)
    name = "votes.csv" if cohort.fold is None else f"votes_fold_{cohort.fold}.csv"
    write_table(Path(folder) / name, rows, ["case", "status", "vote", "mae"])
