import json
import subprocess
import sys

import pytest

from pet_files import code, make_series
from petdenoise.cli import main
from petdenoise.node.tracers import is_tracer


@pytest.mark.parametrize(
    ("word", "name", "coded", "fits"),
    [
        ("florbetapir", "Amyvid", "", True),
        ("Amyvid", "[18F]AV-45", "", True),
        ("dotatate", "Ga-68 DOTA-TATE", "", True),
        ("dotatate", "Detectnet", "", True),
        ("68Ga-DOTATATE", "DOTATATE", "- ^68^Gallium", True),
        ("Netspot", "Cu-64 dotatate", "", False),
        ("dotatate", "Ga-68 DOTA-TOC", "", False),
        ("sstr", "Edotreotide Ga^68^", "", True),
        ("FDG", "Fludeoxyglucose (18F)", "", True),
        ("fluorodeoxyglucose", "18FFDG", "", True),
        ("fdg", "", "C-B1031", True),
        ("fdg", "Tracer 1", "35321007 Glucose", True),
        ("fdg", "Amyvid", "C-B1031 Fluorodeoxyglucose F^18^", False),
        ("456995000", "Amyvid", "", True),
        ("126714", "", "126714 Nifene F^18^", True),
        ("amyloid", "C-11 PiB", "", True),
        ("florbetaben", "AV-1451", "", False),
        ("psma", "Pylarify", "", True),
        ("psma-11", "F-18 PSMA-1007", "", False),
        ("psma-11", "PSMA", "C118961", True),
        ("fet", "Safety check", "", True),
        ("fluoroethyltyrosine", "Safety check", "", False),
        ("fluor", "Amyvid", "- ^18^Fluorine", False),
        ("fdg", "", "", False),
    ],
)
def test_a_tracer_is_known_by_its_spellings_trade_names_and_codes(word, name, coded, fits):
    assert is_tracer(word, name, coded) == fits


def test_a_dry_run_shows_what_each_series_would_get(tmp_path, capsys):
    coded, short = make_series("c"), make_series("d")
    for each in coded.slices:
        injected = each.RadiopharmaceuticalInformationSequence[0]
        injected.Radiopharmaceutical, injected.RadiopharmaceuticalCodeSequence = "", code("C-E0269", "SRT", "Tracer 2")
    del short.slices[-1]
    all_series = {
        "a": make_series("a").set(SeriesDescription="PET WB Fast"),
        "b": make_series("b").set(SeriesDescription="PET Preview"),
        "c": coded,
        "d": short,
        "e": make_series("e").set(CorrectedImage=["DECY"]),
    }
    for name, series in all_series.items():
        series.save(tmp_path / "scans" / name)
    rules = "- {description: preview, skip: true}\n- {tracer: Amyvid, model: amyloid, harmonise: 0, evidence: yes}"
    (tmp_path / "node.yaml").write_text(f"harmonise: 5.5\nrules:\n{rules}")
    before, command = set(tmp_path.rglob("*")), ["serve", "--config", str(tmp_path / "node.yaml"), "--dry-run"]
    assert main([*command, str(tmp_path / "scans"), "--json"]) == 0
    usual = "denoised with the model default, strength 1, also harmonised by 5.5 mm"
    assert [(row["rule"], row["outcome"]) for row in json.loads(capsys.readouterr().out)] == [
        (None, usual),
        (1, "skipped: a rule skips it"),
        (2, "denoised with the model amyloid, strength 1, with evidence"),
        (None, f"fails: only 6 of 7 images are there. Whole, it would be {usual}"),
        (None, "skipped: not corrected for attenuation"),
    ]
    assert main([*command, str(tmp_path / "scans" / "a"), "--evidence"]) == 0
    assert f"PET WB Fast, FDG, 7 images\n  no rule: {usual}, with evidence" in capsys.readouterr().out
    assert main([*command, str(tmp_path / "nothing")]) == 1
    assert main([*command, str(tmp_path / "scans"), "--model", "amyloyd"]) == 1
    assert set(tmp_path.rglob("*")) == before


def test_the_help_needs_no_module_that_windows_lacks():
    code = "import sys; sys.modules['fcntl'] = None; from petdenoise.cli import main; main(['serve', '--help'])"
    assert "--evidence" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
