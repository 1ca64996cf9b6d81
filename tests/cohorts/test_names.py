import pytest

from petdenoise.cohorts.names import Name, read_dose


@pytest.mark.parametrize(
    ("path", "patient", "kind", "dose"),
    [
        ("Subject_1-6/01122021_1_164050/1-100 dose", "01122021_1_164050", "low", "1pct"),
        ("Subject_1-6/01122021_1_164050/Full_dose", "01122021_1_164050", "full", ""),
        ("PART3/PART3/Anonymous_ANO_1/2.886 x 600 WB D20", "anonymous_ano_1", "low", "5pct"),
        ("PART3/Anonymous_ANO_1/2.886 x 600 WB DRF_4", "anonymous_ano_1", "low", "25pct"),
        ("PART3/Anonymous_ANO_1/2.886 x 600 WB NORMAL", "anonymous_ano_1", "full", ""),
        ("sub-01/pet/sub-01_rec-acstat25_pet", "sub_01", "low", "dose25"),
        ("sub-01/pet/sub-01_rec-acstat100_pet", "sub_01", "full", ""),
        ("p01_quarter", "p01", "low", "25pct"),
        ("p02_ld", "p02", "low", ""),
        ("low/12.5%/p01", "p01", "low", "12.5pct"),
        ("p01_100pct", "p01", "full", ""),
        ("p01/Low\N{NO-BREAK SPACE}dose", "p01", "low", ""),
        ("test/low/p01", "p01", "low", ""),
        ("D10/pet", "d10", None, ""),
        ("full/D4", "d4", "full", ""),
        ("part1", "part1", None, ""),
    ],
)
def test_what_a_path_says(path, patient, kind, dose):
    name = Name.of(path.split("/"))
    assert (name.patient, name.kind, name.dose) == (patient, kind, dose)


@pytest.mark.parametrize("text", ["25%", "25 %", "25,0%", "0.25", "2,5E-01", "1/4", "DRF 4", "D4", "Quarter"])
def test_a_dose_has_one_name(text):
    assert read_dose(text) == "25pct"


@pytest.mark.parametrize("text", ["", "0", "inf", "250", "250 MBq", "100%"])
def test_what_is_no_low_dose(text):
    assert read_dose(text) is None


@pytest.mark.parametrize(
    "path",
    [
        "p02_visit1",
        "P02 Visit 2",
        "p02visit3",
        "visit1/p02",
        "p02_baseline",
        "p02_follow-up2",
        "p02_ses-2",
        "p02_scan2",
        "p02_v1",
        "p02_post",
        "p02_week12_25pct",
        "p02_2024-03-05",
        "low/p02_20240305_tp1",
    ],
)
def test_a_visit_is_no_patient(path):
    assert Name.of(path.split("/")).patient == "p02"


@pytest.mark.parametrize(
    "name", ["scan1", "study_02", "site_scan_1", "davis1", "holiday2", "20240305", "anon_20240305", "v2"]
)
def test_a_number_that_may_be_the_patient_s_stays(name):
    assert Name.of([name]).patient == name
