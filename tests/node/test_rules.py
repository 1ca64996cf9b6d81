import json
import subprocess
import sys

import pytest

from pet_files import code, make_series
from petdenoise.cli import main
from petdenoise.node.settings import load_settings
from petdenoise.scans.tracers import Tracer


@pytest.mark.parametrize(
    ("rule", "fitting", "others"),
    [
        ("tracer: florbetaben, florbetapir", ["Neuraceq/", "Amyvid/"], ["FDG/"]),
        ("tracer: 'fdg; *psma*'", ["Fludeoxyglucose/", "Pylarify/"], ["Amyvid/"]),
        ('description: "*preview*"', ["/PET Preview 1", "/preview"], ["/PET WB"]),
        ('description: "[WB]*3?m"', ["/[WB] PET 3mm"], ["/W 3mm", "/[WB] PET 3mm NAC"]),
        ('description: ["WB, fast", scout]', ["/PET WB, fast", "/Scout"], ["/PET WB"]),
        ('description: "*"', ["/", "FDG/PET"], []),
    ],
)
def test_a_rule_as_users_type_it(rule, fitting, others, tmp_path):
    (tmp_path / "node.yaml").write_text(f"spool: s\nrules:\n- {rule}\n  skip: true")
    (parsed,) = load_settings(tmp_path / "node.yaml", {}).rules
    matched = [each for each in fitting + others if parsed.matches(Tracer(each.split("/")[0]), each.split("/")[1])]
    assert matched == fitting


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
