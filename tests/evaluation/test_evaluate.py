import re
import tracemalloc
from collections import Counter
from importlib import import_module

import numpy as np
import pytest
from scipy import ndimage
from skimage.metrics import peak_signal_noise_ratio

from browsing import numbers_in, opened
from evaluation.scenes import AFFINE, PLACES, SPACING, masks, organs, rows, save, save_dicom, sphere, torso
from petdenoise.cli import main
from petdenoise.evaluation.case_images import load_case
from petdenoise.evaluation.request import Request, find_cases
from petdenoise.evaluation.results.per_case import measure_case
from petdenoise.scans import find_scans, read_labels, read_scan, suv_factor


def measure(reference, test, **options):
    """The first case's results for the method, without the time that pictures take."""
    request = Request(reference=reference, methods={"AI": test}, **options)
    case = load_case(find_cases(request)[0], request, request.label_names())
    return measure_case(case, request).images["AI"]


def counts(result):
    return tuple(result.metrics[key] for key in ("tp", "fn", "fp"))


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Two patients in DICOM, under folder names that do not match, with everything that can be given."""
    root = tmp_path_factory.mktemp("site")
    for number, (patient, before, after) in enumerate([("Jansen", PLACES[:5], PLACES[2:]), ("Okafor", [], PLACES[:1])]):
        save_dicom(root / "full" / patient, 3000 * torso(before), patient)
        save_dicom(root / "ai" / f"series{9 - number}", 3000 * torso(after, 0.05, seed=1), patient, "AI")
        save_dicom(root / "low" / patient, 750 * torso(before, 0.2, seed=1), patient, "Low", dose_bq=62.5e6)
        save(root / "organs" / f"{patient}_seg.nii.gz", organs())
        save(root / "ct" / f"{patient}_ct.nii.gz", np.where(organs() > 0, 40, -1000))
    (root / "regions.json").write_text('{"1": "=soft <b>tissue", "2": "Liver"}')
    options = [f"--{option}={root / name}" for option, name in {"low": "low", "regions": "organs", "ct": "ct"}.items()]
    assert main(["evaluate", str(root / "full"), str(root / "ai"), "--out", str(root / "out"), *options]) == 0
    return root / "out"


def test_each_planted_lesion_has_its_row(results):
    lesions = rows(results / "lesions.csv")
    found = {(row["case"], row["outcome"], row["organ"]): row for row in lesions}
    assert Counter(row["case"] + row["outcome"] for row in lesions) == {"1TP": 3, "1FN": 2, "1FP": 1, "2FP": 1}
    lost = found["1", "FN", "Liver"]
    z, y, x = PLACES[0]
    assert [float(lost[axis]) for axis in ("x_mm", "y_mm", "z_mm")] == pytest.approx([x, y, z], abs=2)
    assert float(lost["diameter_mm"]) == pytest.approx(13, abs=2)
    suv = 3000 * 70_000 / (250e6 * 2 ** (-3600 / 6586.2))
    assert (lost["units"], float(lost["suv_mean_test"])) == ("SUV", pytest.approx(2.5 * suv, rel=0.03))
    assert ("1", "FN", "'=soft <b>tissue") in found


def test_metrics_hold_the_baselines_and_regions(results):
    metrics = {(row["method"], row["region"]): row for row in rows(results / "metrics.csv") if row["case"] == "1"}
    reference, test, body = torso(PLACES[:5]), torso(PLACES[2:], 0.05, seed=1), organs() > 0
    expected = peak_signal_noise_ratio(reference[body], test[body], data_range=reference.max())
    assert float(metrics["Denoised", "body"]["psnr_loft"]) == pytest.approx(expected, abs=0.01)
    assert float(metrics["Best Gaussian", "body"]["psnr_loft"]) > float(metrics["Low dose", "body"]["psnr_loft"]) + 1
    assert float(metrics["Low dose", "Liver"]["mean_bias_percent"]) == pytest.approx(0, abs=1)
    assert float(metrics["Reference", "body"]["liver_noise_percent"]) == pytest.approx(10 / 2.5**0.5, rel=0.2)


def test_the_report_leads_with_findings_and_shows_every_error(results):
    page = (results / "report.html").read_text(encoding="utf-8")
    assert page.index("Denoised lost 2 of 5 lesions and invented 2, in 2 scans.") < page.index("<img")
    assert "The diagnosis could change for 1 patient." in page
    assert page.count('<figure class="card">') == 4
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "<b>tissue" not in page


def test_no_output_names_a_patient(results):
    assert sorted(path.name for path in results.iterdir()) == [
        "baselines.csv",
        "comparisons.csv",
        "lesions.csv",
        "metrics.csv",
        "report.html",
        "viewer",
    ]
    for path in results.glob("*.*"):
        assert not re.search("Jansen|Okafor", path.read_text(encoding="utf-8"))
    assert sorted(path.name for path in (results / "viewer").iterdir()) == ["case-1.js", "case-2.js"]


def test_each_lost_or_invented_lesion_opens_in_the_viewer(results, browser):
    wrong = [row for row in rows(results / "lesions.csv") if row["outcome"] != "TP"]
    with opened(browser, (results / "report.html").as_uri()) as page:
        for row in wrong:
            page.get_by_title(f"Case {row['case']}, lesion {row['lesion']}:").click()
            page.locator(".viewer.open:focus").wait_for()
            page.mouse.move(0, 0)
            assert numbers_in(page, "position") == pytest.approx([float(row[f"{axis}_mm"]) for axis in "xyz"], abs=2.3)
            reference, _, denoised = numbers_in(page, "values")[:3]
            assert (reference / denoised if row["outcome"] == "FN" else denoised / reference) > 2
            page.keyboard.press("Escape")
    assert len(wrong) == 4


@pytest.mark.parametrize("places", [PLACES, []], ids=["lesions", "healthy"])
def test_a_scan_against_itself(tmp_path, places, capsys):
    scan = str(save(tmp_path / "scan.nii", torso(places, 0.2)))
    assert main(["evaluate", scan, scan, "--out", str(tmp_path / "out")]) == 0
    assert [row["outcome"] for row in rows(tmp_path / "out" / "lesions.csv")] == ["TP"] * len(places)
    assert "invented no" in capsys.readouterr().out


def test_masks_say_which_foci_are_lesions(tmp_path):
    reference, test = save(tmp_path / "a.nii", torso(PLACES[:5])), save(tmp_path / "b.nii", torso(PLACES[2:], seed=1))
    nothing_there = (20, 120, 90)
    lesions = save(tmp_path / "mask.nii", masks([*PLACES[1:4], nothing_there]))
    assert counts(measure(reference, test, lesions=lesions)) == (2, 1, 1)
    assert counts(measure(reference, reference, lesions=lesions)) == (3, 0, 0)


@pytest.mark.parametrize("masked", [False, True])
def test_a_large_mass_is_lost_once(tmp_path, masked):
    mass = [(48, 85, 160)]
    reference = save(tmp_path / "a.nii", torso(mass, diameter_mm=56, contrast=6))
    lesions = save(tmp_path / "mask.nii", masks(mass, 56)) if masked else None
    assert counts(measure(reference, save(tmp_path / "b.nii", torso()), lesions=lesions)) == (0, 1, 0)


@pytest.mark.parametrize("in_suv", [False, True])
def test_dicom_against_nifti_with_other_axes_and_units(tmp_path, in_suv):
    reference = save_dicom(tmp_path / "full", 3000 * torso(PLACES), "A")
    voxels = 0.9 * 3000 * torso(PLACES) * (suv_factor(find_scans(reference).scans[0]).single if in_suv else 1)
    flip = np.array([[1, 0, 0, 0], [0, -1, 0, voxels.shape[1] - 1], [0, 0, 1, 0], [0, 0, 0, 1]])
    result = measure(reference, save(tmp_path / "b.nii", voxels[:, ::-1].T, (AFFINE @ flip)[:, [2, 1, 0, 3]]))
    assert counts(result) == (6, 0, 0)
    assert [lesion.bias_percent("peak") for lesion in result.lesions] == pytest.approx([-10] * 6, abs=0.02)


def test_arbitrary_units_can_be_matched(tmp_path):
    reference, test = save(tmp_path / "a.nii", torso(PLACES)), save(tmp_path / "b.nii", 1e-3 * torso(PLACES))
    assert measure(reference, test, match_scale=True).metrics["psnr_loft"] > 100


def test_amyloid_status_and_ratios(tmp_path, capsys):
    labels = np.select([sphere((48, 83, 170), 40), organs() == 2, organs() == 1], [8, 1009, 2])
    for name, (before, after) in {"same": (2.0, 1.9), "turns": (1.1, 1.6)}.items():
        save(tmp_path / "labels" / f"{name}.nii", labels)
        for folder, ratio in {"full": before, "ai": after}.items():
            save(tmp_path / folder / f"{name}.nii", np.where(labels == 1009, ratio, labels > 0))
    words = [tmp_path / "full", tmp_path / "ai", "--regions", tmp_path / "labels", "--out", tmp_path / "out"]
    assert main(["evaluate", *map(str, words), "--amyloid"]) == 0
    assert "Denoised changed amyloid status in 1 of 2 scans." in capsys.readouterr().out
    metrics = {(row["scan"], row["method"], row["region"]): row for row in rows(tmp_path / "out" / "metrics.csv")}
    turned = metrics["turns", "Denoised", "body"]
    assert [float(turned[key]) for key in ("suvr", "suvr_slice_error", "amyloid_positive")] == pytest.approx(
        [1.6, 0.5, 1]
    )
    assert float(metrics["same", "Denoised", "temporal cortex"]["mean_bias_percent"]) == pytest.approx(-5, abs=0.01)


def test_memory_does_not_grow_with_the_cohort(tmp_path, monkeypatch):
    for number in range(4):
        save(tmp_path / "scans" / f"{number}.nii", torso(PLACES[:1], noise=0))
    held = []

    def load_and_watch(*arguments):
        arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
        held.append(sum(trace.size for trace in arrays.traces))
        return load_case(*arguments)

    workflow = import_module("petdenoise.evaluation.evaluate")
    monkeypatch.setattr(workflow, "load_case", load_and_watch)
    monkeypatch.setattr(workflow, "_write_report", lambda *_: None)
    monkeypatch.setattr(workflow.Gallery, "add", lambda *_: None)
    tracemalloc.start()
    try:
        workflow.evaluate(Request(reference=tmp_path / "scans", methods={"AI": tmp_path / "scans"}), tmp_path / "out")
    finally:
        tracemalloc.stop()
    assert held[3] - held[1] < torso().nbytes / 10


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["p1", "p10"], ["p1", "p10"]),
        (["p1_full", "p10_full"], ["P1-denoised", "P10-denoised"]),
        (["p1/PET_image", "p10/PET_image"], ["p1_gan", "p10_gan"]),
    ],
)
def test_files_pair_by_name(tmp_path, ours, theirs):
    for folder, names in (("a", ours), ("b", theirs)):
        for name in names:
            save(tmp_path / folder / f"{name}.nii", np.ones((8, 8, 8)))
    for case in find_cases(Request(reference=tmp_path / "a", methods={"AI": tmp_path / "b"})):
        assert ("10" in case.name) == ("10" in case.results["AI"].path.name)


SHIFTED = AFFINE + np.outer([SPACING[2] / 2, 0, 0, 0], [0, 0, 0, 1])


@pytest.mark.parametrize(
    ("files", "option", "message"),
    [
        ({"b/one.nii": (torso()[:-1],)}, [], "another grid.*64 × 48 × 31 voxels, not 64 × 48 × 32"),
        ({"b/one.nii": (torso(), SHIFTED)}, [], "another grid.*1.8 mm apart"),
        ({"b/two.nii": (torso(),)}, [], r"one\.nii: has no single partner"),
        ({"b/one.nii": (torso(),), "b/two.nii": (torso(),)}, [], r"two\.nii: has no single partner"),
        ({"b/one.nii": (3000 * torso(),)}, [], "units differ"),
        ({"b/one.nii": (0 * torso(),)}, [], "holds no activity"),
        ({"b/one.nii": (np.stack([torso()] * 2),)}, [], "other scans have frames"),
        (
            {"b/one.nii": (torso(),), "m.nii": (masks(PLACES), np.eye(4))},
            ["--lesions", "m.nii"],
            r"m\.nii: is on another",
        ),
        ({"b/one.nii": (torso(),)}, ["--ct", "b/one.nii"], "Hounsfield"),
        ({"b/one.nii": (torso(),)}, ["--method", "b"], "NAME=PATH"),
    ],
)
def test_bad_input_gets_a_clear_error_and_no_output(tmp_path, monkeypatch, capsys, files, option, message):
    monkeypatch.chdir(tmp_path)
    for name, content in {"a/one.nii": (torso(),), **files}.items():
        save(tmp_path / name, *content)
    before = set(tmp_path.iterdir())
    assert main(["evaluate", "a", "b", "--out", "out", *option]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert set(tmp_path.iterdir()) == before


def test_scans_of_different_patients_are_refused(tmp_path, capsys):
    first, second = (str(save_dicom(tmp_path / folder, torso(), name)) for folder, name in (("a", "Ito"), ("b", "Roy")))
    assert main(["evaluate", first, second, "--out", str(tmp_path / "out")]) == 1
    assert "another patient ID" in capsys.readouterr().err


@pytest.mark.parametrize("patient", ["STS_027", "STS_033"])
def test_a_real_tumour_is_one_lesion_however_uneven(shared_data, tmp_path, patient):
    image, mask = (shared_data / "sarcoma" / patient / f"PET_{kind}.nii.gz" for kind in ("image", "mask"))
    scan = read_scan(image)
    tumour = ndimage.binary_dilation(read_labels(mask, scan), iterations=2)
    erased = save(tmp_path / "erased.nii", np.where(tumour, 0.6, scan.voxels), scan.affine)
    assert counts(measure(image, erased))[1:] == (1, 0)
    assert counts(measure(erased, image))[1:] == (0, 1)
    assert counts(measure(image, erased, lesions=mask)) == (0, 1, 0)
