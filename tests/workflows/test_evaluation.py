from dataclasses import replace
from html import unescape

import numpy as np
import pytest
import torch
from monai.metrics import SSIMMetric

from evaluation.scenes import PLACES, masks, rows, save, torso
from petdenoise.cli import main
from petdenoise.denoising import model
from petdenoise.denoising.model_info import Domain
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS
from petdenoise.scans import Mark, read_scan


def run(**overrides):
    from monai.bundle import ConfigParser

    from petdenoise.training.run.settings import run_config

    run_config(ConfigParser.load_config_file(CONFIGS / "evaluate.yaml"), overrides, "evaluation")


def test_the_config_runs_a_model_and_evaluates_it(tmp_path):
    for folder, voxels in {"full": torso(PLACES[:3]), "low": torso(PLACES[1:3]), "lesions": masks(PLACES[:2])}.items():
        save(tmp_path / folder / "case.nii", voxels)
    run(model="identity", dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"))
    assert sorted(row["outcome"] for row in rows(tmp_path / "out" / "lesions.csv")) == ["FN", "TP"]
    psnr = {row["method"]: row["psnr_loft"] for row in rows(tmp_path / "out" / "metrics.csv")}
    assert float(psnr["Denoised"]) == pytest.approx(float(psnr["Low dose"]))
    means = dict(line.split(",") for line in (tmp_path / "out" / "monai" / "metrics.csv").read_text().split())
    assert [float(means[f"lesions_{outcome}"]) for outcome in ("kept", "lost")] == [1, 1]

    words = f"{tmp_path}/full {tmp_path}/low --low {tmp_path}/low --lesions {tmp_path}/lesions --out {tmp_path}/command"
    assert main(["evaluate", *words.split()]) == 0
    written = {path.name: path.read_bytes() for path in (tmp_path / "out").glob("*.*")}
    assert written == {path.name: path.read_bytes() for path in (tmp_path / "command").glob("*.*")}
    assert (tmp_path / "out" / "viewer" / "case-1.js").is_file()


def test_a_monai_metric_is_added_from_the_config_alone(tmp_path):
    full = np.full((12, 12, 12), 2.0)
    for name, low in {"a": full, "b": 1.1 * full}.items():
        save(tmp_path / "full" / f"{name}.nii", full)
        save(tmp_path / "low" / f"{name}.nii", low)
    metrics = {"mae": {"_target_": "MAEMetric"}, "ssim": {"_target_": "SSIMMetric", "spatial_dims": 3}}
    added = {f"validate#additional_metrics#{name}": metric for name, metric in metrics.items()}
    run(model="identity", dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"), **added)
    ssim = float(SSIMMetric(3)(torch.full((1, 1, 12, 12, 12), 1.1), torch.ones(1, 1, 12, 12, 12)))
    for name, expected in {"mae": (0, 0.1), "ssim": (1, ssim), "psnr": (np.inf, 20)}.items():
        values = {row["filename"]: float(row["mean"]) for row in rows(tmp_path / "out" / "monai" / f"{name}_raw.csv")}
        assert values == pytest.approx(dict(zip("12", expected, strict=True)), abs=2e-3)


@pytest.mark.parametrize(
    ("metric", "message"),
    [({"_target_": "SSIMMetric", "spatial_dims": 2}, "mine: cannot measure"), ("SSIMMetric", "mine: is not a metric")],
)
def test_a_metric_that_does_not_work_leaves_no_output(metric, message, tmp_path):
    for folder in ("full", "low"):
        save(tmp_path / folder / "case.nii", torso()[:8])
    added = {"validate#additional_metrics#mine": metric}
    with pytest.raises(InputError, match=message):
        run(model="identity", dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"), **added)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["full", "low"]


@pytest.mark.parametrize(("setting", "is_bare"), [({}, False), ({"bare": "false"}, False), ({"bare": "true"}, True)])
def test_the_report_says_when_the_network_ran_alone(setting, is_bare, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "load_model", lambda bare, **_: replace(model.IDENTITY, bare=bare))
    for folder in ("full", "low"):
        save(tmp_path / folder / "case.nii", torso()[:8])
    run(dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"), **setting)
    assert ("the network alone" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")) == is_bare


def test_further_methods_and_runs_are_compared(tmp_path):
    for folder, gain in {"full": 1, "low": 1.01, "other": 1.04}.items():
        save(tmp_path / folder / "case.nii", gain * torso()[:8])
    again = {"_target_": "petdenoise.load_model", "name_or_folder": "identity"}
    settings = {"model": "identity", "dataset_dir": str(tmp_path), "output_dir": str(tmp_path / "out")}
    with pytest.raises(InputError, match="does not name its methods"):
        run(methods=["other"], **settings)
    run(methods={"Denoised": [again], "Other": str(tmp_path / "other")}, challenge="true", **settings)
    row = next(row for row in rows(tmp_path / "out" / "comparisons.csv") if row["measure"] == "psnr_udpet")
    assert (row["method"], row["runs_method"], row["against"]) == ("Denoised", "2", "Other")
    assert float(row["difference"]) == pytest.approx(20 * np.log10(4), abs=0.01)


def test_a_misspelt_setting_is_refused(tmp_path):
    with pytest.raises(InputError, match="dataset_dir"):
        run(model="identity", datset_dir=str(tmp_path))


def test_networks_are_compared_bare(tmp_path, monkeypatch):
    monkeypatch.setattr(model, "load_model", lambda bare=False, **_: replace(model.IDENTITY, bare=bare))
    for folder in ("full", "low"):
        save(tmp_path / folder / "case.nii", torso()[:8])
    other = {"_target_": "petdenoise.load_model", "name_or_folder": "other"}
    run(dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"), methods={"Other": other})
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "Denoised is the network alone" in page and "Other is the network alone" in page


def test_a_scan_out_of_the_model_s_range_is_marked_as_denoise_marks_it(tmp_path, monkeypatch):
    narrow = replace(model.IDENTITY.description, domain=Domain(voxel_mm=(0.5, 1.0), noise=1e3))
    monkeypatch.setattr(model, "load_model", lambda **_: replace(model.IDENTITY, description=narrow))
    for folder in ("full", "low"):
        save(tmp_path / folder / "case.nii", torso()[:8])
    run(dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"))
    marked = denoise_scan(read_scan(tmp_path / "low"), model.load_model()).scan.derivation
    assert rows(tmp_path / "out" / "metrics.csv")[0]["out_of_range"] == "1"
    assert dict(marked.marks)[Mark.OUT_OF_RANGE] in unescape((tmp_path / "out" / "report.html").read_text("utf-8"))
