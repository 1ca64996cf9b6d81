"""Resuming, stopping, fine-tuning, cross-validating, and what a run refuses."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml
from monai.bundle import ConfigWorkflow
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from node.harness import loopback_only
from petdenoise.cli import main
from petdenoise.denoising.model import load_model, load_network
from petdenoise.denoising.volume import denoise_volume
from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS, MODELS
from petdenoise.scans import read_scan
from petdenoise.training.cohort import read_roles
from petdenoise.training.engine.inferers import Forward
from petdenoise.training.engine.precision import choose_type, mixed, use_channels_last
from petdenoise.training.trainer import Trainer
from training.toys import TINY, pair, same, small, train, weights, write


@pytest.fixture
def at_step(monkeypatch):
    """`at_step(n, action)` calls `action(trainer, batch)` before that step of the next run to reach it."""

    def arrange(step, action):
        original = Trainer._iteration

        def iteration(self, engine, batch):
            if self.state.iteration == step:
                monkeypatch.setattr(Trainer, "_iteration", original)
                action(self, batch)
            return original(self, engine, batch)

        monkeypatch.setattr(Trainer, "_iteration", iteration)

    return arrange


def interrupt(trainer, batch):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("method", "settings"),
    [(None, {"num_workers": 1}), (None, {"precision": "float16"}), ("ouyang", {}), ("pt_wgan", {})],
)
def test_a_stopped_run_resumes_to_the_same_weights(method, settings, toy_cohort, tmp_path, at_step):
    overlays, settings = [method] if method else [], (small(method) if method else {}) | settings | {"max_epochs": 3}
    train(tmp_path / "whole", toy_cohort, overlays, **settings)
    at_step(6, interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "broken", toy_cohort, overlays, **settings)
    assert not (tmp_path / "broken" / "models").exists()
    for path in (tmp_path / "broken" / "cache").iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    train(tmp_path / "broken", toy_cohort, overlays, **settings)
    assert same(*(torch.load(tmp_path / run / "checkpoint.pt")["generator"] for run in ("whole", "broken")))
    assert same(weights(tmp_path / "whole"), weights(tmp_path / "broken"))


def test_a_run_resumes_with_the_settings_that_it_recorded(toy_cohort, tmp_path, capsys):
    train(tmp_path, toy_cohort, max_epochs=1, batch_size=3)
    assert main(["train", str(toy_cohort), "--out", str(tmp_path)]) == 1
    assert f"Resume it with --method {tmp_path / 'run.json'}" in capsys.readouterr().err
    assert main(["train", "--method", str(tmp_path / "run.json"), "--epochs", "2"]) == 0
    assert torch.load(tmp_path / "checkpoint.pt")["epoch"] == 2


def test_a_run_that_recorded_former_names_resumes_with_its_first_command(toy_cohort, tmp_path):
    train(tmp_path, toy_cohort, max_epochs=1)
    text = (tmp_path / "run.json").read_text()
    for short, former in {
        "petdenoise.Cosine": "petdenoise.training.updater.Cosine",
        "petdenoise.checked_cases": "petdenoise.training.checks.checked_cases",
        "petdenoise.open_run": "petdenoise.training.runs.open_run",
        "from petdenoise import": "from petdenoise.training.settings import",
    }.items():
        assert short in text
        text = text.replace(short, former)
    (tmp_path / "run.json").write_text(text)
    train(tmp_path, toy_cohort, max_epochs=2)
    assert torch.load(tmp_path / "checkpoint.pt")["epoch"] == 2


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(toy_cohort, tmp_path, at_step):
    at_step(4, lambda trainer, batch: batch["label"].fill_(torch.nan))
    with pytest.raises(InputError, match="epoch 2, step 4: the loss is not finite"):
        train(tmp_path, toy_cohort)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    assert checkpoint["epoch"] == 1
    assert all(tensor.isfinite().all() for tensor in checkpoint["generator"].values())
    assert not (tmp_path / "models").exists()


def test_the_best_epoch_is_exported_and_patience_ends_the_run(toy_cohort, tmp_path, at_step):
    at_step(3, lambda trainer, batch: [parameter.data.mul_(3) for parameter in trainer.network.parameters()])
    train(tmp_path, toy_cohort, max_epochs=9, patience=2)
    checkpoint = torch.load(tmp_path / "checkpoint.pt")
    assert (checkpoint["best"]["epoch"], checkpoint["epoch"]) == (1, 3)
    assert same(weights(tmp_path), checkpoint["best"]["weights"])
    assert not same(weights(tmp_path), checkpoint["generator"])


def test_a_run_learns_and_leaves_curves_but_no_scans(toy_cohort, tmp_path):
    train(tmp_path, toy_cohort, steps_per_epoch=100, learning_rate="1e-2")
    low, full = pair(99)
    denoised = denoise_volume(low, read_scan(toy_cohort / "low" / "p0.nii.gz").affine, load_model(tmp_path, bare=True))
    assert np.mean((denoised - full) ** 2) < 0.6 * np.mean((low - full) ** 2)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [event.step for event in events.Scalars("val_loss")]
    assert len(events.Images("low_denoised_target")) == 2
    assert not (tmp_path / "cache").exists()


def test_a_runs_folder_takes_only_the_same_run(toy_cohort, tmp_path):
    data = shutil.copytree(toy_cohort, tmp_path / "data")
    train(tmp_path / "run", data, max_epochs=1)
    with pytest.raises(InputError, match="holds a run with another batch_size"):
        train(tmp_path / "run", data, batch_size=3)
    train(tmp_path / "run", data, max_epochs=2)
    assert torch.load(tmp_path / "run" / "checkpoint.pt")["epoch"] == 2
    (data / "cohort.csv").write_text("\n".join((data / "cohort.csv").read_text().splitlines()[:-1]))
    with pytest.raises(InputError, match="trained on other scans"):
        train(tmp_path / "run", data, max_epochs=3)
    for occupied in (tmp_path / "run" / "models", tmp_path, data):
        with pytest.raises(InputError, match="already exists"):
            train(occupied, data)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"max_epoch": 3}, "max_epoch: is not a setting.*Write max_epochs"),
        ({"train__handler": []}, "train::handler: is not a setting"),
        ({"loses__error__weight": 2}, "loses#error#weight: is not a setting"),
        ({"generator__step": 2}, "generator#step: is not a setting.*Write steps"),
        ({"batch_size": "four"}, "batch_size: cannot be 'four'"),
        ({"train__trainer__max_epoch": 1}, "Write max_epochs"),
        ({"max_epochs": 0}, "max_epochs: cannot be"),
    ],
)
def test_a_misspelt_override_is_an_error(overrides, message, toy_cohort, tmp_path):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", toy_cohort, **overrides)
    assert not (tmp_path / "run").exists()


def test_cross_validation_leaves_an_image_for_every_patient(tmp_path):
    for number in range(4):
        write(tmp_path / "data" / f"s{number}", pair(number)[1], patient=f"P{number}")
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    command = ["train", str(tmp_path / "data"), "--out", str(tmp_path / "run"), "--method", str(tmp_path / "tiny.yaml")]
    assert main([*command, "--dose", "0.25", "--cross-validate", "--folds", "2", "--set", "max_epochs=1"]) == 0
    for fold in (0, 1):
        folder = tmp_path / "run" / f"fold_{fold}"
        held_out = [name for name, role in read_roles(folder).items() if role == "held_out"]
        assert len(held_out) == 2
        for name in held_out:
            low, result = (read_scan(tmp_path / "run" / kind / name) for kind in ("out_of_fold_low", "out_of_fold"))
            expected = denoise_volume(low.voxels, low.affine, load_model(folder, bare=True))
            np.testing.assert_allclose(result.voxels, expected, atol=1e-3 * expected.max())
    assert sorted(path.name for path in (tmp_path / "run" / "out_of_fold").iterdir()) == ["s0", "s1", "s2", "s3"]


def test_fine_tuning_starts_from_the_shipped_weights(toy_cohort, tmp_path):
    command = ["train", str(toy_cohort), "--out", str(tmp_path), "--finetune", "--epochs", "1"]
    quick = ["--set", "simulated_count=1", "--set", "battery=false"]
    assert main([*command, "--set", "steps_per_epoch=1", "--set", "batch_size=1", *quick]) == 0
    shipped, tuned = torch.load(MODELS / "model.pt"), weights(tmp_path)
    assert 0 < max((shipped[name] - tuned[name]).abs().max() for name in shipped) < 0.005
    description = load_model(tmp_path).description
    assert description.coarse_pass and not description.bfloat16


def test_with_no_data_the_bundle_trains_on_simulation(tmp_path):
    settings = {"simulated_count": 1, "max_epochs": 1, "steps_per_epoch": 1, "bundle_root": str(tmp_path)}
    settings |= {"battery": False}
    workflow = ConfigWorkflow(str(CONFIGS / "train.yaml"), logging_file=False, workflow_type="train", **settings)
    workflow.initialize()
    assert workflow.check_properties() == []
    workflow.run()
    (run,) = (tmp_path / "runs").iterdir()
    assert load_model(run).description.network["_target_"] == load_model("default").description.network["_target_"]


def test_two_processes_average_their_gradients_and_write_one_model(toy_cohort, tmp_path, program):
    report = "$torch.save(@train#trainer.parts['generator'].state_dict(), @run_dir / ('rank' + os.environ['RANK']))"
    settings = {name.replace("__", "#"): value for name, value in small("pt_wgan").items()}
    settings |= {"dataset_dir": str(toy_cohort), "output_dir": str(tmp_path / "run"), "+training": [report]}
    settings |= {"battery": False}
    (tmp_path / "small.json").write_text(json.dumps(settings))
    files = [CONFIGS / "train.yaml", CONFIGS / "methods/pt_wgan.yaml", tmp_path / "small.json"]
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--local_addr=127.0.0.1"]
    launch += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "-m", "monai.bundle", "run", "training"]
    launch += ["--config_file", str([*map(str, files), str(CONFIGS / "multi_gpu_train.yaml")])]
    subprocess.run(launch, env=loopback_only(program, tmp_path) | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    assert same(torch.load(tmp_path / "run" / "rank0"), weights(tmp_path / "run"))
    assert same(torch.load(tmp_path / "run" / "rank1"), weights(tmp_path / "run"))
    train(tmp_path / "alone", toy_cohort, ["pt_wgan"], **small("pt_wgan"))
    assert not same(weights(tmp_path / "alone"), weights(tmp_path / "run"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--method", "ouyan"], "Choose from classifier, classifier/shipped, diffusion"),
        (["--device", "cuda:99"], "cannot be used here"),
        (["--folds", "3"], "Add --cross-validate"),
        (["--set", "patch_size=[30, 48, 48]"], "multiples of (8, 8, 8)"),
        (["--method", "ouyang", "--set", "adversarial=wgan", "--set", "perceptual=false"], "Choose from matching"),
    ],
)
def test_the_command_explains_a_mistake(arguments, message, toy_cohort, tmp_path, capsys):
    assert main(["train", str(toy_cohort), "--out", str(tmp_path), *arguments]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize("slices", [8, 16, 24, 32])
def test_mixed_precision_gives_the_gradients_of_single_precision(slices):
    torch.manual_seed(0)
    network, batch = (
        load_network(MODELS),
        {"image": torch.rand(2, 1, slices, 32, 32), "spacing": torch.full((2, 3), 3.0)},
    )
    use_channels_last(network)

    def gradient(precision):
        cpu = torch.device("cpu")
        pred = mixed(Forward(), cpu, choose_type(precision, cpu))(batch, network)
        return torch.cat(
            [
                part.flatten()
                for part in torch.autograd.grad(
                    pred["pred"].square().mean(), list(network.parameters()), materialize_grads=True
                )
            ]
        )

    assert torch.cosine_similarity(gradient("auto"), gradient("float32"), dim=0) > 0.99


def test_a_run_that_was_split_by_its_seed_is_not_split_anew(toy_cohort, tmp_path):
    train(tmp_path, toy_cohort, max_epochs=1, seed=3, split_seed=3)
    record, roles = json.loads((tmp_path / "run.json").read_text()), read_roles(tmp_path)
    del record["config"]["split_seed"]
    record["config"]["cohort"]["seed"] = "@seed"
    (tmp_path / "run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="another split_seed"):
        train(tmp_path, toy_cohort, seed=3)
    assert main(["train", "--method", str(tmp_path / "run.json"), "--epochs", "2"]) == 0
    assert (torch.load(tmp_path / "checkpoint.pt")["epoch"], read_roles(tmp_path)) == (2, roles)
    train(tmp_path, toy_cohort, max_epochs=3, seed=3, split_seed=3)
    assert (torch.load(tmp_path / "checkpoint.pt")["epoch"], read_roles(tmp_path)) == (3, roles)
