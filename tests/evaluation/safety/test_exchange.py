"""The battery through files, for a denoiser that runs elsewhere."""

import re
import shutil

import numpy as np
import pytest
from scipy import ndimage

from petdenoise.cli import main
from petdenoise.evaluation.safety import battery, detection, extremes, false_positives, subjects
from petdenoise.evaluation.safety.figures import Figures
from petdenoise.scans import Scan, new_dicom_source, read_scan, write_scan
from petdenoise.simulation import Scanner


@pytest.fixture(scope="module", autouse=True)
def small_battery():
    """One coarse torso, in place of the quick battery's subjects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subjects, "PROTOCOLS", [((5.0, 6.0, 6.0), Scanner(counts=45_000, iterations=1, subsets=7))])
        subject = subjects.torso(subjects.Group(1, 100.0, 5, (1.0, 0.25)), 0)
        judge = detection.Judge(subject)
        tests = {
            "false-foci": lambda it: false_positives.false_foci(it, [subject], "a torso"),
            "lesions": lambda it: detection.detection(it, [judge], "a torso"),
            "masks": lambda it: extremes.masks(it, [subject]),
        }
        patch.setattr(battery, "_quick_tests", lambda: tests)
        yield


@pytest.fixture(scope="module")
def two_scans(small_battery, tmp_path_factory):
    folder = tmp_path_factory.mktemp("battery") / "inputs"
    assert command("write", folder, "--quick", "--tests", "false-foci") == 0
    return folder


def command(*words):
    return main(["battery", *map(str, words)])


def smoothed(path):
    scan = read_scan(path)
    return Scan(ndimage.gaussian_filter(scan.voxels, 0.6), scan.affine)


def results_in(folder, inputs, change_first=lambda scan: scan):
    first, second = sorted(inputs.glob("*.nii.gz"))
    write_scan(smoothed(second), folder / second.name)
    if result := change_first(smoothed(first)):
        write_scan(result, folder / first.name)
    return folder


def score(inputs, results):
    saved = results.parent / "figures.json"
    return command("score", inputs, results, "--save", saved), Figures.load(saved).rows


def test_the_default_model_gets_the_same_figures_through_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert command("write", "inputs", "--quick") == 0
    assert main(["denoise", "inputs", "results", "--device", "cpu"]) == 0
    assert command("score", "inputs", "results", "--save", "files.json") == command(
        "run", "--quick", "--save", "own.json"
    )
    files, own = (Figures.load(tmp_path / name).rows for name in ("files.json", "own.json"))
    own = [row for row in own if "grain 0" not in row.name]
    assert len(own) == 18 and [(row.name, row.faults) for row in files] == [(row.name, "") for row in own]
    assert [row.value for row in files] == pytest.approx([row.value for row in own], abs=1e-3, nan_ok=True)
    capsys.readouterr()
    assert command("compare", "own.json", "files.json") == 0
    assert (
        "| The same with grain 0 |" in (printed := capsys.readouterr().out) and "better in 0 of the 10 rows" in printed
    )


def test_the_inputs_tell_nothing_but_their_voxels(two_scans):
    scans = list(two_scans.glob("*.nii.gz"))
    assert {path.name for path in two_scans.iterdir()} == {"battery.json", *(path.name for path in scans)}
    assert all(re.fullmatch(r"[0-9a-f]{12}\.nii\.gz", path.name) for path in scans)
    assert len({path.stat().st_mtime_ns for path in scans}) == 1
    assert not any(path.name[:12] in (two_scans / "battery.json").read_text() for path in scans)


def test_results_may_have_any_format_axis_order_and_further_words(two_scans, tmp_path):
    first, second = sorted(two_scans.glob("*.nii.gz"))
    one, other = smoothed(first), smoothed(second)
    turned = one.affine[:, [2, 0, 1, 3]] @ [[-1, 0, 0, one.voxels.shape[2] - 1], *np.eye(4)[1:]]
    name = f"denoised_{first.name[:12].upper()}_0000.mha"
    write_scan(Scan(one.voxels.transpose(2, 0, 1)[::-1].copy(), turned), tmp_path / "mixed" / name)
    headers = new_dicom_source(other.voxels.shape, other.affine, patient="A", description="Denoised")
    write_scan(Scan(other.voxels, other.affine, "BQML", headers), tmp_path / "mixed" / second.name[:12])
    status, rows = score(two_scans, tmp_path / "mixed")
    assert (status, rows) == score(two_scans, results_in(tmp_path / "plain", two_scans))
    assert status == 0


def with_voxels(change):
    return lambda scan: Scan(np.asarray(change(scan.voxels), np.float32), scan.affine)


@pytest.mark.parametrize(
    ("change", "fault", "has_figures"),
    [
        (lambda scan: None, "missing or refused", False),
        (with_voxels(lambda voxels: 1000 * voxels), "in other units", False),
        (with_voxels(lambda voxels: voxels / voxels.max()), "in other units", False),
        (with_voxels(lambda voxels: 0 * voxels), "in other units", False),
        (with_voxels(lambda voxels: np.where(voxels == voxels.max(), np.nan, voxels)), "with NaN or infinity", False),
        (with_voxels(lambda voxels: 1.1 * voxels), "with activity changed or moved", True),
        (with_voxels(lambda voxels: voxels[:, :, ::-1]), "with activity changed or moved", True),
    ],
)
def test_one_faulty_result_fails_its_test(change, fault, has_figures, two_scans, tmp_path, capsys):
    status, rows = score(two_scans, results_in(tmp_path / "results", two_scans, change))
    assert status == 1 and not any(row.met for row in rows)
    assert {row.value is not None for row in rows} == {has_figures}
    assert f"missed: 1 result {fault} |" in capsys.readouterr().out


def test_the_inputs_do_not_pass_as_results_even_if_rounded_and_scaled(two_scans, tmp_path):
    for path in two_scans.glob("*.nii.gz"):
        write_scan(with_voxels(lambda voxels: voxels.round(3) * 1.02)(read_scan(path)), tmp_path / "same" / path.name)
    status, rows = score(two_scans, tmp_path / "same")
    assert status == 1 and {row.faults for row in rows} == {"2 results unchanged"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_voxels(lambda voxels: voxels[1:]), "is on another grid"),
        (lambda scan: Scan(scan.voxels, np.eye(4)), "is on another grid"),
        (lambda scan: Scan(np.stack([scan.voxels] * 2), scan.affine), "several frames"),
    ],
)
def test_a_misshapen_result_is_refused_before_any_work(change, message, two_scans, tmp_path, capsys):
    results = results_in(tmp_path / "results", two_scans, change)
    assert command("score", two_scans, results, "--save", tmp_path / "figures.json") == 1
    assert message in capsys.readouterr().err and not (tmp_path / "figures.json").exists()


def test_folders_that_do_not_belong_together_are_refused(two_scans, tmp_path, capsys):
    def refusal(*words):
        assert command("score", *words) == 1
        printed = capsys.readouterr()
        assert not printed.out
        return printed.err

    results, first = results_in(tmp_path / "results", two_scans), min(two_scans.glob("*.nii.gz"))
    assert "battery write" in refusal(results, two_scans)
    assert "holds no result" in refusal(two_scans, shutil.copy(first, tmp_path / "other.nii.gz"))
    (tmp_path / "notes.txt").write_text("Mine")
    assert "cannot be read" in refusal(two_scans, results, "--save", tmp_path / "notes.txt")
    shutil.copy(two_scans / "battery.json", results)
    assert "holds other scans" in refusal(results, results)
    shutil.copy(first, results / f"best_{first.name}")
    assert "is a second scan" in refusal(two_scans, results)


def test_a_run_goes_on_from_its_own_figures_alone(tmp_path, capsys):
    saved = ("run", "--quick", "--save", tmp_path / "tv.json", "--resume")
    command(*saved, "--baseline", "tv", "--tests", "lesions")
    assert "These tests were not run: false-foci, masks" in capsys.readouterr().out
    command(*saved, "--baseline", "tv", "--tests", "false-foci")
    assert Figures.load(tmp_path / "tv.json").not_run == ["masks"]
    assert command(*saved, "--baseline", "nlm") == 1 and "another denoiser" in capsys.readouterr().err
