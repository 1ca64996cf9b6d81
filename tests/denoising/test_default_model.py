"""What the shipped weights must do. docs/validation.md has the figures; these are the floors."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from petdenoise import InputError, denoise_scan, denoise_volume, load_model, read_scan, write_scan
from petdenoise.denoising.model import FILES, load_network
from petdenoise.denoising.runtime import compiled_predictor, torch_predictor
from petdenoise.evaluation.metrics.fidelity import best_gaussian, psnr
from petdenoise.evaluation.nema import find_phantom, measure_phantom
from petdenoise.evidence.rules import weigh_foci
from petdenoise.resources import MODELS
from petdenoise.scans import Scan
from petdenoise.scans.geometry.orientation import as_axial, axial_affine
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import Scanner, body_phantom, brain_phantom

SPACING = (3.0, 4.0, 4.0)
AFFINE = axial_affine(SPACING)


@pytest.fixture(scope="module")
def model():
    return load_model(device="cpu")


@pytest.fixture(scope="module")
def body():
    rng = np.random.default_rng(7)
    phantom = body_phantom(rng, shape=(96, 72, 96), spacing=SPACING, lesions=20)
    scan = Scanner(counts=50_000).acquire(phantom, rng)
    return phantom, scan.reconstruct(0.25), scan.noise_free()


def test_it_beats_the_best_gaussian_and_keeps_uptake(model, body):
    phantom, low, truth = body
    result, inside, lesions = denoise_volume(low, AFFINE, model), phantom.regions > 0, phantom.lesions > 0
    gaussian = psnr(truth, best_gaussian(low, truth, SPACING, inside)[0], inside)
    assert psnr(truth, denoise_volume(low, AFFINE, model, grain=0), inside) > gaussian + 2.5
    assert psnr(truth, result, inside) > gaussian + 0.8
    assert result.sum() == pytest.approx(low.sum(), rel=0.005)
    assert result[lesions].mean() == pytest.approx(truth[lesions].mean(), rel=0.08)


def test_a_clean_scan_is_left_nearly_alone(model, body):
    _, _, truth = body
    assert np.linalg.norm(denoise_volume(truth, AFFINE, model) - truth) < 0.015 * np.linalg.norm(truth)


def test_the_gyri_of_a_sharp_clean_brain_are_not_taken_for_noise(model, shared_data):
    head, fine = shared_data / "head_labels" / "training_seg_18.nii.gz", (1.0, 1.0, 1.0)
    brain = brain_phantom(np.random.default_rng(0), labels=head, shape=(32, 160, 160), spacing=fine)
    clean = blur(brain.activity, fine, 3.5)
    assert np.linalg.norm(denoise_volume(clean, axial_affine(fine), model) - clean) < 0.015 * np.linalg.norm(clean)


def test_coarse_noise_on_a_fine_grid_is_not_taken_for_anatomy(model):
    rng, fine = np.random.default_rng(0), (2.78, 1.17, 1.17)
    brain = brain_phantom(rng, "amyloid", shape=(16, 176, 144), spacing=fine)
    scan, head = Scanner(counts=100_000, angles=60).acquire(brain, rng), brain.regions > 0
    low, truth = scan.reconstruct(0.02), scan.noise_free()
    one_pass = replace(model, description=replace(model.description, coarse_pass=False))
    both, alone = (
        psnr(truth, denoise_volume(low, axial_affine(fine), each, grain=0), head) for each in (model, one_pass)
    )
    assert both > max(alone, psnr(truth, best_gaussian(low, truth, fine, head)[0], head)) + 0.5


def test_a_lone_focus_beside_the_body_is_kept(model, body):
    focus = np.zeros((96, 96, 96), np.float32)
    focus[48, 78, 48] = 1
    focus = blur(focus, SPACING, 8.0)
    low = np.pad(body[1], [(0, 0), (0, 24), (0, 0)]) + 3 * focus / focus.max()
    assert denoise_volume(low, AFFINE, model)[48, 78, 48] > 0.8 * low[48, 78, 48]


@settings(max_examples=8)
@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3), st.floats(1e-12, 1e12))
def test_scale_and_axis_order_do_not_matter(model, body, order, signs, scale):
    low = body[1][20:47, 10:55, 5:55]
    affine = AFFINE[:, [*order, 3]] * (*signs, 1)

    def rearranged(volume):
        return volume.transpose(order)[:: signs[0], :: signs[1], :: signs[2]]

    result = denoise_volume(rearranged(low) * np.float32(scale), affine, model) / scale
    np.testing.assert_allclose(result, rearranged(denoise_volume(low, AFFINE, model)), atol=1e-4 * low.max())


def test_tiles_leave_no_seam(model, body):
    low = np.concatenate([body[1], body[1][::-1, ::-1]])
    tiling = replace(model.description.tiling, voxels=low.size * 2 // 3)
    shares = []
    in_tiles = replace(model, description=replace(model.description, tiling=tiling), predict_quickly=None)
    tiled = denoise_volume(low, AFFINE, in_tiles, progress=shares.append)
    assert len(shares) > 1
    assert np.abs(tiled - denoise_volume(low, AFFINE, model)).max() < 0.01 * low[low > 0.5].mean()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 40, 40), (3, 5, 70)])
@pytest.mark.parametrize("value", [0.0, 7.0])
def test_tiny_and_empty_volumes_pass(model, shape, value):
    result = denoise_volume(np.full(shape, value, np.float32), AFFINE, model)
    np.testing.assert_allclose(result, value, rtol=0.03)


@pytest.mark.parametrize("affine", [AFFINE, axial_affine((2.8, 1.2, 1.2))], ids=["one pass", "two passes"])
def test_the_exported_network_is_the_trained_one(model, body, affine):
    low = body[1][:40]
    in_torch = model.with_predictor(torch_predictor(load_network(MODELS)))
    np.testing.assert_allclose(
        denoise_volume(low, affine, model), denoise_volume(low, affine, in_torch), atol=1e-4 * low.max()
    )


def test_lower_precision_moves_no_lesions_uptake_by_half_a_percent(model, body):
    phantom, low, _ = body
    quick = model.with_predictor(compiled_predictor(MODELS / "model.onnx", bfloat16=True))
    uptakes = [
        ndimage.mean(denoise_volume(low, AFFINE, each), phantom.lesions, range(1, 21)) for each in (quick, model)
    ]
    np.testing.assert_allclose(*uptakes, rtol=0.005)


def test_real_phantom(model, shared_data):
    scan = read_scan(shared_data / "nema_phantom")
    (raw, spacing), (result, _) = (
        as_axial(each.voxels, scan.affine) for each in (scan, denoise_scan(scan, model).scan)
    )
    layout = find_phantom(raw, spacing)
    before, after = (measure_phantom(volume, spacing, layout) for volume in (raw, result))
    assert after.noise < before.noise / 3
    assert after.background == pytest.approx(before.background, rel=0.01)
    assert all(new.mean > 0.97 * old.mean for new, old in zip(after.spheres, before.spheres, strict=True))
    supported = [each.focus.position for each in weigh_foci(raw, result, spacing) if each.well_supported]
    distances = np.linalg.norm((np.array(supported)[:, None] - layout.spheres) * spacing, axis=2)
    # Anything else lies on a sphere's filling tube, which runs along the axis.
    beside = np.linalg.norm(((np.array(supported)[:, None] - layout.spheres) * spacing)[..., 1:], axis=2)
    assert (beside.min(axis=1) < 5).all() and (distances.min(axis=0) < 5).all()


WATCH = """
import sys
def watch(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "socket.send", "urllib.", "subprocess.", "os.fork")):
        sys.exit(f"denoising raised {event}")
sys.addaudithook(watch)
from petdenoise.cli import main
assert main(["denoise", "--device", "cpu", *sys.argv[1:]]) == 0
print(sorted(name for name in ("torch", "monai", "openvino_telemetry", "SimpleITK", "bs4") if sys.modules.get(name)))
"""


def test_the_command_loads_no_torch_and_no_telemetry_and_opens_no_connection(body, tmp_path):
    write_scan(Scan(body[1][:16], AFFINE), tmp_path / "in.nii")
    (tmp_path / "home").mkdir()
    command = [sys.executable, "-c", WATCH, tmp_path / "in.nii", tmp_path / "out.nii"]
    done = subprocess.run(command, capture_output=True, text=True, env={"HOME": str(tmp_path / "home")})
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "[]"
    assert not list((tmp_path / "home").iterdir())


@pytest.fixture
def copy(tmp_path):
    for name in FILES:
        shutil.copy(MODELS / name, tmp_path)
    return tmp_path


def test_a_model_of_the_first_format_opens_and_keeps_single_precision(copy):
    description = json.loads((copy / "model.json").read_bytes())
    del description["bfloat16"], description["coarse_pass"]
    (copy / "model.json").write_text(json.dumps(description | {"format": 1}))
    assert load_model(copy, "cpu").predict_quickly is None
    (copy / "model.json").write_text(json.dumps(description | {"format": 99, "unknown": 1}))
    with pytest.raises(InputError, match="newer petdenoise"):
        load_model(copy, "cpu")


@pytest.mark.parametrize(
    ("key", "value"), [("masked", "false"), ("grain", "high"), ("grain", 2), ("channels", "pet"), ("masked", False)]
)
def test_a_wrong_value_in_a_model_file_is_named(copy, key, value):
    description = json.loads((copy / "model.json").read_bytes())
    (copy / "model.json").write_text(json.dumps(description | {key: value}))
    with pytest.raises(InputError, match=rf"model\.json: has a wrong value .*{key.replace('_', ' ')}"):
        load_model(copy, "cpu")


@pytest.mark.parametrize("device", ["cuda:one", "cuda:", "cuda:-1", "gpu", "cuda:99"])
def test_a_device_that_is_none_is_named(device):
    with pytest.raises(InputError, match=f"^{device}: "):
        load_model(device=device)


def test_a_broken_or_absent_model_is_named(copy):
    (copy / "model.onnx").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"model\.onnx: cannot be loaded"):
        load_model(copy, "cpu")
    with pytest.raises(InputError, match="is not a model"):
        load_model(copy / "elsewhere")


@pytest.mark.parametrize(
    "network",
    [
        {"_target_": "os.getcwd"},
        {"_target_": "petdenoise.load_model"},
        {"_target_": "petdenoise.Denoiser"},
        {"_target_": "petdenoise.networks.unet.torch.seed"},
        {"_target_": "petdenoise.networks.unet.CompactUNet", "widths": ["$1"]},
    ],
)
def test_a_model_file_cannot_name_other_code(copy, network):
    description = json.loads((copy / "model.json").read_bytes())
    (copy / "model.json").write_text(json.dumps(description | {"network": network}))
    with pytest.raises(InputError, match="names code outside"):
        load_network(copy)
