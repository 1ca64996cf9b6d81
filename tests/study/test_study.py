import random
import re
import subprocess
from collections import Counter, defaultdict

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.published import LOFT_TABLE_2, OUYANG_TABLES, loft_lesions, ouyang_readings
from evaluation.scenes import PLACES, organs, rows, save, save_dicom, torso
from petdenoise.cli import main
from petdenoise.errors import InputError
from petdenoise.scans import read_scan, to_suv
from petdenoise.study.analyse import analyse_study
from petdenoise.study.key import plan, read_key, write_key
from petdenoise.study.sheets import read_sheets

ARMS = ["Reference", "AI"]
HEADER = "reader,series,quality,amyloid,x_mm,y_mm,z_mm,organ,certainty\n"


@given(st.integers(1, 12), st.integers(2, 4), st.sampled_from([0, 0.25, 1]), st.integers(0, 99))
def test_the_plan_is_a_balanced_crossover(cases, arm_count, repeats, seed):
    arms = list("ABCD"[:arm_count])
    entries = plan([""] * cases, arms, repeats, random.Random(seed))
    firsts = {(entry.case, entry.arm): entry for entry in entries if not entry.repeat}
    assert len(firsts) == cases * arm_count == sum(not entry.repeat for entry in entries)
    assert len({entry.series for entry in entries}) == len(entries)
    per_case = Counter(entry.case for entry in firsts.values() if entry.round == 1)
    assert set(per_case.values()) == {(arm_count + 1) // 2}
    per_arm = [sum(entry.round == 1 and entry.arm == arm for entry in entries) for arm in arms]
    assert max(per_arm) - min(per_arm) <= arm_count // 2
    assert [entry.repeat for entry in entries] == sorted(entry.repeat for entry in entries)
    assert all(firsts[entry.case, entry.arm].round == 1 for entry in entries if entry.repeat)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root = tmp_path_factory.mktemp("site")
    for patient, weight in (("Jansen", 55), ("Okafor", 90)):
        for folder, noise in (("full", 0.1), ("denoised", 0.9)):
            save_dicom(root / folder / patient, 3000 * torso(PLACES, noise)[:8], patient, folder, weight_kg=weight)
        save(root / "ct" / f"{patient}.nii", np.where(organs() > 0, 40, -1000)[:8])
    words = [root / "full", root / "denoised", "--ct", root / "ct", "--out", root / "study"]
    assert main(["study", "create", *map(str, words)]) == 0
    return root


def series_folder(site, entry):
    return site / "study" / "readers" / f"round-{entry.round}" / entry.series


def test_nothing_but_the_voxels_gives_away_the_arm_or_the_patient(site):
    values = defaultdict(set)
    for entry in read_key(site / "study" / "key.csv"):
        path = min((series_folder(site, entry) / "pet").iterdir())
        for element in pydicom.dcmread(path, stop_before_pixels=True).iterall():
            values[element.keyword].add(str(element.value))
    varying = {keyword for keyword, seen in values.items() if len(seen) > 1 and not keyword.endswith("UID")}
    assert varying == {"PatientName", "PatientID", "RescaleSlope"}
    for path in (site / "study" / "readers").rglob("*.*"):
        content = str(path.relative_to(site / "study")).encode() + path.read_bytes()
        assert not re.search(rb"(?i)jansen|okafor|denoised|reference|simulat", content)


def test_the_key_leads_to_the_right_image_in_true_suv(site):
    for entry in read_key(site / "study" / "key.csv"):
        source = site / {"Reference": "full", "Denoised": "denoised"}[entry.arm] / ["Jansen", "Okafor"][entry.case - 1]
        original, blinded = to_suv(read_scan(source)), to_suv(read_scan(series_folder(site, entry) / "pet"))
        assert np.abs(blinded.voxels - np.maximum(original.voxels, 0)).max() < 1e-3
        assert blinded.affine == pytest.approx(original.affine)
    ct = read_scan(series_folder(site, entry) / "ct", pet_only=False)
    assert (ct.voxels.min(), ct.voxels.max()) == pytest.approx((-1000, 40), abs=0.1)
    assert ct.source.header.text("FrameOfReferenceUID") == blinded.source.header.text("FrameOfReferenceUID")


@pytest.mark.parametrize("kind", ["pet", "ct"])
def test_blinded_series_are_valid_dicom(site, program, kind):
    path = next((site / "study").rglob(f"{kind}/*.dcm"))
    report = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True).stderr
    assert [line for line in report.splitlines() if line.startswith("Error")] == []


def test_nifti_series_all_have_one_size(site, tmp_path):
    words = [site / "full", site / "denoised", "--out", tmp_path / "study", "--format", "nifti", "--repeats", 0]
    assert main(["study", "create", *map(str, words)]) == 0
    sizes = [path.stat().st_size for path in tmp_path.rglob("*.nii")]
    assert (len(sizes), len(set(sizes))) == (4, 1)


def test_the_blank_sheets_can_be_filled_and_analysed(site, tmp_path, capsys):
    words = ["study", "analyse", str(site / "study"), "--out", str(tmp_path / "out")]
    assert main(words) == 1
    assert "filled sheets" in capsys.readouterr().err
    arms = {entry.series: entry.arm for entry in read_key(site / "study" / "key.csv")}
    for sheet in (site / "study" / "readers").rglob("*.csv"):
        lines = [
            f"{row['reader']},{row['series']},{5 if arms[row['series']] == 'Reference' else 3}" for row in rows(sheet)
        ]
        (tmp_path / sheet.name).write_text(HEADER + "\n".join(lines))
    assert main([*words[:3], str(tmp_path), *words[3:]]) == 0
    assert "Denoised was of diagnostic quality in 0 of 4 readings." in capsys.readouterr().out
    assert table(tmp_path / "out", "quality_against")["Denoised"] == ["4", "−2.00 (−2.00 to −2.00)", "0.125"]


def new_study(folder, cases, repeats=0.0):
    key = plan([f"scan{case}" for case in range(cases)], ARMS, repeats, random.Random(0))
    write_key(key, folder / "key.csv")
    return key, {(entry.case - 1, entry.arm): entry.series for entry in key if not entry.repeat}


def analyse(folder, lines):
    (folder / "sheet.csv").write_text(HEADER + "\n".join(lines), encoding="utf-8")
    analyse_study(folder, folder / "out", [folder / "sheet.csv"])
    return folder / "out"


def table(out, name):
    (path,) = (out / "tables").glob(f"*_{name}*")
    return {cells[0]: cells[1:] for cells in (list(row.values()) for row in rows(path))}


def test_sheets_with_loft_s_counts_give_loft_s_tables(tmp_path):
    key, codes = new_study(tmp_path, 33)
    lines = [f"A,{entry.series},4,,,,,,none" for entry in key]
    for index, (organ, *grades) in enumerate(loft_lesions()):
        for arm, grade, slip in zip(ARMS, grades, (0, 6), strict=True):
            if grade:
                lines.append(f"A,{codes[index % 33, arm]},,,{slip},-20,{index},{organ.title()},{grade}")
    out = analyse(tmp_path, lines)
    assert table(out, "ai_lesions_by_organ") == LOFT_TABLE_2
    assert table(out, "ai_lesions_by_certainty")["definite"] == ["108", "31", "71% (62–80)", "100", "23", "23% (15–32)"]
    assert Counter(row["outcome"] for row in rows(out / "lesions.csv")) == {"TP": 78, "FP": 37, "FN": 40}


@pytest.mark.parametrize("readers", ["AB", "ABC"])
def test_a_patient_counts_once_however_many_read(readers, tmp_path):
    """Three of five patients have a lesion. The first reader alone loses one, and invents one in a healthy patient."""
    key, codes = new_study(tmp_path, 5, repeats=1)
    marks = {(reader, case, arm) for reader in readers for case in range(3) for arm in ARMS}
    marks ^= {("A", 0, "AI"), ("A", 4, "AI")}
    lines = [f"{reader},{entry.series},4,,,,,,none" for reader in readers for entry in key]
    out = analyse(tmp_path, lines + [f"{who},{codes[case, arm]},,,1,2,3,,definite" for who, case, arm in sorted(marks)])
    assert table(out, "ai_disease_by_patient")["Overall"] == ["3", "67% (9–99)", "2", "50% (1–99)"]
    assert {group: cells[0] for group, cells in table(out, "ai_lesions_by_the_patient").items()} == {
        "None": "2",
        "1": "3",
    }
    headline = f"lost 1 of {3 * len(readers)} lesion marks and invented 1, in {5 * len(readers)} paired readings of 5 p"
    assert headline in (out / "report.html").read_text(encoding="utf-8")


def test_sheets_with_ouyang_s_counts_give_ouyang_s_table(tmp_path):
    expected, _ = OUYANG_TABLES[0]
    _, codes = new_study(tmp_path, 40)
    lines = [
        f"{'AB'[index % 2]},{codes[index // 2, arm]},,{'positive' if status else 'negative'}"
        for index, statuses in enumerate(ouyang_readings(expected))
        for arm, status in zip(ARMS, statuses, strict=True)
    ]
    assert [list(map(int, row)) for row in table(analyse(tmp_path, lines), "ai_amyloid_status").values()] == expected


def test_agreement_within_and_between_readers(tmp_path, fits):
    key, _ = new_study(tmp_path, 10, repeats=1)
    lines = [f"A,{entry.series},{1 + entry.case % 4}" for entry in key]
    lines += [f"B,{entry.series},{1 + entry.case % 4 + entry.repeat}" for entry in key[1:]]
    out = analyse(tmp_path, lines)
    agreement = table(out, "agreement_on_image_quality")
    assert agreement["Between a and b"] == ["19", "100% (82–100)", "1.00", "1.00", "1.00"]
    assert agreement["Within a"][:2] == ["10", "100% (69–100)"]
    assert agreement["Within b"][:3] == ["9", "0% (0–34)", "1.00"]
    assert "b left 1 series unread" in (out / "report.html").read_text(encoding="utf-8")
    fits(out / "report.html")


def test_a_sheet_as_a_spreadsheet_saves_it(tmp_path):
    key, _ = new_study(tmp_path, 1)
    (tmp_path / "Dr Müller.csv").write_bytes(
        "Lesung März;;;\r\n\r\nSeries;Quality;Amyloid;X (mm);Y (mm);Z (mm);Organ;Certainty\r\n"
        f"{key[0].series.lower()} ;4,0;+;1,5;-2;30;Leber;C1\r\n;;;4;5;6;;Suspicious\r\n;;;;;;;\r\n"
        f"{key[1].series};Good;-;;;;;None\r\n".encode("cp1252")
    )
    first, second = read_sheets([tmp_path / "Dr Müller.csv"], key)
    assert (first.reader, first.quality, first.amyloid) == ("dr_müller", 4, True)
    assert first.foci == [((1.5, -2, 30), "leber", "definite"), ((4, 5, 6), "", "suspicious")]
    assert (second.quality, second.amyloid, second.foci) == (4, False, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A,{},6", "line 2: 'quality' holds an unknown value"),
        ("A,XXXX1-001,4", "not in the key"),
        ("A,{},4\nMean,,4", "line 3: has a series code that is empty"),
        ("A,{},4,,1,2,,liver,definite", "only part of a focus"),
        ("A,{},4,,,,,liver,", "only part of a focus"),
        ("A,{0},4\nA,{0},5", "line 3: gives .* a second, different 'quality'"),
    ],
)
def test_a_doubtful_sheet_is_refused(tmp_path, line, message):
    key, _ = new_study(tmp_path, 1)
    with pytest.raises(InputError, match=message):
        analyse(tmp_path, [line.format(key[0].series)])
    assert not (tmp_path / "out").exists()


def test_keys_of_format_1_open_and_newer_ones_do_not(tmp_path):
    content = "series,round,case,scan,arm,repeat,format\nBCDF2-001,2,7,p7,AI,yes,{}\n"
    (tmp_path / "key.csv").write_text(content.format(1))
    (entry,) = read_key(tmp_path / "key.csv")
    assert (entry.round, entry.case, entry.arm, entry.repeat) == (2, 7, "AI", True)
    (tmp_path / "key.csv").write_text(content.format(2))
    with pytest.raises(InputError, match="newer"):
        read_key(tmp_path / "key.csv")
