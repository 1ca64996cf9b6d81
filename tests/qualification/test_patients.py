"""`qualify patients` on small scans."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from evaluation.scenes import AFFINE, SPACING, organs, rows, save, save_dicom, sphere, torso, with_noise
from petdenoise.cli import main
from petdenoise.denoising.model import IDENTITY
from petdenoise.denoising.runner import Runner, Verdict
from petdenoise.errors import InputError
from petdenoise.qualification import images as image_sources
from petdenoise.qualification.examinations import find_examinations
from petdenoise.qualification.images import DoseImages
from petdenoise.qualification.patients import run, store
from petdenoise.qualification.patients.landmarks import Landmarks
from petdenoise.qualification.patients.scoring import DENOISED, FULL, RAW, LesionTrial
from petdenoise.scans import Derivation, Scan, write_scan
from petdenoise.scans.geometry.smoothing import blur
from petdenoise.simulation import LesionKind, body_phantom
from petdenoise.simulation.lower_dose import sweep_doses

NOISE, CLEAR = 0.1, ["--diameter", "11", "14", "--contrast", "5", "6"]


def scan(seed, dose=1.0):
    """A lower dose shares the full dose's noise, as a shorter reconstruction does."""
    full, clean = torso(noise=NOISE, seed=seed), torso(noise=0)
    return np.maximum(full + with_noise(clean, SPACING, NOISE * (1 / dose - 1) ** 0.5, 100 + seed) - clean, 0)


def qualify(scans, out, *options):
    return main(
        ["qualify", "patients", str(scans), "--out", str(out), "--model", "identity", *CLEAR, *map(str, options)]
    )


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(run, "write_results", lambda *_: None)


def test_an_export_with_several_durations(tmp_path, capsys, fits):
    for number in range(6):
        for seconds in (120, 96, 12):
            voxels, name = 2400 * scan(number, seconds / 120), f"Jansen{number}"
            place = tmp_path / "scans" / name / f"series{seconds}"
            save_dicom(place, voxels, name, f"WB {seconds}", duration_s=seconds, weight_kg=100, dose_bq=300e6)
    (tmp_path / "limits.txt").write_text("detection_loss: 20%\nliver_noise_increase: 30")
    assert qualify(tmp_path / "scans", tmp_path / "out", "--limits", tmp_path / "limits.txt") == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    for words in (
        "With denoising: 80% of the dose, which is 96 s for each bed or 2.40 MBq/kg.",
        "At 10%, it misses the limits.",
        "Denoising allows no lower dose than doing without it.",
        "your own shorter reconstructions",
    ):
        assert words in printed
        assert words in page
    assert IDENTITY.sha256 in page
    assert "90 kg or more" in page
    assert "jansen" not in (printed + page + (tmp_path / "out" / "scans.csv").read_text()).lower()
    figures = {(row["image"], row["dose"], row["measure"]): row for row in rows(tmp_path / "out" / "doses.csv")}
    assert float(figures["Raw", "0.1", "tissue_noise_increase_percent"]["value"]) == pytest.approx(216, abs=40)
    assert float(figures["Raw", "0.8", "suv_mean_bias_percent"]["value"]) == pytest.approx(0, abs=1)
    fits(tmp_path / "out" / "report.html")


def test_one_file_without_headers_and_without_pytorch(tmp_path):
    words = ["qualify", "patients", str(save(tmp_path / "a.nii", scan(0))), "--out", str(tmp_path / "out")]
    words += ["--doses", "1/2", "--device", "cpu"]
    code = f"import sys; from petdenoise.cli import main; main({words}); print({{'torch', 'monai'}} & set(sys.modules))"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    for expected in ("With denoising: too few patients.", "only an estimate", "lack: duration (1 scan)", "set()"):
        assert expected in printed
    assert {row["dose"] for row in rows(tmp_path / "out" / "answer.csv")} == {""}


def test_a_run_goes_on_where_it_was_stopped_and_only_with_its_settings(tmp_path, monkeypatch, capsys, no_report):
    for number in range(2):
        save(tmp_path / "scans" / f"p{number}.nii", scan(2 * number))
    scans, out, doses = tmp_path / "scans", tmp_path / "out", ["--doses", "50%", "25%"]
    measure, calls = LesionTrial.measure, []

    def stopped_at_the_second(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return measure(*arguments)

    monkeypatch.setattr(LesionTrial, "measure", stopped_at_the_second)
    assert qualify(scans, out, *doses) == 130
    assert qualify(scans, out, *doses) == 0
    assert len(calls) == 5
    (scans / "p1.nii").unlink()
    (scans / "p0.nii").rename(scans / "renamed.nii")
    assert qualify(scans, tmp_path / "whole", *doses) == 0
    for place in (tmp_path / "whole" / "measurements").iterdir():
        assert store.load(place).scores == store.load(out / "measurements" / place.name).scores

    (tmp_path / "limits").write_text("liver_bias: 9")
    changes = {"model": ["--model", "default"], "grain": ["--grain", 1], "set of lesions": ["--lesions", 3]}
    for name, options in (changes | {"liver_bias_percent": ["--limits", tmp_path / "limits"]}).items():
        assert qualify(scans, out, *doses, *options) == 1
        assert f"holds a run with another {name}" in capsys.readouterr().err
    assert qualify(scans, scans, *doses) == 1
    assert [path.name for path in scans.iterdir()] == ["renamed.nii"]

    save(scans / "changed.nii", scan(7)).replace(scans / "renamed.nii")
    calls[:] = [1, 1]
    assert qualify(scans, out, "--doses", "50%") == 0
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("names", "doses"),
    [
        (["full/p1", "low/p1_25pct", "low/p1_half"], {0.25: "p1_25pct", 0.5: "p1_half"}),
        (["p1_3min", "p1_60s"], {0.33: "p1_60s"}),
        (["120s/p1", "30s/p1"], {0.25: "p1"}),
        (["p1_full", "p1_low"], {0.1: "p1_low"}),
    ],
)
def test_names_give_the_doses(names, doses, tmp_path):
    for index, name in enumerate(names):
        for patient in "12":
            save(tmp_path / f"{name.replace('p1', 'p' + patient)}.nii", scan(0)[:8] + index + int(patient) / 9)
    first, second = find_examinations(tmp_path, [0.1] if 0.1 in doses else [])
    assert first.full.path == tmp_path / f"{names[0]}.nii"
    assert {dose: files.path.stem for dose, files in first.shorter.items()} == doses
    assert first.patient != second.patient


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"p1": scan(0), "p2": scan(0)}, "is a copy of"),
        ({"p1_full": scan(0), "p1_25pct": scan(0)}, "too little noise for 25%"),
        ({"p1_half1": scan(0), "p1_half2": scan(0)}, "too little noise for 50%"),
        ({"p1_full": scan(0), "p1_low": scan(0, 0.25)}, "of unknown size"),
        ({"p1_full": scan(0), "p1_25pct": scan(0, 0.25), "p2_full": scan(1)}, "same kind of scans"),
        ({"p1": np.stack([scan(0), scan(1)])}, "frames"),
        ({"p1": 0 * scan(0)}, "holds no activity"),
    ],
)
def test_scans_that_would_mislead_are_refused(images, message, tmp_path, capsys):
    for name, voxels in images.items():
        save(tmp_path / "scans" / f"{name}.nii", voxels)
    assert qualify(tmp_path / "scans", tmp_path / "out") == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["scans"]


def test_our_own_outputs_are_not_taken_for_the_scanner_s(tmp_path, capsys, no_report):
    write_scan(Scan(scan(0), AFFINE, derivation=Derivation("Denoised", "By a model", True)), tmp_path / "a" / "p.nii")
    with pytest.raises(InputError, match="already been denoised"):
        find_examinations(tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    assert main(["simulate", str(tmp_path / "b"), "--from", str(save(tmp_path / "a" / "p.nii", scan(0)).parent)]) == 0
    assert qualify(tmp_path / "b", tmp_path / "out") == 0
    printed = capsys.readouterr().out
    assert "25% measured" in printed
    assert "only an estimate" in printed


def test_halves_give_each_dose_its_noise_and_the_same_mean(tmp_path):
    for side in (1, 2):
        save(tmp_path / f"p1_half{side}.nii", torso(noise=NOISE * 2**0.5, seed=side).clip(0))
    images, doses = DoseImages(*find_examinations(tmp_path)), [0.75, 0.5, 0.2]
    clean, tissue = torso(noise=0), blur((organs() == 1).astype(np.float32), SPACING, 20) > 0.95
    for dose, low in zip(doses, images.at(doses, 0), strict=True):
        assert (low - clean)[tissue].std() == pytest.approx(NOISE / dose**0.5, rel=0.06)
        assert low[tissue].mean() == pytest.approx(1, abs=0.01)


def test_a_swept_dose_has_its_noise_whichever_others_are_asked_for():
    full, inside = scan(0), organs() > 0
    half, fifth = sweep_doses(full, SPACING, [0.5, 0.2], np.random.default_rng(0))
    assert np.array_equal(fifth, *sweep_doses(full, SPACING, [0.2], np.random.default_rng(0)))
    assert (half - full)[inside].std() == pytest.approx((full - torso(noise=0))[inside].std(), rel=0.25)
    assert (fifth - full)[inside].std() / (half - full)[inside].std() == pytest.approx(2, rel=0.15)


@pytest.mark.parametrize(("level_mm", "has_liver"), [(10, True), (-300, False)])
def test_the_liver_is_found_where_there_is_one(level_mm, has_liver):
    spacing = (5.0, 5.0, 5.0)
    body = body_phantom(np.random.default_rng(0), shape=(36, 60, 80), spacing=spacing, level_mm=level_mm, lesions=0)
    anatomy = Landmarks(with_noise(blur(body.activity, spacing, 6), spacing, 0.2), spacing)
    assert anatomy.has_liver == has_liver
    assert body.mask("liver")[anatomy.sphere].mean() == has_liver


def measured_with(change):
    """At a dose that equals the full one, so that every difference is the model's."""
    full = scan(0)
    trial = LesionTrial(
        full, SPACING, Landmarks(full, SPACING), 8, LesionKind(diameter_mm=(10, 12), contrast=(5, 6)), 0
    )
    return trial.measure(full, lambda low, extras: (change(low.voxels, full), Verdict())).scores


def test_erasing_and_inventing_are_both_seen():
    scores = measured_with(lambda _, healthy: healthy)
    assert scores[RAW] == scores[FULL]
    assert sum(scores[FULL].found) >= 5
    assert sum(scores[DENOISED].found) == 0
    scores = measured_with(lambda voxels, _: voxels + 6 * blur(sphere((45, 80, 68), 12).astype("f"), SPACING, 5))
    assert np.multiply(scores[DENOISED].false_foci, SPACING) == pytest.approx(np.array([(45, 80, 68)]), abs=3)


def test_a_scan_whose_noise_cannot_be_inserted_is_named_and_in_no_arm(tmp_path, monkeypatch, capsys):
    def checked(voxels, spacing, doses, rng):
        if voxels.max() > 100:
            raise InputError("the scan", "got too much noise", "Leave it out")
        return [with_noise(voxels, spacing, NOISE).clip(0) for _ in doses]

    monkeypatch.setattr(image_sources, "sweep_doses", checked)
    save(tmp_path / "scans" / "bad.nii", 1000 * scan(0))
    assert qualify(tmp_path / "scans", tmp_path / "out", "--doses", "50%") == 1
    assert "bad.nii: got too much noise" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    save(tmp_path / "scans" / "good.nii", scan(1))
    assert qualify(tmp_path / "scans", tmp_path / "out", "--doses", "50%") == 0
    assert "Scan 1 is left out of every figure" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert {row["patients"] for row in rows(tmp_path / "out" / "doses.csv")} == {"1"}
    (row,) = (row for row in rows(tmp_path / "out" / "scans.csv") if row["name"] == "bad")
    assert (row["image"], row["failure"]) == ("", "left out, as the scan got too much noise")


@pytest.mark.parametrize("good", [0, 1])
def test_a_refused_result_is_a_failure_and_lends_no_figures(good, tmp_path, monkeypatch):
    def halved(_, low, extras):
        return (low.voxels, Verdict(refused="failed")) if low.voxels.max() > 100 else (low.voxels / 2, Verdict())

    monkeypatch.setattr(Runner, "__call__", halved)
    for number, gain in enumerate([1000] + [1] * good):
        save(tmp_path / "scans" / f"p{number}_full.nii", gain * scan(number))
        save(tmp_path / "scans" / f"p{number}_50pct.nii", gain * scan(number, 0.5))
    assert qualify(tmp_path / "scans", tmp_path / "out") == 0
    ours = {row["measure"]: row for row in rows(tmp_path / "out" / "doses.csv") if row["image"] == DENOISED}
    assert float(ours["tissue_bias_percent"]["value"] or "nan") == pytest.approx(
        -50 if good else np.nan, abs=2, nan_ok=True
    )
    assert [ours["results_refused_or_marked"][column] for column in ("value", "verdict")] == ["1", "misses"]
    row = rows(tmp_path / "out" / "scans.csv")[0]
    assert (row["image"], row["found"], row["failure"]) == (DENOISED, "", "the scan failed")
