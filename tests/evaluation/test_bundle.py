import pytest

from evaluation.scenes import PLACES, masks, rows, save, torso
from petdenoise.errors import InputError
from petdenoise.resources import CONFIGS


def run(**overrides):
    from monai.bundle import ConfigParser

    from petdenoise.training.settings import run_config

    run_config(ConfigParser.load_config_file(CONFIGS / "evaluate.yaml"), overrides, "evaluation")


def test_the_config_runs_a_model_and_evaluates_it(tmp_path):
    for folder, voxels in {"full": torso(PLACES[:3]), "low": torso(PLACES[1:3]), "lesions": masks(PLACES[:2])}.items():
        save(tmp_path / folder / "case.nii", voxels)
    run(model="identity", dataset_dir=str(tmp_path), output_dir=str(tmp_path / "out"))
    assert sorted(row["outcome"] for row in rows(tmp_path / "out" / "lesions.csv")) == ["FN", "TP"]
    psnr = {row["method"]: row["psnr_loft"] for row in rows(tmp_path / "out" / "metrics.csv")}
    assert float(psnr["Denoised"]) == pytest.approx(float(psnr["Low dose"]))


def test_a_misspelt_setting_is_refused(tmp_path):
    with pytest.raises(InputError, match="dataset_dir"):
        run(model="identity", datset_dir=str(tmp_path))
