"""Slopes with known answers, on one clock: each is right, or blank with the reason."""

import csv
import json
import subprocess
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
import pytest
from scipy.ndimage import gaussian_filter

from petdenoise.cli import main
from petdenoise.denoising.series import denoise_scan
from petdenoise.errors import InputError
from petdenoise.evaluation.dynamic.curves import CaseCurves, body_area, labelled_areas
from petdenoise.evaluation.dynamic.maps import LOGAN, region_means, slope_maps
from petdenoise.evaluation.dynamic.report import CurvesReport
from petdenoise.evaluation.dynamic.slopes import Fit
from petdenoise.evaluation.dynamic.times import FrameTimes
from petdenoise.scans import Scan, new_dicom_source, read_scan, write_labels, write_scan
from petdenoise.scans.geometry.orientation import axial_affine

INFLUX, VOLUME, C11_S = 0.03, 2.0, 1221.8
TIME = np.arange(3700.0)
PLASMA = 1e3 * (TIME / 4 * np.exp(-TIME / 20) * 12 + 20 * (1 - np.exp(-TIME / 15)) * np.exp(-TIME / 4000))
LENGTHS = np.array([10] * 6 + [60] * 4 + [300] * 11)
STARTS = np.cumsum(LENGTHS) - LENGTHS
SAMPLED = np.r_[0:120:5, 120:600:60, 600:3601:300]
AFFINE, NAMES = axial_affine((5.0, 5.0, 5.0)), {1: "muscle", 2: "trap", 3: "reversible", 4: "aorta"}
LABELS = np.pad(np.ones((10, 20, 20), int), 3)
LABELS[4:9, 5:10, 5:10], LABELS[7:12, 14:20, 6:11], LABELS[3:13, 8:13, 15:20] = 2, 3, 4


def voxels(starts=STARTS, lengths=LENGTHS, parent=1.0, half_life=np.inf):
    tracer = PLASMA * parent
    washing = np.convolve(tracer, VOLUME * np.exp(-TIME / 300) / 300)[: len(TIME)]
    curves = np.array([0 * TIME, washing / 5, INFLUX * np.cumsum(tracer) / 60 + 0.4 * tracer, washing, PLASMA])
    curves *= 2 ** (-TIME / half_life)
    return np.float32([curves[:, at : at + length].mean(1)[LABELS] for at, length in zip(starts, lengths, strict=True)])


def bids(frames=None, starts=STARTS, lengths=LENGTHS, **fields):
    write_scan(Scan(voxels(starts, lengths) if frames is None else frames, AFFINE), "sub-01_pet.nii")
    stated = {"Units": "Bq/mL", "TracerRadionuclide": "C11", "InjectionStart": 0, "ImageDecayCorrected": True}
    stated |= {"FrameTimesStart": starts.tolist(), "FrameDuration": lengths.tolist()} | fields
    with Path("sub-01_pet.json").open("w") as file:
        json.dump({name: value for name, value in stated.items() if value is not None}, file)
    return "sub-01_pet.nii"


def dicom(first=0, change=lambda image: None):
    frames = voxels(STARTS[first:], LENGTHS[first:])
    about = {"patient": "Marsh^Odile", "description": "Dynamic", "duration_s": LENGTHS[first:].tolist()}
    source = new_dicom_source(frames.shape, AFFINE, uptake_s=float(STARTS[first]), **about)
    write_scan(Scan(frames, AFFINE, "BQML", source), "series")
    for plane in read_scan("series").source.planes:
        change(image := pydicom.dcmread(plane.file.path))
        image.save_as(plane.file.path)
    return "series"


def table(times=SAMPLED, recording="manual", units=None, **columns):
    columns, path = columns or {"plasma_radioactivity": PLASMA[times]}, f"sub-01_recording-{recording}_blood"
    lines = [["time", *columns], *zip(times, *columns.values(), strict=True)]
    with Path(f"{path}.tsv").open("w") as file, Path(f"{path}.json").open("w") as sidecar:
        file.writelines("\t".join(map(str, line)).replace("nan", "n/a") + "\n" for line in lines)
        json.dump({name: {"Units": unit} for name, unit in (units or {}).items()}, sidecar)
    return f"{path}.tsv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_labels(LABELS, AFFINE, tmp_path / "map.nii")
    (tmp_path / "regions.json").write_text(json.dumps(NAMES))
    return tmp_path


def slopes(path, input_function=None):
    scan = read_scan(path)
    areas = body_area(scan) | labelled_areas("map.nii", NAMES, scan)
    examination = CaseCurves("", scan.units or "", FrameTimes.of(scan), areas)
    examination.add("", scan)
    examination.fit(Fit.of(input_function, None))
    return examination.slopes[""]


def with_metabolites(first_s):
    parent = np.interp(TIME, (0, 600, 1800, 3600), (1, 0.6, 0.4, 0.3))
    measured = np.where((first_s <= SAMPLED) & (SAMPLED % 300 == 0), parent[SAMPLED], np.nan)
    return bids(voxels(parent=parent)), table(plasma_radioactivity=PLASMA[SAMPLED], metabolite_parent_fraction=measured)


def two_recordings():
    early, late = np.arange(0, 601, 2), np.arange(300, 3601, 300)
    table(early, "autosampler", whole_blood_radioactivity=0.8 * PLASMA[early])
    return bids(), table(late, plasma_radioactivity=PLASMA[late], whole_blood_radioactivity=0.8 * PLASMA[late])


def without(*keywords):
    def change(image):
        for holder in (image, image.RadiopharmaceuticalInformationSequence[0]):
            for keyword in keywords:
                holder.pop(keyword, None)

    return change


RIGHT = {
    "own aorta": lambda: (bids(), None),
    "plasma": lambda: (bids(), table()),
    "nothing corrected for decay": lambda: (
        bids(voxels(half_life=C11_S), ImageDecayCorrected=False),
        table(plasma_radioactivity=(PLASMA * 2 ** (-TIME / C11_S))[SAMPLED]),
    ),
    "kBq and minutes": lambda: (
        bids(),
        table(SAMPLED / 60, units={"time": "min", "plasma": "kBq/ml"}, plasma=PLASMA[SAMPLED] / 1e3),
    ),
    "a unit in the header": lambda: (bids(), table(**{"Plasma (kBq/mL)": PLASMA[SAMPLED] / 1e3})),
    "whole blood": lambda: (bids(), table(whole_blood_radioactivity=PLASMA[SAMPLED])),
    "two recordings": two_recordings,
    "first parent fraction at 10 minutes": lambda: with_metabolites(600),
    "from TimeZero": lambda: (
        bids(InjectionStart=90, FrameTimesStart=(STARTS + 90).tolist()),
        table(SAMPLED + 90, plasma_radioactivity=PLASMA[SAMPLED]),
    ),
    "from the injection": lambda: (
        bids(InjectionStart=90, FrameTimesStart=(STARTS + 90).tolist()),
        table(activity=PLASMA[SAMPLED]),
    ),
}
BLANK = {
    "no blood sample from minute 0 to 6": lambda: (bids(), table(SAMPLED[SAMPLED > 330])),
    "no blood sample from minute 0 to 5": lambda: (bids(), table(np.arange(0, 3601, 300))),
    "samples end before": lambda: (bids(), table(SAMPLED[:-4])),
    "no frame from minute 0 to 30": lambda: (bids(None, STARTS[15:], LENGTHS[15:]), None),
    "no time of injection": lambda: (
        bids(voxels(STARTS[15:], LENGTHS[15:]), STARTS[15:] - 1800, LENGTHS[15:], InjectionStart=None),
        None,
    ),
    "frames overlap": lambda: (bids(FrameDuration=(1.2 * LENGTHS).tolist()), table()),
    "same unit": lambda: (bids(FrameDuration=(LENGTHS / 60).tolist()), table()),
    "before ScanStart": lambda: (bids(ScanStart=120), table()),
    "FrameReferenceTime contradicts": lambda: (bids(FrameReferenceTime=(STARTS / 2).tolist()), table()),
    "implausible": lambda: (bids(InjectionStart=-43200), table()),
    "half-life is unknown": lambda: (bids(ImageDecayCorrected=False, TracerRadionuclide=None), None),
    "before the injection": lambda: (bids(InjectionStart=90, FrameTimesStart=(STARTS + 90).tolist()), table()),
    "in the samples only after": lambda: (
        bids(),
        table(np.r_[0:300:20, SAMPLED + 300], plasma=np.r_[[0] * 15, PLASMA[SAMPLED]]),
    ),
    "scan's units": lambda: (bids(), table(plasma=PLASMA[SAMPLED] / 1e3)),
    "do not give its time": lambda: (
        dicom(15, without("RadiopharmaceuticalStartTime", "RadiopharmaceuticalStartDateTime")),
        table(),
    ),
}


@pytest.mark.parametrize("form", RIGHT)
def test_both_slopes_are_right(form):
    found = slopes(*RIGHT[form]())
    assert (found["trap"].patlak, found["reversible"].logan) == pytest.approx((INFLUX, VOLUME), rel=0.02)
    assert not found["trap"].reason


@pytest.mark.parametrize("reason", BLANK)
def test_slopes_that_cannot_be_right_are_blank(reason):
    found = slopes(*BLANK[reason]())["trap"]
    assert np.isnan(found[:2]).all()
    assert reason in found.reason


def test_a_late_series_without_an_suv_has_patlak_s_slope_and_not_logan_s():
    found = slopes(dicom(15, without("PatientWeight", "RadionuclideTotalDose")), table())["trap"]
    assert found.patlak == pytest.approx(INFLUX, rel=0.02)
    assert np.isnan(found.logan)
    assert "no frame from minute 0 to 30" in found.reason


def test_a_region_that_some_frames_lack_has_no_slope():
    frames = voxels()
    frames[-2, :7] = 0
    found = slopes(bids(frames), table())
    assert np.isnan(found["trap"].patlak)
    assert "do not cover" in found["trap"].reason
    assert found["reversible"].logan == pytest.approx(VOLUME, rel=0.02)


@pytest.mark.parametrize(
    ("columns", "units", "cause"),
    [
        ({"plasma": [1, 2, "n/a"]}, None, "under 3 times"),
        ({"counts": [1, 2, 3]}, None, "no column with the blood's activity"),
        ({"plasma": [1, 2, 3]}, {"plasma": "cpm"}, "unknown unit"),
        ({"plasma": [1, 2, 3], "parent_fraction": [100, 80, 60]}, None, "outside 0 to 1"),
        ({"plasma": [1, 2, "24.500,5"]}, None, "line 4.*between thousands"),
    ],
)
def test_a_table_that_cannot_be_used_is_refused(columns, units, cause):
    with pytest.raises(InputError, match=cause):
        Fit.of(table([0, 10, 20], units=units, **columns), None)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_the_maps_agree_with_the_regions_and_are_valid_dicom(folder, program, fits):
    assert main(["denoise", dicom(), "out", "--model", "identity", "--report", "--regions", "map.nii"]) == 0
    report = folder / "out/petdenoise-report"
    regional = {row["region"]: row for row in read_rows(report / "kinetics.csv")}
    assert regional["aorta"]["reason"] == "it is the input function"
    for name, column, label in (("patlak", "patlak_per_min", 2), ("logan", "logan", 3)):
        slope_map = read_scan(report / f"{name}.nii.gz", pet_only=False).voxels
        assert slope_map[label == LABELS].mean() == pytest.approx(float(regional[NAMES[label]][column]), rel=1e-3)
        path = report / "dicom" / name / "00001.dcm"
        volume = hd.imread(path).get_volume().to_patient_orientation("HPL")
        np.testing.assert_allclose(volume.array, np.nan_to_num(slope_map), atol=1e-6)
        assert "Marsh" in str(pydicom.dcmread(path).PatientName)
        checked = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, check=False)
        assert [line for line in checked.stderr.splitlines() if line.startswith("Error")] == []
    page = (report / "curves.html").read_text()
    assert "Dynamic" in page
    assert "Marsh" not in page
    assert 'href="curves.html"' in (report / "report.html").read_text()
    fits(report / "curves.html")


def test_a_move_is_written_and_a_changed_slope_and_a_spoilt_curve_are_findings(folder):
    frames = gaussian_filter(voxels(), (0, 0.7, 0.7, 0.7))
    frames[-3:] = np.roll(frames[-3:], 2, axis=3)
    source = read_scan(bids(frames))
    changed = source.with_voxels(frames * np.where(LABELS == 2, 0.8, 1).astype(np.float32))
    report = CurvesReport(source, changed, Fit.of(table(), None), labelled_areas("map.nii", NAMES, source))
    slope, motion = report.findings
    assert "trap: Patlak" in slope.detail
    assert "(-20%)" in slope.detail
    assert "trap: motion spoils 3 of its frames" in motion.detail
    report.write(folder, None)
    rows = read_rows(folder / "motion.csv")[4:]
    found = [[float(row[name]) for name in ("x_mm", "y_mm", "z_mm", "turn_z_deg")] for row in rows]
    np.testing.assert_allclose(found, [[0, 0, 0, 0]] * 14 + [[10, 0, 0, 0]] * 3, atol=0.3)
    assert all(row["warning"] for row in read_rows(folder / "kinetics.csv") if row["region"] == "trap")


def test_denoising_takes_most_of_the_bias_from_noise_out_of_logan_s_map():
    slow = np.convolve(PLASMA, VOLUME * np.exp(-TIME / 1500) / 1500)[: len(TIME)]
    truth = np.multiply.outer(
        [slow[at : at + length].mean() for at, length in zip(STARTS, LENGTHS, strict=True)], LABELS > 0
    )
    counts = LENGTHS.reshape(-1, 1, 1, 1) / 300 * 4 / truth.max()
    counts[:10] *= 30
    drawn = np.random.default_rng(0).poisson(counts * truth) / counts
    source = read_scan(bids(gaussian_filter(drawn, (0, 0.55, 0.55, 0.55)).astype(np.float32)))
    middle = {"middle": ((slice(5, 11), slice(5, 21), slice(5, 21)), np.ones((6, 16, 16), bool))}
    plots = Fit.of(table(), None).plots(FrameTimes.of(source), {}, truth.mean(axis=(1, 2, 3)), "BQML")
    before, after = (
        region_means(slope_maps(scan, plots, middle)[LOGAN], middle)["middle"] / VOLUME - 1
        for scan in (source, denoise_scan(source).scan)
    )
    assert before < -0.08
    assert abs(after) < abs(before) / 3
