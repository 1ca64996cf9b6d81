import pytest

from pet_files import code, make_series
from petdenoise import read_scan, write_scan
from petdenoise.scans.protocol import traits_of
from petdenoise.scans.tracers import Tracer

FDG = {"code": "C-B1031", "meaning": "Fluorodeoxyglucose F^18^"}
DOTATATE = {"code": "724025002", "meaning": "Dotatate Ga^68^"}


@pytest.mark.parametrize(
    ("tracer", "fitting", "others"),
    [
        (Tracer("Amyvid", isotope="^18^Fluorine"), "florbetapir,456995000,F-18", "fluor,florbetaben"),
        (Tracer("[18F]AV-45"), "Amyvid,amyloid", "tau"),
        (Tracer("Ga-68 DOTA-TATE"), "dotatate,Netspot,68Ga", "Detectnet"),
        (Tracer("Detectnet"), "dotatate,Cu-64 dotatate", "Netspot"),
        (Tracer("DOTATATE", isotope="^68^Gallium"), "68Ga-DOTATATE", "64Cu-DOTATATE"),
        (Tracer("Ga-68 DOTA-TOC"), "sstr,Edotreotide Ga^68^", "dotatate"),
        (Tracer("Fludeoxyglucose (18F)"), "FDG", ""),
        (Tracer("18FFDG"), "fluorodeoxyglucose", ""),
        (Tracer("fluoro-2-deoxy-D-glucose"), "fdg", ""),
        (Tracer("2-Deoxy-2-[18F]fluoro-D-glucose"), "fdg", ""),
        (Tracer(code="C-B1031"), "fdg", ""),
        (Tracer("Tracer 1", "35321007", "Glucose"), "fdg", ""),
        (Tracer("Solution of F-18", **FDG), "fdg", ""),
        (Tracer("Amyvid", **FDG), "amyloid", "fdg"),
        (Tracer("68Ga-FAPI-46", **FDG, isotope="^18^Fluorine"), "fapi,Ga-68 FAPI", "fdg,c-b1031"),
        (Tracer("Raclopride", **FDG), "raclopride", "fdg"),
        (Tracer("UCB-J", **FDG), "ucb-j", "fdg"),
        (Tracer(**FDG, isotope="^68^Gallium"), "", "fdg"),
        (Tracer(**DOTATATE, isotope="^64^Copper"), "dotatate,Cu-64 DOTATATE", "Ga-68 DOTATATE,netspot,724025002"),
        (Tracer(**DOTATATE, half_life=45721), "detectnet", "netspot"),
        (Tracer("Zr-89 PSMA-617"), "psma,psma-617", "Ga-68 PSMA,68Ga-PSMA-617"),
        (Tracer("PSMA-617", isotope="^89^Zirconium"), "89Zr PSMA", "Ga-68 PSMA"),
        (Tracer("C-11 choline"), "choline,11C-choline", "fluorocholine,fch"),
        (Tracer("Fluorocholine"), "choline", "C-11 choline"),
        (Tracer(code="126714", meaning="Nifene F^18^"), "126714,nifene", "fdg"),
        (Tracer("C-11 PiB"), "amyloid", ""),
        (Tracer("AV-1451"), "tau", "florbetaben"),
        *((Tracer(name), "tau", "amyloid") for name in ("THK5351", "[18F]RO-948", "PI-2620")),
        *((Tracer(name), "psma", "psma-11") for name in ("Pylarify", "F-18 PSMA-1007", "DCFBC")),
        (Tracer("PSMA", "C118961"), "psma-11", ""),
        (Tracer("Safety check"), "fet", "fluoroethyltyrosine"),
        (Tracer(), "", "fdg,f-18"),
    ],
)
def test_a_tracer_is_known_by_its_spellings_trade_names_codes_and_nuclide(tracer, fitting, others):
    words = f"{fitting},{others}".split(",")
    assert ",".join(word for word in words if word and tracer.fits(word)) == fitting


@pytest.mark.parametrize(
    ("tracer", "nuclide"),
    [
        (Tracer("FDG -- fluorodeoxyglucose", isotope="18F"), "F18"),
        (Tracer(isotope="Fluorine-18", half_life=109.77), "F18"),
        (Tracer("PSMA-11 C-arm", isotope="^18^Fluorine"), "F18"),
        (Tracer("Y-90 microspheres", isotope="^18^Fluorine"), "Y90"),
        (Tracer("FDG", half_life=230400), "Y90"),
        (Tracer(isotope="^52m^Manganese"), "Mn52"),
        (Tracer("Tracer 1"), ""),
    ],
)
def test_the_nuclide(tracer, nuclide):
    assert tracer.nuclide == nuclide


@pytest.mark.parametrize(
    ("stated", "born", "years"),
    [
        ("024M", "", 2),
        ("059Y", "20240101", 59),
        (None, "20060305", 18),
        ("000Y", "20220305", 2),
        ("000D", "20240305", None),
        (None, "", None),
    ],
)
def test_the_age_and_what_anonymisers_write_for_it(stated, born, years, tmp_path):
    folder = make_series(shape=(2, 8, 8)).set(PatientAge=stated, PatientBirthDate=born).save(tmp_path)
    assert traits_of(read_scan(folder).source) == ("F18", years)


@pytest.mark.parametrize(
    ("told", "nuclide"),
    [
        ({"RadionuclideCodeSequence": None, "RadionuclideHalfLife": 4057.7}, "Ga68"),
        ({"RadionuclideCodeSequence": code("126600", "DCM", "^44^Scandium"), "RadionuclideHalfLife": 14292}, "Sc44"),
        ({"RadionuclideCodeSequence": code("1", "99X", "Zirkonium-89"), "RadionuclideHalfLife": None}, "Zr89"),
    ],
)
def test_a_converted_series_has_the_same_nuclide(told, nuclide, tmp_path):
    scan = read_scan(make_series(shape=(2, 8, 8), frames=2).set(**told).save(tmp_path / "series"))
    write_scan(scan, tmp_path / "file.nii")
    assert traits_of(scan.source).nuclide == traits_of(read_scan(tmp_path / "file.nii").source).nuclide == nuclide


def test_a_sidecar_may_tell_the_nuclide_by_its_half_life(tmp_path):
    write_scan(read_scan(make_series(shape=(2, 8, 8)).save(tmp_path / "series")), tmp_path / "file.nii")
    (tmp_path / "file.json").write_text('{"RadionuclideHalfLife": 4057.7}')
    assert traits_of(read_scan(tmp_path / "file.nii").source).nuclide == "Ga68"
