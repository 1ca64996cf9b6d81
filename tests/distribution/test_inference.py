import re
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import torch
from monai.bundle import ConfigParser, run
from monai.data import MetaTensor

from node.harness import LOOPBACK, free_port, loopback_only, write_series
from petdenoise.denoising.model import load_model, load_network
from petdenoise.errors import InputError, cause_behind
from petdenoise.jobs.batch import denoise_path
from petdenoise.resources import BUNDLE_ROOT, CONFIGS
from petdenoise.scans import Scan, read_scan, write_scan
from petdenoise.scans.scan import reverse_axes
from petdenoise.workflows.inferer import ScanInferer

CONFIG = str(CONFIGS / "inference.json")
OBLIQUE = np.array([[0.0, 3, 0.3, 5], [4, 0, 0, -7], [0, -0.45, 2, 9], [0, 0, 0, 1]])


def infer(source, output, **overrides):
    overrides = {"bundle_root": str(BUNDLE_ROOT), "dataset_dir": str(source), "output_dir": str(output)} | overrides
    run("inference", config_file=CONFIG, **overrides)


def write_image(path, shape=(10, 19, 23), seed=0):
    voxels = np.random.default_rng(seed).gamma(40, 100, shape).astype(np.float32)
    voxels[..., 0, 0] = np.nan
    write_scan(Scan(voxels, OBLIQUE), path)
    return path


def names(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


def assert_same_result(first, second, source):
    first, second, source = (read_scan(path) for path in (first, second, source))
    np.testing.assert_allclose(first.affine, second.affine)
    np.testing.assert_allclose(first.voxels, second.voxels, rtol=0.005, atol=1e-4 * np.nanmax(second.voxels))
    assert np.nanmax(np.abs(first.voxels / source.voxels - 1)) > 0.02


@pytest.mark.parametrize("own", [False, True], ids=["shipped", "trained"])
def test_the_bundle_gives_the_commands_result(tmp_path, own, own_model):
    source, bundle, command = tmp_path / "in", tmp_path / "bundle", tmp_path / "command"
    write_series(source / "series", slices=12)
    write_image(source / "static.nii.gz")
    write_image(source / "dynamic.nii", shape=(2, 9, 16, 17))
    options = {"model": str(own_model), "strength": 0.8, "frames": "alone"} if own else {}
    infer(source, bundle, **options)
    denoise_path(source, command, **options)

    assert names(bundle) == names(command)
    for name in ("series", "static.nii.gz", "dynamic.nii"):
        assert_same_result(bundle / name, command / name, source / name)
    first, second = (pydicom.dcmread(folder / "series" / "00001.dcm") for folder in (bundle, command))
    assert first.SOPInstanceUID == second.SOPInstanceUID


@pytest.mark.parametrize("change", [None, "weights", "opening"])
def test_the_exported_graph_stands_in_only_for_an_unchanged_network(change):
    model, network, sizes = load_model(device="cpu"), load_network(BUNDLE_ROOT / "models"), []
    network.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    if change == "weights":
        network.head.weight.data[:8] *= 1.01
    network.head.bias.data[8:] += 0.2 * (change == "opening")
    ScanInferer(model)(MetaTensor(torch.rand(1, 48, 48, 48) + 1, torch.diag(torch.tensor([3.0, 3, 3, 1]))), network)
    assert (max(sizes) >= 48**3) == bool(change)


def test_a_bad_scan_does_not_stop_the_others_and_a_second_run_does_what_is_left(tmp_path, capsys):
    source, output = tmp_path / "in", tmp_path / "out"
    write_series(source / "gap")[2].unlink()
    cut = write_image(source / "a.nii")
    cut.write_bytes(cut.read_bytes()[:-100])
    write_scan(Scan(np.full((8, 8, 8), -1000, np.float32), OBLIQUE), source / "b.nii")
    write_image(source / "c.nii")
    with pytest.raises(SystemExit, match="3 of the scans"):
        infer(source, output, model="identity")
    assert [path.name for path in output.glob("*.nii")] == ["c.nii"]
    shown = capsys.readouterr().out
    assert all(text in shown for text in ("a slice is missing", "a.nii", "mostly negative", "wrote"))

    written = (output / "c.nii").stat().st_mtime_ns
    cut.unlink()
    write_image(cut)
    with pytest.raises(SystemExit, match="2 of the scans"):
        infer(source, output, model="identity")
    assert (output / "a.nii").exists()
    assert (output / "c.nii").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"modell": "amyloid"}, "modell"),
        ({"model": "nowhere"}, "is not a model"),
        ({"dataset_dir": "nowhere"}, "does not exist"),
        ({"strength": 2}, "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(tmp_path, overrides, message):
    with pytest.raises(RuntimeError) as caught:
        infer(write_image(tmp_path / "scan.nii"), tmp_path / "out", **{"model": "identity"} | overrides)
    assert message in str(cause_behind(caught.value, InputError))
    assert not (tmp_path / "out").exists()


def test_a_host_like_monai_label_needs_only_the_transforms_and_the_inferer(tmp_path, own_model):
    image = write_image(tmp_path / "scan.nii.gz")
    config = ConfigParser(ConfigParser.load_config_file(CONFIG) | {"model": str(own_model)})
    before, inferer, network, after = map(
        config.get_parsed_content, ("preprocessing", "inferer", "network", "postprocessing")
    )
    data = before({"image": str(image), "result_dtype": "uint8"})
    data = after(data | {"pred": inferer(data["image"][None], network)[0]})

    denoise_path(image, tmp_path / "command.nii", own_model)
    expected = read_scan(tmp_path / "command.nii")
    assert data["pred"].dtype == torch.float32
    assert "result_dtype" not in data
    np.testing.assert_allclose(data["pred"].array[0].T, expected.voxels, rtol=0.005)
    np.testing.assert_allclose(data["image"].meta["original_affine"], reverse_axes(expected.affine), atol=1e-5)


def test_torchrun_splits_a_cohort_and_a_failure_in_one_process_spares_the_other(tmp_path, own_model, program):
    source, output = tmp_path / "in", tmp_path / "out"
    write_scan(Scan(np.full((8, 8, 8), -1000, np.float32), OBLIQUE), source / "0.nii")
    for number in (1, 2, 3):
        write_image(source / f"{number}.nii", seed=number)
    launch = f"-m torch.distributed.run --nproc_per_node 2 --master_addr {LOOPBACK} --master_port {free_port()} --tee 1"
    job = ["-m", "monai.bundle", "run", "inference", "--config_file", CONFIG, "--model", own_model]
    finished = subprocess.run(
        [sys.executable, *launch.split(), "--log_dir", tmp_path, *job, "--dataset_dir", source, "--output_dir", output],
        env=loopback_only(program, tmp_path) | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert finished.returncode == 1
    wrote = sorted(re.findall(r"\[default(\d)\].* wrote .*(\d)\.nii", finished.stdout))
    assert wrote == [("0", "2"), ("1", "1"), ("1", "3")], finished.stderr
    denoise_path(source / "3.nii", tmp_path / "command.nii", own_model)
    assert_same_result(output / "3.nii", tmp_path / "command.nii", source / "3.nii")
