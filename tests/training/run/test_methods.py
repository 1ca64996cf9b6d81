"""Every method and comparison of both papers, for a few steps at a small size."""

import runpy

import numpy as np
import pytest
import torch

from petdenoise.cli import main
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.networks.pt_wgan import HybridGenerator
from petdenoise.resources import BUNDLE_ROOT
from petdenoise.scans import read_scan
from petdenoise.tables import read_table
from petdenoise.training.cohort import read_roles
from petdenoise.training.engine.inferers import as_model
from training.toys import same, small, train, weights

WHOLE = {"l1", "matching", "content", "style", "discriminator"}
WGAN = {"mse", "wasserstein", "discriminator"}
COMPARISONS = [
    ("ouyang", {}, WHOLE),
    ("ouyang", {"slices": 5, "adversarial": "paired", "perceptual": False}, {"l1", "matching", "discriminator"}),
    ("ouyang", {"slices": 1, "adversarial": "plain", "perceptual": "false"}, {"l1", "adversarial", "discriminator"}),
    ("ouyang/chen_pet", {"l1_weight": 50}, {"l1"}),
    ("ouyang/chen_pet_mr", {}, {"l1"}),
    ("ouyang/paper_order", {"perceptual": False}, {"l1", "matching", "discriminator"}),
    ("ouyang/amyloid", {}, WHOLE | {"uptake"}),
    ("pt_wgan", {}, WGAN),
    ("pt_wgan/unet", {}, {"mse"}),
    ("pt_wgan/residual_unet", {}, {"mse"}),
    ("pt_wgan/adversarial_unet", {}, WGAN),
]


def trainer_of(parser):
    return parser.get_parsed_content("train#trainer")


@pytest.mark.parametrize(("method", "overrides", "losses"), COMPARISONS)
def test_a_method_trains_and_its_model_denoises(method, overrides, losses, toy_cohort, tmp_path):
    parser = train(tmp_path / "run", toy_cohort, [method], **small(method) | overrides)
    assert trainer_of(parser).state.metrics.keys() == {"loss", *losses}

    # A few steps make a poor model. At a low strength its result passes the denoiser's checks.
    source, output = toy_cohort / "low" / "p0.nii.gz", tmp_path / "out.nii.gz"
    channels = parser.get_parsed_content("channels")
    extras = [f"--with={name}={toy_cohort / 't1' / 'p0.nii.gz'}" for name in channels[1:]]
    assert (
        main(
            [
                "denoise",
                str(source),
                str(output),
                f"--model={tmp_path / 'run'}",
                "--strength=0.03",
                "--grain=0",
                *extras,
            ]
        )
        == 0
    )
    low, result = read_scan(source), read_scan(output)
    assert not np.array_equal(low.voxels, result.voxels)
    if not extras:
        expected = denoise_volume(low.voxels, low.affine, as_model(trainer_of(parser).network, channels), 0.03)
        np.testing.assert_allclose(result.voxels, expected, rtol=1e-4, atol=0.01)


def steps(optimizer):
    return {int(state["step"]) for state in optimizer.state.values()}


def test_ouyang_takes_two_generator_steps_to_one_with_a_frozen_classifier(toy_cohort, tmp_path):
    parser = train(tmp_path, toy_cohort, ["ouyang"], **small("ouyang"), fold=1)
    trainer, classifier = trainer_of(parser), parser.get_parsed_content("perception").train().network
    assert (steps(trainer.generator.optimizer), steps(trainer.adversary.updater.optimizer)) == ({8}, {4})
    assert same(classifier.state_dict(), torch.load(tmp_path / "classifier" / "classifier.pt"))
    assert not classifier.training
    assert not any(parameter.requires_grad for parameter in classifier.parameters())
    assert read_roles(tmp_path) == read_roles(tmp_path / "classifier")


def test_pt_wgan_pretrains_then_transfers_the_weights_alone(toy_cohort, tmp_path):
    settings = small("pt_wgan") | {"max_epochs": 3}
    parser = train(tmp_path, toy_cohort, ["pt_wgan"], **settings)
    generator, critic = trainer_of(parser).generator.optimizer, trainer_of(parser).adversary.updater.optimizer
    assert (steps(generator), steps(critic)) == ({4}, {16})
    assert generator.param_groups[0]["lr"] == pytest.approx(1e-5 / np.sqrt(2))
    assert critic.param_groups[0]["lr"] == pytest.approx(1e-4 / 2)
    assert torch.load(tmp_path / "checkpoint.pt")["best"]["epoch"] > 1
    HybridGenerator(width=4).load_state_dict(weights(tmp_path))


@pytest.mark.parametrize("method", ["ouyang", "pt_wgan"])
def test_the_trainer_reaches_the_loss_of_a_plain_loop(method, tmp_path):
    benchmark = runpy.run_path(str(BUNDLE_ROOT / "scripts" / "benchmark_training.py"))
    benchmark["SCAN_SHAPES"][method] = (12, 40, 40)
    settings = {name.replace("__", "#"): value for name, value in small(method).items() if "epoch" not in name}
    row = benchmark["compare"](method, 3, settings | {"precision": "float32", "device": "cpu"}, tmp_path)
    assert float(row.split("|")[-2]) < 1e-4


def test_with_no_data_a_method_simulates_its_cohort(tmp_path):
    phantoms = {"anatomy": "body", "count": 2, "dose": 0.25, "spacing": [8, 8, 8]}
    train(tmp_path, None, ["pt_wgan/unet"], **small("pt_wgan/unet"), phantoms=phantoms, realisations=2)
    roles = read_roles(tmp_path)
    assert sorted(roles.values()) == ["training", "training", "validation", "validation"]
    assert roles["subject001"] == roles["subject001_2"]


def test_any_generator_combines_with_any_loss(toy_cohort, tmp_path):
    hybrid = {"_target_": "petdenoise.HybridGenerator", "width": 2}
    settings = small("ouyang") | {"network_def": hybrid, "max_epochs": 1}
    del settings["network_def__widths"]
    assert trainer_of(train(tmp_path / "a", toy_cohort, ["ouyang"], **settings)).state.metrics.keys() > WHOLE
    stacked = {"_target_": "petdenoise.SliceUNet", "slices": 5, "widths": [2, 2]}
    settings = small("pt_wgan") | {"network_def": stacked, "critic__size": [5, 16, 16]}
    del settings["network_def__width"]
    assert trainer_of(train(tmp_path / "b", toy_cohort, ["pt_wgan"], **settings)).state.metrics.keys() > WGAN


def test_the_classifier_votes_out_of_fold_and_never_leaks_into_a_gan(toy_cohort, tmp_path):
    train(tmp_path / "classifiers", toy_cohort, ["classifier"], "cross_validation", **small("classifier"), folds=3)
    tables = (tmp_path / "classifiers" / "out_of_fold").iterdir()
    votes = [row for table in tables for row in read_table(table, ["case", "vote", "mae"])]
    assert sorted(row.text("case") for row in votes) == [f"p{number}" for number in range(6)]

    settings = small("ouyang") | {"folds": 3, "fold": 2, "max_epochs": 1}
    parser = train(tmp_path / "a", toy_cohort, ["ouyang"], **settings, classifier_dir=str(tmp_path / "classifiers"))
    expected = torch.load(tmp_path / "classifiers" / "fold_2" / "classifier.pt")
    assert same(parser.get_parsed_content("classifier").state_dict(), expected)
    with pytest.raises(InputError, match="has seen patients"):
        train(tmp_path / "b", toy_cohort, ["ouyang"], **settings, classifier_dir=str(tmp_path / "classifiers/fold_0"))
